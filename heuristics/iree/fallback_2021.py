"""The fallback of August 2021: one subgroup along the innermost loop."""

from heuristics.config import Choice
from heuristics.iree.common import distribute, vector_friendly
from heuristics.layer import Layer
from heuristics.target import Target

_VECTORS = (4,)


def fallback_2021(layer: Layer, target: Target) -> Choice:
    loops, threads = layer.output_loops, target.subgroup_size
    innermost = next(reversed(loops))
    widths = _VECTORS if layer.op == "add" and vector_friendly(layer) else ()
    vector = next((width for width in widths if loops[innermost] % (width * threads) == 0), 1)

    # Thread axes go to the outermost three tiled loops, so a fourth would take x away.
    tiled = [*loops][-3:]
    axes = tiled[:3][::-1]
    group_tile = loops | dict.fromkeys(tiled, 1) | {innermost: threads * vector}

    config = distribute(layer, (threads, 1, 1), {innermost: vector}, group_tile, axes)
    each = "one output" if vector == 1 else f"vectors of {vector}"
    why = f"a subgroup of {threads} threads on {axes[0]}, computing {each} at a time"
    return Choice(config, "iree-2021.fallback", why)
