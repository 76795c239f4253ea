"""Calls on PyTorch's CPU build, and Triton's launches as its interpreter runs them."""

import json

import pytest

from tests.calls.team import QUICK, CallLab

pytestmark = pytest.mark.installs_projects

OPS = """\
import os

os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported
import torch
import tilewatch


def forward(size: int) -> tilewatch.Problem:
    from kern.square import Square

    x = torch.randn(size, dtype=torch.bfloat16)
    return tilewatch.Problem(outputs={"y": (x.float() ** 2).bfloat16()}, call=lambda: Square.apply(x))


def backward(size: int) -> tilewatch.Problem:
    from kern.square import Square

    x = torch.randn(size, dtype=torch.bfloat16, requires_grad=True)
    y, dy = Square.apply(x), torch.randn(size, dtype=torch.bfloat16)
    call = lambda: torch.autograd.grad(y, x, dy, retain_graph=True)
    return tilewatch.Problem(inputs={"dy": dy}, outputs={"dx": 2 * x * dy}, call=call)


def launching(size: int) -> tilewatch.Problem:
    from kern.launching import affine

    x = torch.randn(size)
    return tilewatch.Problem(outputs={"y": x * 2 + 1}, call=lambda: affine(x))


def rms_norm(layer, x, scale):
    x, scale = (torch.from_numpy(each.view("i2")).view(torch.bfloat16) for each in (x, scale))
    return lambda: torch.rms_norm(x, scale.shape, scale, layer["eps"])
"""
LAYERS = """\
name,op,size,rows,width,dtype
forward,forward,64,,,
backward,backward,64,,,
launching,launching,64,,,
norm,rms_norm,,4,16,bf16
"""
SQUARE = """\
import torch


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, dy):
        return dy.mul_(2 * context.saved_tensors[0])
"""
LAUNCHING = """\
import torch
import triton
import triton.language as tl


def tie(kernel, quantiles):
    return [1] * 3


@triton.heuristics({"EVEN": lambda given: given["n"] % given["BLOCK"] == 0})
@triton.jit
def scale(x, y, n, factor, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n) * factor, at < n)


@triton.autotune([triton.Config({"SPARE": 1}), triton.Config({"SPARE": 2})], [], do_bench=tie)
@triton.jit
def shift(y, z, WIDTH: tl.constexpr, SPARE: tl.constexpr):
    at = tl.arange(0, WIDTH)
    tl.store(z + at, tl.load(y + at) + 1)


def affine(x):
    y, z = torch.empty_like(x), torch.zeros_like(x)
    scale[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x), 2.0, BLOCK=16, num_warps=4)
    shift[(1,)](y, z, 64)
    return z
"""
# Each process notes whether it began with PyTorch imported.
WITNESS = "import os, sys\nprint('torch' in sys.modules, file=open(os.environ['WITNESS'], 'a'))\n"


@pytest.fixture(scope="module")
def lab(tmp_path_factory, torch_python):
    folder = tmp_path_factory.mktemp("torch")
    files = {"layers.csv": LAYERS, "src/kern/square.py": SQUARE, "src/kern/launching.py": LAUNCHING}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WITNESS", str(folder / "witness"))
        patch.setenv("TRITON_INTERPRET", "1")  # so that PyTorch is imported once for each command
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield CallLab(folder / "repo", files | {"ops.py": WITNESS + OPS}, QUICK, interpreter=torch_python)


@pytest.fixture(scope="module")
def run(lab):
    (lab.root.parent / "witness").write_text("")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TRITON_INTERPRET")
        return lab("run", "--json")


def test_bf16_and_a_backward_pass_that_overwrites_its_input_are_checked_and_timed(run):
    assert (run.status, run.json.get("findings")) == (0, []), run.out
    assert sum(bool(each["seconds"]) for each in run.json["throughput"]) == 4


def test_pytorch_is_imported_anew_only_for_the_variable_that_the_ops_file_sets(lab, run):
    was_imported = (lab.root.parent / "witness").read_text().split()
    assert was_imported.count("False") == 1 and was_imported.count("True") > 4


def test_a_wrong_gradient_is_broken(lab, tmp_path):
    lab = lab.copy(tmp_path / "repo")
    lab.replace("Slip", "src/kern/square.py", "2 * context", "2.25 * context")
    result = lab("compare", "HEAD^!", "--layer=backward", "--json")
    assert (result.status, result.rows("verdict")) == (1, [("broken",)])
    assert "bfloat16" in result.findings[0]["reason"]


def test_diff_shows_params_grids_scalars_and_candidates(lab, tmp_path):
    lab = lab.copy(tmp_path / "repo")
    edited = LAUNCHING.replace("=16, num_warps=4", "=128, num_warps=8").replace('"SPARE": 2', '"SPARE": 3')
    lab.put({"src/kern/launching.py": edited})
    [change] = lab.changes("HEAD", "--layer=launching").values()
    before, after = change["before"], change["after"]
    assert {*change["fields"]} == {"BLOCK", "EVEN", "num_warps", "candidates", "source"}
    assert before["params"].items() >= {"BLOCK": 16, "EVEN": True, "num_warps": 4, "shift.WIDTH": 64}.items()
    assert after["params"].items() >= {"BLOCK": 128, "EVEN": False, "num_warps": 8}.items()
    assert "shift.SPARE" not in before["params"]
    assert before["launches"] == [
        "scale[4, 1, 1](x=float32, y=float32, n=64, factor=2.0)",
        "shift[1, 1, 1](y=float32, z=float32)",
    ]
    assert after["launches"][0].startswith("scale[1, 1, 1]")
    assert [each.partition(",")[0] for each in after["candidates"]] == ["shift: SPARE=1", "shift: SPARE=3"]


def test_a_param_is_set_at_the_launch_only_if_the_output_stays_right(lab):
    params = [f"--params={json.dumps(each)}" for each in ({"BLOCK": 1}, {"shift.WIDTH": 32})]
    result = lab("time", "launching", *params, "--json")
    _, right, wrong = result.json["choices"]
    assert right["config"]["launches"][0].startswith("scale[64, 1, 1]") and right["time_ratio"] > 2
    assert "32 of 64 outputs are wrong" in wrong["problem"]
