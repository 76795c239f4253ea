"""The four commands on a real scheduler with three workers."""

import subprocess
import sys
from collections import Counter

from tests.cluster.team import FINDING
from tests.device.planted import wait_until

CARDS = {"w0/0", "w1/0", "w2/0"}


def builds_since_last_time(three):
    """(worker, step) for each."""
    lines = three.builds.read_text().splitlines() if three.builds.exists() else []
    three.builds.write_text("")
    return [tuple(line.split()) for line in lines]


def test_a_nightly_finds_what_one_machine_finds(lab, three, tmp_path):
    slow = lab.step(a={"cost": 2})
    unbuilt = lab.step({"fails": True})
    lab.step({"fails": False}, b={"cost": 0.5})
    wrong = lab.step(c={"cost": 1, "error": 1})
    lab.step()
    alone = lab.copy(tmp_path / "alone")("run", "--json")
    result = lab("run", "--json", "--cluster", three.address)
    assert (result.status, result.rows(*FINDING)) == (alone.status, alone.rows(*FINDING))
    assert {(slow, "regressed"), (unbuilt, "broken"), (wrong, "broken")} <= {
        *result.rows("commit", "verdict")
    }
    assert "Left out" not in result.err and "Working with 3 workers on Pretend." in result.err

    records = lab.records
    assert len(records.testbeds) == 1
    cards = {each.card for each in (*records.timings, *records.paired_runs, *records.faults)}
    assert len(cards) > 1 and cards <= CARDS
    assert {round(new / old, 1) for each in records.paired_runs for old, new in each.pairs} == {2, 0.5}
    [finding] = (each for each in result.findings if each["commit"] == slow)
    assert finding["cards"] and {*finding["cards"]} <= CARDS
    assert f"paired on: {finding['cards'][0]}" in lab("report", slow).out

    # The series goes on without the cluster, and the workers keep nothing.
    assert lab("run", "--json").rows(*FINDING) == result.rows(*FINDING)
    assert len(lab.records.testbeds) == 1
    for worker in three.workers.values():
        wait_until(lambda: not worker.children() and not [*worker.folder.glob("tmp/tilewatch-*")])  # noqa: B023
        assert not [*worker.folder.rglob("*.json")]


def test_each_worker_builds_a_stretch_of_the_commits(lab, three):
    for _ in range(11):
        lab.step()
    builds_since_last_time(three)
    assert lab("run", "--cluster", three.address).status == 0
    builds = builds_since_last_time(three)
    for name in three.workers:
        steps = sorted(
            {int(step) for worker, step in builds if worker == name and step not in ("None", "11")}
        )
        assert 3 <= len(steps) <= 4 and steps == [*range(steps[0], steps[-1] + 1)]


def test_a_gate_judges_the_working_tree_with_the_settings_cluster(lab, three):
    lab.replace("Use the cluster", "tilewatch.toml", "machine =", f'cluster = "{three.address}"\nmachine =')
    lab.edit(a={"cost": 2}, b={"cost": 3})
    result = lab("compare", "HEAD", "--json")
    assert (result.status, result.rows("layer", "verdict")) == (1, [("a", "regressed"), ("b", "regressed")])
    assert len({each.card for each in lab.records.paired_runs} & CARDS) == 2
    assert "Working with" not in lab("compare", "HEAD", "--cluster", "None").err
    assert "Working with" not in lab("time", "a").err


def test_a_search_cuts_a_range_once_for_each_worker(lab, three):
    steps = [lab.step(a={"cost": 1 + (n >= 6)}) for n in range(1, 17)]
    builds_since_last_time(three)
    result = lab("bisect", lab.first, "HEAD", "--search", "--json", "--cluster", three.address)
    assert (result.status, result.rows("commit", "layer")) == (1, [(steps[5], "a")])
    read = [*dict.fromkeys(step for _, step in builds_since_last_time(three) if step not in ("None", "16"))]
    assert ({*read[:3]}, {*read[3:]}) == ({"4", "8", "12"}, {"5", "6", "7"})


def test_tuning_shares_the_layers_among_the_cards(lab, three):
    result = lab("tune", "--json", "--cluster", three.address)
    assert result.status == 0, result.err
    assert [row["best"]["params"] for row in result.json["layers"]] == [{"cost": 0.5}] * 3
    assert all(abs(row["chosen_seconds"] / row["best_seconds"] - 2) < 0.05 for row in result.json["layers"])
    assert Counter(trial.card for trial in lab.records.trials).keys() == CARDS


def test_a_card_that_met_only_a_broken_program_still_blames_its_commit(lab, three):
    """It has to borrow another card's program to see that the runner works."""
    wrong = lab.step(**{name: {"cost": 1, "error": 1} for name in "abc"})
    result = lab("run", "--json", "--cluster", three.address)
    assert result.rows("commit", "verdict") == [(wrong, "broken")] * 3 and "Left out" not in result.err


def test_a_slower_card_of_the_pool_is_no_drift(lab, three):
    lab.layers({"a": 64})
    lab.step()
    while len({each.card for each in lab.records.timings}) < 2:
        result = lab("run", "--json", "--cluster", three.address)
    assert (result.status, lab("report", "--json").json["events"]) == (0, [])


def test_one_machine_does_not_import_dask(lab):
    lab.step(a={"cost": 2})
    code = (
        "import sys, tilewatch; print(tilewatch.run().exit_status, {'dask', 'distributed'} & {*sys.modules})"
    )
    done = subprocess.run([sys.executable, "-P", "-c", code], cwd=lab.root, capture_output=True, text=True)
    assert done.stdout == "1 set()\n", done.stderr
    assert {each.card for each in lab.records.paired_runs} == {""}
