"""The project's own rule for GPUs: give every compute unit a share, then enough threads to hide latency."""

from math import gcd
from typing import NamedTuple

from heuristics.arithmetic import ceil_div, halvings, power_of_two_at_least, power_of_two_at_most
from heuristics.config import Choice, Config
from heuristics.layer import Layer
from heuristics.product import Product
from heuristics.target import Target

# Loading a row or a column of a workgroup's tile takes about as long as this many products.
_ROW_COST, _COLUMN_COST = 8, 4
_SUBGROUPS_PER_UNIT = 16
# Outputs on one compute unit from which threads can take 8 rows and still be many enough.
_PLENTY = 4096
_STAGED_DEPTH = 128
_EXCHANGE_BYTES = 32768


def choose(layer: Layer, target: Target) -> Choice:
    choice = _product(layer, target) if layer.op in ("matmul", "conv2d") else _channelwise(layer, target)
    native_half = layer.dtype == "f16" and target.native_half
    return choice._replace(config=choice.config._replace(native_half=native_half))


def _channelwise(layer: Layer, target: Target) -> Choice:
    vector = gcd(layer.channels, 4)
    vectors = layer.channels // vector
    per_unit = layer.batch * layer.out_height * layer.out_width * vectors // target.compute_units
    # Neighbouring pixels of a depthwise share inputs, and the more so the wider its filter.
    pixels = _power_within(per_unit * max(layer.filter_width, 2) // 1024, 1, 8 if layer.windowed else 4)
    rows = 2 if layer.windowed and pixels >= 4 else 1
    tile = {"oh": rows, "ow": pixels // rows} if layer.windowed else {"pixels": pixels}
    threads = min(4 * target.subgroup_size, target.max_workgroup_threads)
    across = min(threads, target.subgroup_size // 2 or 1, power_of_two_at_least(vectors))
    along = threads // across
    if layer.windowed:
        along = min(along, power_of_two_at_least(ceil_div(layer.out_width, tile["ow"])))
    config = Config((across, along, threads // across // along), tile | {"oc": vector})
    return Choice(
        config, "gpu.channelwise", f"{pixels} pixels a thread, of {per_unit} vectors a compute unit"
    )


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
    tiles = (
        _GroupTile(rows, columns, ceil_div(product.blocks(rows, columns), target.compute_units))
        for rows in halvings(8 if product.columns == 1 else 64)
        for columns in halvings(128, least=min(8, power_of_two_at_least(product.columns)))
        if rows * columns <= 16 * target.max_workgroup_threads
    )
    return min(tiles, key=lambda tile: tile.work)


def _product(layer: Layer, target: Target) -> Choice:
    product = Product.of(layer)
    dot = layer.dtype == "i8" and target.int8_dot and product.channels % 4 == 0
    word = 4 if dot else 1  # channels that one multiplication takes
    word_bytes, length = word * layer.input_bits // 8, product.length // word
    rows, columns, resident = _group_tile(product, target)
    tile_rows = min(rows, 8 if rows * columns * resident >= _PLENTY else 4)
    tile_columns = min(columns, 2 if rows == 1 and word_bytes == 4 else 4)
    across, down = columns // tile_columns, rows // tile_rows

    # Threads that the outputs cannot occupy share the reduction.
    wanted = max(2, _SUBGROUPS_PER_UNIT // resident) * target.subgroup_size
    room = min(wanted, target.max_workgroup_threads) // (across * down)
    slices = _power_within(min(room, length // 4), 1, 64)
    if min(slices * rows * columns * 4, _EXCHANGE_BYTES) > target.shared_memory_bytes:
        slices = 1

    step = _power_within(_STAGED_DEPTH // slices, 4, 16)
    while step > 4 and -length % (step * slices) > length // 5:
        step //= 2
    staged_bytes = (rows + columns) * (step * slices * word_bytes + 16)
    staged = rows >= 8 and columns > 1 and staged_bytes <= target.shared_memory_bytes
    if not staged:
        step = _power_within(product.channels // word // slices, 4, 8)

    config = Config(
        (across, down, 1),
        product.tile(tile_rows, tile_columns, step * word),
        # Lanes in quads read local memory in pairs, along rows and along columns alike.
        lane_layout="QuadTile" if staged and across > 1 and down > 1 else "X",
        staging_depth=int(staged),
        weight_layout="packed" if product.has_constant_weights else "plain",
        int8_dot=dot,
        reduction_threads=slices,
    )
    why = f"{rows}x{columns} outputs a workgroup, {resident} a compute unit, {slices} threads to each sum"
    return Choice(config, "gpu.staged" if staged else "gpu.direct", why)


def _power_within(number: int, least: int, most: int) -> int:
    return power_of_two_at_most(min(max(number, least), most))
