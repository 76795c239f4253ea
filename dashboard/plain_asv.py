"""The reduced view of any asv results folder: trends, and the steps that asv's own detector finds."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from math import log
from pathlib import Path
from typing import NamedTuple

import altair as alt
import pandas as pd
import streamlit as st

from dashboard import parts, tables, url
from dashboard.charts import FASTER, LINE, NEUTRAL, SLOWER
from dashboard.markup import Content, note, section, separated, show, tag
from dashboard.tables import Column, Record, table
from tilewatch.analysis import wording
from tilewatch.model.commit import short
from tilewatch.model.files import digest
from tilewatch.model.text import markdown_text
from tilewatch.store.asv.browse import AsvFolder, Graph, GraphPoint, Shift, Standing


class Found(NamedTuple):
    series: Graph
    step: Shift
    standing: Standing


def show_plain_asv(folder: AsvFolder, path: Path) -> None:
    order = (
        "Commits are in git's order."
        if folder.in_git_order
        else "Commits are ordered by date, which a rebase can make wrong. Start the dashboard in a full "
        "clone of the project for git's order."
    )
    show(
        tag("h1", "asv results"),
        note(f"{path}, read-only. Without choices or paired samples, a step is a hint and not a verdict."),
        note(order),
    )
    if not folder.series:
        st.info("Nothing to show" + (": see above." if folder.warnings else ". `asv run` records results."))
        return
    higher = url.read_filters(["higher"]).get("higher", [])
    machines = {name: name for name in folder.machines}
    machine = url.pick("Machine", "machine", machines, resets=["benchmark", "case"], pinned=True)
    everything = [series for series in folder.series if series.machine == machine]
    newest = folder.newest[machine]
    commits = {point.commit for series in everything for point in series.points}
    failing = sum((s.points[-1].commit, s.points[-1].state) == (newest.commit, "failed") for s in everything)
    show(
        note(
            f"{wording.counted(len(commits), 'commit')}, up to {short(newest.commit)} of {_day(newest)}. "
            f"{len(everything):,} series, of which {failing:,} fail there."
        )
    )
    with st.spinner("Looking for steps"):
        steps = [
            Found(series, step, folder.standing(series, step))
            for series in everything
            for step in series.steps(higher_is_better=series.benchmark in higher)
        ]
    steps.sort(key=_rank)
    candidates = [*(found.series for found in steps), *everything]
    default = next((series for series in candidates if not folder.has_left(series)), candidates[0])
    _show_series(folder, everything, default, higher)
    _show_steps(steps)
    _show_failures(folder, everything)


def _day(point: GraphPoint) -> str:
    return parts.day(point.date / 1000)


def _ratio(before: float, after: float | None) -> float | None:
    return after / before if after and before > 0 and after > 0 else None


def _rank(found: Found) -> tuple[bool, float]:
    """What stands comes first, by the loss that is left."""
    step, stands = found.step, found.standing == "stands"
    return not stands, -abs(log(_ratio(step.before, step.lasting if stands else step.after) or 1))


def _series_id(series: Graph) -> str:
    return digest(series.environment, series.parameters)[:8]


def _series_link(series: Graph) -> Content:
    href = url.href("", machine=series.machine, benchmark=series.benchmark, case=_series_id(series))
    return [tag("a", series.benchmark, href=href), note(separated([series.label, series.environment]))]


def _series_values(series: Graph) -> Record:
    return {
        "benchmark": series.benchmark,
        "parameters": series.label,
        "machine": series.machine,
        "environment": series.environment,
    }


def _unit(series: Graph) -> str:
    """A benchmark that has left the suite has only its name to tell. asv calls the lack of a unit "unit"."""
    name = series.benchmark.rpartition(".")[2].lower()
    by_name = "seconds" if name.startswith("time") else "bytes" if name.startswith(("mem", "peakmem")) else ""
    return "" if series.description.unit == "unit" else series.description.unit or by_name


def _value(value: float, series: Graph) -> str:
    unit = _unit(series)
    if unit == "seconds" and value > 0:
        return wording.duration(value) if value >= 1e-6 else f"{wording.figure(value * 1e9)} ns"
    if unit == "bytes":
        for prefix, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
            if value >= size:
                return f"{wording.figure(value / size)} {prefix}"
    return f"{value:{',.0f' if abs(value) >= 1000 else '.4g'}} {unit}".strip()


def _show_series(folder: AsvFolder, everything: Sequence[Graph], default: Graph, higher: list[str]) -> None:
    names = {series.benchmark: series.benchmark for series in everything}
    benchmark = url.pick("Benchmark", "benchmark", names, default.benchmark, resets=["case"], pinned=True)
    cases = {_series_id(series): series for series in everything if series.benchmark == benchmark}
    several = len({series.environment for series in cases.values()}) > 1
    # Long labels would be cut off before the parameters that tell them apart.
    pieces = zip(*(series.label.split(", ")[:-1] for series in cases.values()), strict=False)
    shared = ", ".join(same[0] for same in takewhile(lambda same: len(set(same)) == 1, pieces))
    labels = {
        key: (series.label.removeprefix(f"{shared}, ") or "no parameters")
        + (f" · {series.environment}" if several else "")
        + (" (no longer in the suite)" if folder.has_left(series) else "")
        for key, series in cases.items()
    }
    title = f"Parameters, all with {markdown_text(shared)}" if shared else "Parameters"
    series = cases[url.pick(title, "case", labels, _series_id(default), pinned=True)]
    higher_is_better = url.switch_member("Higher is better for this benchmark", "higher", benchmark, higher)
    states = Counter(point.state for point in series.points)
    if states["measured"]:
        _show_chart(series, by_date=not folder.in_git_order, higher_is_better=higher_is_better)
    else:
        st.warning("This case has no measured value.")
    versions = len(series.version_changes)
    facts = [
        *(f"{count} {state}" for state, count in states.items()),
        f"{wording.counted(versions, 'change')} of the benchmark's version (dotted)" if versions else "",
        "failures are orange ticks" if states["failed"] else "",
        "better is up" if higher_is_better else "the axis is reversed, so that better is up",
        series.environment,
    ]
    with st.container(horizontal=True, vertical_alignment="center"):
        show(note(separated(facts)))
        tables.download("points", lambda: (point._asdict() for point in series.points))


def _show_chart(series: Graph, *, by_date: bool, higher_is_better: bool) -> None:
    steps = {step.first_after: step for step in series.steps(higher_is_better=higher_is_better)}
    versions = set(series.version_changes)
    rows, line = [], 0
    for at, point in enumerate(series.points):
        line += point in versions or point.value is None
        step = steps.get(point)
        rows.append(
            {
                "number": at,
                "Date": _day(point),
                "value": point.value,
                "line": line,
                "Commit": short(point.commit),
                "Result": point.state if point.value is None else _value(point.value, series),
                "new_version": point in versions,
                "step": "" if not step else "worse" if step.worse else "better",
            }
        )
    data, unit = pd.DataFrame(rows), _unit(series)
    ticks = range(len(rows))[:: -(1 + len(rows) // 8)]
    days = {str(at): rows[at]["Date" if by_date else "Commit"] for at in ticks}
    axis = alt.Axis(
        values=list(ticks),
        labelExpr=f"{json.dumps(days)}[datum.value]",
        grid=False,
        ticks=True,
        labelOverlap=True,
        labelSeparation=8,
    )
    x = alt.X(
        "number:Q", title="Commits, by date" if by_date else "Commits, in git's order", axis=axis
    ).scale(domain=[-0.5, len(rows) - 0.5], nice=False)
    # Wide enough that a step of a fraction of a percent does not look like a cliff.
    low, high = float(data["value"].min()), float(data["value"].max())
    scale = alt.Scale(
        reverse=not higher_is_better, zero=False, domain=[low - abs(low) / 20, high + abs(high) / 20]
    )
    label = "datum.label" + {"seconds": " + 's'", "bytes": " + 'B'"}.get(unit, "")
    y = alt.Y("value:Q", title=unit or "value", scale=scale).axis(format="~s", tickCount=5, labelExpr=label)
    tooltip = ["Commit:N", "Date:N", "Result:N"]
    kinds = ["worse", "better"]
    legend = alt.Legend(title="Step", orient="top", titleOrient="left")
    chart = alt.layer(
        alt.Chart(data[data["new_version"]]).mark_rule(color=NEUTRAL, strokeDash=[2, 3]).encode(x),
        alt.Chart(data[data["Result"] == "failed"])
        .mark_tick(color=SLOWER, thickness=2, size=14, opacity=1)
        .encode(x, y=alt.value("height"), tooltip=tooltip),
        alt.Chart(data.dropna(subset="value"))
        .mark_line(color=LINE, strokeWidth=1.5, point={"color": LINE, "size": 22})
        .encode(x, y, detail="line:N", tooltip=tooltip),
        alt.Chart(data[data["step"] != ""])
        .mark_point(size=150, filled=True, opacity=1)
        .encode(
            x,
            y,
            alt.Color("step:N", scale=alt.Scale(domain=kinds, range=[SLOWER, FASTER]), legend=legend),
            alt.Shape(
                "step:N", scale=alt.Scale(domain=kinds, range=["triangle-down", "triangle-up"]), legend=legend
            ),
            tooltip=tooltip,
        ),
    )
    st.altair_chart(chart.properties(height=300), width="stretch")


def _show_steps(steps: Sequence[Found]) -> None:
    counts = Counter(found.standing for found in steps)
    standing = counts.pop("stands", 0)
    others = "; ".join(f"{count:,} {why}" for why, count in counts.most_common())
    section(
        "Steps",
        f"asv's detector finds {wording.counted(len(steps), 'step')} on this machine; {standing:,} still "
        "stand as regressions at the newest commit.",
        f" The others: {others}." if others else "",
    )

    def level(found: Found) -> Content:
        series, step, standing = found
        won_back = standing == "stands" and step.lasting != step.after
        return [
            f"{_value(step.before, series)} → {_value(step.after, series)}",
            note(f"at best {_value(step.lasting, series)} since" if won_back and step.lasting else ""),
        ]

    def change(found: Found) -> Content:
        ratio = _ratio(found.step.before, found.step.after)
        return (
            tag("b.slower" if found.step.worse else "b.faster", wording.time_change(ratio)) if ratio else ""
        )

    columns: list[Column[Found]] = [
        Column("Benchmark", lambda f: _series_link(f.series), lambda f: _series_values(f.series), "long"),
        Column(
            "Commits",
            lambda f: [tag("code", _range(f.step)), note(_day(f.step.first_after))],
            lambda f: {"commits": _range(f.step), "date": _day(f.step.first_after)},
        ),
        Column(
            "Step",
            lambda f: parts.badge("suspected") if f.standing == "stands" else note(f.standing),
            lambda f: {"step": f.standing, "regression": f.standing == "stands"},
        ),
        Column(
            "Level",
            level,
            lambda f: {
                "before": f.step.before,
                "after": f.step.after,
                "best_since": f.step.lasting,
                "unit": _unit(f.series),
            },
            "number",
        ),
        Column("Change", change, lambda f: {"ratio": _ratio(f.step.before, f.step.after)}, "number"),
    ]
    table("steps", steps, columns, rows=10)


def _show_failures(folder: AsvFolder, everything: Sequence[Graph]) -> None:
    failures = [
        (series, failed)
        for series in everything
        if (failed := [point for point in series.points if point.state == "failed"])
    ]
    if not failures:
        return
    failures.sort(key=lambda found: -folder.ranks[found[1][-1].commit])
    section("Failures", "Cases that failed at some commit, the most recent first.")
    columns: list[Column[tuple[Graph, list[GraphPoint]]]] = [
        Column("Benchmark", lambda f: _series_link(f[0]), lambda f: _series_values(f[0]), "long"),
        Column(
            "Last failed at",
            lambda f: [tag("code", short(f[1][-1].commit)), note(_day(f[1][-1]))],
            lambda f: {"last_failed_at": f[1][-1].commit, "date": _day(f[1][-1])},
        ),
        Column("Failed", lambda f: f"{len(f[1])} of {len(f[0].points)}", style="number"),
    ]
    table("failures", failures, columns, rows=5)


def _range(step: Shift) -> str:
    return f"{short(step.last_before.commit)}..{short(step.first_after.commit)}"
