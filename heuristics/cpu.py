"""The project's own rule for CPUs: fill the vector registers, then block for the cache.

A workgroup is one thread, which walks through its workgroup tile a register block at a time.
"""

from math import gcd

from heuristics.arithmetic import ceil_div, power_of_two_at_least, power_of_two_at_most
from heuristics.config import Choice, Config
from heuristics.layer import Layer
from heuristics.product import Product
from heuristics.target import Target

# Independent sums that keep two multiply-add units with a latency of four cycles busy.
_SUMS_IN_FLIGHT = 8
_CACHE_BYTES, _LAST_CACHE_BYTES = 384 << 10, 12 << 20
_ALIASING_BYTES = 4096
_GROUPS_PER_UNIT = 32
_MOST_TILES = 1024


def choose(layer: Layer, target: Target) -> Choice:
    # Integer products are paired in vectors of 8, whatever the width of the floating-point ones.
    lanes = power_of_two_at_most(min(target.vector_width, 8 if layer.dtype == "i8" else 16))
    vector = min(lanes, power_of_two_at_least(layer.n or layer.out_channels))
    return {"add": _add, "depthwise": _depthwise}.get(layer.op, _product)(layer, target, vector)


def _product(layer: Layer, target: Target, vector: int) -> Choice:
    product = Product.of(layer)
    dot = layer.dtype == "i8" and product.channels % 4 == 0
    registers = 32 if target.vector_width >= 16 else 16
    # Widening halves or single bytes costs each row; gathering unpacked bytes in fours costs each vector.
    widened = layer.dtype != "f32"
    row_cost = 1.5 if widened and not dot else 0.25
    vector_cost = 3 if dot and not product.has_constant_weights else 0.25

    def cycles(block: tuple[int, int]) -> float:
        rows, vectors = block
        products = max(rows * vectors, rows + vectors, _SUMS_IN_FLIGHT)
        return product.blocks(rows, vectors * vector) * (products + rows * row_cost + vectors * vector_cost)

    # Beside the sums, the registers hold one input and, if several rows share it, a row of weights.
    blocks = [
        (r, v) for r in range(1, 9) for v in (1, 2, 3, 4, 8) if (r + (r > 1)) * v < registers - 3 * widened
    ]
    rows, vectors = min(blocks, key=cycles)
    columns = vectors * vector
    # What a step leaves over goes through a slower loop, which a short reduction would feel.
    unrolled = 4 if product.channels >= 64 else 3 if product.channels == 3 else gcd(product.channels, 4)
    step = 4 if dot else 1 if rows == 1 else unrolled

    # Weights that fit the cache are run through for each row; larger ones, one panel for many rows.
    element_bytes = layer.input_bits // 8
    panels = ceil_div(product.columns, columns)
    room = _CACHE_BYTES if product.has_constant_weights else _CACHE_BYTES // 3  # unpacked ones spread badly
    cached = product.columns * product.length * element_bytes <= room
    group_columns = columns * (panels if cached else 1)
    passes = product.blocks(rows, group_columns) // (_GROUPS_PER_UNIT * target.compute_units)
    if not cached and product.batch * panels >= 4 * target.compute_units:
        passes = 5 * _CACHE_BYTES // (rows * product.channels * element_bytes)
    config = Config(
        (1, 1, 1),
        product.tile(rows, columns, step),
        workgroup_tile=product.tile(_even_share(product.rows, rows, passes), group_columns),
        vector_width=vector,
        weight_layout="packed" if product.has_constant_weights else "plain",
        int8_dot=dot,
    )
    return Choice(config, "cpu.product", f"{rows} rows of {vectors} vectors use {registers} registers best")


def _depthwise_block(layer: Layer, vector: int) -> tuple[int, int]:
    """The pixels and channels of a register block."""

    def fitting(most: int) -> int:
        # A block of pixels also reads the inputs on either side of it.
        return min(range(4, most + 1), key=lambda count: ceil_div(layer.out_width, count) * (count + 1))

    pixel_bytes = layer.channels * layer.input_bits // 8
    little_reuse = layer.stride > 1 and layer.filter_width <= 3
    # Such pixels evict each other from the first cache, so each line must be used up at once.
    if pixel_bytes * layer.stride % _ALIASING_BYTES == 0:
        return (2, 4 * vector) if little_reuse else (fitting(5), 2 * vector)
    # Memory is fastest when it is read in order.
    if little_reuse and layer.batch * layer.height * layer.width * pixel_bytes > _LAST_CACHE_BYTES:
        return 1, vector
    return fitting(8), vector


def _depthwise(layer: Layer, target: Target, vector: int) -> Choice:
    pixels, channels = _depthwise_block(layer, vector)
    rows = layer.batch * layer.out_height // (_GROUPS_PER_UNIT * target.compute_units)
    group = {
        "oh": _even_share(layer.out_height, 1, rows),
        "ow": _even_share(layer.out_width, pixels),
        "oc": _even_share(layer.channels, channels),
    }
    config = Config((1, 1, 1), {"ow": pixels, "oc": channels}, workgroup_tile=group, vector_width=vector)
    return Choice(
        config, "cpu.depthwise", f"blocks of {pixels} by {channels} channels; a workgroup takes whole rows"
    )


def _add(layer: Layer, target: Target, vector: int) -> Choice:
    pixels = ceil_div(layer.batch * layer.height * layer.width, _GROUPS_PER_UNIT * target.compute_units)
    group = {
        "pixels": _even_share(layer.height * layer.width, 1, pixels),
        "oc": _even_share(layer.channels, vector),
    }
    config = Config((1, 1, 1), {"pixels": 1, "oc": vector}, workgroup_tile=group, vector_width=vector)
    return Choice(config, "cpu.add", "a workgroup takes whole pixels, in the order of memory")


def _even_share(extent: int, tile: int, most_tiles: int = _MOST_TILES) -> int:
    """A whole number of tiles, such that all workgroups along a loop get about as many."""
    tiles = ceil_div(extent, tile)
    groups = ceil_div(tiles, min(max(most_tiles, 1), _MOST_TILES))
    return ceil_div(tiles, groups) * tile
