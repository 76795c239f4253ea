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
_WIDE_REGISTERS = 32  # of AVX-512


def choose(layer: Layer, target: Target) -> Choice:
    # Without AVX-512, integer products are paired in vectors of 8.
    paired = layer.dtype == "i8" and (layer.op == "add" or target.vector_width < 16)
    lanes = power_of_two_at_most(min(target.vector_width, 8 if paired else 16))
    vector = min(lanes, power_of_two_at_least(layer.n or layer.piece.out_channels))
    return {"add": _add, "depthwise": _depthwise}.get(layer.op, _product)(layer, target, vector)


def _operand_costs(layer: Layer, vector: int, *, dot: bool, x86_dot: bool) -> tuple[float, float]:
    """What it takes to get one row's input and one vector of weights ready, counted in products."""
    load = 0.5 if x86_dot else 0.25  # it splits each operand into even and odd bytes
    if dot:
        # Four channels that do not lie side by side are put together byte by byte.
        row, weights = 8 if layer.transpose_a else load, load if Product.of(layer).has_constant_weights else 3
    else:
        row, weights = load if layer.dtype == "f32" else 1.5, load
    return row, vector if _gathers_weights(layer) else weights


def _register_block(
    layer: Layer, registers: int, vector: int, *, dot: bool, x86_dot: bool
) -> tuple[int, int]:
    """The rows and vectors of sums that take the fewest cycles."""
    product, gathered = Product.of(layer), _gathers_weights(layer)
    row_cost, vector_cost = _operand_costs(layer, vector, dot=dot, x86_dot=x86_dot)
    wide = registers == _WIDE_REGISTERS
    if wide and layer.dtype == "f16":
        vector_cost = max(vector_cost, 1)  # widening takes a multiplier's turn
    if wide and not product.has_constant_weights:
        vector_cost = max(vector_cost, 2)  # a row that is not packed comes from a further cache

    def cycles(block: tuple[int, int]) -> float:
        rows, vectors = block
        products = max(rows * vectors, rows + vectors, _SUMS_IN_FLIGHT)
        return product.blocks(rows, vectors * vector) * (products + rows * row_cost + vectors * vector_cost)

    # Beside the sums, the registers hold one input and, if several rows share it, a row of weights.
    # x86's dot products take one more row. Widening takes three registers, or seven for f16 on AVX-512.
    free = registers - 3 * (layer.dtype != "f32") - 4 * (wide and layer.dtype == "f16")
    blocks = [
        (rows, vectors)
        for rows in range(1, registers if gathered else 9)
        for vectors in ((1, 2, 3, 4) if gathered else (1, 2, 3, 4, 8))
        if (rows + (rows > 1) + (dot and x86_dot)) * vectors < free
    ]
    return min(blocks, key=cycles)


def _gathers_weights(layer: Layer) -> bool:
    """A second operand that is transposed, and that nobody can pack beforehand, is loaded lane by lane."""
    return layer.transpose_b and not Product.of(layer).has_constant_weights


def _product(layer: Layer, target: Target, vector: int) -> Choice:
    product = Product.of(layer)
    # With x86's dot products, zeros fill packed weights up to fours.
    fills_up = product.has_constant_weights and not layer.transpose_a and product.channels > 1
    fills_up = fills_up and vector >= 4 and target.vector_width >= 8
    dot = layer.dtype == "i8" and (product.channels % 4 == 0 or fills_up)
    # On AVX2, products of single channels are faster without it.
    x86_dot = layer.dtype == "i8" and vector >= 4 and target.vector_width >= (8 if dot else 16)
    registers = _WIDE_REGISTERS if target.vector_width >= 16 else 16
    # So few rows do not repay gathering a wide vector. Four lanes by four steps are turned in registers.
    turned = _gathers_weights(layer) and product.rows < 4
    vector = min(vector, 4) if turned else vector
    rows, vectors = _register_block(layer, registers, vector, dot=dot, x86_dot=x86_dot)
    columns = vectors * vector
    # What a step leaves over goes through a slower loop, which a short reduction would feel.
    unrolled = 4 if product.channels >= 64 else gcd(product.channels, 4)
    if product.channels == 3 and registers < _WIDE_REGISTERS:  # AVX-512's larger blocks are slower unrolled
        unrolled = 3
    step = 4 if dot or turned else 1 if rows == 1 or _gathers_weights(layer) else unrolled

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
        x86_dot=x86_dot,
    )
    return Choice(config, "cpu.product", f"{rows} rows of {vectors} vectors use {registers} registers best")


def _depthwise_block(layer: Layer, vector: int) -> tuple[int, int]:
    """The pixels and channels of a register block."""

    def fitting(most: int) -> int:
        # A block of pixels also reads the inputs on either side of it.
        return min(range(4, most + 1), key=lambda count: ceil_div(layer.out_width, count) * (count + 1))

    pixel_bytes, stride = layer.channels * layer.input_bits // 8, layer.strides[1]
    little_reuse = stride > 1 and layer.filter_width <= 3
    # Such pixels evict each other from the first cache, so each line must be used up at once.
    if pixel_bytes * stride % _ALIASING_BYTES == 0:
        return (2, 4 * vector) if little_reuse else (fitting(5), 2 * vector)
    # Memory is fastest when it is read in order.
    if little_reuse and layer.batch * layer.height * layer.width * pixel_bytes > _LAST_CACHE_BYTES:
        return 1, vector
    return fitting(8), vector


def _depthwise(layer: Layer, target: Target, vector: int) -> Choice:
    layer = layer.piece
    pixels, channels = _depthwise_block(layer, vector)
    # Two rows share their loads of inputs and weights, if there are registers for both.
    shares = layer.strides == (1, 1) and (layer.dtype == "f32" or layer.filter_height > 3)
    rows = 2 if shares and target.vector_width >= 16 and layer.out_height > 1 else 1
    passes = layer.batch * layer.out_height // (rows * _GROUPS_PER_UNIT * target.compute_units)
    group = {
        "oh": _even_share(layer.out_height, rows, passes),
        "ow": _even_share(layer.out_width, pixels),
        "oc": _even_share(layer.channels, channels),
    }
    tile = {"oh": rows, "ow": pixels, "oc": channels}
    config = Config((1, 1, 1), tile, workgroup_tile=group, vector_width=vector)
    return Choice(
        config,
        "cpu.depthwise",
        f"blocks of {rows * pixels} pixels by {channels} channels; a workgroup takes whole rows",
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
