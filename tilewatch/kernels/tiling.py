"""The sizes that follow from a layer and a config, shared by the legality checks and the generator."""

from math import gcd, prod
from typing import NamedTuple

from tilewatch.kernels.config import Config, WeightLayout
from tilewatch.workloads.dense.layer import ELEMENT_BYTES, DenseLayer

Defines = dict[str, int | str]

# The widest load of a GPU thread.
LOAD_BYTES = 16
MAX_VECTOR = 16
_EXCHANGE_BYTES = 32768


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def is_pointwise(layer: DenseLayer) -> bool:
    return layer.filter_height * layer.filter_width <= 1 and layer.strides == (1, 1) and not layer.padded


def window_defines(layer: DenseLayer) -> Defines:
    return {
        "FILTER_H": layer.filter_height or 1,
        "FILTER_W": layer.filter_width or 1,
        **dict(zip(("STRIDE_H", "STRIDE_W"), layer.strides, strict=True)),
        **dict(zip(("DILATION_H", "DILATION_W"), layer.dilations, strict=True)),
        "PADDED": layer.padded,
        "PAD_TOP": layer.pad_top,
        "PAD_LEFT": layer.pad_left,
    }


class Loop(NamedTuple):
    """One output loop. Tiles are cut down to the iterations that exist."""

    name: str | None = None
    extent: int = 1
    threads: int = 1
    tile: int = 1
    group: int = 1

    @property
    def span(self) -> int:
        """What a workgroup's threads cover in one pass."""
        return self.threads * self.tile

    @property
    def groups(self) -> int:
        return ceil_div(self.extent, self.group)


class Tiling:
    """Every op as the loops b, h, w and c. Without an `oh` loop, h has one iteration."""

    def __init__(self, layer: DenseLayer, config: Config) -> None:
        self.layer = layer
        self.piece = layer.piece
        self.config = config
        self.vector = config.vector(layer)
        threads = dict(zip(config.axis_loops(layer), config.workgroup, strict=True))
        loops = []
        for name, extent in config.output_loops(layer).items():
            sharing, tile = threads.get(name, 1), config.tile(name)
            group = config.workgroup_tile.get(name, sharing * tile)
            multiple = self.vector if name in ("n", "oc") else 1
            tile = min(tile, round_up(min(group, extent), multiple))
            loops.append(Loop(name, extent, sharing, tile, min(group, round_up(extent, sharing * tile))))
        if len(loops) == 3:
            loops.insert(1, Loop())
        self.b, self.h, self.w, self.c = self.loops = loops
        self.step = config.tile(layer.reduction_loop) if layer.reduction_loop else 1
        self.rows = self.h.tile * self.w.tile
        self.vectors = self.c.tile // self.vector
        self.threads = prod(config.workgroup) * config.reduction_threads

    @property
    def groups(self) -> int:
        return prod(loop.groups for loop in self.loops) * self.config.split_reduction

    @property
    def buffers(self) -> int:
        return self.config.staging_depth and self.config.staging_depth + 1 - self.config.store_stage

    @property
    def staged_depth(self) -> int:
        """Reduction indices in one buffer."""
        return self.step * self.config.reduction_threads

    @property
    def pixel_pitch(self) -> int:
        """Elements from one staged pixel to the next. The gap of one load spreads them over the banks."""
        return self.staged_depth + gcd(self.staged_depth, LOAD_BYTES // ELEMENT_BYTES[self.layer.dtype])

    @property
    def staged_weight_bytes(self) -> int:
        weights = self.buffers * self.staged_depth * self.c.span
        return round_up(weights * ELEMENT_BYTES[self.layer.dtype], LOAD_BYTES)

    @property
    def exchange_round(self) -> int:
        """How many of its vectors each reduction thread puts in local memory at a time."""
        vectors = self.rows * self.vectors
        fitting = max(1, min(vectors, _EXCHANGE_BYTES // (self.threads * self.vector * 4)))
        return next(count for count in range(fitting, 0, -1) if vectors % count == 0)

    @property
    def local_bytes(self) -> int:
        """Staging and the exchange between reduction threads use the same memory in turn."""
        pixels = self.buffers * self.h.span * self.w.span * self.pixel_pitch
        staging = self.staged_weight_bytes + pixels * ELEMENT_BYTES[self.layer.dtype]
        if self.config.reduction_threads == 1:
            return staging
        return max(staging, self.exchange_round * self.threads * self.vector * 4)

    @property
    def weight_layout(self) -> WeightLayout:
        """Plain weights stay as the layer stores them."""
        layout = self.config.weight_layout
        return "transposed" if layout == "plain" and self.layer.transpose_b else layout

    @property
    def matrices(self) -> int:
        """Of weights."""
        return self.layer.batch if self.layer.op == "matmul" else self.layer.pieces

    @property
    def channels(self) -> int:
        """Of each tap of the arranged weights. Under `int8_dot`, zeros fill them up to a multiple of four."""
        return round_up(self.layer.input_channels, 4 if self.config.int8_dot else 1)

    @property
    def weights_count(self) -> int:
        """Elements of the arranged weights, before the zeros that follow them."""
        count = prod(self.piece.weights_shape) * self.layer.pieces
        count = count // self.layer.input_channels * self.channels
        if self.config.weight_layout == "packed":
            return count // self.c.extent * round_up(self.c.extent, self.c.span)
        return count

    @property
    def zeros_at(self) -> int:
        return round_up(self.weights_count, 64)

    @property
    def zeros_end(self) -> int:
        """The zeros stand in for a pixel of padding, and let a last vector be read whole."""
        return self.zeros_at + round_up(self.layer.channels + MAX_VECTOR, 64)

    @property
    def has_excess(self) -> bool:
        """Whether the zeros are followed by what VNNI's raised inputs add to each filter's sum, in i32."""
        config, alike = self.config, self.layer.unsigned_a == self.layer.unsigned_b
        return alike and config.x86_dot and config.int8_dot and config.weight_layout == "packed"

    @property
    def weights_buffer_count(self) -> int:
        filters = self.matrices * round_up(self.c.extent, self.c.span) if self.has_excess else 0
        return self.zeros_end + 4 * filters

    @property
    def image_size(self) -> tuple[int, int]:
        """Width and height of the weights as an image: a row per filter and tap, four channels a texel."""
        channels = self.layer.input_channels
        return channels // 4, prod(self.piece.weights_shape) * self.layer.pieces // channels
