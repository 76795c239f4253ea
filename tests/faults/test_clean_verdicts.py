"""What was not measured must not look clean."""

import pytest

from tests.lab import FAST, SLOW, costing

pytestmark = pytest.mark.usefixtures("fake")

UNSUPPORTED = {"unsupported": "not today"}


@pytest.mark.parametrize("detour", [{"workgroup": 0}, SLOW], ids=["broken", "regressed"])
def test_small_steps_add_up_across_a_detour_that_was_taken_back(lab, detour):
    first = lab.choose(a=costing(104))
    lab.choose(a=detour)
    lab.choose(a=costing(104))
    last = lab.choose(a=costing(108))
    result = lab("run", "--json")
    assert result.status == 1
    assert [
        f["commits"] for f in result.findings if (f["verdict"], f["status"]) == ("regressed", "open")
    ] == [[first, last]]


def test_a_gate_looks_behind_a_base_that_stopped_supporting_the_layer(lab):
    lab.choose(a=UNSUPPORTED)
    lab.commit("Docs")
    lab.choose(a=SLOW)
    result = lab("compare", "HEAD^!", "--json")
    assert (result.status, result.rows("verdict", "base")) == (1, [("regressed", lab.first)])


def test_a_gate_says_what_it_could_not_compare_or_check(lab):
    lab.edit(a=UNSUPPORTED)
    lab.git("commit", "--all", "--amend", "--no-edit")
    lab.choose(a=FAST)
    result = lab("compare", "HEAD^!", "--budget=0")
    assert result.status == 2 and "the budget ended before" in result.out
    result = lab("compare", "HEAD^!")
    assert result.status == 0 and "nothing to be compared with: a" in result.out


def test_a_narrower_run_does_not_vouch_for_the_other_layers(lab):
    lab("run")
    lab.layers({"b": 96}, "few.csv")
    lab.choose(a=SLOW)
    lab("run", "--suite=few.csv")
    report = lab("report", "--json").json
    assert [row["layer"] for row in report["throughput"] if row["seconds"]] == ["b"]
    assert (report["coverage"][0]["timed_series"], report["coverage"][0]["series"]) == (1, 3)
    assert lab("run").status == 1
