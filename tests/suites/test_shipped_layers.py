"""Layers of the shipped ops, as imports make them."""

import pytest

from tilewatch import ops
from tilewatch.workloads.model_layers import macs_of
from tilewatch.workloads.shipped import shipped_layer

CONV = {"height": 9, "width": 7, "channels": 4, "filters": 6, "filter_height": 3, "filter_width": 2}
ROWS = [
    ("block_matmul", {"m": 2, "n": 3, "k": 32}),
    ("fused_matmul", {"m": 2, "n": 3, "k": 5, "dtype": "f16"}),
    ("int8_matmul", {"m": 2, "n": 3, "k": 5}),
    ("fused_conv", CONV | {"stride": 2, "pad_top": 1, "groups": 2, "batch": 3}),
    ("int8_conv", CONV | {"dilation": 2}),
    ("attention", {"queries": 3, "heads": 4, "kv_heads": 2, "head_size": 8, "past": 5, "causal": False}),
    ("attention", {"queries": 1, "heads": 2, "head_size": 8, "past": 9, "spare": 3, "window": 4}),
    ("moe", {"tokens": 3, "width": 8, "expert_width": 4, "experts": 4, "top_k": 2}),
    ("rms_norm", {"rows": 2, "width": 8}),
]


@pytest.mark.parametrize(("op", "fields"), ROWS)
def test_the_work_is_known_without_running_the_op(op, fields):
    assert 2 * macs_of(shipped_layer(op, {}, **fields)) == (getattr(ops, op)(**fields).operations or 0)


def test_a_causal_mask_saves_nothing():
    assert macs_of(shipped_layer("attention", {}, queries=5, heads=2, head_size=8)) == 2 * 2 * 5 * 5 * 8


def test_the_work_of_a_row_without_a_stand_in_is_unknown():
    assert macs_of(shipped_layer("fused_matmul", {}, m=2, n=3, k=5).changed(stand_in="")) is None
