"""Seeded test data for a layer, the same for every program."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewatch.workloads.layer import Dtype, Layer
from tilewatch.workloads.layouts import input_shape, transposed_if, weights_shape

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
_LONGEST_ROUNDED_HALF_SUM = 32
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


def has_unit_operands(layer: Layer) -> bool:
    """Rounding in a long 16-bit sum would hide a dropped product. Sums of 1 and -1 do not round."""
    return layer.dtype in ("f16", "bf16") and layer.reduction_length > _LONGEST_ROUNDED_HALF_SUM


def random_operands(layer: Layer) -> Operands:
    """Floats have magnitudes from 0.5 to 1, so that every product counts."""
    generator = np.random.default_rng(0)
    inputs, weights = (_draw(generator, layer, shape(layer)) for shape in (input_shape, weights_shape))
    if layer.dtype == "i8":
        rows = np.ascontiguousarray(transposed_if(layer.transpose_a, inputs))
        _plant_extremes(layer, rows, transposed_if(layer.transpose_b, weights))
        inputs = np.ascontiguousarray(transposed_if(layer.transpose_a, rows))
    return Operands(inputs, weights)


def _draw(generator: np.random.Generator, layer: Layer, shape: tuple[int, ...]) -> Array:
    count = min(prod(shape), _PERIOD)
    values: Array
    if layer.dtype == "i8":
        values = generator.integers(-128, 128, count, dtype=np.int8)
    else:
        uniform = generator.random(count, dtype=np.float32) - np.float32(0.5)
        magnitudes = np.float32(1) if has_unit_operands(layer) else np.abs(uniform) + np.float32(0.5)
        values = from_floats(np.copysign(magnitudes, uniform), layer.dtype)
    return np.resize(values, shape)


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
