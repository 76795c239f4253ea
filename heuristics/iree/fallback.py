"""The 2023 fallback: spread one subgroup over the innermost loops, idling as few threads as it can."""

from typing import NamedTuple

from heuristics.arithmetic import ceil_div, halvings
from heuristics.config import Choice
from heuristics.iree.common import distribute, vector_friendly
from heuristics.layer import Layer
from heuristics.target import Target

_RULE = "iree.fallback"
_VECTOR = 4
_LEAST_INEXACT_THREADS = 32
# An inexact attempt may leave one in this many threads of a loop idle.
_LOSS_DIVISORS = (32, 16, 8, 4, 2, 1)
_REDUCTION_STEPS = (4, 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 1)


class _Attempt(NamedTuple):
    threads: list[int]
    tile: int  # of the loop on x
    vectorised: bool
    complete: bool


def fallback(layer: Layer, target: Target) -> Choice:
    loops = layer.output_loops
    axes = [loop for loop in reversed(loops) if loops[loop] > 1][:3]
    if not axes:
        return Choice(distribute(layer, (1, 1, 1), {}, {}), _RULE, "a single output needs a single thread")

    may_vectorise = not layer.windowed and vector_friendly(layer)
    attempt = _best_attempt([loops[loop] for loop in axes], target.subgroup_size, may_vectorise)
    thread_tile = {axes[0]: attempt.tile}
    if attempt.vectorised and layer.op == "matmul":
        thread_tile["k"] = next(step for step in _REDUCTION_STEPS if layer.k % step == 0)
    # A fourth loop is the batch. Only elementwise layers spread it over the grid.
    group_tile = {"b": layer.batch} if layer.windowed and "b" not in axes else {}

    x, y, z = (*attempt.threads, 1, 1)[:3]
    shares = ", ".join(f"{count} on {loop}" for loop, count in zip(axes, attempt.threads, strict=False))
    each = "one output" if attempt.tile == 1 else f"a vector of {attempt.tile}"
    config = distribute(layer, (x, y, z), thread_tile, group_tile, axes)
    return Choice(config, _RULE, f"{each} per thread (threads: {shares})")


def _best_attempt(extents: list[int], subgroup: int, may_vectorise: bool) -> _Attempt:
    attempt = _attempt(extents, subgroup, subgroup, vectorise=may_vectorise)
    for divisor in _LOSS_DIVISORS:
        if attempt.complete:
            break
        attempt = _attempt(extents, subgroup, max(subgroup, _LEAST_INEXACT_THREADS), loss_divisor=divisor)
    return attempt


def _attempt(
    extents: list[int], subgroup: int, budget: int, vectorise: bool = False, loss_divisor: int | None = None
) -> _Attempt:
    alone = len(extents) == 1

    def suits(extent: int, size: int) -> bool:
        if alone and size > subgroup and ceil_div(extent, size) <= 2:
            return False  # too few workgroups
        return -extent % size <= (size // loss_divisor if loss_divisor else 0)

    threads: list[int] = []
    tile = 1
    for axis, extent in enumerate(extents):
        wide = vectorise and axis == 0
        sizes = [_VECTOR * budget, *halvings(budget)] if wide else halvings(budget)
        size = next(size for size in sizes if suits(extent, size))
        if wide:
            vectorise = size % _VECTOR == 0
            if vectorise and not (alone and size <= subgroup):
                tile = _VECTOR
                size //= _VECTOR
        threads.append(size)
        budget //= size
        if budget == 1:
            break
    return _Attempt(threads, tile, vectorise, complete=budget == 1)
