import itertools

import numpy as np
import pytest

from tests.kernels.cases import random_case
from tilewatch.config import Config
from tilewatch.kernels.operands import OUTPUT_TYPES, poisoned_output, random_operands
from tilewatch.kernels.reference import Reference
from tilewatch.layer import Layer

PLAIN = Config(workgroup=(1, 1, 1), thread_tile={})


def by_definition(layer, operands):
    inputs, weights = operands.input.astype(float), operands.weights.astype(float)
    if layer.op in ("matmul", "add"):
        return inputs @ weights if layer.op == "matmul" else inputs + weights
    output = np.zeros(tuple(layer.output_loops.values()))
    for row, column, y, x in itertools.product(*map(range, (*output.shape[1:3], *weights.shape[:2]))):
        at_y = row * layer.stride + y * layer.dilation - layer.pad_top
        at_x = column * layer.stride + x * layer.dilation - layer.pad_left
        if 0 <= at_y < layer.height and 0 <= at_x < layer.width:
            pixel = inputs[:, at_y, at_x]
            output[:, row, column] += pixel @ weights[y, x] if layer.op == "conv2d" else pixel * weights[y, x]
    return output


@pytest.mark.parametrize("seed", range(42))
def test_blocks_add_up_to_the_definition(monkeypatch, seed):
    monkeypatch.setattr("tilewatch.kernels.reference._BLOCK", 200)
    layer, _ = random_case(seed)
    operands = random_operands(layer)
    output = by_definition(layer, operands).astype(OUTPUT_TYPES[layer.dtype])
    reference = Reference(layer, operands)
    assert reference.mismatch(output, PLAIN) is None
    assert f"{output.size} of {output.size} outputs" in reference.mismatch(poisoned_output(layer), PLAIN)


@pytest.mark.parametrize("length", [1, 32, 33, 4608, 60_000])
@pytest.mark.parametrize(("dtype", "native_half"), [("f32", False), ("f16", False), ("f16", True)])
def test_rounding_passes_and_one_dropped_product_does_not(dtype, native_half, length):
    layer = Layer(name="sum", op="matmul", dtype=dtype, m=6, n=7, k=length)
    operands, config = random_operands(layer), PLAIN.replace(native_half=native_half)
    sum_type = np.float16 if native_half else np.float32
    products = operands.input[0, :, :, None].astype(sum_type) * operands.weights[0].astype(sum_type)
    output = np.cumsum(products, axis=1, dtype=sum_type)[:, -1].astype(OUTPUT_TYPES[dtype])
    reference = Reference(layer, operands)
    assert reference.mismatch(output, config) is None
    output[2, 3] -= min(products[2, :, 3], key=abs)
    assert "1 of 42 outputs are wrong; the first, at b=0 m=2 n=3" in reference.mismatch(output, config)


def test_int8_reaches_its_extremes_and_is_exact():
    layer = Layer(name="sum", op="matmul", dtype="i8", m=4, n=4, k=100_001)
    reference = Reference(layer, random_operands(layer))
    assert reference.expected[0, 0, 0] == 128 * 128 * layer.k
    assert reference.expected[0, -1, 1] == 127 * 127 * layer.k
    assert reference.mismatch(reference.expected + 1, PLAIN)
