import csv
import io

import pytest

from dashboard.tables import records_csv
from scripts.synthetic_records import SyntheticRecords, synthetic_testbed
from tests.dashboard.pages import PAGES, Page
from tilewatch.workloads.dense.layer import DenseLayer

CPU, GPU = synthetic_testbed("cpu"), synthetic_testbed("gpu")


def test_a_commit_shows_devices_that_disagree_side_by_side(story):
    _, on_cpu, on_gpu = Page("commit", commit=story.widen[:7]).row("unet.add")
    assert "regressed  time +50%" in on_cpu
    assert "improved  time -33%" in on_gpu


def test_a_device_that_has_not_run_a_commit_says_so(story, records):
    newest = records.commit("Shrink another", {"bert.down": 2})
    records.run(CPU)
    assert Page("commit", commit=newest).row("bert.down")[2] == "not run on this device"


def test_a_commit_has_its_guilty_field_tilings_reasons_samples_diff_command_and_link(story):
    page = Page("commit", commit=story.shrink, device=CPU.device_label)
    assert page.row("thread_tile.m") == ["thread_tile.m", "8", "2", "◀ most to blame  "]
    assert page.row("thread_tile.n")[3] == ""
    for words in (
        "a tile of 8",
        "a tile of 2",
        "covers 16 m by 32 n",
        "covers 4 m by 32 n",
        "256 workgroups",
    ):
        assert words in page.text
    *_, (_, pairs) = page.charts()
    assert len(pairs) == 96
    assert all(pair["before"] / pair["after"] == pytest.approx(4, rel=0.02) for pair in pairs)
    assert f"tilewatch compare {story.fix[:12]} {story.shrink[:12]}" in page.said("code")
    assert "+new tile" in page.said("code")
    assert f"https://github.com/example/rules/commit/{story.shrink}" in page.links


def test_commits_without_findings_are_told_apart_from_unknown_ones(story):
    assert "changed no kernel" in Page("commit", commit=story.docs).said("info")
    assert "Start" in Page("commit", commit="v1").text
    assert "No commit on record matches beef" in Page("commit", commit="beef").said("warning")


def test_a_layer_has_its_best_its_kernel_and_raw_times_on_request(story):
    page = Page("layer", layer="bert.up", on=CPU.device_label)
    assert [round(row["value"]) for row in page.marks("best")] == [80, 80]
    assert "run_layer" in page.said("code")
    assert not page.marks("raw")
    page.app.toggle(key="raw").set_value(True)
    assert [(row["position"], round(row["value"])) for row in page.refresh().marks("raw")] == [(5, 20)]
    entry = page.said("code")
    assert "run_layer" in entry.partition("{")[0]
    assert page.app.code[0].language == "c"
    page.app.toggle(key="whole").set_value(True)
    chosen = page.refresh().said("code")
    assert chosen.endswith(entry) and len(chosen) > 2 * len(entry)
    page.app.selectbox(key="kernel").set_value("best")
    assert page.refresh().said("code") != chosen


def test_a_new_driver_is_an_event_and_a_new_line(story, records):
    records.commit("Edit the docs again")
    records.run(synthetic_testbed("cpu", driver="2.0"))
    page = Page("layer", layer="bert.up", on=CPU.device_label)
    assert "the driver changed from 1.0 to 2.0" in page.marks("event")[-1]["Note"]
    assert {row["position"] for row in page.marks("level")} == {6, 7}
    assert max(row["position"] for row in page.marks("earlier level")) == 6


def test_compare_lists_net_changes_and_every_commit_on_the_way(story):
    page = Page("compare", **{"from": "v1", "to": story.docs})
    assert f"thread_tile.m 8 → 2changed by {story.shrink[:8]}" in page.row("bert.up")[1]
    assert not any(row[0].startswith("bert.down") for row in page.rows if row)
    assert f"fixed by {story.fix[:8]}" in page.row("Slip")[1]
    assert "Measure what is missing" not in page.text


def test_compare_gives_no_verdict_for_ends_that_were_never_paired(records):
    base = records.commit("Quarter", {"bert.up": 2}, tag="v2")
    records.commit("Double", {"bert.up": 4})
    tip = records.commit("Double again", {"bert.up": 7})
    records.run(CPU)
    page = Page("compare")
    assert "unmeasured" in page.row("bert.up")[1]
    assert f"compare {base[:12]} {tip[:12]} '--device=synthetic CPU'" in page.said("code")


def test_compare_backwards_inverts_the_verdict(story):
    page = Page("compare", **{"from": story.docs, "to": story.fix})
    assert "improved  time -75%" in page.row("bert.up")[1]
    assert "not an ancestor" in page.said("info")


def test_headroom_ranks_by_network_time_and_names_the_command_where_nothing_is_tuned(story):
    page = Page("headroom")
    assert [(row[0].partition("cpu")[0], row[3]) for row in page.rows[1:4]] == [
        ("bert.up", "4.00x"),
        ("unet.add", "1.50x"),
        ("bert.down", "1.00x"),
    ]
    assert "tilewatch tune" in page.said("code")


@pytest.mark.parametrize("name", PAGES)
def test_users_text_appears_as_typed(tmp_path, name):
    typed = '=1+1 <marquee onclick="x">**b** [a](b) :smile: &amp; $x$'
    layer = DenseLayer(name=typed, network=typed, op="matmul", dtype="f32", m=64, n=64, k=64)
    records = SyntheticRecords(tmp_path, [layer])
    records.commit("Start")
    records.commit(typed, {typed: 2})
    records.run(CPU, tuned=True)
    page = Page(name)
    assert typed in page.text
    assert "marquee" not in page.tags
    assert "**b**" not in page.said("error")


def test_downloads_hold_no_formulas():
    text = records_csv([{"layer": "=1+1", "ratio": -0.5, "best": {"m": 4}}])
    assert list(csv.reader(io.StringIO(text))) == [["layer", "ratio", "best"], ["'=1+1", "-0.5", '{"m": 4}']]
