"""Headroom promises what today's code can reach, and leaves out nothing that it can."""

import json

import pytest

from tests.dashboard.pages import Page
from tests.lab import costing
from tests.runners.team import RunnerLab


def savings(lab):
    rows = lab("report", "--json").json["headroom"]
    return {row["layer"]: round(row["chosen_seconds"] / row["best_seconds"]) for row in rows}


def test_an_earlier_commits_choice_is_headroom_without_tuning(lab, fake, monkeypatch):
    fast = lab.choose(a=costing(2), b=costing(97))
    lab.choose(a=costing(100), b=costing(100))
    lab("run")
    [row] = lab("report", "--json").json["headroom"]
    assert (row["layer"], row["best_from"], row["best_commit"]) == ("a", "commit", fast)
    assert row["chosen_seconds"] / row["best_seconds"] == pytest.approx(50, rel=0.02)
    assert f"chosen at {fast[:8]}" in lab("report", "--all").out
    monkeypatch.chdir(lab.root)
    assert f"chosen at {fast[:8]}" in Page("headroom").row("a")[-1]
    assert f"chosen at {fast[:8]}" in Page("layer", layer="a").text


@pytest.fixture
def team(tmp_path, worker_here):
    team = RunnerLab(tmp_path / "team")
    team.layers({"a": 64})
    team.choose(a={"cost": 3})
    return team


def test_what_an_older_runner_reached_is_not_promised(team):
    team("tune")
    assert savings(team) == {"a": 3}
    team.replace("Slow the runtime", "runtime/runtime.py", "1", "10")
    team("run")
    assert savings(team) == {}


def test_a_winner_whose_files_are_generated_holds_for_the_choice_that_it_beat(team):
    generate = """\
    name = f"module{spec['cost']}.txt"
    open(name, "w").write(name)
    print(json.dumps({"program": {"params": spec, "spec": spec, "files": [name]}}))
"""
    script = (team.root / "heuristics/__main__.py").read_text()
    team.write("heuristics/__main__.py", script[: script.index("    print(")] + generate)
    team.commit()
    team("tune")
    [row] = team("report", "--json").json["headroom"]
    assert (row["best"]["params"], row["best_from"]) == ({"cost": 1}, "tune")


def test_the_way_to_the_best_is_told_in_the_tips_names(team, monkeypatch):
    team.replace("Rename", "heuristics/__main__.py", '"params": spec', '"params": {"price": spec["cost"]}')
    team("run")
    monkeypatch.chdir(team.root)
    [row] = Page("headroom").csv("headroom")
    assert row["to_get_there"] == "price 3 → 1"
    assert json.loads(row["best"])["params"] == {"price": 1}
    assert Page("layer").row("price")[1] == "3"
