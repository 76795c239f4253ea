"""Seeded test data for a layer, the same for every program."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewatch.workloads.layer import Dtype, Layer
from tilewatch.workloads.layouts import input_channels, input_shape, transposed_if, weights_shape

Array = NDArray[Any]

# NumPy has no bf16, so arrays hold its bits as uint16.
OUTPUT_TYPES: dict[Dtype, type] = {
    "f32": np.float32,
    "tf32": np.float32,
    "f16": np.float16,
    "bf16": np.uint16,
    "i8": np.int32,
}
# Larger tensors repeat. A prime, so that no row or tile lines up with the repetition.
_PERIOD = 4_194_301
# The standard deviation of activations. One in 20 lies beyond 6, where ReLU6 would clamp it.
_ACTIVATION_SPREAD = 3.0
# In standard deviations: no float is further from zero, or so near that it would be a slow denormal.
LARGEST_DEVIATION = 4.0
_SMALLEST_DEVIATION = 2**-6
# So many random signs add up to far less than 256, up to which bf16 holds every integer.
_UNCANCELLED_PRODUCTS = 255
_POISON_I32 = -0x7A5A5A5B
_NAN_BF16 = 0x7FC0


@dataclass(frozen=True)
class Operands:
    input: Array
    weights: Array


def from_floats(values: Array, dtype: Dtype) -> Array:
    """Rounded to the nearest value of the dtype's outputs, and to even in a tie."""
    if dtype != "bf16":
        return values.astype(OUTPUT_TYPES[dtype])
    bits = values.astype(np.float32).view(np.uint32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16)


def as_numbers(array: Array) -> Array:
    """The bits of bf16 as f32. Any other array stays as it is."""
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == np.uint16 else array


def negated(floats: Array) -> Array:
    bits = _bits(floats)
    return np.asarray(bits ^ (1 << 8 * bits.itemsize - 1)).view(floats.dtype)


def _bits(floats: Array) -> Array:
    return floats.view(f"u{floats.itemsize}")


def random_operands(layer: Layer) -> Operands:
    """The values that are timed. Floats are about normal, with full mantissas."""
    generator = np.random.default_rng(0)
    if layer.dtype == "i8":
        inputs, weights = (
            np.resize(generator.integers(-128, 128, min(prod(shape), _PERIOD), dtype=np.int8), shape)
            for shape in (input_shape(layer), weights_shape(layer))
        )
        rows = np.ascontiguousarray(transposed_if(layer.transpose_a, inputs))
        _plant_extremes(layer, rows, transposed_if(layer.transpose_b, weights))
        return Operands(np.ascontiguousarray(transposed_if(layer.transpose_a, rows)), weights)
    # However long the sum, weights stay above f16's denormals, and outputs far below its largest value.
    second_spread = _ACTIVATION_SPREAD if layer.op == "add" else layer.reduction_length**-0.25
    return Operands(
        _normal(generator, input_shape(layer), _ACTIVATION_SPREAD, layer.dtype),
        _normal(generator, weights_shape(layer), second_spread, layer.dtype),
    )


def _normal(generator: np.random.Generator, shape: tuple[int, ...], spread: float, dtype: Dtype) -> Array:
    values = generator.standard_normal(min(prod(shape), _PERIOD), dtype=np.float32)
    values[:2] = (2.3456, -2.1789)[: len(values)]  # even a tiny tensor has large values
    values += np.copysign(np.float32(_SMALLEST_DEVIATION), values)
    values.clip(-LARGEST_DEVIATION, LARGEST_DEVIATION, out=values)
    return np.resize(from_floats(values * np.float32(spread), dtype), shape)


def exact_operands(layer: Layer) -> Operands:
    """Floats whose products are all 1 or -1, and whose sums stay so small that no float type rounds them."""
    generator = np.random.default_rng(1)
    inputs, weights = (
        np.resize(generator.integers(0, 2, min(prod(shape), _PERIOD), dtype=np.uint8), shape)
        for shape in (input_shape(layer), weights_shape(layer))
    )
    if layer.op != "depthwise":
        # Past the first channels, neighbours cancel. Each pair starts at an odd channel, so that a dropped
        # block of channels still shows.
        taps = layer.reduction_length // input_channels(layer)
        first, end = _UNCANCELLED_PRODUCTS // taps | 1, input_channels(layer)
        for signs, flip in zip(_channels_last(layer, inputs, weights), (0, 1), strict=True):
            signs[..., first + 1 : end : 2] = signs[..., first : end - 1 : 2] ^ flip
    floats = [_signed_zeros(signs, layer.dtype) for signs in (inputs, weights)]
    # Inputs of 8 and 1/2 show a kernel that clamps or truncates them, even where real sums round too much.
    for operand, sizes in zip(_channels_last(layer, *floats), ([8, 1 / 2], [1 / 8, 2]), strict=True):
        _bits(operand)[...] |= _bits(from_floats(np.resize(sizes, operand.shape[-1]), layer.dtype))
    return Operands(*floats)


def _signed_zeros(signs: Array, dtype: Dtype) -> Array:
    size = np.dtype(OUTPUT_TYPES[dtype]).itemsize
    return np.asarray(np.left_shift(signs, 8 * size - 1, dtype=f"u{size}")).view(OUTPUT_TYPES[dtype])


def _channels_last(layer: Layer, inputs: Array, weights: Array) -> tuple[Array, Array]:
    """Views in which an input meets the weights that have the same last index."""
    if layer.op == "matmul":
        return transposed_if(layer.transpose_a, inputs), transposed_if(not layer.transpose_b, weights)
    if layer.op == "depthwise":
        return inputs, weights
    return inputs.reshape(-1, input_channels(layer)), weights.swapaxes(2, 3)


def _plant_extremes(layer: Layer, inputs: Array, weights: Array) -> None:
    """Whole reductions of -128 and 127 overflow a narrow accumulator. Most of each tensor stays random."""
    pixels = inputs.reshape(-1, inputs.shape[-1])
    window = ((layer.filter_height or 1) - 1) * layer.dilations[0] * layer.width + (layer.filter_width or 1)
    run = min(window, len(pixels) // 4)
    pixels[:run] = -128
    pixels[len(pixels) - run :] = 127
    if weights.shape[-1] >= 4:
        weights[..., 0] = -128
        weights[..., 1] = 127


def poisoned_output(layer: Layer) -> Array:
    """An output in which whatever a kernel leaves unwritten is wrong."""
    poison = {"i8": _POISON_I32, "bf16": _NAN_BF16}.get(layer.dtype, np.nan)
    return np.full(tuple(layer.output_loops.values()), poison, OUTPUT_TYPES[layer.dtype])
