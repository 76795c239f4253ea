"""What comes of calling a team's op functions, be they right or wrong."""

import re
from contextlib import closing

import pytest

from tests.programs.ops_team import OpsLab
from tilewatch.model.errors import OpError
from tilewatch.tracking.ops import Ops
from tilewatch.workloads.op_fields import op_layer_of
from tilewatch.workloads.problem_files import reference_of

START = """\
import os, sys, time
from typing import Literal

import ml_dtypes
import numpy as np

from tilewatch import Problem

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
SHARED = np.random.default_rng(0)


def with_y(**keys):
    return Problem(**{"inputs": {"x": X}, "outputs": {"y": 2 * X}} | keys)
"""
# What each op returns, and what the user is told.
FAULTS = {
    "raises": ("1 // 0", "raised ZeroDivisionError"),
    "exits": ("sys.exit(0)", "raised SystemExit"),
    "crashes": ("os.abort()", "crashed"),
    "forgets": ("None", "return a tilewatch.Problem"),
    "unseeded": ("with_y(inputs={'x': np.random.rand(3)})", "another input x on a second call"),
    "shares_a_seed": ("with_y(outputs={'y': SHARED.random(3)})", "another output y on a second call"),
    "nan": ("with_y(outputs={'y': np.where(X == 6, np.nan, X)})", "NaN at y[1, 2]"),
    "short_nan": ("with_y(outputs={'y': np.full(2, np.nan, ml_dtypes.bfloat16)})", "NaN at y[0]"),
    "zeros": ("with_y(outputs={'y': X, 'z': 0 * X})", "z to be all zeros"),
    "no_outputs": ("with_y(outputs={})", "no outputs"),
    "a_list": ("with_y(inputs=[X])", "give a dict"),
    "text": ("with_y(inputs={'x': ['a']})", "array of numbers"),
    "ragged": ("with_y(inputs={'x': [[1], [1, 2]]})", "ValueError"),
    "empty": ("with_y(inputs={'x': X[:0]})", "no elements"),
    "a_path": ("with_y(inputs={'../x': X})", "letters, digits"),
    "imaginary": ("with_y(outputs={'y': X * 1j})", "complex"),
    "writes_weights": ("with_y(weights={'y': X})", "constant"),
    "grows": ("with_y(outputs={'x': X[0]})", "in place"),
    "idles": ("with_y(outputs={'x': X})", "inputs back as they were"),
    "huge": ("with_y(inputs={'x': np.broadcast_to(X, (2**30, 2, 3))})", "8 GiB"),
    "many": ("with_y(inputs={f'x{i}': X for i in range(64)})", "65 arrays"),
    "endless_bound": ("with_y(atol=np.inf)", "finite number"),
    "stray_bound": ("with_y(rtol={'z': 0.1})", "none of its outputs"),
    "no_work": ("with_y(operations=-1)", "positive number"),
}
OTHERS = """
def typed(rows: int, kind: Literal["a", "b"] = "a", eps: float | None = None, causal=False, gain: float = 1):
    print("calls are noted in the working tree")
    open("calls", "a").write("x")
    blocks = np.ones(rows, [("scale", "f2"), ("values", "i1", 4)])
    short = X.T.astype(ml_dtypes.bfloat16)
    return Problem(inputs={"x": short, "at": np.int32(3)}, weights={"w": blocks}, outputs={"x": -short})

def softmax(x):
    "A helper, which hides no op."

def rms_norm(rows: int):
    return with_y()

def reserved(count: int):
    return with_y()
"""
SOURCE = START + "".join(f"def {op}():\n    return {code}\n" for op, (code, _) in FAULTS.items()) + OTHERS


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    root = tmp_path_factory.mktemp("repo")
    (root / "ops.py").write_text(SOURCE)
    with closing(Ops(root, "ops.py")) as ops:
        yield ops


def made(ops, op, **values):
    return ops.made(op_layer_of(ops.signatures()[op], values))


@pytest.mark.parametrize("op", FAULTS)
def test_a_fault_names_the_file_the_line_and_the_cause(ops, op):
    with pytest.raises(OpError, match=re.escape(FAULTS[op][1])) as error:
        made(ops, op)
    line = SOURCE.splitlines().index(f"def {op}():") + 1 + (op in ("raises", "exits"))
    assert str(error.value).startswith(f"ops.py, line {line}: {op} ")


def test_parameters_become_fields(ops):
    signatures = ops.signatures()
    assert [(each.type, each.default) for each in signatures["typed"].parameters] == [
        ("int", None),
        ("str", "a"),
        ("float", None),
        ("bool", False),
        ("float", 1.0),
    ]
    assert "another name" in signatures["reserved"].fault
    assert signatures["rms_norm"].place.startswith("ops.py")
    assert not signatures["softmax"].place.startswith("ops.py")


def test_a_problem_is_made_once_a_command_and_read_back_whole(ops):
    layer = made(ops, "typed", rows=5)
    assert made(ops, "typed", rows=5, name="other").made == layer.made
    operands = reference_of(layer, ops.saved(layer)).operands
    assert (str(operands["x"].dtype), operands["x"].tolist()) == ("bfloat16", [[1, 4], [2, 5], [3, 6]])
    assert (operands["at"].shape, operands["at"], operands["w"]["values"].shape) == ((), 3, (5, 4))
    assert layer.arrays.in_place == ["x"]
    # New values take a second call, to see that they repeat. A later command knows that they do.
    assert (ops.root / "calls").read_text() == "xx"
    with closing(Ops(ops.root, "ops.py")) as later:
        assert made(later, "typed", rows=5) == layer
        folder = later.saved(layer)
    assert (ops.root / "calls").read_text() == "xxx"
    assert not folder.exists()
    assert {path.name for path in ops.root.iterdir()} <= {"ops.py", "calls", "core"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no file ops/mine.py"),
        ({"mine.py": "\ndef f(:"}, "ops/mine.py, line 2: the ops file raised SyntaxError"),
        ({"mine.py": "\n\nimport missing"}, "ops/mine.py, line 3: the ops file raised ModuleNotFoundError"),
        (
            {"mine.py": "import parts", "parts.py": "\n[][0]"},
            "ops/parts.py, line 2: the ops file raised IndexError",
        ),
    ],
)
def test_a_file_that_does_not_load(tmp_path, files, message):
    (tmp_path / "ops").mkdir()
    for name, text in files.items():
        (tmp_path / "ops" / name).write_text(text)
    with closing(Ops(tmp_path, "ops/mine.py")) as ops, pytest.raises(OpError, match=message):
        ops.signatures()


def test_an_op_that_hangs_is_exit_2_and_blames_no_commit(tmp_path, monkeypatch):
    lab = OpsLab(tmp_path / "repo")
    lab.replace("Hang", "ops.py", "    random =", "    __import__('time').sleep(1000)\n    random =")
    monkeypatch.setenv("TILEWATCH_KERNEL_TIMEOUT", "2")
    result = lab("run")
    assert result.status == 2
    assert "ops.py, line 7: scale_rows still ran after 2 s" in " ".join(result.err.split())
    assert "broken" not in result.out
