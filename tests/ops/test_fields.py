"""What the fields of the shipped ops mean, and which of them are refused."""

from inspect import signature

import numpy as np
import pytest

from tilewatch import ops
from tilewatch.workloads.op_functions import ops_in, signature_of, validated
from tilewatch.workloads.problem_files import checksums

MATMUL = {"m": 3, "n": 5, "k": 64}
CONV = {"height": 6, "width": 5, "channels": 4, "filters": 8, "filter_height": 3, "filter_width": 2}
FIELDS = {
    "attention": {"queries": 3, "heads": 4, "head_size": 8, "kv_heads": 2},
    "block_matmul": MATMUL,
    "fused_conv": CONV,
    "fused_matmul": MATMUL,
    "int8_conv": CONV,
    "int8_matmul": MATMUL,
    "moe": {"tokens": 3, "width": 32, "expert_width": 64, "experts": 4, "top_k": 2},
    "rms_norm": {"rows": 3, "width": 5},
    "softmax": {"rows": 3, "width": 5},
}
every_op = pytest.mark.parametrize("op", ops_in(ops))


def made(op, **changes):
    return getattr(ops, op)(**FIELDS[op] | changes)


@every_op
def test_a_second_call_gives_the_same_row_major_arrays(op):
    problem = made(op)
    assert checksums(validated(problem)) == checksums(validated(made(op)))
    arrays = {**problem.inputs, **problem.weights, **problem.outputs}
    assert [name for name, array in arrays.items() if not array.flags.c_contiguous] == []


@pytest.mark.parametrize("op", [op for op in FIELDS if "dtype" in signature(getattr(ops, op)).parameters])
@pytest.mark.parametrize(("dtype", "name"), [("f32", "float32"), ("f16", "float16"), ("bf16", "bfloat16")])
def test_dtype_is_that_of_the_values(op, dtype, name):
    problem = made(op, dtype=dtype)
    arrays = {**problem.inputs, **problem.weights, **problem.outputs}
    assert {each.dtype.name for key, each in arrays.items() if key != "shares"} - {"uint8", "int32"} == {name}


@every_op
def test_any_whole_number_gives_a_problem_or_says_what_to_change(op):
    fields = [each.name for each in signature_of(op, getattr(ops, op), "").parameters if each.type == "int"]
    for field in set(fields) - {"bits"}:
        with pytest.raises(ValueError, match=f"{field}.* is -1"):
            made(op, **{field: -1})
        for value in (0, 1, 2, 7):
            try:
                validated(made(op, **{field: value}))
            except ValueError as error:
                assert "; make it " in str(error) or "; enlarge " in str(error)


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        ("attention", {"kv_heads": 3}, "heads is 4; make it a multiple of kv_heads, which is 3"),
        ("block_matmul", {"k": 48}, "k is 48; make it a multiple of block, which is 32"),
        ("block_matmul", {"k": 6, "block": 3}, "block is 3; make it even"),
        ("fused_conv", {"groups": 8}, "channels is 4; make it a multiple of groups"),
        ("int8_conv", {"dilation": 3}, "the filter spans 7x4, more than the padded input's 6x5; enlarge"),
        ("moe", {"top_k": 5}, "top_k is 5; make it at most experts, which is 4"),
        ("moe", {"bits": 4, "block": 64}, "width is 32; make it a multiple of block"),
        ("rms_norm", {"eps": -1.0}, "eps is -1.0; make it at least 0"),
    ],
)
def test_fields_that_do_not_fit_together(op, changes, message):
    with pytest.raises(ValueError, match=message):
        made(op, **changes)


@pytest.mark.parametrize(
    ("op", "changes", "products"),
    [
        ("attention", {"past": 10, "spare": 9}, 2 * 4 * 8 * (11 + 12 + 13)),
        ("attention", {"past": 10, "causal": False}, 2 * 4 * 8 * 3 * 13),
        ("block_matmul", {}, 3 * 5 * 64),
        ("fused_matmul", {}, 3 * 5 * 64),
        ("int8_matmul", {}, 3 * 5 * 64),
        ("fused_conv", {"groups": 2}, 4 * 4 * 8 * 3 * 2 * 2),
        ("int8_conv", {"stride": 2}, 2 * 2 * 8 * 3 * 2 * 4),
        ("moe", {}, 3 * 2 * 3 * 32 * 64),
    ],
)
def test_operations_count_only_the_products_that_are_needed(op, changes, products):
    assert made(op, **changes).operations == 2 * products


def test_a_relu_leaves_something_of_a_single_output():
    assert all(ops.fused_matmul(1, 1, k).outputs["y"] > 0 for k in range(1, 20))


def test_a_cache_with_earlier_tokens_comes_from_memory():
    assert [list(made("attention", past=past).weights) for past in (0, 5)] == [[], ["k", "v"]]


def test_skew_makes_the_experts_load_uneven():
    def busiest(skew):
        chosen = made("moe", tokens=1000, experts=16, skew=skew).inputs["chosen"]
        assert (chosen[:, 0] != chosen[:, 1]).all()
        return np.bincount(chosen.ravel()).max() / (chosen.size / 16)

    assert busiest(0) < 1.3
    assert busiest(1) > 4
