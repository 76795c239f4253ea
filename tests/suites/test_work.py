"""Speeds of layers whose ops may not count their operations."""

import pytest

from tilewatch.analysis.wording import speeds
from tilewatch.workloads.arrays import Arrays, ArraySpec
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.op_layer import Made, OpLayer
from tilewatch.workloads.work import Work

MATMUL = DenseLayer(name="matmul", op="matmul", dtype="f32", m=500, n=500, k=500, count=2)


def op_layer(operations):
    """It moves 2 MB."""
    x, y = (ArraySpec(name, "float32", (250, 1000), 4) for name in "xy")
    made = Made(Arrays((x,), (), (y,)), "values", (), operations)
    return OpLayer(name="own", op="own", fields=(), stated=(), made=made)


def bare_call(operations):
    """It names only its output."""
    made = Made(
        Arrays(outputs=(ArraySpec("y", "float32", (250, 1000), 4),)), "", (), operations, is_call=True
    )
    return OpLayer(name="call", op="call", fields=(), stated=(), made=made)


def test_a_call_that_names_no_operands_has_only_a_time():
    layer = bare_call(0)
    assert layer.throughput(0.001) is Work.of(layer).bytes_per_second(0.001) is None
    assert Work.of(layer).leading.speed(0.001) == pytest.approx(1000)


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([op_layer(0)], ("2.00 GB/s", "")),
        ([op_layer(10**6)], ("2.00 GB/s", "1.00 GFLOP/s")),
        ([MATMUL, op_layer(10**6)], ("501 GFLOP/s", "8.00 GB/s")),
        ([MATMUL, op_layer(0)], ("8.00 GB/s", "")),
        ([bare_call(0)], ("", "")),
        ([bare_call(10**6)], ("1.00 GFLOP/s", "")),
        ([MATMUL, bare_call(0)], ("", "")),
    ],
)
def test_a_pass_is_told_in_operations_only_if_every_layer_counts_them(layers, expected):
    assert speeds(Work.of_pass(layers), 0.001) == expected
