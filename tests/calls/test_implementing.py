"""Functions that take a `layer`, and so implement an op of tilewatch's."""

import pytest

from tests.calls.team import QUICK, CallLab

OPS = """\
# torch
import numpy as np
import tilewatch


def matmul(layer, a, b):
    from kern.dense import product

    if layer["dtype"] != "f32":
        raise NotImplementedError("only f32")
    return lambda: product(a, b)


def rms_norm(layer, x, scale):
    from kern.norm import norm

    return lambda: norm(x, scale, layer["eps"])


def softmax(size: int) -> tilewatch.Problem:
    from kern.sums import sums

    return tilewatch.Problem(outputs={"y": np.full(2, size)}, call=lambda: sums(np.ones((2, size), int)))
"""
LAYERS = """\
name,op,dtype,m,n,k,rows,width,size,height,channels
product,matmul,f32,4,6,8,,,,,
quantised,matmul,i8,4,6,8,,,,,
norm,rms_norm,f32,,,,4,16,,,
own,softmax,,,,,,,3,,
lacking,add,f32,,,,,2,,2,4
"""
FILES = {
    "ops.py": OPS,
    "layers.csv": LAYERS,
    "src/kern/dense.py": "def product(a, b): return a @ b",
    "src/kern/norm.py": "def norm(x, scale, eps): return x / ((x * x).mean(1)[:, None] + eps) ** .5 * scale",
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return CallLab(tmp_path_factory.mktemp("implementing") / "repo", FILES, QUICK)


def test_they_are_timed_beside_an_op_that_shadows_a_shipped_one(lab):
    result = lab("run", "--json")
    assert (result.status, result.findings) == (0, []), result.out
    assert {each["layer"] for each in result.json["throughput"] if each["seconds"]} == {
        "product",
        "norm",
        "own",
    }
    assert result.json["outcome"]["out_of_scope"]["unsupported"] == 2


def test_an_import_gets_stand_ins_where_a_function_raises_or_is_missing(lab, tmp_path):
    lab = lab.copy(tmp_path / "repo")
    lab.write(
        "layers.csv",
        "name,op,dtype,m,n,k,rows,width,stand_in\n"
        "quantised,matmul,u8s8,4,6,8,,,matmul f32 m4 n6 k8\n"
        "norm,rms_norm,,,,,4,16,nothing\n"
        "blocks,block_matmul,,4,6,32,,,matmul f32 m4 n6 k32",
    )
    lab.replace("Never heard of it", "ops.py", "NotImplementedError", "TypeError")
    result = lab("run", "--json")
    timed = {each["layer"]: bool(each["differs"]) for each in result.json["throughput"] if each["seconds"]}
    assert (result.status, timed) == (0, {"quantised": True, "norm": False, "blocks": True}), result.out


def test_they_are_held_to_the_reference(lab, tmp_path):
    lab = lab.copy(tmp_path / "repo")
    lab.replace("Forget the scale", "src/kern/norm.py", " * scale", "")
    lab.replace(
        "Overwrite the weights", "src/kern/dense.py", "return a @ b", "y = a @ b; b[...] = 0; return y"
    )
    result = lab("compare", "HEAD~2", "--json")
    assert (result.status, result.rows("layer", "verdict")) == (
        1,
        [("norm", "broken"), ("product", "broken")],
    )


def test_they_get_unsigned_operands_as_such(lab, tmp_path):
    lab = lab.copy(tmp_path / "repo")
    files = {"ops.py": OPS.replace('!= "f32"', '!= "i8"'), "layers.csv": LAYERS.replace(",i8,", ",u8s8,")}
    lab.change(
        "Multiply bytes", files | {"src/kern/dense.py": "def product(a, b): return a.astype('i4') @ b"}
    )
    lab.replace("Take them for signed", "src/kern/dense.py", "a.astype", "a.view('i1').astype")
    result = lab("compare", "HEAD^!", "--layer=quantised")
    assert result.status == 1 and "reading both operands as signed" in " ".join(result.out.split())


def test_a_request_that_drops_one_is_told_of(lab, tmp_path):
    lab = lab.copy(tmp_path / "repo")
    lab.replace("Drop", "ops.py", "def matmul", "def _matmul")
    notes = lab("compare", "HEAD^!", "--layer=product", "--json").json["notes"]
    assert "This change drops the function that ran product." in notes


@pytest.mark.parametrize(
    ("slip", "command"),
    [("from kern.dense import prodcut", ["run"]), ("import numpi", ["compare", "HEAD^!"])],
)
def test_one_that_never_gets_to_its_call_is_not_taken_to_be_out_of_scope(tmp_path, slip, command):
    ops = OPS.replace("from kern.dense import product", slip)
    lab = CallLab(tmp_path / "repo", FILES | {"ops.py": ops}, QUICK)
    lab.change("Explain", {"src/kern/__init__.py": "# A comment"})
    result = lab(*command, "--layer=product", "--layer=own", "--json")
    [doubt] = result.json["outcome"]["doubts"]
    assert result.status == 2 and "product" in doubt and slip.split()[-1] in doubt
