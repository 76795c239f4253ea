"""Pages, their CSV files and `report` agree."""

import time
from dataclasses import replace

import pytest

from scripts.synthetic_records import synthetic_testbed
from tests.dashboard.pages import Page
from tests.lab import costing
from tilewatch import api
from tilewatch.kernels.config import Config
from tilewatch.model.measurements import PairedRun
from tilewatch.store.evidence_files import write_records
from tilewatch.store.schema import Records
from tilewatch.store.store import Store

CPU, GPU = synthetic_testbed("cpu"), synthetic_testbed("gpu")


def test_compares_csv_names_the_culprits_of_its_table(story, tmp_path):
    rows = Page("compare", **{"from": "v1", "to": story.docs}).csv("choices")
    reported = api.report(tmp_path).findings
    assert {
        (r["layer"], r["device"], r["verdict"], r["changed_by"], float(r["time_ratio"])) for r in rows
    } == {
        (f.layer.name, f.device, f.verdict, f.commit, f.time_ratio)
        for f in reported
        if f.commit in (story.widen, story.shrink)
    }


def test_a_csv_has_the_rows_and_figures_of_its_table(story):
    assert [row["subject"] for row in Page().csv("commits")] == [
        "Shrink the tile",
        "Undo the slip",
        "Slip",
        "Widen the add",
    ]
    rows = Page("headroom").csv("headroom")
    assert [(row["layer"], round(float(row["speed_up"]), 1)) for row in rows] == [
        ("bert.up", 4),
        ("unet.add", 1.5),
        ("bert.down", 1),
    ]
    assert float(rows[0]["seconds_saved"]) == pytest.approx(12 * 3 * float(rows[0]["best_seconds"]), rel=0.02)


def test_compare_shows_an_accepted_regression_as_accepted(story):
    Page("triage").accept(story.shrink, "known")
    page = Page("compare", **{"from": "v1", "to": story.docs})
    assert "regressed, accepted" in page.row("bert.up")[1]
    assert "accepted" not in page.row("unet.add")[1]


def test_the_banner_counts_unmeasured_changes_as_the_report_does(records, tmp_path):
    records.commit("Edit the docs")
    records.commit("Nudge", {"bert.up": 16})
    for driver in ("cpu", "gpu"):
        records.run(synthetic_testbed(driver), target="amd", timed=False)
    Page("triage").accept(records.commits[-1].hash, "known")
    findings = api.report(tmp_path).findings
    count = sum(finding.verdict == "unmeasured" and finding.status == "open" for finding in findings)
    assert count == 1
    assert "1 change that no device has timed" in Page().said("info")


def test_the_best_known_config_may_be_an_earlier_commits(records):
    records.commit("Widen", {"bert.up": 32})
    records.commit("Shrink", {"bert.up": 4})
    records.run(GPU, tuned=True)
    row = Page("headroom").row("bert.up")
    assert float(row[3].removesuffix("x")) == pytest.approx(8, rel=0.02)
    assert "4 → 32" in row[-1]


@pytest.mark.parametrize("backwards", [False, True])
def test_a_lead_that_its_pairs_cannot_tell_from_noise_is_no_headroom(records, backwards):
    records.run(CPU, tuned=True)
    [device] = Store.open(records.folders).devices
    row = next(row for row in device.headroom if row.layer.name == "bert.up")
    rival = Config.parse({"workgroup": [4, 2, 1], "thread_tile": {}}, row.layer).key
    pairs = ((1e-3, 0.7e-3), (1e-3, 0.8e-3), (1e-3, 1.3e-3)) * 5
    lucky = PairedRun(CPU.id, time.time(), row.layer.key, row.chosen, rival, 0.01, pairs)
    write_records(records.folders.evidence, Records(paired_runs=[lucky.swapped() if backwards else lucky]))
    assert Page("headroom").row("bert.up")[-1] == "already the best known"

    clear = [replace(lucky, at=time.time() + process, pairs=((1e-3, 0.8e-3),) * 48) for process in range(5)]
    write_records(records.folders.evidence, Records(paired_runs=clear))
    assert Page("headroom").row("bert.up")[3] == "1.25x"


def test_heuristics_that_crash_are_no_lack_of_data_and_have_no_current_kernel(records):
    records.run(CPU, tuned=True)
    records.commit("Break it", tag="v2", failure="SyntaxError: bad token")
    records.run(CPU)
    page = Page("compare", **{"from": "v1", "to": "v2"})
    assert "SyntaxError: bad token" in page.said("warning")
    assert "no choices on record" not in page.said("warning")
    assert "Measure what is missing" not in page.text
    page = Page("layer")
    assert "The tip has no working kernel" in page.said("warning")
    assert [label.partition(":")[0] for label in page.app.selectbox(key="kernel").options] == [
        "Earlier",
        "Baseline",
    ]
    assert not Page("headroom").rows


def test_a_layer_that_shares_its_shape_keeps_its_name(lab, fake, monkeypatch):
    lab.write(
        "layers.csv", "name,op,dtype,m,n,k,network\none.a,matmul,f32,8,8,64,one\ntwo.a,matmul,f32,8,8,64,two"
    )
    commit = lab.choose(a=costing(150))
    lab("run")
    monkeypatch.chdir(lab.root)
    assert Page("commit", commit=commit).row("one.a (also two.a)")
    assert Page("commit", commit=commit, network="two").row("two.a (also one.a)")
    [marker] = Page("layer", layer="two.a").marks("marker")
    assert marker["Note"].startswith("two.a")


def test_a_fix_says_what_it_fixed(story):
    words = f"Fixes 2 regressed (bert.down) of {story.slip[:8]}"
    assert words in Page("commit", commit=story.fix).text
    assert words in Page().row("Undo the slip")[1]
    assert f"of {story.slip[:8]}" in Page("layer", layer="bert.down").row("Undo the slip")[1]


def test_a_change_that_nobody_timed_is_not_called_fixed(records):
    records.commit("Widen", {"bert.up": 16})
    records.commit("Undo it", {"bert.up": 8})
    records.run(GPU, target="mali", timed=False)
    assert any(f.fixed_by and not f.scope.timed for f in Store.open(records.folders).findings)
    row = Page().row("Widen")
    assert "1 not timed" in row[1]
    assert "fixed by" not in row[1]


def test_a_regression_is_new_in_the_run_that_confirms_it(lab, fake, monkeypatch):
    lab.choose(a=costing(120))
    fake.noise = 1.5
    assert lab("run").status == 2
    fake.noise = 0.002
    monkeypatch.setattr(fake, "info", replace(fake.info, driver="2.0"))
    monkeypatch.chdir(lab.root)
    lab("run")
    assert "1 new in the last run" in Page().said("error")
    lab("run")
    assert "none new in the last run" in Page().said("error")
