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
_GROUPS_PER_UNIT = 8


def choose(layer: Layer, target: Target) -> Choice:
    lanes = power_of_two_at_most(min(target.vector_width, 16))
    vector = min(lanes, power_of_two_at_least(layer.n or layer.out_channels))
    if layer.op in ("matmul", "conv2d"):
        return _product(layer, target, vector)
    return _channelwise(layer, target, vector)


def _product(layer: Layer, target: Target, vector: int) -> Choice:
    product = Product.of(layer)
    registers = 32 if target.vector_width >= 16 else 16

    def cycles(block: tuple[int, int]) -> float:
        rows, vectors = block
        sums, loads = rows * vectors, rows + vectors
        return product.blocks(rows, vectors * vector) * (max(sums, loads, _SUMS_IN_FLIGHT) + loads / 4)

    # Beside the sums, the registers hold one input and, if several rows share it, a row of weights.
    blocks = [(r, v) for r in range(1, 9) for v in (1, 2, 3, 4, 8) if (r + (r > 1)) * v < registers]
    rows, vectors = min(blocks, key=cycles)
    columns = vectors * vector

    row_bytes = product.length * layer.input_bits // 8
    panels = ceil_div(product.columns, columns) if product.columns * row_bytes <= _CACHE_BYTES else 1
    fair_share = product.blocks(rows, panels * columns) // (_GROUPS_PER_UNIT * target.compute_units)
    row_blocks = ceil_div(product.rows, rows)
    passes = max(1, min(2 * _CACHE_BYTES // (rows * row_bytes), fair_share, row_blocks))
    passes = ceil_div(row_blocks, ceil_div(row_blocks, passes))
    config = Config(
        (1, 1, 1),
        product.tile(rows, columns, min(product.channels, 4)),
        workgroup_tile=product.tile(passes * rows, panels * columns),
        vector_width=vector,
        weight_layout="packed" if product.has_constant_weights else "plain",
    )
    return Choice(config, "cpu.product", f"{rows} rows of {vectors} vectors fit {registers} registers best")


def _channelwise(layer: Layer, target: Target, vector: int) -> Choice:
    vectors = ceil_div(layer.channels, vector)
    across = next(count for count in (4, 2, 1) if vectors % count == 0)
    pixels = 8 // across
    if layer.op == "add":
        tile = {"pixels": 1, "oc": across * vector}
        share = ceil_div(layer.out_height * layer.out_width, _GROUPS_PER_UNIT * target.compute_units)
        group = {"pixels": share, "oc": vectors * vector}
    else:
        tile = {"ow": pixels, "oc": across * vector}
        group = {"ow": ceil_div(layer.out_width, pixels) * pixels, "oc": vectors * vector}
    config = Config((1, 1, 1), tile, workgroup_tile=group, vector_width=vector)
    return Choice(config, "cpu.channelwise", "a workgroup takes whole pixels, in the order of memory")
