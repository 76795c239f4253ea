"""The arrangements in which the bundled kernels read their weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilewatch.kernels.tensor import CHUNK_BYTES, TensorTiling
from tilewatch.kernels.tiling import Tiling, round_up
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.layouts import transposed_if
from tilewatch.workloads.plan import Arrangement

if TYPE_CHECKING:
    from tilewatch.workloads.problem import Array, Operands


def thread_arrangement(tiling: Tiling) -> Arrangement:
    if tiling.weight_layout != "packed":
        return Matrices(tiling.weights_buffer_count, by_filter=tiling.weight_layout == "transposed")
    word, excess_at = 4 if tiling.config.int8_dot else 1, tiling.zeros_end if tiling.has_excess else None
    return Panels(tiling.weights_buffer_count, tiling.c.span, word, excess_at)


def tensor_arrangement(tiling: TensorTiling) -> Arrangement:
    if tiling.config.weight_layout != "packed":
        return Matrices(tiling.weights_buffer_count, by_filter=not tiling.weights_by_row)
    panel_bytes = None if tiling.weights_by_row else tiling.weight_panel
    return StagedTiles(tiling.weights_buffer_count, tiling.depth, tiling.group_columns, panel_bytes)


@dataclass(frozen=True)
class Matrices:
    """Of reduction x output channels, or `by_filter` the other way round."""

    count: int  # of elements in the buffer, which ends in zeros
    by_filter: bool

    def contents(self, layer: DenseLayer, operands: Operands) -> Array:
        matrices = transposed_if(self.by_filter, _piece_weights(layer, operands["weights"]))
        buffer = _zeros(matrices, self.count)
        buffer[: matrices.size].reshape(matrices.shape)[...] = matrices
        return buffer


@dataclass(frozen=True)
class Panels:
    """Of `width` output channels, each contiguous over the reduction, which goes in words of channels."""

    count: int
    width: int
    word: int
    excess_at: int | None  # see `Tiling.has_excess`

    def contents(self, layer: DenseLayer, operands: Operands) -> Array:
        filters, width, word = _filters(layer, operands["weights"]), self.width, self.word
        batch, columns, _ = filters.shape
        channels = layer.input_channels
        taps = filters.reshape(batch, columns, -1, channels)
        if channels % word:
            short, taps = taps, _zeros(taps, *taps.shape[:-1], round_up(channels, word))
            taps[..., :channels] = short
        words = taps.reshape(batch, columns, -1, word)

        buffer = _zeros(filters, self.count)
        packed = buffer[: words.size // columns * round_up(columns, width)]
        panels = packed.reshape(batch, -1, words.shape[2], width, word)
        for panel, first in enumerate(range(0, columns, width)):
            panels[:, panel, :, : columns - first] = words[:, first : first + width].swapaxes(1, 2)
        if self.excess_at:
            excess = buffer[self.excess_at :].view("int32").reshape(batch, -1)
            excess[:, :columns] = (-128 if layer.unsigned_a else 128) * filters.sum(axis=2, dtype="int32")
        return buffer


@dataclass(frozen=True)
class StagedTiles:
    """Tiles of `depth` x `width`, each just as an intrinsic will find it in local memory."""

    count: int
    depth: int
    width: int
    panel_bytes: int | None  # if tiles are transposed, and cut into swizzled panels

    def contents(self, layer: DenseLayer, operands: Operands) -> Array:
        weights = _piece_weights(layer, operands["weights"])
        matrices, length, columns = weights.shape
        padded = _zeros(weights, self.count).reshape(matrices, -1, round_up(columns, self.width))
        padded[:, :length, :columns] = weights
        depth = self.panel_bytes // weights.itemsize if self.panel_bytes else self.depth
        tiles = padded.reshape(matrices, -1, depth, padded.shape[-1] // self.width, self.width)
        if not self.panel_bytes:
            return tiles.transpose(0, 3, 1, 2, 4).ravel()
        row_chunks = self.panel_bytes // CHUNK_BYTES
        chunks = tiles.transpose(0, 3, 1, 4, 2).reshape(-1, 8 * row_chunks, CHUNK_BYTES // weights.itemsize)
        swizzled = [chunk ^ chunk // 8 % row_chunks for chunk in range(chunks.shape[1])]
        return chunks.take(swizzled, axis=1).ravel()


@dataclass(frozen=True)
class Texels:
    """For an image; see `Tiling.image_size`."""

    def contents(self, layer: DenseLayer, operands: Operands) -> Array:
        return _filters(layer, operands["weights"]).reshape(-1, layer.input_channels // 4, 4)


def _zeros(like: Array, *shape: int) -> Array:
    import numpy as np  # slow to import, and commands that only check and plan do without it

    return np.zeros(shape, like.dtype)


def _piece_weights(layer: DenseLayer, weights: Array) -> Array:
    """The weights of `layer.piece`, as (batch or piece, reduction, output channel)."""
    piece = layer.piece
    if piece is not layer:
        # As (y, x, channel, group, filter), in which a depthwise filter has one channel.
        weights = weights.reshape(*weights.shape[:2], -1, layer.groups, piece.output_loops["oc"])
        weights = _phases(layer, weights) if layer.transposed else weights
        weights = weights.transpose(-2, *range(weights.ndim - 2), -1)
    weights = transposed_if(layer.transpose_b, weights)
    return weights.reshape(-1, piece.reduction_length, weights.shape[-1])


def _phases(layer: DenseLayer, weights: Array) -> Array:
    """The taps that each phase meets, mirrored and filled up with zeros, behind two axes for the phase."""
    piece, (down, across), (gap_y, gap_x) = layer.piece, layer.strides, layer.dilations
    spread = _zeros(weights, piece.filter_height * down, piece.filter_width * across, *weights.shape[2:])
    spread[::gap_y, ::gap_x][: layer.filter_height, : layer.filter_width] = weights
    taps = spread.reshape(piece.filter_height, down, piece.filter_width, across, *weights.shape[2:])
    return taps[::-1, :, ::-1].transpose(1, 3, 0, 2, *range(4, taps.ndim))


def _filters(layer: DenseLayer, weights: Array) -> Array:
    """As (batch or piece, output channel, reduction)."""
    return _piece_weights(layer, weights).swapaxes(1, 2)
