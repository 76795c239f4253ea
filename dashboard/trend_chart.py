"""Throughput along the mainline, for a network or a layer."""

from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
import streamlit as st
from numpy.typing import NDArray

from dashboard import parts, url
from dashboard.charts import DOUBT, FASTER, LINE, NEUTRAL, SLOWER, show_template, tooltips
from dashboard.markup import Html, separated, tag
from dashboard.view import View
from tilewatch.analysis import wording
from tilewatch.analysis.finding import Finding, by_commit
from tilewatch.analysis.levels import Trend
from tilewatch.model.commit import short
from tilewatch.store.device_record import DeviceRecord

_WINDOWS = (100, 500, 2000)
_CROSS = "M-1,-.6L-.6,-1L0,-.4L.6,-1L1,-.6L.4,0L1,.6L.6,1L0,.4L-.6,1L-1,.6L-.4,0Z"
_MARKERS = {
    "▼": ("triangle-down", SLOWER),
    "✕": (_CROSS, SLOWER),
    "?": ("diamond", DOUBT),
    "▲": ("triangle-up", FASTER),
    "=": ("circle", NEUTRAL),
}
_COLUMNS = (
    "kind",
    "position",
    "value",
    "line",
    "shape",
    "colour",
    "fill",
    "Commit",
    "Throughput",
    "Note",
    "url",
)


def pick_window(device: DeviceRecord, findings: Iterable[Finding]) -> range:
    """Mainline positions. By default enough of them to show every open finding."""
    lineage = device.history.lineage
    total = len(lineage.mainline)
    oldest = min((lineage.landing[f.commit] for f in findings if f.pressing), default=total)
    options = {str(size): f"Last {size:,} commits" for size in _WINDOWS if size < total}
    default = next((size for size in options if int(size) > total - oldest), "all")
    options["all"] = f"All {wording.counted(total, 'commit')}"
    # A link from a longer history keeps its meaning in a shorter one.
    if (wanted := st.query_params.get("last", "")) in map(str, _WINDOWS):
        options.setdefault(wanted, options["all"])
    chosen = url.pick("History", "last", options, default)
    return range(0 if chosen == "all" else max(total - int(chosen), 0), total)


def legend(*extra: tuple[str, str, str]) -> Html:
    """Each entry is a sign, its class in the style sheet, and its meaning."""
    entries = [
        ("▼", "slower", "regressed"),
        ("▽", "slower", "fixed or accepted"),
        ("✖", "slower", "broken"),
        ("◆", "alert", "undecided"),
        ("▲", "faster", "improved"),
        ("●", "neutral", "equivalent choice"),
        ("┊", "neutral", "environment event"),
        *extra,
    ]
    spans = (tag("span", tag(f"b.{tone}", sign), f" {text}") for sign, tone, text in entries)
    return tag("div.note.legend", separated(spans, " "))


class TrendChart:
    """Add the lines first: markers sit on them."""

    def __init__(self, view: View, device: DeviceRecord, window: range, unit: str) -> None:
        self._view, self._device, self._window, self._unit = view, device, window, unit
        self._lineage = device.history.lineage
        self._levels = np.full(window.stop, np.nan)
        self._current = np.full(window.stop, np.nan)  # those of the device's newest testbed
        self._rows: list[dict[str, object]] = []

    def add_line(self, trend: Trend, values: NDArray[np.float64]) -> None:
        """Each commit's level reaches to the next commit. A commit without a time leaves a gap."""
        start = max(trend.positions.start, self._window.start)
        values = values[start - trend.positions.start :]
        known = ~np.isnan(values)
        if not known.any():
            return
        np.copyto(self._levels[start : start + len(values)], values, where=known)
        kind = "level" if trend.testbed == self._device.history.testbed.id else "earlier level"
        if kind == "level":
            self._current[start : start + len(values)] = values
        np.copyto(self._levels, self._current, where=~np.isnan(self._current))
        edges = [0, *(np.flatnonzero(np.diff(np.nan_to_num(values))) + 1).tolist(), len(values)]
        gaps = 0
        for first, stop in pairwise(edges):
            gaps += not known[first]
            for position in (first, stop) if known[first] else ():
                line = f"{trend.testbed} {gaps}"
                row = {"kind": kind, "position": start + position, "value": values[first], "line": line}
                self._rows.append(row)

    def add_findings(self, findings: Iterable[Finding], most: int) -> None:
        """One marker a commit, for its most pressing finding. In a crowd, the least pressing are left out."""
        landing = self._lineage.landing
        inside = (f for f in findings if landing.get(f.commit, -1) in self._window)
        for commit, group in reversed(list(by_commit(inside).items())[:most]):
            worst = group[0]
            shape, colour = _MARKERS[parts.GLYPHS[worst.verdict]]
            status = "" if worst.status == "open" else f" ({wording.status_label(worst)})"
            self._add(
                "marker",
                commit,
                float(np.nan_to_num(self._levels[landing[commit]])),
                wording.finding_line(worst) + status,
                shape=shape,
                colour=colour,
                fill=colour if worst.status == "open" else "transparent",
                url=parts.finding_href(worst),
                Commit=" ".join(wording.culprit([worst], self._view.commits[commit])),
            )

    def add_events(self) -> None:
        for event in self._view.store.events:
            if event.device == self._device.label:
                self._add("event", event.tip, None, f"{wording.day(event.at)}: {event.description}")

    def add_raw(self, commit: str, value: float, description: str) -> None:
        self._add("raw", commit, value, description)

    def add_best(self, value: float) -> None:
        """Only beside the current line: it was found with this driver and these kernels."""
        ends = [row for row in self._rows if row["kind"] == "level"]
        self._rows += [row | {"kind": "best", "value": value, "line": "best"} for row in ends[:1] + ends[-1:]]

    def _add(self, kind: str, commit: str, value: float | None, text: str, **style: str) -> None:
        if (position := self._lineage.landing.get(commit, -1)) in self._window:
            tooltip = {
                "Commit": f"{short(commit)} {self._view.commits[commit].subject}",
                "Throughput": f"{wording.figure(value)} {self._unit}" if value else "no time",
                "Note": text,
            }
            self._rows.append({"kind": kind, "position": position, "value": value, **tooltip, **style})

    def show(self, *, height: int, ticks: int) -> None:
        window, mainline = self._window, self._lineage.mainline
        positions = window[:: -max(1, -(-len(window) // ticks))]
        parameters = {
            "span": [window.start - len(window) / 50, window.stop],
            "ticks": list(positions),
            "top": 1.08
            * max((value for row in self._rows if isinstance(value := row["value"], float)), default=1),
            "hashes": {str(position): mainline[position][:7] for position in positions},
        }
        # The browser compiles every layer, with rows or without. The current level's brings the axes.
        kinds = {"level", *(row["kind"] for row in self._rows)}
        layers = [layer for kind, layer in _layers().items() if kind in kinds]
        show_template(
            {"layer": layers}, pd.DataFrame(self._rows, columns=_COLUMNS), parameters, height=height
        )


@cache
def _layers() -> dict[str, Any]:
    """By the kind of row that each draws. Built once: Altair is slower than the rest of the page."""
    axis = alt.Axis(
        values=alt.ExprRef("ticks"),
        labelExpr="hashes[datum.value]",
        grid=False,
        ticks=True,
        labelPadding=3,
        labelOverlap=True,
        labelSeparation=8,
    )
    x = alt.X("position:Q", title=None, axis=axis).scale(domain=alt.ExprRef("span"), nice=False, zero=False)
    y = (
        alt.Y("value:Q")
        .axis(tickCount=4, format=",~r", title=None)
        .scale(domain=[0, alt.ExprRef("top")], nice=False)
    )
    tooltip = tooltips("Commit", "Throughput", "Note")

    def rows(kind: str) -> alt.Chart:
        chart: alt.Chart = alt.Chart(name=kind).transform_filter(alt.datum.kind == kind)
        return chart

    # The markers speak for a line: describing each of its points to screen readers is slow.
    line = {"x": x, "y": y, "detail": alt.Detail("line:N"), "order": alt.OrderValue(None)}
    chart = alt.layer(
        rows("event")
        .mark_rule(color=NEUTRAL, strokeDash=[2, 3], strokeWidth=1.5)
        .encode(x, tooltip=tooltips("Note")),
        rows("best").mark_line(aria=False, color=FASTER, strokeDash=[7, 4], strokeWidth=1.5).encode(**line),
        rows("earlier level").mark_line(aria=False, color=NEUTRAL, strokeWidth=1.1).encode(**line),
        rows("level").mark_line(aria=False, color=LINE, strokeWidth=2).encode(**line),
        rows("raw")
        .mark_point(color=NEUTRAL, shape="cross", size=45, filled=True)
        .encode(x, y, tooltip=tooltip),
        rows("marker")
        .mark_point(size=95, strokeWidth=1.5, opacity=1, cursor="pointer")
        .encode(
            x,
            y,
            shape=alt.Shape("shape:N", scale=None),
            stroke=alt.Stroke("colour:N", scale=None),
            fill=alt.Fill("fill:N", scale=None),
            tooltip=tooltip,
            href=alt.Href("url:N"),
        ),
        data=alt.NamedData("rows"),
    )
    return {layer.pop("name"): layer for layer in chart.to_dict(validate=False)["layer"]}
