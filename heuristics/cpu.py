"""The project's own rule for CPUs: fill the vector registers, then block for the cache.

A workgroup is one thread, which walks through its workgroup tile a register block at a time.
"""

from heuristics.arithmetic import ceil_div, power_of_two_at_least, power_of_two_at_most
from heuristics.config import Choice, Config
from heuristics.layer import Layer
from heuristics.product import Product
from heuristics.target import Target

# Independent sums that keep two multiply-add units with a latency of four cycles busy.
_SUMS_IN_FLIGHT = 8
_CACHE_BYTES = 128 << 10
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
    step = 4 if dot else 1 if rows == 1 else min(product.channels, 4)

    # Weights that fit the cache are run through for each row; larger ones, one panel for many rows.
    element_bytes = layer.input_bits // 8
    panels = ceil_div(product.columns, columns)
    cached = product.columns * product.length * element_bytes <= _CACHE_BYTES
    group_columns = columns * (panels if cached else 1)
    passes = product.blocks(rows, group_columns) // (_GROUPS_PER_UNIT * target.compute_units)
    if not cached and product.batch * panels >= 4 * target.compute_units:
        passes = 16 * _CACHE_BYTES // (rows * product.channels * element_bytes)
    config = Config(
        (1, 1, 1),
        product.tile(rows, columns, step),
        workgroup_tile=product.tile(_even_share(product.rows, rows, passes), group_columns),
        vector_width=vector,
        weight_layout="packed" if product.has_constant_weights else "plain",
        int8_dot=dot,
    )
    return Choice(config, "cpu.product", f"{rows} rows of {vectors} vectors use {registers} registers best")


def _depthwise(layer: Layer, target: Target, vector: int) -> Choice:
    # Two vectors are a cache line, which matters once the input comes from memory.
    uncached = layer.height * layer.width * layer.channels * layer.input_bits // 8 > 16 * _CACHE_BYTES
    pairs_up = layer.channels % (2 * vector) == 0 and layer.out_width > 16
    if layer.channels > vector and (layer.filter_width > 3 or uncached or pairs_up):
        pixels, channels = 4, 2 * vector
    else:
        # A block of pixels also reads the inputs on either side of it.
        pixels = min(range(4, 9), key=lambda count: ceil_div(layer.out_width, count) * (count + 1))
        channels = vector
    rows = layer.batch * layer.out_height // (_GROUPS_PER_UNIT * target.compute_units)
    group = {
        "oh": _even_share(layer.out_height, 1, rows),
        "ow": _even_share(layer.out_width, pixels),
        "oc": _even_share(layer.channels, channels),
    }
    config = Config((1, 1, 1), {"ow": pixels, "oc": channels}, workgroup_tile=group, vector_width=vector)
    return Choice(
        config, "cpu.depthwise", f"{pixels} pixels share their inputs; a workgroup takes whole rows"
    )


def _add(layer: Layer, target: Target, vector: int) -> Choice:
    channels = vector * next(count for count in (4, 2, 1) if ceil_div(layer.channels, vector) % count == 0)
    pixels = ceil_div(layer.batch * layer.height * layer.width, _GROUPS_PER_UNIT * target.compute_units)
    group = {
        "pixels": _even_share(layer.height * layer.width, 1, pixels),
        "oc": _even_share(layer.channels, channels),
    }
    config = Config((1, 1, 1), {"pixels": 1, "oc": channels}, workgroup_tile=group, vector_width=vector)
    return Choice(config, "cpu.add", "a workgroup takes whole pixels, in the order of memory")


def _even_share(extent: int, tile: int, most_tiles: int = _MOST_TILES) -> int:
    """A whole number of tiles, such that all workgroups along a loop get about as many."""
    tiles = ceil_div(extent, tile)
    groups = ceil_div(tiles, min(max(most_tiles, 1), _MOST_TILES))
    return ceil_div(tiles, groups) * tile
