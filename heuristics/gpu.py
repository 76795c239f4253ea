"""The project's own rule for GPUs: give every compute unit a share, then enough threads to hide latency."""

from math import gcd, prod
from typing import NamedTuple

from heuristics.arithmetic import ceil_div, halvings, power_of_two_at_least, power_of_two_at_most
from heuristics.config import Choice, Config
from heuristics.layer import Layer
from heuristics.product import Product
from heuristics.target import Target

# Loading a row or a column of a workgroup's tile takes about as long as this many products.
_ROW_COST, _COLUMN_COST = 7, 4
_SUBGROUPS_PER_UNIT = 16
# Outputs on one compute unit from which threads can take 8 rows and still be many enough.
_PLENTY = 6000
# The most local memory in which the threads that share a sum exchange their parts.
_EXCHANGE_BYTES = 32768


def choose(layer: Layer, target: Target) -> Choice:
    choice = {"add": _add, "depthwise": _depthwise}.get(layer.op, _product)(layer, target)
    native_half = layer.dtype == "f16" and target.native_half
    return choice._replace(config=choice.config._replace(native_half=native_half))


def _outputs_per_unit(layer: Layer, target: Target) -> int:
    return prod(layer.output_loops.values()) // target.compute_units


def _add(layer: Layer, target: Target) -> Choice:
    vector = gcd(layer.channels, 4)
    pixels = _power_within(
        _outputs_per_unit(layer, target) // vector // 512, 1, 8 if layer.dtype == "f16" else 2
    )
    threads = min(_SUBGROUPS_PER_UNIT * target.subgroup_size, target.max_workgroup_threads)
    across = min(threads, 64, power_of_two_at_least(layer.channels // vector))
    config = Config((across, threads // across, 1), {"pixels": pixels, "oc": vector})
    return Choice(config, "gpu.add", "few and large workgroups, as there is little to do but start them")


def _depthwise(layer: Layer, target: Target) -> Choice:
    # Neighbouring pixels share inputs: the more so the wider the filter and the shorter the stride.
    vector = gcd(layer.channels, 2 if layer.filter_width > 3 and layer.dtype != "i8" else 4)
    outputs = min(32, _outputs_per_unit(layer, target) * layer.filter_width // (300 * layer.stride))
    pixels = _power_within(outputs // vector, 1, 16)
    tile_width = 1 << (pixels.bit_length() - 1) // 2
    vectors, threads = layer.channels // vector, min(2 * target.subgroup_size, target.max_workgroup_threads)
    across = min(threads, 32, power_of_two_at_least(vectors))
    while across > 8 and -vectors % across > vectors // 5:
        across //= 2
    along = min(threads // across, 8, power_of_two_at_least(ceil_div(layer.out_width, tile_width)))
    tile = {"oh": pixels // tile_width, "ow": tile_width, "oc": vector}
    why = f"{pixels} pixels a thread share inputs, and leave every compute unit enough threads"
    return Choice(Config((across, along, threads // across // along), tile), "gpu.depthwise", why)


class _GroupTile(NamedTuple):
    rows: int
    columns: int
    resident: int  # workgroups on the busiest compute unit

    @property
    def work(self) -> int:
        return self.resident * (
            self.rows * self.columns + _ROW_COST * self.rows + _COLUMN_COST * self.columns
        )


def _group_tile(product: Product, target: Target) -> _GroupTile:
    """The tile that leaves the busiest compute unit the least to do."""
    threads = target.max_workgroup_threads
    tiles = (
        _GroupTile(rows, columns, ceil_div(product.blocks(rows, columns), target.compute_units))
        for rows in halvings(8 if product.columns == 1 else 64)
        for columns in halvings(128, least=min(8, power_of_two_at_least(product.columns), threads))
        if ceil_div(rows, 4) * ceil_div(columns, 4 if rows > 1 else 2) <= threads
    )
    return min(tiles, key=lambda tile: tile.work)


def _product(layer: Layer, target: Target) -> Choice:
    product = Product.of(layer)
    dot = layer.dtype == "i8" and target.int8_dot and product.channels % 4 == 0
    word = 4 if dot else 1  # channels that one multiplication takes
    word_bytes, length = word * layer.input_bits // 8, product.length // word
    per_register = 2 if layer.dtype == "f16" and target.native_half else 1

    rows, columns, resident = _group_tile(product, target)
    plenty = rows * columns * resident >= _PLENTY
    tile_rows = min(rows, 8 if plenty else 4)
    tile_columns = min(columns, 4 * per_register if plenty else 2 if rows == 1 and word_bytes == 4 else 4)
    across, down = columns // tile_columns, rows // tile_rows

    # Threads that the outputs cannot occupy share the reduction.
    threads = min(
        max(2, _SUBGROUPS_PER_UNIT // resident) * target.subgroup_size, target.max_workgroup_threads
    )
    slices = _power_within(min(threads // (across * down), length // 8), 1, 64 if columns > 1 else 16)
    if min(slices * rows * columns * 4, _EXCHANGE_BYTES) > target.shared_memory_bytes:
        slices = 1

    def suits_staging(step: int) -> bool:
        """It fits local memory, a thread copies few inputs at a time, and few of them are filler."""
        depth = step * slices
        fits = (rows + columns) * (depth * word_bytes + 16) <= target.shared_memory_bytes
        return (
            fits
            and step * tile_rows <= 32 * per_register * across
            and (step <= 8 or -length % depth <= length // 5)
        )

    steps = [
        step for step in halvings(_power_within(64 // slices, 8, 16) * per_register, 4) if suits_staging(step)
    ]
    staged = bool(steps) and rows >= 4 and columns > 1 and across * down > 1
    step = steps[0] if staged else _power_within(product.channels // word // slices, 4, 8 * per_register)
    layout = "transposed" if columns <= 4 and not staged else "packed"
    config = Config(
        (across, down, 1),
        product.tile(tile_rows, tile_columns, step * word),
        # In quads, lanes read local memory in pairs, along rows and along columns alike.
        lane_layout="QuadTile" if staged and min(across, down, slices) > 1 else "X",
        vector_width=8 if tile_columns == 8 else None,
        staging_depth=int(staged),
        weight_layout=layout if product.has_constant_weights else "plain",
        int8_dot=dot,
        reduction_threads=slices,
    )
    why = f"{rows}x{columns} outputs a workgroup, {resident} a compute unit, {slices} threads to each sum"
    return Choice(config, "gpu.staged" if staged else "gpu.direct", why)


def _power_within(number: int, least: int, most: int) -> int:
    return power_of_two_at_most(min(max(number, least), most))
