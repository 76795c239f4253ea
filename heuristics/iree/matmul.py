"""The 2023 matmul search: stay as near to a preferred shape as the extents divide."""

from typing import NamedTuple

from heuristics.arithmetic import ceil_div, halvings, power_of_two_at_least, power_of_two_at_most
from heuristics.config import Choice, Config
from heuristics.iree.common import Declined, wide_vector
from heuristics.iree.promotion import Pipeline, Tiling, promote
from heuristics.layer import Layer
from heuristics.target import Target


class _Tile(NamedTuple):
    m: int
    n: int
    k: int


class _Preference(NamedTuple):
    tiles: dict[str, _Tile]
    y_threads: int
    # Threads along x are a share of the subgroup, unless `x_threads` fixes them.
    subgroup_divisor: int = 1
    x_threads: int | None = None
    pipeline: Pipeline | None = None


PREFERENCES = {
    "amd": _Preference(
        {"f16": _Tile(m=8, n=8, k=32), "i8": _Tile(m=8, n=4, k=16), "f32": _Tile(m=8, n=4, k=16)},
        subgroup_divisor=2,
        y_threads=8,
        pipeline=Pipeline(depth=2, store_stage=0),
    ),
    "adreno": _Preference(
        {"f16": _Tile(m=16, n=8, k=8), "i8": _Tile(m=16, n=4, k=4), "f32": _Tile(m=16, n=4, k=4)},
        subgroup_divisor=2,
        y_threads=2,
    ),
    "apple": _Preference(
        {"f16": _Tile(m=4, n=8, k=8), "i8": _Tile(m=4, n=4, k=4), "f32": _Tile(m=4, n=4, k=4)},
        x_threads=256,
        y_threads=1,
    ),
    "mali": _Preference(
        {"f16": _Tile(m=2, n=8, k=8), "i8": _Tile(m=4, n=4, k=16), "f32": _Tile(m=6, n=4, k=4)},
        subgroup_divisor=2,
        y_threads=2,
    ),
    "nvidia": _Preference(
        {"f16": _Tile(m=8, n=8, k=32), "i8": _Tile(m=4, n=4, k=32), "f32": _Tile(m=4, n=4, k=32)},
        y_threads=8,
        pipeline=Pipeline(depth=1, store_stage=1),
    ),
    "generic": _Preference(
        {"f16": _Tile(m=8, n=8, k=8), "i8": _Tile(m=8, n=8, k=4), "f32": _Tile(m=8, n=8, k=4)},
        x_threads=32,
        y_threads=2,
    ),
}


def search(layer: Layer, target: Target, vendor: str) -> Choice:
    preference = PREFERENCES[vendor]
    tile = preference.tiles[layer.dtype]
    x_threads = preference.x_threads or target.subgroup_size // preference.subgroup_divisor
    y_threads = preference.y_threads
    why = f"the nearest that divides to {vendor}'s {x_threads}x{y_threads} threads"
    why += f" and {layer.dtype} tile of {tile.m}x{tile.n}x{tile.k}"
    if layer.m < tile.m:
        widening = power_of_two_at_least(ceil_div(tile.m, layer.m))
        x_threads, y_threads = x_threads * widening, ceil_div(y_threads, widening)
        why += f", {widening} times as wide because M is only {layer.m}"

    tiling = _divide(layer, x_threads, y_threads, tile)
    if preference.pipeline is None:
        return Choice(_config(layer, tiling), "iree.matmul", why)

    tiling, pipeline, outcome = promote(layer, target, tiling, preference.pipeline)
    config = _config(layer, tiling)
    if pipeline:
        config = config._replace(staging_depth=pipeline.depth, store_stage=pipeline.store_stage)
    return Choice(config, "iree.matmul", f"{why}; {outcome}")


def _divide(layer: Layer, x_threads: int, y_threads: int, tile: _Tile) -> Tiling:
    x = next((count for count in halvings(x_threads, least=2) if layer.n % (count * tile.n) == 0), None)
    if x is None:
        raise Declined(f"N = {layer.n} does not split among threads in tiles of {tile.n}")
    y, rows = next(
        (count, rows)
        for count in halvings(x_threads * y_threads // x)
        for rows in range(tile.m, 0, -1)
        if layer.m % (count * rows) == 0
    )
    # Rows that were given up buy a deeper step.
    steps = halvings(power_of_two_at_most(tile.m + tile.k - rows), least=2)
    step = next((step for step in steps if layer.k % step == 0), None)
    if step is None:
        raise Declined(f"K = {layer.k} is odd")
    return Tiling(x=x, y=y, m=y * rows, n=x * tile.n, k=step)


def _config(layer: Layer, tiling: Tiling) -> Config:
    thread_tile = {"m": tiling.m // tiling.y, "n": tiling.n // tiling.x, "k": tiling.k}
    return Config((tiling.x, tiling.y, 1), thread_tile, vector_width=wide_vector(layer))
