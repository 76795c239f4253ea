import time

import pytest

from scripts.synthetic_records import synthetic_testbed
from tests.dashboard.pages import PAGES, Page
from tilewatch import api

CPU, GPU = synthetic_testbed("cpu"), synthetic_testbed("gpu")


def test_the_worst_open_regression_comes_first_with_its_layer_size_cause_and_networks(story):
    page = Page()
    assert "Not clean: 3 regressed in 2 commits" in page.said("error")
    assert f"is 4.0x slower since {story.shrink[:8]}" in page.said("error")
    first, _, rest = page.text.partition("Widen the add")
    for fact in (
        "Shrink the tile",
        "Synthetic Author",
        "2023-11-15",
        "bert.up",
        "thread_tile.m 8 → 2",
        "3.8x",
    ):
        assert fact in first
    assert "50% slower" in rest
    assert "Slip" not in page.text.partition("Throughput per network")[0]


def test_trends_fall_at_a_regression_and_return_to_where_they_began(story):
    page = Page("layer", layer="bert.down", on=CPU.device_label)
    levels = [(row["position"], round(row["value"])) for row in page.marks("level")]
    assert levels == [(0, 80), (2, 80), (2, 40), (3, 40), (3, 80), (6, 80)]
    markers = {row["position"]: (row["shape"], row["fill"] == "transparent") for row in page.marks("marker")}
    assert markers == {2: ("triangle-down", True), 3: ("triangle-up", False)}


def test_the_heat_map_has_a_cell_for_each_change_on_the_device(story):
    cells = Page(on=GPU.device_label).of_class("cell")
    assert {(cell["title"][:8], cell["class"]) for cell in cells} >= {
        (story.widen[:8], "cell some-faster"),
        (story.shrink[:8], "cell much-slower open"),
    }
    assert len(cells) == 4


def test_a_quiet_night_is_green_and_a_later_run_shows_without_a_restart(records):
    records.run(CPU)
    page = Page()
    assert "Clean" in page.said("success")
    assert "3 of 3 series timed" in page.text
    records.commit("Shrink the tile", {"bert.up": 2})
    records.run(CPU)
    assert "1 new in the last run" in page.refresh().said("error")
    records.run(CPU)
    assert "none new in the last run" in page.refresh().said("error")


def test_a_small_new_regression_gets_a_card_beside_worse_old_ones(records):
    for name in ("bert.up", "bert.down", "unet.add"):
        records.commit(f"Halve {name}", {name: 4})
    records.run(CPU)
    records.commit("Trim a little", {"bert.up": 3})
    records.run(CPU)
    assert "Trim a littlenew in the last run" in Page().text


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"at": time.time() - 3 * 86400}, "the nightly is late; it last ran 3 days ago"),
        ({"paired": False}, "1 inconclusive"),
    ],
)
def test_what_could_not_be_told_never_looks_clean(records, run, words):
    records.commit("Widen the tile", {"bert.up": 16})
    records.run(GPU, **run)
    page = Page()
    assert words in page.said("warning")
    assert not page.app.success


def test_a_change_for_a_target_that_is_not_timed_is_neither_green_nor_an_alarm(records):
    records.commit("Widen the tile", {"bert.up": 16})
    records.run(GPU, target="amd", timed=False)
    assert "1 change that no device has timed, for amd" in Page().said("info")


def test_a_later_run_of_fewer_targets_hides_no_regression_that_the_report_has(records, tmp_path):
    records.commit("Shrink the tile", {"bert.up": 2})
    records.run(CPU, target="mali")
    records.run(GPU, target="mali")
    records.run(CPU, target="mali", timed=False)
    assert sum(finding.failing for finding in api.report(tmp_path).findings) == 4
    assert "Not clean: 4 regressed" in Page().said("error")


def test_a_step_that_only_stock_asv_timed_is_suspected(records):
    records.run(CPU, by="asv")
    records.commit("Halve the tile", {"bert.up": 4})
    records.run(CPU, by="asv", paired=False)
    page = Page()
    assert "1 suspected" in page.said("warning")
    assert "2 not judged yet" in page.text


def test_long_lists_grow_on_request(records):
    for number in range(12):
        records.commit(f"Flip {number}.", {"bert.up": 8 if number % 2 else 4})
    records.run(CPU)
    page = Page()
    assert "Flip 0." not in page.text
    page.app.button(key="more commits").click()
    assert "Flip 0." in page.refresh().text


def test_proxies_are_labelled(records):
    records.commit("Shrink the tile", {"bert.up": 2})
    records.run(CPU, target="mali")
    text = Page(target="mali").text
    assert "mali (proxy) on" in text
    assert "a rule written for other hardware" in text


@pytest.mark.parametrize("name", PAGES)
def test_a_mangled_url_is_no_error(story, name):
    parameters = (
        "commit",
        "finding",
        "layer",
        "on",
        "rule",
        "last",
        "from",
        "to",
        "kernel",
        "open",
        "commits",
    )
    assert not Page(name, **dict.fromkeys(parameters, "-1²")).app.success
    assert not Page(name, device="gone", op="gone").app.success


@pytest.mark.parametrize("name", PAGES)
def test_every_page_bears_heuristics_that_fail_at_the_tip(records, name):
    records.commit("Break it", failure="SyntaxError: bad token")
    records.run(CPU)
    page = Page(name)
    assert "0 of 3 series timed" in page.text
    assert name not in ("overview", "commit") or "SyntaxError: bad token" in page.text
