"""Ways in which a slow tip could pass for clean."""

import re
import shlex
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.faults.clones import clone
from tests.lab import FAST, HEURISTICS, LAYERS, SLOW, Lab, costing


def open_losses(lab, command="run"):
    """Each one's commit, its baseline's, and the tip's time over the baseline's."""
    result = lab(command, "--json")
    found = [f for f in result.findings if (f["verdict"], f["status"]) == ("regressed", "open")]
    assert result.status == bool(found), result.out
    return [(f["commit"], f["baseline"]["commit"], round(f["baseline"]["tip_ratio"], 1)) for f in found]


def test_a_loss_outlives_a_layer_that_older_commits_cannot_answer(lab):
    lab.write(
        "heuristics/__main__.py",
        HEURISTICS.replace("    entry =", "    assert layer['k'] < 150\n    entry ="),
    )
    lab.git("commit", "--all", "--amend", "--no-edit")
    first, bad = lab.git("rev-parse", "HEAD"), lab.choose(a=SLOW)
    lab("run")
    lab.write("heuristics/__main__.py", HEURISTICS)
    lab.layers(LAYERS | {"d": 160})
    lab.commit()
    assert open_losses(lab) == [(bad, first, 2)]


def test_a_rename_that_the_heuristics_notice_keeps_the_baseline(lab):
    lab.write(
        "heuristics/__main__.py",
        HEURISTICS.replace("table.get(str", "table.get(layer['name']) or table.get(str"),
    )
    lab.table["renamed"] = SLOW
    lab.edit()
    lab.git("commit", "--all", "--amend", "--no-edit")
    first = lab.git("rev-parse", "HEAD")
    assert open_losses(lab) == []
    lab.layers({"renamed": 64})
    renaming = lab.commit()
    assert open_losses(lab) == open_losses(lab) == [(renaming, first, 2)]


def test_a_layer_that_leaves_with_a_loss_is_mentioned_and_brings_it_back(lab):
    bad = lab.choose(a=SLOW)
    lab("run")
    lab.layers({"b": 96})
    result = lab("run")
    assert result.status == 0 and "Left the suite with an open loss" in result.out
    lab.git("commit", "--amend", "--message=Reworded")
    lab("run")
    lab.layers(LAYERS)
    assert bad != lab.git("rev-parse", "HEAD")
    assert open_losses(lab) == [(lab.git("rev-parse", "HEAD"), lab.first, 2)]


@pytest.mark.parametrize("earlier_run", [True, False])
@pytest.mark.parametrize("slow_before_the_move", [True, False])
def test_a_loss_that_comes_with_a_move_of_the_package(lab, slow_before_the_move, earlier_run):
    if earlier_run:
        lab("run")
    bad = lab.choose(a=SLOW) if slow_before_the_move else lab.edit(a=SLOW)
    lab.git("mv", "heuristics", "tiling")
    settings = '[heuristics]\npaths = ["tiling"]\ncommand = ["{python}", "-m", "tiling"]'
    lab.write("tilewatch.toml", f'suite = "layers.csv"\n{settings}')
    move = lab.commit()
    assert open_losses(lab) == [(bad or move, lab.first, 2)]
    assert lab("compare", lab.first, "HEAD").status == 1


def test_a_merge_that_takes_the_older_choice_loses_the_speed_up(lab):
    lab.switch("--create", "side")
    lab.commit("Docs")
    lab.switch("main")
    faster = lab.choose(a=costing(25))
    merge = lab.merge("side", a=FAST)
    assert open_losses(lab) == [(merge, faster, 4)]
    assert lab("bisect", lab.first, "HEAD", "--json").rows("commit") == [(merge,)]


def test_so_does_one_that_takes_main_as_its_second_parent(lab):
    lab.git("branch", "side")
    faster = lab.choose(a=costing(25))
    lab("run")
    lab.switch("side")
    lab.commit("Docs")
    merge = lab.merge("main", a=FAST)
    lab.switch("--force-create", "main")
    assert open_losses(lab) == [(merge, faster, 4)]


def test_an_old_branch_s_commit_is_blamed_beyond_the_window(lab, monkeypatch):
    monkeypatch.setattr("tilewatch.commands.nightly.window.FIRST_RUN_DEPTH", 2)
    lab.switch("--create", "old")
    with monkeypatch.context() as patch:
        patch.setenv("GIT_COMMITTER_DATE", "2001-01-01T00:00:00")
        bad, _ = lab.choose(a=SLOW), lab.commit("Docs")
    lab.switch("main")
    for _ in range(5):
        lab.commit()
    lab("run")
    lab.merge("old", a=SLOW)
    assert [commit for commit, _, _ in open_losses(lab)] == [bad]


def test_a_run_from_the_future_does_not_stay_the_last(lab, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "tilewatch.commands.nightly.recording.time", SimpleNamespace(time=lambda: time.time() + 1e8)
        )
        lab("run")
    bad = lab.choose(a=SLOW)
    assert open_losses(lab) == open_losses(lab, "report") == [(bad, lab.first, 2)]


def test_a_choice_that_comes_back_slower_from_beyond_the_device(lab, fake):
    fake.beyond = {77}
    lab.choose(a=costing(77))
    back = lab.choose(a=SLOW)
    assert open_losses(lab) == [(back, lab.first, 2)]


@pytest.mark.parametrize("detached", [False, True])
def test_a_squash_of_the_whole_history_keeps_the_baseline(lab, detached):
    if detached:
        lab.git("switch", "--detach")
        lab.git("branch", "--delete", "main")
    lab("run")
    lab.edit(a=SLOW)
    lab.git("commit", "--all", "--amend", "--no-edit")
    lab.git("reflog", "expire", "--expire=now", "--all")
    lab.git("gc", "--prune=now")
    squash = lab.git("rev-parse", "HEAD")
    assert open_losses(lab) == open_losses(lab) == [(squash, lab.first, 2)]
    lab("accept", "HEAD", "--why=intended")
    assert open_losses(lab) == []


def test_each_live_branch_has_its_own_baselines(lab):
    lab.switch("--create", "release")
    lab.commit("Docs")
    lab.switch("main")
    lab.choose(a=costing(50))
    for branch in ("main", "release", "main", "release"):
        lab.switch(branch)
        assert open_losses(lab) == []


def test_a_loss_that_only_a_new_driver_shows_is_an_event(lab, fake):
    lab.choose(a=costing(101))
    lab("run")
    fake.info = replace(fake.info, driver="2.0")
    fake.bias = lambda config: 2 if config.tile("m") == 101 else 1
    result = lab("run", "--json")
    assert result.status == 0
    assert [event["kind"] for event in result.json["events"] if "against" in event["description"]] == [
        "driver"
    ]


def test_a_shallow_checkout_cannot_tell_and_its_advice_works(lab):
    lab.switch("--create", "topic")
    lab.choose(a=SLOW)
    lab.commit("Docs")
    for number, command in enumerate(
        [["run"], ["compare", "main...HEAD"], ["compare", "origin/main", "HEAD"]]
    ):
        checkout = clone(lab, f"checkout{number}", "--depth=1", "--branch=topic")
        checkout(*command)
        result = checkout(*command, "--json")
        assert result.status == 2
        checkout.git(*shlex.split(re.findall("`git (fetch[^`]*)`", result.err)[-1]))
        assert checkout(*command).status == 1


def test_one_target_s_times_do_not_vouch_for_another(tmp_path):
    lab = Lab(tmp_path / "r", 'targets = ["cpu", "mali"]')
    lab.edit("mali", **{name: {"unsupported": "not yet"} for name in LAYERS})
    lab.git("commit", "--all", "--amend", "--no-edit")
    lab.commit()
    for command in (["run"], ["report"], ["compare", "HEAD^!"]):
        result = lab(*command, "--json")
        assert result.status == 2 and "mali" in result.json["doubt"]
    lab("retire", "mali", "--why=no rule yet")
    assert lab("run").status == lab("compare", "HEAD^!").status == 0


def test_a_branch_that_is_behind_is_not_blamed(lab):
    lab.switch("--create", "topic")
    docs = lab.commit("Only docs")
    lab.switch("main")
    lab.choose(a=costing(50))
    lab.switch("topic")
    result = lab("compare", "main", "HEAD")
    assert "main is not an ancestor of HEAD" in result.out and "compare main...HEAD" in result.out
    assert "Only docs" not in result.out and f"in {docs[:8]}" not in result.out
    assert lab("compare", "main", "HEAD", "--json").rows("commit", "verdict") == [(None, "regressed")]


@pytest.mark.parametrize("form", ["table", "md", "junit", "csv"])
def test_every_format_names_the_baseline_and_the_tip_s_distance(lab, fake, form):
    fake.noise = 0
    best = lab.choose(a=costing(50))
    lab.choose(a=costing(51)), lab.choose(a=costing(200)), lab.choose(a=costing(150))
    out = lab("run", "--all", f"--format={form}").out
    assert re.search(rf"3\.0x.*{best[:8]}|{best},3\.0", out)


def test_the_tip_s_distance_is_told_apart_only_where_the_table_does_not_show_it(lab):
    bad = lab.choose(a=costing(200), b=costing(300))
    lab("run")
    assert "the tip takes" not in lab("report", bad).out
    lab.choose(b=costing(600))
    lab("run")
    [line] = [line for line in lab("report", bad).out.splitlines() if "the tip takes" in line]
    assert re.fullmatch(rf"b on cpu: the tip takes [56]\.\dx time against its baseline {lab.first[:8]}", line)


def test_a_machine_too_noisy_for_the_threshold_says_what_it_can_resolve(lab, fake):
    lab.choose(a=costing(100))
    fake.bias = lambda config: (0.9, 1, 1.1)[fake.process % 3] if config.tile("m") == 100 else 1
    result = lab("run", "--threshold=2%", "--json")
    [finding] = result.findings
    assert result.status == 2 and "can resolve only a slowdown beyond" in finding["reason"]
    assert lab("report", *re.search(r"--threshold \d+%", finding["reason"])[0].split()).status == 0


def test_a_baseline_that_was_rewritten_away_and_no_longer_runs_is_not_clean(lab, fake):
    lab.choose(a=costing(50))
    lab("run")
    lab.edit(a=costing(101))
    lab.git("commit", "--all", "--amend", "--no-edit")
    fake.beyond = {50}  # as for a runner's program, which needs its commit
    lab.choose(a=costing(100))
    for _ in range(2):
        result = lab("run", "--json")
        [finding] = [f for f in result.findings if (f["verdict"], f["status"]) == ("unmeasured", "open")]
        assert result.status == 2 and "cannot be run again" in finding["reason"]
        lab.git("commit", "--amend", "--message=Reworded")
    lab("run")
    lab("accept", "HEAD", "--undecided", "--why=a new start")
    assert lab("run").status == 0


@pytest.mark.parametrize("costs", [(200, 201, 194, 187, 181, 175, 180, 185), (200, 202, 197, 196)])
def test_a_run_that_pairs_only_steps_hides_no_loss_and_repeats_no_step(lab, fake, monkeypatch, costs):
    """As when the budget ends: each step is within the threshold, and no faster kernel is elected yet."""
    lab.edit(a=costing(costs[0]))
    lab.git("commit", "--all", "--amend", "--no-edit")
    for cost in costs[1:]:
        lab.choose(a=costing(cost))
    with monkeypatch.context() as patch:
        patch.setattr("tilewatch.analysis.review._about_walk", lambda *_: ())
        result = lab("run", "--json")
    compared = [(f["base"], f["commit"]) for f in result.findings]
    assert len(compared) == len(set(compared))
    slower = costs[-1] > 1.05 * min(costs)
    assert (result.status, lab("run").status) == ((2, 1) if slower else (0, 0))
