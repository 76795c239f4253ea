"""`run` and `compare` along a history of calls."""

import pytest

from tests.calls.team import FORKING_OPS, QUICK, SLOW_SUMS, SUMS, CallLab
from tests.calls.test_requirements import wheel
from tests.lab import Lab

KERNEL = "src/kern/sums.py"
IMPORT = "from kern.sums import sums\n"
PLACES = {"in the op": FORKING_OPS, "at the top": IMPORT + FORKING_OPS.replace(f"    {IMPORT}", "")}


@pytest.fixture(scope="module", params=PLACES)
def history(request, tmp_path_factory):
    """The lab, its commits by subject, and its first run."""
    files = {"ops.py": PLACES[request.param], KERNEL: None}
    lab = CallLab(tmp_path_factory.mktemp("history") / "repo", files, QUICK)
    steps = {
        "add": {KERNEL: SUMS},
        "comment": {KERNEL: f"# Sums.\n{SUMS}", "src/kern/unloaded.py": "1"},
        "mistype": {KERNEL: "def ("},
        "slow": {KERNEL: SLOW_SUMS},
        "explain": {KERNEL: f'"""Sums."""\n{SLOW_SUMS}'},
    }
    commits = {subject: lab.change(subject, files) for subject, files in steps.items()}
    return lab, commits, lab("run", "--json")


def test_a_loss_is_blamed_across_a_commit_that_cannot_be_imported(history):
    lab, commits, run = history
    later = [row for row in run.rows("commit", "base", "verdict", "status") if row[0] != lab.first]
    assert run.status == 1
    assert {*later} == {
        (commits["mistype"], commits["comment"], "broken", "fixed"),
        (commits["slow"], commits["comment"], "regressed", "open"),
    }
    assert [each["status"] for each in run.findings if each["commit"] == lab.first] in ([], ["fixed"])


def test_a_second_run_asks_and_pairs_nothing(history):
    lab, commits, run = history
    again = lab("run", "--json")
    assert again.rows("commit", "verdict", "time_ratio") == run.rows("commit", "verdict", "time_ratio")
    for work in ("Pairing", "Asking both sides", commits["slow"][:8], commits["comment"][:8]):
        assert work in run.err and work not in again.err


@pytest.mark.parametrize(("place", "source"), [("in the op", None), ("at the top", "def (")])
def test_a_tip_that_cannot_be_imported_is_broken_in_the_working_tree_and_committed(new_lab, place, source):
    lab = new_lab({"ops.py": PLACES[place]})
    lab.put({KERNEL: source})
    gate = lab("compare", "HEAD", "--json")
    assert (gate.status, gate.rows("verdict")) == (1, [("broken",)])
    tip, run = lab.commit(), lab("run", "--json")
    assert (run.status, run.rows("commit", "verdict", "status")) == (1, [(tip, "broken", "open")])


def test_a_name_that_no_commit_has_is_an_error_in_the_ops_file(new_lab):
    result = new_lab({"ops.py": FORKING_OPS.replace("kern.sums", "kern.sum")})("run")
    assert result.status == 2 and "ops.py, line 7: row_sums raised ModuleNotFoundError" in result.err


def test_settings_that_come_last_after_heuristics_and_a_move_still_read_the_history(tmp_path, new_lab):
    lab, old = new_lab({"ops.py": FORKING_OPS}, paths=None), Lab(tmp_path / "old", "[heuristics]")
    lab.git("fetch", str(old.root), "main")
    lab.git("reset", "--hard", "FETCH_HEAD")
    before = lab.change("Add", {"kern/__init__.py": "", "kern/sums.py": SUMS})
    slow = lab.change("Slow", {"kern/sums.py": SLOW_SUMS})
    (lab.root / "src").mkdir(exist_ok=True)
    lab.git("mv", "kern", "src")
    lab.commit("Move")
    lab.git("checkout", lab.first, "tilewatch.toml", "ops.py", "layers.csv")
    lab.commit("Track calls")
    run = lab("run", "--json")
    assert run.status == 1
    assert [row for row in run.rows("commit", "base", "verdict") if row[2] != "equivalent"] == [
        (slow, before, "regressed")
    ]


def test_a_pin_counts_by_its_content_and_is_what_runs(new_lab, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    files = {
        "ops.py": FORKING_OPS.replace("kern.sums", "fast"),
        "pins.txt": "wheels/fast-1.0-py3-none-any.whl\n",
    }
    lab = new_lab(files, paths=["wheels"], requirements="pins.txt")
    for source in (SUMS, SLOW_SUMS):
        wheel(lab.root / "wheels", "fast", "1.0", source)
        lab.commit()
    result = lab("compare", "HEAD^!", "--json")
    assert (result.status, result.rows("verdict")) == (1, [("regressed",)])
    assert result.findings[0]["after"]["libraries"]["fast"] == "1.0"
    lab.put({"pins.txt": f"# The same\n{files['pins.txt']}"})
    assert lab.changes("HEAD") == {}
