"""Honest rounding passes both sets of values, and each fault shows on one of them."""

from functools import cache

import numpy as np
import pytest

from tests.kernels import arithmetic
from tests.kernels.arithmetic import blocks, fused, in_order, numbers, parts, products, rounded, with_bits
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.operands import from_floats
from tilewatch.workloads.dense.reference import DenseReference

WINDOW = {"filter_height": 3, "filter_width": 3}
PADS = {"pad_top": 1, "pad_bottom": 1, "pad_left": 1, "pad_right": 1}
SHAPES = {
    "add": {"op": "add", "height": 4, "width": 4, "channels": 16},
    "depthwise": {"op": "depthwise", "height": 14, "width": 14, "channels": 32, **WINDOW, **PADS},
    "conv": {"op": "conv2d", "height": 4, "width": 4, "channels": 64, "filters": 8, **WINDOW, **PADS},
    "one output": {"op": "matmul", "m": 1, "n": 1, "k": 300},
    "k=2": {"op": "matmul", "m": 64, "n": 64, "k": 2},
    "k=64": {"op": "matmul", "m": 1, "n": 64, "k": 64},
    "k=4096": {"op": "matmul", "m": 4, "n": 8, "k": 4096},
    "k=131072": {"op": "matmul", "m": 4, "n": 4, "k": 131_072},
}
SUMS = [shape for shape in SHAPES if shape != "add"]
FLOATS = ["f32", "tf32", "f16", "bf16"]


@cache
def references(shape, dtype):
    layer = DenseLayer(name=shape, dtype=dtype, **SHAPES[shape])
    return layer, (real := DenseReference.real(layer)), real.exact()


def faults(shape, dtype, kernel, *, half_sums=True):
    """On the real values, and on the exact ones. A kernel takes the layer and both operands."""
    layer, *both = references(shape, dtype)
    return [
        each.mismatch(
            {"output": from_floats(kernel(layer, *numbers(each.operands)), dtype)}, half_sums=half_sums
        )
        for each in both
        if each
    ]


def summed(how):
    return lambda layer, inputs, weights: how(products(layer, inputs, weights))


def exact_after(change_inputs, change_weights=lambda weights: weights):
    return lambda layer, inputs, weights: products(layer, change_inputs(inputs), change_weights(weights)).sum(
        -1
    )


def with_detours(terms):
    """Adds and takes away two more terms at each step."""
    others = np.roll(terms, 1, -1), np.roll(terms, 2, -1)
    steps = np.stack([terms, *others, -others[0], -others[1]], -1)
    return in_order(steps.reshape(*terms.shape[:-1], -1), "f32")


def truncated(values):
    return with_bits(values, 11, np.trunc)


HONEST = {
    "in order": ("f32", lambda terms: in_order(terms, "f32")),
    "with detours": ("f32", with_detours),
    "in f16": ("f16", lambda terms: in_order(terms, "f16")),
    "in two lanes of f16": ("f16", lambda terms: arithmetic.in_lanes(terms, 2, "f16")),
    "pairwise in f16": ("f16", lambda terms: arithmetic.pairwise(terms, "f16")),
    "in f32, toward zero": ("bf16", lambda terms: with_bits(in_order(terms, "f32"), 8, np.trunc)),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("way", HONEST)
def test_any_order_of_summation_passes(way, shape):
    dtype, how = HONEST[way]
    assert not any(faults(shape, dtype, summed(how)))


@pytest.mark.parametrize("shape", ["conv", "k=64", "k=4096", "k=131072"])
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_the_parts_of_a_split_sum_may_be_rounded_to_the_outputs_type(dtype, shape):
    def interleaved(terms):
        return rounded(blocks(blocks(terms, 32).sum(-1), 4).sum(-2), dtype).sum(-1)

    for how in (interleaved, lambda terms: in_order(parts(terms, 8), dtype)):
        assert not any(faults(shape, dtype, summed(how), half_sums=False))


@pytest.mark.parametrize("shape", ["conv", "k=2", "k=4096", "k=131072"])
@pytest.mark.parametrize(("dtype", "step"), [("f16", 16), ("tf32", 8)])
def test_tensor_cores_may_truncate(dtype, step, shape):
    def kernel(layer, inputs, weights):
        return arithmetic.on_tensor_cores(products(layer, truncated(inputs), truncated(weights)), step)

    assert not any(faults(shape, dtype, kernel, half_sums=False))


@pytest.mark.parametrize("channels", [1, 128])
@pytest.mark.parametrize("tile", [2, 4])
def test_winograd_passes(tile, channels):
    layer = DenseLayer(
        name="conv", op="conv2d", dtype="f32", height=10, width=10, channels=channels, filters=8, **WINDOW
    )
    for reference in filter(None, (real := DenseReference.real(layer), real.exact())):
        assert (
            reference.mismatch(
                {"output": arithmetic.winograd(layer, reference.operands, tile)}, half_sums=False
            )
            is None
        )


CRUDE = {
    "sign": np.sign,
    "integers": np.trunc,
    "clamped to 1": lambda values: values.clip(-1, 1),
    "clamped to 6": lambda values: values.clip(-6, 6),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_inputs_must_keep_their_size_and_their_fractions(dtype, shape):
    for name, change in CRUDE.items():
        found = faults(shape, dtype, exact_after(change))
        assert any(found), name
        assert "tf32" not in str(found), name


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_zeros_are_wrong_on_the_timed_values(dtype, shape):
    _, real, _ = references(shape, dtype)
    assert real.mismatch({"output": from_floats(np.zeros_like(real.expected), dtype)}, half_sums=True)


@pytest.mark.parametrize("shape", ["depthwise", "conv", "k=64", "k=4096"])
def test_bf16_may_not_be_summed_in_bf16(shape):
    assert faults(shape, "bf16", summed(lambda terms: fused(terms, 8)))[0]


@pytest.mark.parametrize("shape", ["add", "depthwise", "conv", "k=2", "k=64", "k=4096", "k=131072"])
def test_f32_may_not_round_its_operands_and_is_told_when_tf32_would_do(shape):
    for change in (truncated, lambda values: with_bits(values, 11)):
        fault = faults(shape, "f32", exact_after(change, change))[0]
        assert ("set the layer's dtype to tf32" in fault) == (shape != "add")
        assert not any(faults(shape, "tf32", exact_after(change, change)))
    to_bf16 = exact_after(*[lambda values: with_bits(values, 8)] * 2)
    assert "tf32" not in faults(shape, "f32", to_bf16)[0]


def test_another_fault_of_that_size_is_not_taken_for_tf32():
    _, real, _ = references("k=64", "f32")
    noise = np.random.default_rng(0).normal(1, 4e-4, real.expected.shape)
    assert "tf32" not in real.mismatch({"output": from_floats(real.expected * noise, "f32")}, half_sums=False)


@pytest.mark.parametrize("shape", SUMS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_any_one_dropped_product_shows(dtype, shape):
    layer, real, exact = references(shape, dtype)
    reference = exact or real
    terms = products(layer, *numbers(reference.operands))
    if exact:
        assert np.abs(exact.expected).max() < 96
        assert (
            np.abs(terms).sum()
            == np.count_nonzero(terms)
            == np.count_nonzero(products(layer, *numbers(real.operands)))
        )
    output, place = terms.sum(-1), np.unravel_index(np.abs(reference.expected).argmax(), terms.shape[:-1])
    output[place] -= terms[place][terms[place] != 0][-1]
    where = ", ".join(f"{loop}={index}" for loop, index in zip(layer.output_loops, place, strict=True))
    assert f"1 of {output.size} outputs are wrong; the first, output[{where}]," in reference.mismatch(
        {"output": from_floats(output, dtype)}, half_sums=True
    )


def test_a_dropped_block_of_products_does_not_cancel_out():
    assert faults("k=131072", "f16", summed(lambda terms: terms[..., :-32].sum(-1)))[1]
