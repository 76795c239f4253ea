"""Baselines, and what is retired."""

import time

import pytest

from scripts.synthetic_records import synthetic_testbed
from tests.dashboard.pages import PAGES, Page
from tilewatch import api
from tilewatch.model.acceptance import Retirement
from tilewatch.store.acceptances import retire

CPU, GPU = synthetic_testbed("cpu"), synthetic_testbed("gpu")


def test_the_tip_is_shown_against_its_baseline_which_an_acceptance_moves(records):
    best = records.commit("Widen", {"bert.up": 16})
    first = records.commit("Shrink", {"bert.up": 8})
    records.commit("Shrink again", {"bert.up": 2})
    records.run(GPU)
    page = Page()
    worst, *others = page.csv("baselines")
    assert (worst["layer"], worst["baseline_commit"]) == ("bert.up", best)
    assert float(worst["tip_over_baseline"]) == pytest.approx(8, rel=0.01)
    assert [row["tip_over_baseline"] for row in others] == ["1.0", "1.0"]
    assert f"The tip takes 8.0x time against its baseline {best[:8]}" in page.text
    page = Page("layer", layer="bert.up", kernel="baseline")
    assert "Against the baseline8.0x" in page.text
    assert page.row("thread_tile.m")[1] == "16"

    Page("triage").accept(first, "known")
    assert "Against the baseline4.0x" in page.refresh().text
    assert page.row("thread_tile.m")[1] == "8"


def test_a_retired_device_is_set_apart_and_counts_for_nothing(records, tmp_path):
    commit = records.commit("Widen", {"bert.up": 16})
    records.run(CPU, at=time.time() - 9 * 86400)
    records.run(GPU)
    assert "the nightly is late" in Page().said("error")
    retire(records.folders.acceptances, Retirement(why="sold", device=CPU.device_label))
    page = Page()
    assert api.report(tmp_path).exit_status == 0
    assert "Retired, and not counted: synthetic CPU" in page.said("success")
    assert page.app.selectbox(key="on").options == [GPU.device_label, f"{CPU.device_label} (retired)"]
    assert "regressed, retired" in Page("commit", commit=commit).row("bert.up")[2]
    assert "Retired: sold" in Page("layer", on=CPU.device_label).text
    assert "CPU" not in Page("compare").said("code")
    for name in PAGES:
        assert f"Retired{CPU.device_label}sold" in Page(name).text
