"""Seeded test data for a layer, and its arrangement in device memory."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewatch.kernels.config import Config
from tilewatch.kernels.tensor.tiling import TensorTiling
from tilewatch.kernels.tensor.weights import arrange_for_intrinsic
from tilewatch.kernels.tiling import Tiling, input_channels, input_shape, weights_shape
from tilewatch.workloads.layer import Dtype, Layer

Array = NDArray[Any]

# NumPy has no bf16, so arrays hold its bits as uint16.
OUTPUT_TYPES: dict[Dtype, type] = {"f32": np.float32, "f16": np.float16, "bf16": np.uint16, "i8": np.int32}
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


def arrange_weights(layer: Layer, config: Config, weights: Array) -> Array:
    """The flat contents of the "weights" buffer: the config's layout, then zeros."""
    if config.intrinsic:
        return arrange_for_intrinsic(TensorTiling(layer, config), piece_weights(layer, weights))
    tiling = Tiling(layer, config)
    buffer = np.zeros(tiling.weights_buffer_count, weights.dtype)
    arranged = buffer[: tiling.weights_count]
    if tiling.weight_layout == "plain":
        arranged[:] = piece_weights(layer, weights).ravel()
    elif tiling.weight_layout == "transposed":
        filters = _filters(layer, weights)
        arranged.reshape(filters.shape)[...] = filters
    else:
        filters = _filters(layer, weights)
        _pack(tiling, filters, arranged)
        if tiling.has_excess:
            excess = buffer[tiling.zeros_end :].view(np.int32).reshape(len(filters), -1)
            excess[:, : filters.shape[1]] = 128 * filters.sum(axis=2, dtype=np.int32)
    return buffer


def piece_weights(layer: Layer, weights: Array) -> Array:
    """The weights of `layer.piece`, as (batch or piece, reduction, output channel)."""
    piece = layer.piece
    if piece is not layer:
        # As (y, x, channel, group, filter), in which a depthwise filter has one channel.
        weights = weights.reshape(*weights.shape[:2], -1, layer.groups, piece.output_loops["oc"])
        weights = _phases(layer, weights) if layer.transposed else weights
        weights = np.moveaxis(weights, -2, 0)
    weights = transposed_if(layer.transpose_b, weights)
    return weights.reshape(-1, piece.reduction_length, weights.shape[-1])


def _phases(layer: Layer, weights: Array) -> Array:
    """The taps that each phase meets, mirrored and filled up with zeros, behind two axes for the phase."""
    piece, (down, across), (gap_y, gap_x) = layer.piece, layer.strides, layer.dilations
    spread = np.zeros(
        (piece.filter_height * down, piece.filter_width * across, *weights.shape[2:]), weights.dtype
    )
    spread[::gap_y, ::gap_x][: layer.filter_height, : layer.filter_width] = weights
    taps = spread.reshape(piece.filter_height, down, piece.filter_width, across, *weights.shape[2:])
    return np.moveaxis(taps[::-1, :, ::-1], (1, 3), (0, 1))


def _filters(layer: Layer, weights: Array) -> Array:
    """As (batch or piece, output channel, reduction)."""
    return piece_weights(layer, weights).swapaxes(1, 2)


def _pack(tiling: Tiling, filters: Array, packed: Array) -> None:
    """Panels of output channels, each contiguous over the reduction; in fours under `int8_dot`."""
    width, word = tiling.c.span, 4 if tiling.config.int8_dot else 1
    taps = filters.reshape(*filters.shape[:2], -1, input_channels(tiling.layer))
    if missing := tiling.channels - taps.shape[-1]:
        filters = np.pad(taps, [(0, 0)] * 3 + [(0, missing)]).reshape(*filters.shape[:2], -1)
    batch, columns, length = filters.shape
    panels = packed.reshape(batch, -1, length // word, width, word)
    for panel, first in enumerate(range(0, columns, width)):
        words = filters[:, first : first + width].reshape(batch, -1, length // word, word)
        panels[:, panel, :, : words.shape[1]] = words.swapaxes(1, 2)


def weights_texels(layer: Layer, config: Config, weights: Array) -> Array:
    """The contents of "weights_image", as height x width x 4."""
    width, height = Tiling(layer, config).image_size
    return np.ascontiguousarray(_filters(layer, weights)).reshape(height, width, 4)


def poisoned_output(layer: Layer) -> Array:
    """An output in which whatever a kernel leaves unwritten is wrong."""
    poison = {"i8": _POISON_I32, "bf16": _NAN_BF16}.get(layer.dtype, np.nan)
    return np.full(tuple(layer.output_loops.values()), poison, OUTPUT_TYPES[layer.dtype])
