"""The values and tolerances of the shipped ops pass honest kernels, and fail those with a likely bug."""

from inspect import signature

import pytest

from tests.ops import stand_ins
from tilewatch import ops
from tilewatch.workloads.op_functions import bounds_of, validated
from tilewatch.workloads.reference import Reference

CONV = {"height": 9, "width": 7, "channels": 32, "filters": 24, "filter_height": 3, "filter_width": 3}
CONV |= {f"pad_{side}": 1 for side in ("top", "bottom", "left", "right")}
MATMUL = {"m": 16, "n": 64, "k": 1024}
DECODE = {"queries": 1, "past": 2047, "spare": 1, "heads": 32, "kv_heads": 4, "head_size": 32}
PREFILL = {"queries": 512, "heads": 4, "kv_heads": 2, "head_size": 32}
EXPERTS = {"width": 128, "expert_width": 64, "experts": 16, "top_k": 4}

INT8_BUGS = ["no x_zero", "no y_zero", "no bias", "first w_scale", "no saturation"]
BLOCK_BUGS = ["first scale", "last scale missed"]
ATTENTION_BUGS = ["heads interleaved", "sees the next key", "misses its own key", "misses the first key"]
ATTENTION_BUGS += ["no scale", "no rescaling"]
EXPERT_BUGS = ["next expert", "equal shares", "gate and up swapped"]
NORM_BUGS = ["no eps", "eps outside the root", "no scale", "mean taken off", "last column missed"]
SOFTMAX_BUGS = ["no maximum", "maximum starts at 0", "last column missed", "small outputs lost"]

FLOAT_CASES = [
    ("fused_matmul", MATMUL, ["no bias", "first bias", "no activation", "bias after activation"]),
    ("fused_matmul", MATMUL | {"activation": "relu6"}, ["relu", "last product dropped"]),
    ("fused_matmul", MATMUL | {"activation": "gelu"}, ["relu", "silu"]),
    ("fused_matmul", MATMUL | {"activation": "silu"}, ["relu", "gelu"]),
    ("fused_conv", CONV, ["no bias", "edge repeated", "filter transposed"]),
    ("block_matmul", MATMUL | {"m": 1}, [*BLOCK_BUGS, "halves swapped", "zero off by one"]),
    ("block_matmul", MATMUL | {"bits": 8}, BLOCK_BUGS),
    ("block_matmul", MATMUL | {"block": 128, "zero_points": True}, [*BLOCK_BUGS, "no zeros"]),
    ("attention", DECODE, [*ATTENTION_BUGS, "mask ignores the past"]),
    ("attention", PREFILL, [*ATTENTION_BUGS, "no mask"]),
    ("attention", PREFILL | {"queries": 8, "past": 120}, [*ATTENTION_BUGS, "no mask"]),
    ("moe", EXPERTS | {"tokens": 1}, EXPERT_BUGS),
    ("moe", EXPERTS | {"tokens": 64}, [*EXPERT_BUGS, "twice the mean load at most"]),
    ("moe", EXPERTS | {"tokens": 8, "bits": 4}, [*EXPERT_BUGS, "first expert's scales"]),
    ("rms_norm", {"rows": 1, "width": 2048}, NORM_BUGS),
    ("rms_norm", {"rows": 64, "width": 128, "eps": 1e-5}, NORM_BUGS),
    ("softmax", {"rows": 1, "width": 20000}, SOFTMAX_BUGS),
    ("softmax", {"rows": 64, "width": 128}, SOFTMAX_BUGS),
]
CASES = [
    *(
        (op, fields | {"dtype": dtype}, bugs)
        for op, fields, bugs in FLOAT_CASES
        for dtype in ("f32", "f16", "bf16")
    ),
    ("int8_matmul", MATMUL, [*INT8_BUGS, "no w_zero", "first w_zero"]),
    ("int8_matmul", MATMUL | {"k": 8, "symmetric": True}, INT8_BUGS),
    ("int8_conv", CONV, [*INT8_BUGS, "no w_zero", "padded with 0", "filter transposed"]),
]


def mismatch(problem, y):
    return Reference(validated(problem), bounds_of(problem)).mismatch({"y": y}, half_sums=False)


def output(op, fields, problem, bug=None):
    kernel = getattr(stand_ins, op)
    known = {name: fields[name] for name in fields.keys() & signature(kernel).parameters.keys()}
    y = kernel(**problem.inputs, **problem.weights, **known, bug=bug)
    return y.astype(problem.outputs["y"].dtype)


@pytest.mark.parametrize(
    ("op", "fields", "bugs"),
    CASES,
    ids=["-".join(map(str, [op, *fields.values()])) for op, fields, _ in CASES],
)
def test_an_honest_kernel_passes_and_each_bug_fails(op, fields, bugs):
    problem = getattr(ops, op)(**fields)
    assert mismatch(problem, output(op, fields, problem)) is None
    assert [bug for bug in bugs if not mismatch(problem, output(op, fields, problem, bug))] == []
