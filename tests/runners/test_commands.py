"""Every command through a team's runner, with no OpenCL."""

import shutil

import pytest

from tests.asv_tool import asv, cells
from tests.faults.processes import completed
from tests.runners.team import RunnerLab


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    lab = RunnerLab(tmp_path_factory.mktemp("runner") / "repo")
    lab.write("hidden/pyopencl.py", "raise ImportError('this machine has no OpenCL')")
    lab.without_opencl = {"PYTHONPATH": str(shutil.move(lab.root / "hidden", lab.root.parent))}
    lab.write("heuristics/notes.txt", "Nothing reads this.")
    lab.commits = {"notes": lab.commit("Notes")}
    lab.write("heuristics/module.txt", "second\n")
    lab.commits["file"] = lab.commit("File")
    lab.commits["spec"] = lab.choose("Spec", a={"cost": 2})
    lab.write("runtime/runtime.py", "OVERHEAD = 1.5\n")
    lab.commits["runtime"] = lab.commit("Runtime")
    lab.nightly = tilewatch(lab, "run", "--json")
    return lab


def tilewatch(lab, *arguments):
    return completed(lab, *arguments, env=lab.without_opencl)


def test_spec_files_and_runtime_are_changes_and_each_side_runs_in_its_own_tree(history):
    names = {commit: name for name, commit in history.commits.items()}
    found = {
        (names[f["commit"]], f["layer"]): (f["verdict"], round(f["time_ratio"], 1), f["cause"])
        for f in history.nightly.findings
    }
    assert found == {
        ("file", "a"): ("equivalent", 1, ["source"]),
        ("file", "b"): ("equivalent", 1, ["source"]),
        ("spec", "a"): ("regressed", 2, ["cost"]),
        ("runtime", "a"): ("regressed", 1.5, ["source"]),
        ("runtime", "b"): ("regressed", 1.5, ["source"]),
    }
    assert (history.nightly.status, history.nightly.findings[0]["device"]) == (1, "Board @ lab")
    assert not [*(history.root.parent / "tmp").iterdir()]


def test_compare_bisect_and_report(history):
    assert tilewatch(history, "compare", f"{history.commits['notes']}^!", "--json").findings == []
    culprits = tilewatch(history, "bisect", history.first, "HEAD", "--layer=a", "--json").rows("commit")
    assert {commit for (commit,) in culprits} == {history.commits["spec"], history.commits["runtime"]}
    assert tilewatch(history, "report").status == 1


def test_diff_explain_and_doctor(history):
    assert "cost 1 → 2" in tilewatch(history, "diff", f"{history.commits['spec']}^!").out
    assert "heuristics/module.txt" in tilewatch(history, "explain", "a").out
    doctor = tilewatch(history, "doctor")
    assert doctor.status == 0 and "gives the right output and can be timed" in doctor.out


def test_tune_and_accept(history, tmp_path):
    lab = history.copy(tmp_path / "repo")
    [row] = tilewatch(lab, "tune", "--layer=a", "--json").json["layers"]
    assert (row["best"]["params"], round(row["chosen_seconds"] / row["best_seconds"])) == ({"cost": 1}, 2)
    for name in ("spec", "runtime"):
        assert tilewatch(lab, "accept", lab.commits[name], "--why=Known").status == 0
    assert tilewatch(lab, "run").status == 0


def test_stock_asv(history, tmp_path):
    lab = history.copy(tmp_path / "repo")
    shutil.rmtree(lab.root / ".asv")
    assert lab("init").status == 0
    done = asv(lab.root, "run", "HEAD~2..HEAD", **lab.without_opencl)
    assert done.returncode == 0, done.stdout
    milliseconds = [
        [round(cell.result * 1e3, 1) for cell in cells(lab.root, lab.commits[name]).values()]
        for name in ("spec", "runtime")
    ]
    assert milliseconds == [[2, 1], [3, 1.5]]


def test_a_generated_file_is_made_again_for_a_remembered_reply(tmp_path, worker_here):
    lab = RunnerLab(tmp_path / "repo")
    choose = (lab.root / "heuristics/__main__.py").read_text().replace("heuristics/module.txt", "made.txt")
    lab.write("heuristics/__main__.py", f"open('made.txt', 'w').write('made')\n{choose}")
    reading = {"load": "assert open('made.txt').read() == 'made'"}
    lab.choose(a={"cost": 1, **reading})
    lab.choose(a={"cost": 2, **reading})
    for _ in range(2):
        assert lab("compare", "HEAD^!", "--json").rows("verdict") == [("regressed",)]
