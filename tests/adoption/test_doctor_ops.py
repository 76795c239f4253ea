"""`doctor` in a repository with ops of its own, on OpenCL."""

import pytest

from tests.adoption.test_doctor import details
from tests.programs.ops_team import CHOOSE, OPS, OpsLab


@pytest.fixture
def lab(tmp_path):
    return OpsLab(tmp_path / "repo")


def test_it_runs_only_the_smallest_problem_that_has_a_kernel(lab):
    lab.write(
        "layers.csv", "name,op,rows,width\nlarge,scale_rows,64,256\nsmall,scale_rows,8,64\nodd,scale_rows,1,7"
    )
    lab.write("ops.py", OPS.replace("    random =", "    assert rows == 8\n    random ="))
    lab.write("heuristics/__main__.py", CHOOSE.replace('layer["op"] != "scale_rows"', 'layer["width"] % 2'))
    done = lab("doctor", "--json")
    assert done.status == 0, details(done)
    for said in ("small: scale_rows gives x, gain, and expects y", "2 more problems", "small loads"):
        assert said in details(done, "ok")


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        (
            "ops.py",
            "import tilewatch",
            "import tilewatch)",
            "ops.py, line 3: the ops file raised SyntaxError",
        ),
        ("ops.py", "default_rng(0)", "default_rng()", "ops.py, line 6: scale_rows gives another input x"),
        ("ops.py", "axis=1", "axis=2", "ops.py, line 10: scale_rows raised AxisError"),
        (
            "layers.csv",
            "64,256",
            "64,wide",
            "CSV sheet: line 2: scale_rows (ops.py, line 6)",
        ),
        ("heuristics/__main__.py", '"gain"', '"weights"', "line 1 of the output (norm on cpu)"),
        ("heuristics/kernel.cl", "+ shift", "- shift", "y[0, 0]"),
    ],
)
def test_each_problem_is_placed(lab, name, old, new, said):
    lab.replace("Slip", name, old, new)
    done = lab("doctor", "--json")
    assert (done.status, said in details(done)) == (2, True), details(done)


def test_an_ops_file_that_no_row_calls_yet_is_checked(lab):
    lab.layers({"a": 64})
    lab.write("ops.py", "import no_such_module")
    assert "ops.py, line 1" in details(lab("doctor", "--json"))
