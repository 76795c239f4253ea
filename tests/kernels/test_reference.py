import itertools

import numpy as np
import pytest

from tests.kernels.cases import SEEDS_WITH_FEATURES, random_case
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.operands import as_numbers, from_floats, poisoned_output, random_operands
from tilewatch.workloads.reference import Reference


def by_definition(layer, operands):
    inputs, weights = (as_numbers(array).astype(float) for array in (operands.input, operands.weights))
    if layer.op == "add":
        return inputs + weights
    if layer.op == "matmul":
        axes = f"b{'km' if layer.transpose_a else 'mk'},b{'nk' if layer.transpose_b else 'kn'}->bmn"
        return np.einsum(axes, inputs, weights)
    output = np.zeros(tuple(layer.output_loops.values()))
    # A transposed convolution swaps the parts that input and output pixels play.
    dense, spread = (inputs, output) if layer.transposed else (output, inputs)
    for row, column, y, x in itertools.product(*map(range, (*dense.shape[1:3], *weights.shape[:2]))):
        at_y = row * layer.strides[0] + y * layer.dilations[0] - layer.pad_top
        at_x = column * layer.strides[1] + x * layer.dilations[1] - layer.pad_left
        if 0 <= at_y < spread.shape[1] and 0 <= at_x < spread.shape[2]:
            source, sink = dense[:, row, column], spread[:, at_y, at_x]
            if not layer.transposed:
                source, sink = sink, source
            if layer.op == "depthwise":
                sink += source * weights[y, x]
            else:
                groups = (np.split(array, layer.groups, axis=1) for array in (source, weights[y, x]))
                sink += np.hstack(list(map(np.matmul, *groups)))
    return output


@pytest.mark.parametrize("seed", [*range(42), *SEEDS_WITH_FEATURES])
def test_blocks_add_up_to_the_definition(monkeypatch, seed):
    monkeypatch.setattr("tilewatch.workloads.reference._BLOCK", 200)
    layer, _ = random_case(seed)
    operands = random_operands(layer)
    output = from_floats(by_definition(layer, operands), layer.dtype)
    reference = Reference(layer, operands)
    assert reference.mismatch(output, half_sums=False) is None
    assert f"{output.size} of {output.size} outputs" in reference.mismatch(
        poisoned_output(layer), half_sums=False
    )


@pytest.mark.parametrize("length", [1, 32, 33, 4608, 60_000])
@pytest.mark.parametrize(("dtype", "native_half"), [("f32", False), ("f16", False), ("f16", True)])
def test_rounding_passes_and_one_dropped_product_does_not(dtype, native_half, length):
    layer = Layer(name="sum", op="matmul", dtype=dtype, m=6, n=7, k=length)
    operands = random_operands(layer)
    sum_type = np.float16 if native_half else np.float32
    products = operands.input[0, :, :, None].astype(sum_type) * operands.weights[0].astype(sum_type)
    output = from_floats(np.cumsum(products, axis=1, dtype=sum_type)[:, -1], dtype)
    reference = Reference(layer, operands)
    assert reference.mismatch(output, half_sums=native_half) is None
    assert reference.mismatch(output, half_sums=True) is None
    output[2, 3] -= min(products[2, :, 3], key=abs)
    assert "1 of 42 outputs are wrong; the first, at b=0 m=2 n=3" in reference.mismatch(
        output, half_sums=native_half
    )


def test_int8_reaches_its_extremes_and_is_exact():
    layer = Layer(name="sum", op="matmul", dtype="i8", m=4, n=4, k=100_001)
    reference = Reference(layer, random_operands(layer))
    assert reference.expected[0, 0, 0] == 128 * 128 * layer.k
    assert reference.expected[0, -1, 1] == 127 * 127 * layer.k
    assert reference.mismatch(reference.expected + 1, half_sums=False)


@pytest.mark.parametrize("length", [1, 32, 33, 4608])
def test_bf16_may_round_its_outputs_but_not_drop_a_product(length):
    layer = Layer(name="sum", op="matmul", dtype="bf16", m=6, n=7, k=length)
    operands = random_operands(layer)
    products = as_numbers(operands.input)[0, :, :, None] * as_numbers(operands.weights)[0]
    reference = Reference(layer, operands)
    assert reference.mismatch(from_floats(products.sum(axis=1), "bf16"), half_sums=True) is None
    assert "outputs are wrong" in reference.mismatch(
        from_floats(products[:, 1:].sum(axis=1), "bf16"), half_sums=True
    )


def test_bf16_rounds_to_the_nearest_and_to_even_in_a_tie():
    values = np.array([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8 - 2**-20, 257])
    assert as_numbers(from_floats(values, "bf16")).tolist() == [1, 1 + 2**-6, -1 - 2**-7, 256]
