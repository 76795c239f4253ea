"""The charts of findings. The colours hold their contrast on light and dark backgrounds alike."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import altair as alt
import pandas as pd
import streamlit as st

from dashboard import parts
from tilewatch import wording
from tilewatch.commit import Commit, short
from tilewatch.finding import Finding

SLOWER, FASTER, DOUBT, NEUTRAL, LINE = "#e0661a", "#2f86d9", "#b8960c", "#8b909a", "#6f7f95"
# For what is neither good nor bad.
ACCENT = "#9b62d6"
_SAME_TAB = {"usermeta": {"embedOptions": {"loader": {"target": "_self"}}}}

_HEAT = {
    "2x slower or more": ("#b84500", "white"),
    "slower": ("#f5a86b", "black"),
    "equivalent": ("#c9ccd2", "black"),
    "faster": ("#8fc1f0", "black"),
    "2x faster or more": ("#1b68b8", "white"),
    "undecided": ("#f3e58f", "black"),
    "broken": ("#5c2a6e", "white"),
}
_TONES = {"regressed": SLOWER, "improved": FASTER, "equivalent": NEUTRAL}
_NARROW_TICKS = [0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1, 1.05, 1.1, 1.25, 1.5, 2, 3]
_WIDE_TICKS = [0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000]
_NAME_WIDTH = 340
_ROW_HEIGHT = 24
# Up to this many columns, a cell has room for its figure.
_ROOMY_COLUMNS = 16


def tooltips(*fields: str) -> list[alt.Tooltip]:
    """For a channel that is given as a string, Altair searches its whole schema."""
    return [alt.Tooltip(f"{field}:N") for field in fields]


def show_template(
    template: Mapping[str, Any], data: pd.DataFrame, parameters: Mapping[str, object], *, height: int
) -> None:
    """Fills in a chart that was built once. Its links open in the same tab."""
    params = [{"name": name, "value": value} for name, value in parameters.items()]
    st.vega_lite_chart(data, {**template, "params": params, **_SAME_TAB}, height=height)


def show_heat_map(findings: Sequence[Finding], columns: Sequence[Commit]) -> None:
    """`findings` come in order of severity, and give the rows their order."""
    subjects = {commit.hash: commit.subject for commit in columns}
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for finding in findings:
        heat, glyph = _heat(finding), parts.GLYPHS[finding.verdict]
        if finding.time_ratio and glyph != "?" and len(columns) <= _ROOMY_COLUMNS:
            glyph = wording.time_change(finding.time_ratio)
        cell = {
            "Layer": parts.series_label(finding),
            "column": short(finding.commit),
            "Commit": f"{short(finding.commit)} {subjects[finding.commit]}",
            "Verdict": f"{finding.verdict}, {wording.status_label(finding)}".removesuffix(", open"),
            "Time": wording.measured_change(finding) or "not measured",
            "heat": heat,
            "ink": _HEAT[heat][1],
            "glyph": glyph,
            "edge": LINE if finding.failing or finding.undecided else "transparent",
            "url": parts.finding_href(finding),
        }
        cells.setdefault((cell["Layer"], finding.commit), cell)
    rows = list(dict.fromkeys(layer for layer, _ in cells))
    show_template(
        _heat_map_template(level=len(columns) <= 11),
        pd.DataFrame(cells.values()),
        {"rows": rows, "columns": [short(commit.hash) for commit in columns]},
        height=len(rows) * _ROW_HEIGHT + 110,
    )


@cache
def _heat_map_template(*, level: bool) -> dict[str, Any]:
    """Built once, as the trend chart is. `level` labels are not slanted."""
    base = alt.Chart().encode(
        alt.X("column:N", title=None, scale=alt.Scale(domain=alt.ExprRef("columns"))).axis(
            orient="top",
            labelAngle=0 if level else -50,
            labelAlign="center" if level else "left",
            labelBaseline="middle",
            ticks=True,
            labelOverlap=False,
        ),
        _names("Layer", alt.ExprRef("rows")),
        tooltip=tooltips("Commit", "Layer", "Verdict", "Time"),
        href=alt.Href("url:N"),
    )
    colours = alt.Scale(domain=list(_HEAT), range=[colour for colour, _ in _HEAT.values()])
    legend = alt.Legend(title=None, orient="bottom", symbolType="square", symbolOpacity=1)
    chart = alt.layer(
        base.mark_rect(cornerRadius=3, strokeWidth=2.5, cursor="pointer").encode(
            alt.Color("heat:N", scale=colours, legend=legend), alt.Stroke("edge:N", scale=None)
        ),
        base.mark_text(fontSize=11, cursor="pointer").encode(
            alt.Text("glyph:N"), alt.Color("ink:N", scale=None)
        ),
        data=alt.NamedData("cells"),
    )
    return {
        "layer": chart.to_dict(validate=False)["layer"],
        "resolve": {"scale": {"color": "independent"}},
        "config": {"scale": {"bandPaddingInner": 0.14}},
    }


def _heat(finding: Finding) -> str:
    ratio = finding.time_ratio or 1
    if finding.verdict == "regressed":
        return "2x slower or more" if ratio >= 2 else "slower"
    if finding.verdict == "improved":
        return "2x faster or more" if ratio <= 0.5 else "faster"
    return finding.verdict if finding.verdict in _HEAT else "undecided"


def _names(field: str, rows: list[str] | alt.ExprRef) -> alt.Y:
    axis = alt.Axis(
        labelLimit=_NAME_WIDTH, labelOverlap=False, labelBaseline="middle", labelFlush=False, grid=True
    )
    return alt.Y(f"{field}:N", title=None, scale=alt.Scale(domain=rows), axis=axis)


def show_intervals(findings: Sequence[Finding], devices: Sequence[str]) -> None:
    """Measured findings, with wins at the top and to the right."""
    rows = [
        {
            "Layer": parts.series_label(finding) + (" · cumulative" if finding.commits else ""),
            "Device": finding.device,
            "Time": wording.measured_change(finding),
            "Verdict": finding.verdict,
            "ratio": ratio,
            "low": (finding.interval or (ratio, ratio))[0],
            "high": (finding.interval or (ratio, ratio))[1],
            "colour": _TONES.get(finding.verdict, DOUBT),
        }
        for finding in findings
        if (ratio := finding.time_ratio)
    ]
    data = pd.DataFrame(rows).sort_values("ratio")
    low, high = min(data["low"].min(), 0.95), max(data["high"].max(), 1.05)
    margin = (high / low) ** 0.04
    ticks = _WIDE_TICKS if high / low > 4 else _NARROW_TICKS
    labels = (
        "datum.value >= 2 ? datum.value + 'x' : datum.value == 1 ? 'same' : format(datum.value - 1, '+.0%')"
    )
    scale = alt.Scale(type="log", domain=[low / margin, high * margin], reverse=True, nice=False)
    axis = alt.Axis(
        values=ticks,
        labelExpr=labels,
        title="Change in time: slower to the left, faster to the right",
        grid=True,
    )
    names = list(data.drop_duplicates("Layer", keep="last")["Layer"])
    legend = alt.Legend(title=None, orient="top", labelLimit=_NAME_WIDTH, symbolFillColor=NEUTRAL)
    shapes = alt.Scale(domain=list(devices), range=["circle", "square", "diamond", "cross", "triangle-right"])
    shape = alt.Shape("Device:N", scale=shapes, legend=legend if len(devices) > 1 else None)
    base = alt.Chart(data).encode(
        _names("Layer", names),
        color=alt.Color("colour:N", scale=None),
        tooltip=tooltips("Layer", "Device", "Verdict", "Time"),
    )
    chart = alt.layer(
        alt.Chart(data[:1]).mark_rule(color=NEUTRAL).encode(alt.XDatum(1)),
        base.mark_rule(strokeWidth=3, opacity=0.55).encode(
            alt.X("low:Q", scale=scale, axis=axis), alt.X2("high:Q")
        ),
        base.mark_point(size=80, filled=True, opacity=1).encode(alt.X("ratio:Q"), shape),
    )
    st.altair_chart(
        chart.properties(height=len(names) * _ROW_HEIGHT + (120 if len(devices) > 1 else 85)), width="stretch"
    )


def show_pairs(samples: Sequence[Mapping[str, object]], unit: str) -> None:
    """Each pair is joined by a line."""
    sides = ["before", "after"]
    base = alt.Chart(pd.DataFrame(samples)).encode(
        alt.X("pair:Q", title="Pair, in the order taken")
        .axis(tickMinStep=1, grid=False, format="d")
        .scale(domain=[0.5, len(samples) + 0.5], nice=False, zero=False)
    )
    points = base.transform_fold([*sides], as_=["side", "value"]).mark_point(
        filled=True, size=45, opacity=0.9
    )
    legend = alt.Legend(title=None, orient="top")
    chart = base.mark_rule(color=NEUTRAL, opacity=0.3).encode(
        alt.Y("before:Q"), alt.Y2("after:Q")
    ) + points.encode(
        alt.Y("value:Q", title=unit).axis(tickCount=4, format=",~r"),
        alt.Color("side:N", scale=alt.Scale(domain=sides, range=[NEUTRAL, ACCENT]), legend=legend),
        alt.Shape("side:N", scale=alt.Scale(domain=sides, range=["circle", "diamond"]), legend=legend),
        tooltip=[*tooltips("round", "side"), alt.Tooltip("value:Q", title=unit, format=",.3r")],
    )
    st.altair_chart(chart.properties(height=260), width="stretch")
