"""The nightly's logic, on a fake clock. `test_real_device.py` runs it on OpenCL."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.lab import FAST, HEURISTICS, SLOW, Lab, costing, tile
from tilewatch.store.folders import Folders
from tilewatch.store.store import Store

pytestmark = pytest.mark.usefixtures("fake")

STATE = ("commit", "layer", "verdict", "status")


def rows(*expected):
    return sorted(expected, key=str)


def test_flags_only_the_commit_and_layer_that_regressed(lab):
    lab.write("heuristics/__main__.py", f"# A refactor.\n{HEURISTICS}")
    lab.commit()
    bad = lab.choose(b=SLOW)
    lab.git("tag", "v2")
    lab.commit("Docs")
    result = lab("run", "--json")
    [finding] = result.findings
    assert result.status == 1
    assert [finding[key] for key in STATE] == [bad, "b", "regressed", "open"]
    assert finding["interval"][0] < finding["time_ratio"] == pytest.approx(2, rel=0.01)
    assert (finding["before"]["thread_tile"]["m"], finding["after"]["thread_tile"]["m"]) == (4, 1)
    assert finding["cause"] == ["thread_tile.m", "thread_tile.n"]
    assert [share["share"] for share in finding["shares"]] == pytest.approx([1, 0], abs=0.02)
    # Counts 2, 3 and 4 of equally long layers, and the second doubles.
    assert result.json["networks"][0]["time_ratio"] == pytest.approx(12 / 9, rel=0.01)
    assert lab("report", "--json").findings == result.findings
    assert f"{bad[:8]} (heuristics 1.0, v2)" in lab("report").out


def test_each_kernel_is_timed_once_and_a_quiet_night_times_only_the_tip(lab, fake):
    for _ in range(3):
        lab.choose(a=SLOW)
        lab.choose(a=FAST)
    assert lab("run").status == 0
    assert sorted(fake.timed) == [("a", 1), ("a", 4), ("b", 4), ("c", 4)]
    assert len(list((lab.root / ".asv/results").glob("*/????????-*.json"))) == 7
    fake.timed.clear(), fake.paired.clear()
    assert lab("run").status == 0
    assert (sorted(fake.timed), fake.paired) == ([("a", 4), ("b", 4), ("c", 4)], [])
    assert lab.git("status", "--porcelain") == ""


def test_spelling_out_a_default_is_no_change(lab):
    lab.choose(a=FAST | {"walk_order": "XYZ", "thread_tile": {"m": 4, "n": 8, "k": 1}, "vector_width": 4})
    assert lab("run", "--json").findings == []


@pytest.mark.parametrize(("later", "status"), [(100, "fixed"), (103, "fixed"), (70, "fixed"), (130, "open")])
def test_a_regression_is_fixed_only_by_winning_the_speed_back(lab, later, status):
    bad = lab.choose(a=SLOW)
    lab.choose(a=costing(160))
    last = lab.choose(a=costing(later))
    result = lab("run", "--json")
    [finding] = [f for f in result.findings if f["commit"] == bad]
    assert (finding["status"], finding["fixed_by"]) == (status, last if status == "fixed" else None)
    assert result.status == (status == "open")


def test_a_near_recovery_that_slips_back_past_the_threshold_is_a_new_finding(lab):
    bad = lab.choose(a=SLOW)
    lab.choose(a=costing(104))
    assert lab("run").status == 0
    slip = lab.choose(a=costing(108))
    losses = [f for f in lab("run", "--json").findings if f["verdict"] == "regressed"]
    assert [(f["commit"], f["base"], f["status"], f["undone_by"]) for f in losses] == [
        (slip, lab.first, "open", None),
        (bad, lab.first, "fixed", slip),
    ]


def test_a_regression_that_returns_is_a_new_finding(lab):
    first, fix, second = lab.choose(a=SLOW), lab.choose(a=FAST), lab.choose(a=SLOW)
    assert lab("run", "--json").rows(*STATE) == rows(
        (first, "a", "regressed", "fixed"), (fix, "a", "improved", "open"), (second, "a", "regressed", "open")
    )


def test_small_steps_add_up_to_one_finding(lab):
    steps = [lab.choose(a=costing(percent)) for percent in (103, 106, 109, 112)]
    lab.choose(a=tile(112, 2))
    result = lab("run", "--json")
    [finding] = [f for f in result.findings if f["verdict"] != "equivalent"]
    assert (finding["verdict"], finding["commit"], finding["commits"]) == ("regressed", steps[-1], steps)
    assert finding["time_ratio"] == pytest.approx(1.12, rel=0.005)
    fix = lab.choose(a=FAST)
    assert [f["fixed_by"] for f in lab("run", "--json").findings if f["commits"]] == [fix]


def test_small_steps_that_cancel_are_no_finding(lab):
    for percent in (103, 100, 103, 101, 104):
        lab.choose(a=costing(percent))
    assert {f["verdict"] for f in lab("run", "--json").findings} == {"equivalent"}


def test_a_branch_commit_is_blamed_and_a_merge_only_for_its_own_choice(lab):
    lab.switch("--create", "side")
    inside = lab.choose(a=SLOW)
    lab.switch("main")
    lab.commit()
    merge = lab.merge("side", a=SLOW, b=SLOW)
    assert lab("run", "--json").rows("commit", "layer", "merged_by") == rows(
        (inside, "a", merge), (merge, "b", None)
    )


def test_a_merge_that_drops_a_fix_is_blamed(lab):
    bad = lab.choose(a=SLOW)
    lab.switch("--create", "side")
    lab.commit()
    lab.switch("main")
    lab.choose(a=FAST)
    merge = lab.merge("side", a=SLOW)
    found = lab("run", "--json").rows("commit", "verdict", "status", "undone_by")
    assert {(merge, "regressed", "open", None), (bad, "regressed", "fixed", merge)} <= {*found}


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (tile(0), "thread_tile.m"),
        (tile(4, walkorder="XYZ"), "did you mean 'walk_order'"),
        (FAST | {"workgroup": [4096, 4096, 1]}, "workgroup"),
        ({"unsupported": "too odd"}, "no longer supported: too odd"),
        (costing(77), "wrong output"),
    ],
)
def test_the_commit_after_a_broken_one_is_compared_with_the_last_that_worked(lab, fake, config, reason):
    fake.broken = {77}
    broken = lab.choose(a=config)
    result = lab("run", "--json")
    assert (result.status, result.rows(*STATE)) == (1, [(broken, "a", "broken", "open")])
    assert reason in result.findings[0]["reason"]
    after = lab.choose(a=SLOW)
    result = lab("run", "--json")
    assert result.rows(*STATE) == rows((broken, "a", "broken", "fixed"), (after, "a", "regressed", "open"))
    assert (result.findings[0]["base"], result.findings[0]["suspects"]) == (lab.first, [broken])


def test_a_failing_command_is_blamed_once_and_mended_without_a_finding(lab):
    lab.write("heuristics/__main__.py", "raise ValueError('oops')")
    broken = lab.commit()
    lab.commit("Docs")
    result = lab("run", "--json")
    assert (result.status, result.rows(*STATE)) == (1, [(broken, None, "broken", "open")])
    assert "ValueError: oops" in result.findings[0]["reason"]
    lab.write("heuristics/__main__.py", HEURISTICS)
    fix = lab.commit()
    result = lab("run", "--json")
    assert (result.status, result.rows("commit", "fixed_by")) == (0, [(broken, fix)])


def test_commits_from_before_the_package_are_skipped_and_its_removal_is_broken(lab):
    lab.git("switch", "--orphan", "fresh")
    lab.commit("Nothing yet")
    lab.git("checkout", "main", "--", ".")
    lab.commit("Add it")
    result = lab("run", "--json")
    assert (result.status, result.findings) == (0, [])
    assert "Skipped 1 commit" in result.err
    lab.git("rm", "-r", "heuristics")
    removal = lab.commit()
    lab.commit()
    assert lab("run", "--json").rows(*STATE) == [(removal, None, "broken", "open")]


def test_what_was_broken_before_the_range_is_still_reported(lab):
    lab.choose(a=tile(0))
    last = lab.commit()
    [finding] = lab("run", "HEAD^!", "--json").findings
    assert (finding["commit"], finding["verdict"]) == (last, "broken")
    assert "already so" in finding["reason"]


def test_a_config_beyond_the_device_is_unmeasured_until_it_is_taken_back(lab, fake):
    fake.beyond = {77}
    commit = lab.choose(a=costing(77))
    result = lab("run", "--json")
    assert (result.status, result.rows(*STATE)) == (2, [(commit, "a", "unmeasured", "open")])
    lab.choose(a=FAST)
    assert lab("run").status == 0


def test_a_change_for_an_untimed_target_is_unmeasured_and_does_not_fail(lab):
    commit = lab.choose(target="mali", a=SLOW)
    result = lab("run", "--json")
    assert (result.status, result.rows("commit", "target", "verdict")) == (
        0,
        [(commit, "mali", "unmeasured")],
    )


def test_verdicts_stand_when_a_run_times_another_target(lab):
    commit = lab.choose(target="cpu", a=SLOW, b=tile(0))
    expected = rows((commit, "a", "regressed", "open"), (commit, "b", "broken", "open"))
    assert (
        lab("run", "--json").rows(*STATE) == lab("run", "--target", "mali", "--json").rows(*STATE) == expected
    )


def test_a_target_that_one_run_passes_over_does_not_look_clean(tmp_path):
    lab = Lab(tmp_path / "r", 'targets = ["cpu", "mali"]')
    lab("run")
    lab.choose(target="mali", a=SLOW)
    narrow, report = lab("run", "--target", "cpu", "--json"), lab("report", "--json")
    assert (narrow.status, report.status) == (0, 2)
    assert narrow.rows("verdict") == report.rows("verdict") == [("unmeasured",)]
    assert report.json["coverage"][0]["series"] == 6
    assert lab("run", "--json").rows("verdict") == [("regressed",)]


def test_what_the_budget_leaves_is_inconclusive_and_done_by_the_next_run(lab):
    commit = lab.choose(a=SLOW)
    result = lab("run", "--budget", "0", "--json")
    assert (result.status, result.rows(*STATE)) == (2, [(commit, "a", "inconclusive", "open")])
    assert lab("report").status == 2
    assert lab("run", "--json").rows(*STATE) == [(commit, "a", "regressed", "open")]


def test_unclear_changes_leave_some_of_the_budget_for_the_tip(lab, fake, monkeypatch):
    lab.choose(a=costing(105), b=costing(105))
    fake.noise = 1.0
    # Each call to the device takes a second.
    clock = SimpleNamespace(monotonic=lambda: len(fake.paired) + len(fake.timed))
    monkeypatch.setattr("tilewatch.model.progress.time", clock)
    result = lab("run", "--budget", "40", "--json")
    assert (result.status, result.rows("verdict")) == (2, [("inconclusive",)] * 2)
    assert result.json["coverage"][0]["timed_in_last_run"] == 3


def test_failed_asv_results_are_redone_once_the_command_works(lab):
    lab.commit()
    lab.write("tilewatch.toml", 'suite = "layers.csv"\n[heuristics]\ncommand = ["not-installed"]')
    assert lab("run").status == 1
    lab.write("tilewatch.toml", 'suite = "layers.csv"')
    assert lab("run").status == 0
    [path] = (lab.root / ".asv/results").glob(f"*/{lab.first[:8]}-*.json")
    assert json.loads(path.read_text())["results"]["layers.track_time"][0] == pytest.approx(
        [1e-3] * 3, rel=0.01
    )


def test_a_slowdown_that_one_process_alone_sees_is_not_flagged(lab, fake):
    lab.choose(a=costing(100))
    fake.bias = lambda config: 1.5 if fake.process == 0 and config.tile("m") == 100 else 1.0
    assert lab("run", "--json").rows("verdict") == [("equivalent",)]


def test_drift_and_a_new_driver_are_events_that_blame_no_commit(lab, fake):
    lab("run")
    fake.drift = 1.4
    lab.commit()
    lab("run")
    fake.info, fake.drift = replace(fake.info, driver="2.0"), 3.0
    lab.commit()
    result = lab("run", "--json")
    assert (result.status, result.findings) == (0, [])
    assert [event["kind"] for event in result.json["events"]] == ["drift", "driver"]
    old, new = Store.open(Folders.of_project(lab.root)).devices[0].trends
    assert (old.positions, new.positions) == (range(2), range(2, 3))
    assert new.seconds[0, 0] == pytest.approx(3e-3, rel=0.01)


def test_an_open_regression_is_measured_again_on_a_new_driver(lab, fake):
    lab.choose(a=SLOW)
    assert lab("run").status == 1
    fake.info = replace(fake.info, driver="2.0")
    fake.bias = lambda config: 0.5 if config.tile("m") == 1 else 1.0
    assert lab("run", "--json").rows("verdict") == [("equivalent",)]


def test_a_trend_that_returns_to_a_config_ends_where_it_began(lab, fake):
    for config, drift in ((SLOW, 1.0), (costing(150), 1.5), (FAST, 0.8)):
        lab.choose(a=config)
        fake.drift = drift
        lab("run")
    [trend] = Store.open(Folders.of_project(lab.root)).devices[0].trends
    seconds = trend.seconds[:, 0]
    assert seconds[0] == seconds[3]
    assert list(seconds / seconds[0]) == pytest.approx([1, 2, 1.5, 1], rel=0.01)


def test_editing_the_suite_keeps_the_history_of_the_rest(lab, fake):
    bad = lab.choose(a=SLOW, b=SLOW)
    lab("run")
    fake.paired.clear()
    lab.layers({"new": 160, "renamed": 64, "b": 32})
    assert lab("run", "--json").rows(*STATE) == rows(
        (bad, "b", "regressed", "obsolete"), (bad, "renamed", "regressed", "open")
    )
    assert fake.paired == []


def test_a_narrower_run_or_an_older_range_closes_nothing(lab):
    middle = lab.commit()
    bad = lab.choose(a=SLOW)
    lab("run")
    lab.layers({"c": 128}, "few.csv")
    for arguments in (["--suite", "few.csv"], [f"{lab.first}..{middle}"]):
        assert lab("run", "--json", *arguments).rows(*STATE) == [(bad, "a", "regressed", "open")]


def test_a_commit_that_is_no_longer_reachable_is_obsolete(lab):
    bad = lab.choose(a=SLOW)
    lab("run")
    lab.git("reset", "--hard", lab.first)
    result = lab("run", "--json")
    assert (result.status, result.rows(*STATE)) == (0, [(bad, "a", "regressed", "obsolete")])


def test_a_first_run_goes_back_a_limited_way_and_later_ones_leave_no_gap(lab, monkeypatch):
    monkeypatch.setattr("tilewatch.commands.nightly.window.FIRST_RUN_DEPTH", 2)
    lab.choose(a=SLOW), lab.commit(), lab.commit()
    result = lab("run", "--json")
    assert result.findings == []
    assert "goes back 2 commits of 4" in result.err
    bad = lab.choose(b=SLOW)
    lab.commit(), lab.commit(), lab.commit()
    assert lab("run", "--json").rows("commit") == [(bad,)]


def test_moving_the_package_keeps_its_history(lab):
    bad = lab.choose(a=SLOW)
    lab("run")
    lab.git("mv", "heuristics", "tiling")
    settings = '[heuristics]\npaths = ["tiling"]\ncommand = ["{python}", "-m", "tiling"]'
    lab.write("tilewatch.toml", f'suite = "layers.csv"\n{settings}')
    lab.commit()
    assert lab("run", "--json").rows(*STATE) == [(bad, "a", "regressed", "open")]


def test_targets_with_overrides_are_series_of_their_own_and_proxies_are_labelled(tmp_path):
    lab = Lab(tmp_path / "r", 'targets = ["cpu", "mali", { name = "mali", subgroup_size = 8 }]')
    lab.choose(a=SLOW)
    result = lab("run", "--json")
    assert [(f["target"], json.dumps(f["target_overrides"]), f["proxy"]) for f in result.findings] == [
        ("cpu", "{}", False),
        ("mali", "{}", True),
        ("mali", '{"subgroup_size": 8}', True),
    ]


def test_another_threshold_rereads_the_same_pairs(lab):
    lab.choose(a=costing(110))
    assert lab("run").status == 1
    assert lab("report", "--threshold", "20%", "--json").rows("verdict") == [("equivalent",)]
