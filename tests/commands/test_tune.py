import math

import pytest

from tests.lab import FAST, SLOW, Lab, costing, tile
from tilewatch.commands.tuning import search
from tilewatch.commands.tuning.candidates import built_in_choices
from tilewatch.kernels.config import Config
from tilewatch.store.evidence_files import read_store
from tilewatch.workloads.dense.layer import DenseLayer

LAYER = DenseLayer(name="a", op="matmul", dtype="f32", m=128, n=128, k=64)


@pytest.fixture
def planted(fake, monkeypatch):
    """The search reports `planted.winner` as by far the fastest; the fake device knows the truth."""

    def report(cards, tasks, on_trial, deadline):
        fake.tasks = tasks
        for task in tasks:
            on_trial(task.layer, search.Attempt(Config.parse(FAST, task.layer), 1.0))
            on_trial(task.layer, search.Attempt(Config.parse(fake.winner, task.layer), fake.claimed))

    fake.claimed = 0.1
    monkeypatch.setattr(search, "search", report)
    return fake


def test_headroom_comes_from_pairs_and_reaches_the_report(lab, planted):
    planted.winner = costing(50)
    [row] = lab("tune", "--layer", "a", "--json").json["layers"]
    assert (row["layer"], row["target"], row["best"]["thread_tile"]["m"]) == ("a", "cpu", 50)
    assert row["chosen_seconds"] / row["best_seconds"] == pytest.approx(2, rel=0.02)

    for command in ("report", "run"):
        [shown] = lab(command, "--json").json["headroom"]
        assert shown["best"] == row["best"]
        assert shown["chosen_seconds"] / shown["best_seconds"] == pytest.approx(2, rel=0.02)


def test_a_lucky_winner_is_not_the_best(lab, planted):
    planted.winner = costing(120)
    [row] = lab("tune", "--layer", "a", "--json").json["layers"]
    assert (row["best"], row["best_seconds"]) == (row["chosen"], row["chosen_seconds"])


def test_a_later_search_resumes_and_keeps_the_best_on_record(lab, planted):
    planted.winner = costing(50)
    lab("tune", "--layer", "a")
    planted.winner, planted.claimed = costing(80), 0.01
    [row] = lab("tune", "--layer", "a", "--json").json["layers"]
    assert {trial.program.tile("m") for trial in planted.tasks[0].known} == {4, 50}
    assert row["best"]["thread_tile"]["m"] == 50


def test_seeds_are_the_working_trees_choice_and_the_built_in_rules(lab, planted):
    planted.winner = FAST
    lab.edit(a=SLOW)
    lab("tune", "--layer", "a")
    own_rule, chosen, *others = planted.tasks[0].seeds
    assert chosen == Config.parse(SLOW, LAYER)
    rules = built_in_choices([LAYER], planted.info)[LAYER.key]
    assert len(set(rules)) > 3
    assert [own_rule, *others] == list(map(Config.from_key, dict.fromkeys(rules)))


def test_only_the_devices_own_target_by_default_and_each_within_its_limits(tmp_path, planted):
    lab = Lab(tmp_path / "two", 'targets = ["auto", { name = "small", max_workgroup_threads = 4 }]')
    planted.winner = costing(50) | {"workgroup": [8, 1, 1]}
    assert {row["target"] for row in lab("tune", "--json").json["layers"]} == {"cpu"}
    for row in lab("tune", "--target", "small", "--json").json["layers"]:
        assert row["best"] == row["chosen"]
    assert all(math.prod(seed.workgroup) <= 4 for seed in planted.tasks[0].seeds)


def test_layers_without_a_row_are_named(lab, planted):
    planted.winner, planted.broken = FAST, {7}
    lab.edit(b={"unsupported": "no rule"}, c=tile(7))
    done = lab("tune", "--json")
    assert done.status == 0
    assert {row["layer"]: row["reason"] for row in done.json["untuned"]} == {
        "b": "unsupported: no rule",
        "c": "wrong output",
    }
    assert "no rule" in lab("tune").out


def test_a_spent_budget_claims_nothing(lab, planted):
    assert lab("tune", "--budget", "0").status == 2
    lab("run")
    done = lab("tune", "--budget", "0", "--json")
    assert [row["caveat"] for row in done.json["layers"]] == ["the budget ended before its search"] * 3
    assert lab("report", "--json").json["headroom"] == []


def test_a_layer_that_the_search_did_not_reach_meets_the_devices_own_rule(lab, fake, monkeypatch):
    monkeypatch.setattr(search, "search", lambda *_: None)
    lab.edit(a=costing(500))
    [row] = lab("tune", "--layer", "a", "--json").json["layers"]
    assert Config.parse(row["best"], LAYER).key == built_in_choices([LAYER], fake.info)[LAYER.key][0]


def test_on_opencl_it_beats_an_untiled_choice(tmp_path):
    lab = Lab(tmp_path / "real", 'device = "cpu"')
    lab.choose(a=SLOW)
    # Each attempt goes on from the last, so a busy machine only needs more of them.
    attempts = (lab.spawn("tune", "--layer", "a", "--budget", "12s", "--json") for _ in range(10))
    row = next(r for done in attempts for r in done.json["layers"] if r["trials"] > 1 and not r["caveat"])
    assert row["best_seconds"] < row["chosen_seconds"] / 1.5
    stored, _ = read_store(lab.root / ".asv/evidence")
    assert stored.paired_runs and len(stored.trials) >= row["trials"] > 1
