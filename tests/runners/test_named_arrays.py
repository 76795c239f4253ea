"""A runner that uses `serve`, on an op with several arrays, bf16 and an update in place."""

import json

import pytest

from tests.programs.ops_team import OpsLab

OPS = """\
import ml_dtypes
import numpy as np

import tilewatch


def accumulate(rows: int) -> tilewatch.Problem:
    open("calls", "a").write("x")
    x, total, gain = np.random.default_rng(rows).standard_normal((3, rows), np.float32)
    x = x.astype(ml_dtypes.bfloat16)
    outputs = {"total": total + x * gain, "doubled": x + x}
    return tilewatch.Problem(inputs={"x": x, "total": total}, weights={"gain": gain}, outputs=outputs)
"""
CHOOSE = """\
import json, sys

for line in sys.stdin:
    print(json.dumps({"program": {"params": json.load(open("heuristics/params.json"))}}))
"""
RUNNER = """\
import numpy as np

from tilewatch.serving import serve


def load(layer, program, x, total, gain):
    assert (layer["rows"], x.dtype.name) == (64, "bfloat16")
    way, doubled, uses = program["params"]["way"], np.empty_like(x), []
    total = total.copy() if way == "on a copy" else total
    first = total.copy()

    def use():
        assert way == "on a copy" or (total == first).all()
        np.add(total, x * gain * (way != "adds nothing"), out=total)
        if way != "writes once" or not uses:
            np.add(x, x, out=doubled)
        uses.append(1)
        return total if way == "returns one" else (total, doubled)

    return use


serve({"name": "Host", "kind": "gpu", "driver": "1"}, load)
"""
SETTINGS = """\
suite = "layers.csv"
ops = "ops.py"
machine = "lab"
[runner]
command = ["{python}", "runner.py"]
paths = ["runner.py"]
"""


@pytest.fixture
def lab(tmp_path, worker_here):
    lab = OpsLab(tmp_path / "repo")
    files = {"ops.py": OPS, "heuristics/__main__.py": CHOOSE, "runner.py": RUNNER, "tilewatch.toml": SETTINGS}
    for name, text in (
        files | {"layers.csv": "name,op,rows\nsum,accumulate,64", ".gitignore": "calls"}
    ).items():
        lab.write(name, text)
    choose(lab, "in place")
    return lab


def choose(lab, way):
    lab.write("heuristics/params.json", json.dumps({"way": way}))
    return lab.commit(way)


def test_both_sides_and_all_their_processes_share_one_problem(lab):
    choose(lab, "on a copy")
    (finding,) = lab("compare", "HEAD^!", "--json", "--threshold", "900%").findings
    assert finding["verdict"] == "equivalent"
    assert (lab.root / "calls").read_text() in ("x", "xx")


@pytest.mark.parametrize(
    ("way", "reason"),
    [
        ("adds nothing", "the first, total[0]"),
        ("writes once", "in a later one 64 of 64 outputs are wrong; the first, doubled[0], is nan"),
        ("returns one", "must return total, doubled"),
    ],
)
def test_a_fault_is_broken(lab, way, reason):
    choose(lab, way)
    result = lab("compare", "HEAD^!", "--json")
    assert (result.status, result.rows("verdict")) == (1, [("broken",)])
    assert reason in result.out
