"""The Mali matmul table of 2021: the first row that divides the product wins."""

from math import isqrt
from typing import NamedTuple

from heuristics.arithmetic import power_of_two_at_least
from heuristics.config import Choice, Config
from heuristics.iree.common import distribute
from heuristics.layer import Layer
from heuristics.target import Target


class _Row(NamedTuple):
    """A workgroup of `x` by `y` threads, its tile, and the output counts that it is meant for."""

    m: int
    n: int
    k: int
    x: int
    y: int
    above: int = 0
    up_to: int | None = None

    def fits(self, layer: Layer) -> bool:
        outputs = layer.batch * layer.m * layer.n
        divides = layer.m % self.m == layer.n % self.n == layer.k % self.k == 0
        return divides and self.above < outputs <= (self.up_to or outputs)


_F16_ROWS = (
    _Row(m=16, n=32, k=16, x=8, y=2, up_to=512 * 512),
    _Row(m=16, n=64, k=4, x=8, y=2, above=512 * 512),
    _Row(m=8, n=128, k=4, x=8, y=2, above=512 * 512),
    _Row(m=16, n=32, k=4, x=8, y=2, above=512 * 512),
)
_OTHER_ROWS = (
    _Row(m=4, n=32, k=16, x=8, y=2, up_to=20000),
    _Row(m=12, n=32, k=4, x=8, y=2),
    _Row(m=14, n=32, k=4, x=8, y=2),
    _Row(m=10, n=32, k=4, x=8, y=2),
    _Row(m=7, n=64, k=4, x=16, y=1),
    _Row(m=8, n=32, k=4, x=8, y=2),
    _Row(m=6, n=32, k=4, x=8, y=2),
    _Row(m=24, n=16, k=4, x=2, y=8),
    _Row(m=16, n=16, k=4, x=2, y=8),
    _Row(m=24, n=8, k=4, x=2, y=8),
    _Row(m=40, n=8, k=4, x=2, y=8),
    _Row(m=32, n=8, k=4, x=2, y=8),
    _Row(m=16, n=8, k=4, x=2, y=8),
    _Row(m=1, n=32, k=16, x=8, y=1),
    _Row(m=1, n=32, k=8, x=8, y=1),
    _Row(m=1, n=32, k=4, x=8, y=1),
)


def look_up(layer: Layer, target: Target) -> Choice:
    for row in _F16_ROWS if layer.dtype == "f16" else _OTHER_ROWS:
        if row.fits(layer):
            config = Config((row.x, row.y, 1), {"m": row.m // row.y, "n": row.n // row.x, "k": row.k})
            why = f"{row.m}x{row.n}x{row.k} is the first {layer.dtype} tile of the table that fits"
            return Choice(config, "iree-2021.mali-table", why)
    return _scalar_fallback(layer, target)


def _scalar_fallback(layer: Layer, target: Target) -> Choice:
    x = power_of_two_at_least(isqrt(target.max_workgroup_threads))
    y = target.max_workgroup_threads // x
    group_tile = {"m": min(layer.m, y), "n": min(layer.n, x)} if layer.batch == 1 else {}
    why = f"no {layer.dtype} tile of the table fits {layer.m}x{layer.n}x{layer.k}, so one output per thread"
    return Choice(distribute(layer, (x, y, 1), {}, group_tile), "iree-2021.matmul-fallback", why)
