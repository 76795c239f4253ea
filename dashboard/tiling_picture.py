"""Two tilings of one layer, drawn to the same scale."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import NamedTuple

from dashboard.charts import ACCENT, NEUTRAL
from dashboard.markup import Html, note, tag
from tilewatch.analysis.wording import counted
from tilewatch.kernels.config import Config
from tilewatch.programs import Program
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.layer import Layer

_WIDTH, _HEIGHT = 480, 220
# Lines that are closer than this many pixels would only darken the picture.
_FINEST = 1.4


class _TiledLoop(NamedTuple):
    loop: str
    extent: int
    group: int
    thread: int  # or subgroup, under an intrinsic

    @property
    def covered(self) -> int:
        """By whole workgroups."""
        return ceil(self.extent / self.group) * self.group


def tiling_pictures(layer: Layer, programs: dict[str, Program]) -> Html:
    """Of those that have a tiling, by their titles. All show the same corner, two workgroups each way."""
    configs = {title: program for title, program in programs.items() if isinstance(program, Config)}
    if not configs or not isinstance(layer, DenseLayer):
        return Html()
    loops = [_axes(layer, config) for config in configs.values()]
    # Across runs the innermost loop; down, the next one whose tiles differ.
    down = next((at for at, axes in enumerate(zip(*loops, strict=False)) if at and len(set(axes)) > 1), 1)
    columns, rows = (max(_span(axes[at]) for axes in loops) for at in (0, down))
    panels = []
    for (title, config), axes in zip(configs.items(), loops, strict=True):
        svg = b64encode(_svg(axes[0], axes[down], columns, rows).encode()).decode()
        corner = f"{_part(axes[0], columns)} across, {_part(axes[down], rows)} down"
        facts = list(_facts(layer, config))
        picture = tag("img", src=f"data:image/svg+xml;base64,{svg}", alt=f"{title}: {'; '.join(facts)}")
        header = tag("div", tag("b", title), tag("span.note", f"  {corner}"))
        panels.append(tag("div", header, picture, map(note, facts)))
    return tag("div.columns", panels)


def _axes(layer: DenseLayer, config: Config) -> list[_TiledLoop]:
    """Innermost first."""
    loops = reversed(config.output_loops(layer).items())
    return [
        _TiledLoop(loop, extent, config.group_tile(layer, loop), _share(config, loop))
        for loop, extent in loops
    ]


def _share(config: Config, loop: str) -> int:
    return config.subgroup_tile.get(loop) or config.tile(loop)


def _part(axis: _TiledLoop, span: int) -> str:
    return f"{span} of {axis.extent} {axis.loop}" if span < axis.extent else f"all {axis.extent} {axis.loop}"


def _span(axis: _TiledLoop) -> int:
    return min(max(2 * axis.group, 8), axis.covered)


def _facts(layer: DenseLayer, config: Config) -> Iterator[str]:
    loops = config.output_loops(layer)

    def shape(sizes: Sequence[int]) -> str:
        return (
            " by ".join(f"{size} {loop}" for loop, size in zip(loops, sizes, strict=True) if size > 1)
            or "1 output"
        )

    tiles = [config.group_tile(layer, loop) for loop in loops]
    groups = prod(ceil(extent / tile) for extent, tile in zip(loops.values(), tiles, strict=True))
    step = f", {config.tile(loop)} {loop} a step" if (loop := layer.reduction_loop) else ""
    worker = f"A subgroup, multiplying with {config.intrinsic}," if config.intrinsic else "A thread"
    yield f"{worker} covers {shape([_share(config, loop) for loop in loops])}{step}"
    yield f"A workgroup of {counted(prod(config.workgroup), 'thread')} covers {shape(tiles)}"
    bound = zip("xyz", config.workgroup, config.axis_loops(layer), strict=True)
    if config.intrinsic:
        band = counted(config.workgroup_band, "tile")
        yield f"{config.staging_depth} stages; workgroups go down {band} at a time"
    elif axes := [
        f"{threads} along {name or 'no loop'} ({axis})" for axis, threads, name in bound if threads > 1
    ]:
        yield f"Threads: {', '.join(axes)}; walk order {config.walk_order}, lanes {config.lane_layout}"
    outside = 1 - prod(loops.values()) / (groups * prod(tiles))
    waste = f"; {outside:.0%} of their area lies outside the output" if outside >= 0.005 else ""
    yield counted(groups * config.split_reduction, "workgroup") + waste


def _svg(across: _TiledLoop, down: _TiledLoop, columns: int, rows: int) -> str:
    x, y = _WIDTH / columns, _HEIGHT / rows

    def box(wide: float, high: float, style: str) -> str:
        return f'<rect width="{wide * x:.1f}" height="{high * y:.1f}" {style}/>'

    def grid(wide: int, high: int, step_x: int, step_y: int, colour: str, weight: float) -> str:
        lines = []
        if step_x * x >= _FINEST:
            lines += [f"M{at * x:.1f} 0V{high * y:.1f}" for at in range(0, wide + 1, step_x)]
        if step_y * y >= _FINEST:
            lines += [f"M0 {at * y:.1f}H{wide * x:.1f}" for at in range(0, high + 1, step_y)]
        weight = min(weight, max(min(step_x * x, step_y * y) / 6, 0.4))
        return f'<path d="{"".join(lines)}" fill="none" stroke="{colour}" stroke-width="{weight:.2f}"/>'

    wide, high = min(columns, across.extent), min(rows, down.extent)
    shapes = [
        box(wide, high, f'fill="{NEUTRAL}" opacity=".14"'),
        grid(wide, high, 1, 1, f"{NEUTRAL}30", 1),
        box(across.group, down.group, f'fill="{ACCENT}" opacity=".25"'),
        grid(across.group, down.group, across.thread, down.thread, ACCENT, 1),
        grid(min(columns, across.covered), min(rows, down.covered), across.group, down.group, NEUTRAL, 1.8),
        box(min(across.thread, across.group), min(down.thread, down.group), f'fill="{ACCENT}"'),
    ]
    size = f'width="{_WIDTH + 2}" height="{_HEIGHT + 2}" viewBox="-1 -1 {_WIDTH + 2} {_HEIGHT + 2}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(shapes)}</svg>'
