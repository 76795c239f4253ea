"""The project's own rule for GPUs: give every compute unit a share, then enough threads to hide latency."""

from math import gcd, prod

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
_LOAD_BYTES = 16
# The most vector products of one thread that a kernel unrolls.
_UNROLLED_PRODUCTS = 1024


def choose(layer: Layer, target: Target) -> Choice:
    choice = {"add": _add, "depthwise": _depthwise}.get(layer.op, _product)(layer, target)
    native_half = layer.dtype == "f16" and target.native_half
    return choice._replace(config=choice.config._replace(native_half=native_half))


def _outputs_per_unit(layer: Layer, target: Target) -> int:
    return prod(layer.output_loops.values()) // target.compute_units


def _threads(subgroups: int, target: Target) -> int:
    return min(subgroups * target.subgroup_size, target.max_workgroup_threads)


def _add(layer: Layer, target: Target) -> Choice:
    vector = gcd(layer.channels, 4)
    wanted = _outputs_per_unit(layer, target) // vector // 512
    pixels = _power_within(wanted, 1, 8 if layer.dtype == "f16" else 2)
    threads = min(_SUBGROUPS_PER_UNIT * target.subgroup_size, target.max_workgroup_threads)
    across = min(threads, 64, power_of_two_at_least(layer.channels // vector))
    config = Config((across, threads // across, 1), {"pixels": pixels, "oc": vector})
    return Choice(config, "gpu.add", "few and large workgroups, as there is little to do but start them")


def _depthwise_tile(layer: Layer, outputs_per_unit: int) -> tuple[int, int, int, int]:
    """A thread's rows, columns and channels, and the subgroups of a workgroup.

    Neighbouring pixels share inputs, so tiles grow as far as that leaves enough threads. Small layers
    get one subgroup, which leaves the compiler the registers to start many loads at once.
    """
    taps = layer.filter_height * layer.filter_width
    if layer.filter_height == 1 and outputs_per_unit >= 1000:
        return 1, 8, 4, 2
    if layer.filter_width <= 3 and layer.stride == 1:
        return (4, 2, 2, 1) if outputs_per_unit < 6000 else (4, 2, 4, 4)
    if layer.filter_width <= 3:
        return (1 if outputs_per_unit < 3000 else 2, 1, 4, 4) if outputs_per_unit < 12000 else (4, 2, 2, 4)
    # A tile whose products are too many to unroll is several times slower.
    if outputs_per_unit < 20 * taps or 8 * taps > _UNROLLED_PRODUCTS:
        return 1, 4, 1, 1
    if outputs_per_unit < 4000:
        return 2, 4, 1, 1
    if 16 * taps > _UNROLLED_PRODUCTS:
        return 4, 2, 2, 4
    return (4, 4, 2, 4) if taps <= 25 or layer.channels % 4 else (2, 4, 4, 2)


def _depthwise(layer: Layer, target: Target) -> Choice:
    rows, columns, channels, subgroups = _depthwise_tile(layer, _outputs_per_unit(layer, target))
    vector, threads = gcd(layer.channels, channels), _threads(subgroups, target)
    vectors = layer.channels // vector
    across = min(threads, 32, power_of_two_at_least(vectors))
    while across > 8 and -vectors % across > vectors // 5:
        across //= 2
    down = min(threads // across, 2)
    config = Config((across, threads // across // down, down), {"oh": rows, "ow": columns, "oc": vector})
    why = f"{rows}x{columns} pixels a thread share inputs, and leave every compute unit enough threads"
    return Choice(config, "gpu.depthwise", why)


def _group_tile(product: Product, target: Target) -> tuple[int, int]:
    """The rows and columns that leave the busiest compute unit the least to do."""
    # Channels that do not come in fours are loaded in smaller pieces.
    row_cost = _ROW_COST + 2 * (4 // gcd(product.channels, 4) - 1)

    def work(tile: tuple[int, int]) -> int:
        rows, columns = tile
        groups = ceil_div(product.blocks(rows, columns), target.compute_units)
        return groups * (rows * columns + row_cost * rows + _COLUMN_COST * columns)

    threads = target.max_workgroup_threads
    tiles = (
        (rows, columns)
        for rows in halvings(8 if product.columns == 1 else 64)
        for columns in halvings(128, least=min(8, power_of_two_at_least(product.columns), threads))
        if ceil_div(rows, 4) * ceil_div(columns, 4 if rows > 1 else 2) <= threads
    )
    return min(tiles, key=work)


def _product(layer: Layer, target: Target) -> Choice:
    product = Product.of(layer)
    dot = layer.dtype == "i8" and target.int8_dot and product.channels % 4 == 0
    word = 4 if dot else 1  # channels that one multiplication takes
    word_bytes = word * layer.input_bits // 8
    channels, length = product.channels // word, product.length // word
    per_register = 2 if layer.dtype == "f16" and target.native_half else 1

    rows, columns = _group_tile(product, target)
    resident = ceil_div(product.blocks(rows, columns), target.compute_units)
    plenty = rows * columns * resident >= _PLENTY
    tile_rows = min(rows, 8 if plenty else 4)
    tile_columns = min(columns, 4 * per_register if plenty else 2 if rows == 1 and word_bytes == 4 else 4)
    across, down = columns // tile_columns, rows // tile_rows

    # Threads that the outputs cannot occupy share the reduction.
    wanted = max(2, _SUBGROUPS_PER_UNIT // resident) * target.subgroup_size
    room = min(wanted, target.max_workgroup_threads) // (across * down)
    slices = _power_within(min(room, length // 8), 1, 64 if columns > 1 else 16)
    if min(slices * rows * columns * 4, _EXCHANGE_BYTES) > target.shared_memory_bytes:
        slices = 1

    def suits_staging(step: int) -> bool:
        depth = step * slices
        fits = (rows + columns) * (depth * word_bytes + _LOAD_BYTES) <= target.shared_memory_bytes
        loads_per_thread = step * tile_rows / across / gcd(channels, _LOAD_BYTES // word_bytes)
        little_filler = step <= 8 or -length % depth <= length // 5
        return fits and loads_per_thread <= 8 and little_filler

    longest = _power_within(64 // slices, 8, 16) * per_register
    staged_step = next(filter(suits_staging, halvings(longest, least=4)), 0)
    staged = staged_step > 0 and rows >= 4 and columns > 1 and across * down > 1
    step = staged_step if staged else _power_within(channels // slices, 4, 8 * per_register)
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
