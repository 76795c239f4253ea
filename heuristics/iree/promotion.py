"""Whether a matmul stages its input tiles in shared memory, and in how many pipeline stages."""

from typing import NamedTuple

from heuristics.iree.common import LOAD_BITS
from heuristics.layer import Layer
from heuristics.target import Target


class Tiling(NamedTuple):
    """A workgroup of `x` by `y` threads that covers `m` by `n` outputs in steps of `k`."""

    x: int
    y: int
    m: int
    n: int
    k: int

    @property
    def threads(self) -> int:
        return self.x * self.y


class Pipeline(NamedTuple):
    depth: int
    store_stage: int

    @property
    def buffers(self) -> int:
        return self.depth + (self.store_stage == 0)


_SINGLE = Pipeline(depth=1, store_stage=1)


def promote(
    layer: Layer, target: Target, tiling: Tiling, preferred: Pipeline
) -> tuple[Tiling, Pipeline | None, str]:
    """The tiling, which may change even if it is not promoted; its pipeline, if it is; and the reason."""
    if tiling.threads <= target.subgroup_size:
        return tiling, None, "not staged, as the workgroup is a single subgroup"
    left, right = _copies_evenly(layer, tiling)
    if not left and not right:
        return tiling, None, "not staged, as neither input tile can be copied in equal shares"
    if not right:
        tiling = _rebalanced(layer, target, tiling)
    if tiling.k == layer.k:
        preferred = _SINGLE

    shallower = [preferred._replace(depth=depth) for depth in range(preferred.depth, 0, -1)]
    for pipeline in (*shallower, _SINGLE):
        needed = pipeline.buffers * _buffer_bytes(layer, tiling)
        if needed <= target.shared_memory_bytes:
            return tiling, pipeline, f"staged at depth {pipeline.depth} in {needed} bytes of shared memory"

    if tiling.x > tiling.y:
        tiling = tiling._replace(x=tiling.x // 2, n=tiling.n // 2)
    else:
        tiling = tiling._replace(y=tiling.y // 2, m=tiling.m // 2)
    if tiling.threads > target.subgroup_size and _buffer_bytes(layer, tiling) <= target.shared_memory_bytes:
        return tiling, _SINGLE, "halved, so that one stage fits in shared memory"
    return tiling, None, "halved for lack of shared memory, and still not staged"


def _rebalanced(layer: Layer, target: Target, tiling: Tiling) -> Tiling:
    """Trades rows for a deeper step, if that lets both tiles be copied evenly."""
    for factor in (2, 4):
        deeper = tiling._replace(k=tiling.k * factor, m=tiling.m // factor, y=tiling.y // factor)
        fits = layer.k % deeper.k == 0 and deeper.threads > target.subgroup_size
        if fits and all(_copies_evenly(layer, deeper)):
            return deeper
    return tiling


def _copies_evenly(layer: Layer, tiling: Tiling) -> tuple[bool, bool]:
    """Whether all threads get an equal share of vector loads from the left and from the right tile."""
    vector = LOAD_BITS // layer.input_bits
    return (
        _shares_out(tiling.threads, rows=tiling.m, vectors=tiling.k // vector),
        _shares_out(tiling.threads, rows=tiling.k, vectors=tiling.n // vector),
    )


def _shares_out(threads: int, rows: int, vectors: int) -> bool:
    for extent in (vectors, rows):
        if extent >= threads:
            return extent % threads == 0
        if extent == 0 or threads % extent:
            return False
        threads //= extent
    return False


def _buffer_bytes(layer: Layer, tiling: Tiling) -> int:
    padding = LOAD_BITS // layer.input_bits
    return layer.input_bits // 8 * (tiling.m + tiling.n) * (tiling.k + padding)
