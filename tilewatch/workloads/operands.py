"""A layer's operands and output: their shapes, seeded test data, and the orders that their axes may have."""

from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tilewatch.workloads.layer import Dtype, Layer

Array = NDArray[Any]

ELEMENT_BYTES: dict[Dtype, int] = {"f32": 4, "f16": 2, "bf16": 2, "i8": 1}
OUTPUT_BYTES: dict[Dtype, int] = {"f32": 4, "f16": 2, "bf16": 2, "i8": 4}
# NumPy has no bf16, so arrays hold its bits as uint16.
OUTPUT_TYPES: dict[Dtype, type] = {"f32": np.float32, "f16": np.float16, "bf16": np.uint16, "i8": np.int32}
# Larger tensors repeat. A prime, so that no row or tile lines up with the repetition.
_PERIOD = 4_194_301
_LONGEST_ROUNDED_HALF_SUM = 32
_POISON_I32 = -0x7A5A5A5B
_NAN_BF16 = 0x7FC0
_IMAGE = ("nhwc", "nchw")


@dataclass(frozen=True)
class Operands:
    input: Array
    weights: Array


def input_channels(layer: Layer) -> int:
    """Those that one output reads."""
    return layer.k or layer.channels // layer.groups


def input_shape(layer: Layer) -> tuple[int, ...]:
    if layer.op == "matmul":
        return (layer.batch, layer.k, layer.m) if layer.transpose_a else (layer.batch, layer.m, layer.k)
    return (layer.batch, layer.height, layer.width, layer.channels)


def weights_shape(layer: Layer) -> tuple[int, ...]:
    """As the layer stores them. The second operand of an `add` counts as its weights."""
    window = (layer.filter_height, layer.filter_width, input_channels(layer))
    return {
        "matmul": (layer.batch, layer.n, layer.k) if layer.transpose_b else (layer.batch, layer.k, layer.n),
        "conv2d": (*window, layer.filters),
        "depthwise": window,
        "add": input_shape(layer),
    }[layer.op]


def from_floats(values: Array, dtype: Dtype) -> Array:
    """Rounded to the nearest value of the dtype's outputs, and to even in a tie."""
    if dtype != "bf16":
        return values.astype(OUTPUT_TYPES[dtype])
    bits = values.astype(np.float32).view(np.uint32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16)


def as_numbers(array: Array) -> Array:
    """The bits of bf16 as f32. Any other array stays as it is."""
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == np.uint16 else array


def transposed_if(transposed: bool, matrices: Array) -> Array:
    return matrices.swapaxes(1, 2) if transposed else matrices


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


def layouts_of(layer: Layer) -> dict[str, tuple[str, ...]]:
    """By buffer, the layouts that there are, with the layer's own first."""
    if layer.op == "matmul":
        return {
            "input": ("km", "mk") if layer.transpose_a else ("mk", "km"),
            "weights": ("nk", "kn") if layer.transpose_b else ("kn", "nk"),
            "output": ("mn", "nm"),
        }
    weights = _IMAGE if layer.op == "add" else ("hwio", "ohwi", "oihw")
    return {"input": _IMAGE, "weights": weights, "output": _IMAGE}


def in_layout(layer: Layer, buffer: str, array: Array, layout: str | None) -> Array:
    """A view of an array that has the layer's own layout. A matmul's batch stays outermost."""
    own = layouts_of(layer)[buffer][0]
    if layer.op == "depthwise" and buffer == "weights":
        array = array[:, :, None, :]  # each filter reads one channel
    batch = range(array.ndim - len(own))
    return array.transpose([*batch, *(len(batch) + own.index(axis) for axis in layout or own)])


@dataclass(frozen=True)
class InLayout:
    """The `Arrangement` of an operand with its axes in some order: by default, the layer's own."""

    operand: Literal["input", "weights"]
    layout: str | None = None

    def contents(self, layer: Layer, operands: Operands) -> Array:
        return in_layout(layer, self.operand, getattr(operands, self.operand), self.layout)
