"""Seeded test data for a layer, and its arrangement in device memory."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewatch.config import Config
from tilewatch.kernels.tiling import Tiling, input_shape, weights_shape
from tilewatch.layer import Dtype, Layer

Array = NDArray[Any]

OUTPUT_TYPES: dict[Dtype, type] = {"f32": np.float32, "f16": np.float16, "i8": np.int32}
# Larger tensors repeat. A prime, so that no row or tile lines up with the repetition.
_PERIOD = 4_194_301
_LONGEST_ROUNDED_HALF_SUM = 32
_POISON_I32 = -0x7A5A5A5B


@dataclass(frozen=True)
class Operands:
    input: Array
    weights: Array


def has_unit_operands(layer: Layer) -> bool:
    """Rounding in a long f16 sum would hide a dropped product. Sums of 1 and -1 do not round."""
    return layer.dtype == "f16" and layer.reduction_length > _LONGEST_ROUNDED_HALF_SUM


def random_operands(layer: Layer) -> Operands:
    """Floats have magnitudes from 0.5 to 1, so that every product counts."""
    generator = np.random.default_rng(0)
    inputs, weights = (_draw(generator, layer, shape(layer)) for shape in (input_shape, weights_shape))
    if layer.dtype == "i8":
        _plant_extremes(layer, inputs, weights)
    return Operands(inputs, weights)


def _draw(generator: np.random.Generator, layer: Layer, shape: tuple[int, ...]) -> Array:
    count = min(prod(shape), _PERIOD)
    values: Array
    if layer.dtype == "i8":
        values = generator.integers(-128, 128, count, dtype=np.int8)
    else:
        uniform = generator.random(count, dtype=np.float32) - np.float32(0.5)
        magnitudes = np.float32(1) if has_unit_operands(layer) else np.abs(uniform) + np.float32(0.5)
        values = np.copysign(magnitudes, uniform).astype(OUTPUT_TYPES[layer.dtype])
    return np.resize(values, shape)


def _plant_extremes(layer: Layer, inputs: Array, weights: Array) -> None:
    """Whole reductions of -128 and 127 overflow a narrow accumulator. Most of each tensor stays random."""
    pixels = inputs.reshape(-1, inputs.shape[-1])
    window = ((layer.filter_height or 1) - 1) * layer.dilation * layer.width + (layer.filter_width or 1)
    run = min(window, len(pixels) // 4)
    pixels[:run] = -128
    pixels[len(pixels) - run :] = 127
    if weights.shape[-1] >= 4:
        weights[..., 0] = -128
        weights[..., 1] = 127


def arrange_weights(layer: Layer, config: Config, weights: Array) -> Array:
    """The flat contents of the "weights" buffer: the config's layout, then zeros."""
    tiling = Tiling(layer, config)
    buffer = np.zeros(tiling.weights_buffer_count, weights.dtype)
    arranged = buffer[: tiling.weights_count]
    if config.weight_layout == "plain":
        arranged[:] = weights.ravel()
    elif config.weight_layout == "transposed":
        filters = _filters(layer, weights)
        arranged.reshape(filters.shape)[...] = filters
    else:
        _pack(tiling, _filters(layer, weights), arranged)
    return buffer


def _filters(layer: Layer, weights: Array) -> Array:
    """A view as (batch, output channel, reduction)."""
    return weights.reshape(-1, layer.reduction_length, weights.shape[-1]).swapaxes(1, 2)


def _pack(tiling: Tiling, filters: Array, packed: Array) -> None:
    """Panels of output channels, each contiguous over the reduction; in fours under `int8_dot`."""
    width, word = tiling.c.span, 4 if tiling.config.int8_dot else 1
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
    poison = _POISON_I32 if layer.dtype == "i8" else np.nan
    return np.full(tuple(layer.output_loops.values()), poison, OUTPUT_TYPES[layer.dtype])
