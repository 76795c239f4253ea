"""Changes in time with their intervals, on a log scale. As HTML, names wrap and the plot keeps its width."""

from collections.abc import Sequence
from math import log

from dashboard import parts
from dashboard.markup import Html, note, tag
from tilewatch.analysis.finding import Finding

# The roundest first: where two would crowd, the earlier stays.
_TICKS = (1, 10, 0.1, 100, 0.01, 1000, 2, 0.5, 5, 0.2, 20, 50, 1.5, 3, 1.25, 0.75, 1.1, 0.9, 1.05, 0.95)
_TICK_GAP = 0.15


def interval_chart(findings: Sequence[Finding], *, name_devices: bool) -> Html:
    """Of measured findings, with wins at the top and to the right."""
    measured = sorted(((f.time_ratio, f) for f in findings if f.time_ratio), key=lambda pair: pair[0])
    ends = [end for ratio, finding in measured for end in finding.interval or (ratio,)]
    low, high = min(*ends, 0.95), max(*ends, 1.05)

    def place(ratio: float) -> float:
        return 0.06 + 0.88 * log(high / ratio) / log(high / low)

    def line(ratio: float, finding: Finding) -> Html:
        fastest, slowest = finding.interval or (ratio, ratio)
        name = [
            parts.series_label(finding),
            [f" · {label}" for label in parts.labels(finding)],
            tag("span.note", f"  {finding.device}") if name_devices else None,
        ]
        marks = [
            tag("i.span", style=f"left:{place(slowest):.1%};right:{1 - place(fastest):.1%}"),
            tag("b.point", parts.GLYPHS[finding.verdict], style=f"left:{place(ratio):.1%}"),
        ]
        title = f"{finding.verdict}, time {parts.measured_change(finding)}"
        plot = tag(
            f"a.plot.{parts.tone(finding.verdict)}", marks, href=parts.finding_href(finding), title=title
        )
        return tag("div.line", tag("div.name", name), plot)

    ticks: list[float] = []
    for tick in _TICKS:
        if low <= tick <= high and all(abs(place(tick) - place(other)) >= _TICK_GAP for other in ticks):
            ticks.append(tick)
    labels = (tag("span.note", _label(tick), style=f"left:{place(tick):.1%}") for tick in ticks)
    return tag(
        "div.chart.intervals",
        (line(*pair) for pair in measured),
        tag("div.line", tag("div.name"), tag("div.axis", labels)),
        note("Change in time: slower to the left, faster to the right"),
        style=f"--same:{place(1):.1%}",
    )


def _label(ratio: float) -> str:
    return f"{ratio:g}x" if ratio >= 2 else "same" if ratio == 1 else f"{ratio - 1:+.0%}"
