"""IREE's generic tiles, walked in the order that Intel selects for the kernel they lead to."""

from heuristics.config import Choice
from heuristics.intel.settings import IDS_USED, Settings
from heuristics.intel.walk_order import select
from heuristics.iree.order import choose_2023
from heuristics.layer import Layer
from heuristics.target import Target

# Two operands and the output, all row-major. Generic tiles use neither images nor local memory.
_BUFFERS = 3


def choose(layer: Layer, target: Target) -> Choice:
    tiles = choose_2023(layer, target, vendor="generic")
    size = tiles.config.workgroup
    axes_used = max((axis for axis, threads in enumerate(size, start=1) if threads > 1), default=0)
    kernel = Settings(ids_used=IDS_USED[axes_used], untyped=_BUFFERS, accesses_1d=_BUFFERS)
    walk = select(size, kernel.overridden(target.options))
    return Choice(
        tiles.config._replace(walk_order=walk.order, lane_layout=walk.layout),
        "intel.walk-order",
        f"layout {walk.layout} in order {walk.order}, as {walk.why}. Tiles: {tiles.why}",
    )
