"""A sweep as a picture."""

from pathlib import Path

import altair as alt

from tilewatch.analysis.conditions import cache_note
from tilewatch.commands.experiments.curve import Curve
from tilewatch.model.errors import TilewatchError
from tilewatch.model.text import terminal_text

_SUFFIXES = (".svg", ".png", ".pdf", ".html")
_COLOURS = {"timed": "#2166ac", "the choice changes": "#b8b8b8", "cliff": "#d6331f"}


def check_chart_path(path: Path) -> None:
    """Before the sweep, whose measurements a late refusal would lose."""
    if path.suffix.lower() not in _SUFFIXES:
        raise TilewatchError(f"--chart {str(path)[:200]!r} must end in one of {', '.join(_SUFFIXES)}")
    if not path.parent.is_dir() or path.is_dir():
        raise TilewatchError(f"--chart {str(path)[:200]!r} is not a file in a folder that exists; name one")


def save_chart(curve: Curve, path: Path) -> None:
    in_bytes = curve.limited_by_memory
    speeds = {point.value: point.speed(in_bytes=in_bytes) for point in curve.points if point.seconds}

    def marks(label: str, rows: list[dict[str, object]]) -> alt.Chart:
        chart: alt.Chart = alt.Chart({"values": [row | {"mark": label} for row in rows]}).encode(
            alt.X("value:Q", title=curve.axis, scale=alt.Scale(zero=False, nice=False, padding=10)),
            alt.Color("mark:N", title=None, scale=alt.Scale(domain=[*_COLOURS], range=[*_COLOURS.values()])),
        )
        return chart

    changes = marks("the choice changes", [{"value": point.value} for point in curve.points if point.change])
    timed = marks("timed", [{"value": value, "speed": speed} for value, speed in speeds.items()])
    sides = [
        (index, side.value)
        for index, cliff in enumerate(curve.cliffs)
        for side in (cliff.step.fast, cliff.step.slow)
    ]
    cliffs = marks(
        "cliff", [{"value": value, "speed": speeds.get(value), "cliff": index} for index, value in sides]
    )
    speed = alt.Y("speed:Q", title=curve.unit(in_bytes=in_bytes))
    # In a page, the title stands inside a script, which `</script>` in a layer's name would end.
    title = terminal_text(str(curve.experiment)).replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")
    whole = alt.layer(
        changes.mark_rule(opacity=0.5),
        timed.mark_line(point=True, strokeWidth=1).encode(speed),
        cliffs.mark_line(point=True, strokeWidth=3).encode(speed, detail="cliff:N"),
    ).properties(
        width=720,
        height=320,
        title=alt.Title(
            title, subtitle=cache_note(curve.experiment.testbed, curve.cache, curve.layer), limit=720
        ),
    )
    form = path.suffix.lower()[1:]
    whole.configure_axisX(grid=False).save(path, format=form, inline=form == "html")
