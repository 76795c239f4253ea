"""What IREE's rules share."""

from collections.abc import Mapping, Sequence

from heuristics.config import Config
from heuristics.layer import Layer

LOAD_BITS = 128


class Declined(Exception):
    """A rule has no answer, so the next one is tried. The message says why."""


def vector_friendly(layer: Layer) -> bool:
    """The fallbacks vectorise floats and 32-bit integers only."""
    return layer.dtype != "i8"


def wide_vector(layer: Layer) -> int | None:
    """`vector_width` for 128-bit accesses to the output; None where that is the default of 4."""
    width = LOAD_BITS // layer.output_bits
    return width if width > 4 else None


def distribute(
    layer: Layer,
    workgroup: tuple[int, int, int],
    thread_tile: Mapping[str, int],
    group_tile: Mapping[str, int],
    axes: Sequence[str] = (),
) -> Config:
    """A config that spells out `axes` (the loops of x, y, z) and `group_tile` only where they matter."""
    innermost_first = [*reversed(layer.output_loops)]
    threads = dict(zip(axes or innermost_first, workgroup, strict=False))
    rebound = any(
        count > 1 and loop != usual
        for (loop, count), usual in zip(threads.items(), innermost_first, strict=False)
    )
    return Config(
        workgroup,
        thread_tile,
        thread_axes=(*axes, None, None)[:3] if rebound else None,
        workgroup_tile={
            loop: size
            for loop, size in group_tile.items()
            if size != threads.get(loop, 1) * thread_tile.get(loop, 1)
        },
    )
