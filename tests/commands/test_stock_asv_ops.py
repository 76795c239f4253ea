"""The real asv, on OpenCL, with an op of the team's own."""

import json

import pytest

from tests.asv_tool import asv, cells
from tests.commands.test_stock_asv import with_asv
from tests.programs.ops_team import OPS, OpsLab

# It leaves a mark beside the repository at each call.
COUNTING = OPS.replace("    random =", "    open('../calls', 'a').write('x')\n    random =")


@pytest.fixture
def lab(tmp_path):
    lab = with_asv(OpsLab(tmp_path / "repo"))
    lab.write("ops.py", COUNTING)
    return lab


def calls(lab, *arguments, status=0):
    """Of the op, by an asv command, which must leave no problem behind."""
    marks, scratch = lab.root.parent / "calls", lab.root.parent / "tmp"
    marks.write_text("")
    scratch.mkdir(exist_ok=True)
    done = asv(lab.root, *arguments, TMPDIR=str(scratch))
    assert done.returncode == status, done.stdout
    assert not [*scratch.rglob("*.npy")]
    return len(marks.read_text())


def test_each_command_makes_a_problem_once_at_most(lab):
    slow = lab.set_params("Narrow", span=1)
    assert calls(lab, "check") in (1, 2)  # values that the machine has not seen take a second call
    assert calls(lab, "continuous", lab.first, slow, "--launch-method=forkserver", status=1) == 1
    [(case, before)], after = cells(lab.root, lab.first).items(), cells(lab.root, slow)
    assert case.startswith("cpu: scale_rows rows=64 width=256 @") and after[case].result > before.result
    assert calls(lab, "run", "--python=same") == 1
    assert calls(lab, "compare", lab.first, slow, "--environment=tilewatch") == 0
    assert calls(lab, "publish") == 0


def test_other_arrays_start_a_series_that_both_tools_share(lab):
    assert asv(lab.root, "run").returncode == 0
    [old] = cells(lab.root, lab.first)
    lab.write("ops.py", OPS.replace('{"gain": gain}', '{"gain": gain, "unused": gain}'))
    assert lab("run").status == 0
    [new] = cells(lab.root, lab.first).keys() - {old}

    lab.write("ops.py", (lab.root / "ops.py").read_text().replace("default_rng(0)", "default_rng(1)"))
    assert asv(lab.root, "run").returncode == 0
    assert cells(lab.root, lab.first).keys() == {old, new}
    assert asv(lab.root, "publish").returncode == 0
    published = json.loads((lab.root / ".asv/html/index.json").read_text())["benchmarks"]
    assert published["layers.track_time"]["params"] == [sorted([repr(old), repr(new)])]


def test_a_failure_against_a_wrong_reference_ends_when_that_is_corrected(lab):
    lab.write("ops.py", OPS.replace("+ np.float32(shift)", "- np.float32(shift)"))
    assert asv(lab.root, "run").returncode == 2
    lab.write("ops.py", OPS)
    done = lab("run", "--json")
    assert (done.status, done.findings) == (0, [])
    assert [cell.result > 0 for cell in cells(lab.root, lab.first).values()] == [True]


@pytest.mark.parametrize("options", [[], ["--python=same"]])
def test_an_op_that_raises_is_placed_and_fails_no_commit(lab, options):
    lab.write("ops.py", OPS.replace("axis=1", "axis=2"))
    done = asv(lab.root, "run", *options)
    assert (done.returncode, "Traceback" in done.stdout) == (2, False)
    assert "tilewatch: ops.py, line 10: scale_rows raised AxisError" in done.stdout
    assert not [*lab.root.glob(".asv/results/*/*-tilewatch-*.json")]
