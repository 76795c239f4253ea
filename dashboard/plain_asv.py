"""The reduced view of any asv results folder: trends, and the steps that asv's own detector finds."""

import time
from collections import Counter
from math import log
from os.path import commonprefix
from pathlib import Path
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
import streamlit as st
from asv.util import human_value

from dashboard import parts, tables, url
from dashboard.charts import FASTER, LINE, NEUTRAL, SLOWER
from dashboard.markup import Content, note, section, separated, show, tag
from dashboard.tables import Column, Record, table
from tilewatch.analysis import wording
from tilewatch.model.commit import short
from tilewatch.model.files import digest
from tilewatch.model.text import markdown_text
from tilewatch.store.asv.browse import AsvFolder
from tilewatch.store.asv.steps import Graph, History, Step

_SEARCH_SECONDS = 3
_BY_DATE = (
    "Commits are ordered by date, which mixes branches, and which a rebase can make wrong. For git's order, "
    "start the dashboard in a full clone that has them on the branches of asv.conf.json, or on its default."
)


def show_plain_asv(folder: AsvFolder, path: Path) -> None:
    show(
        tag("h1", "asv results"),
        note(f"{path}, read-only. Without choices or paired samples, a step is a hint and not a verdict."),
    )
    if not folder.histories:
        st.info("Nothing to show" + (": see above." if folder.warnings else ". `asv run` records results."))
        return
    branch, branches = "", {name: name for name in folder.histories if name}
    with st.container(horizontal=True):
        resets = ["benchmark", "case"]
        if branches:
            branch = url.pick("Branch", "branch", branches, resets=["machine", *resets], pinned=True)
        machines = {name: name for name in folder.histories[branch]}
        machine = url.pick("Machine", "machine", machines, resets=resets, pinned=True)
    higher = url.read_filters(["branch", "machine", "higher"]).get("higher", [])
    history = folder.histories[branch][machine]
    newest, ends = history.newest, [series.points[-1] for series in history.series]
    failing = sum(end["commit"] == newest["commit"] and np.isinf(end["value"]) for end in ends)
    span = f"{len(ends):,} series, up to {short(newest['commit'])} of {_day(newest)}, where {failing:,} fail."
    order = f"Commits are the first parents of {branch}, in git's order." if branch else _BY_DATE
    show(note(order), note(span))
    likeliest = sorted(history.series, key=lambda s: (s.has_left, -_rise(s, s.benchmark in higher)))
    _show_series(history, likeliest[0], higher, by_date=not branch)
    # The search takes minutes in a large folder, so it comes last, and the table grows as it goes.
    steps: list[Step] = []
    left, deadline = len(likeliest), time.monotonic() + _SEARCH_SECONDS
    for series in likeliest:
        if "levels" in vars(series) or time.monotonic() < deadline:
            steps += history.steps(series, higher_is_better=series.benchmark in higher)
            left -= 1
    scope = f"so far, with {left:,} series still to search" if left else "on this machine"
    _show_steps(steps, machine, scope)
    _show_failures(history, machine)
    if left:
        # Streamlit would dim the page for as long as the search goes on.
        st.html("<style>[data-stale=true] { opacity: 1 !important }</style><div></div>")
        st.rerun()


def _rise(series: Graph, higher_is_better: bool) -> float:
    """A quick guess at what the series has lost, which decides where to look first."""
    values = series.points["value"][max(series.version_changes, default=0) :]
    logs = np.log(values[np.isfinite(values) & (values > 0)]) * (-1 if higher_is_better else 1)
    return float(logs[-3:].min() - logs.min()) if len(logs) else -1


def _day(point: Any) -> str:
    return wording.day(point["date"] / 1000)


def _ratio(before: float, after: float) -> float | None:
    return after / before if before > 0 and after > 0 else None


def _series_id(series: Graph) -> str:
    return digest(series.environment, series.parameters)[:8]


def _parameters(series: Graph) -> list[str]:
    """Named if the benchmark still has as many."""
    names, values = series.described.param_names, series.parameters
    return list(map("{}={}".format, names, values) if len(names) == len(values) else values)


def _series_column(machine: str) -> Column[Any]:
    """For rows that begin with a series."""

    def cell(series: Graph) -> Content:
        href = url.href("", benchmark=series.benchmark, case=_series_id(series))
        detail = separated([", ".join(_parameters(series)), series.environment])
        return [tag("a", series.benchmark, href=href), note(detail)]

    def record(series: Graph) -> Record:
        case = {"benchmark": series.benchmark, "parameters": ", ".join(_parameters(series))}
        return case | {"machine": machine, "environment": series.environment}

    return Column("Benchmark", lambda row: cell(row[0]), lambda row: record(row[0]), "long")


def _unit(series: Graph) -> str:
    """A benchmark that has left the suite has only its name to tell. asv calls the lack of a unit "unit"."""
    name = series.benchmark.rpartition(".")[2].lower()
    by_name = "seconds" if name.startswith("time") else "bytes" if name.startswith(("mem", "peakmem")) else ""
    return "" if series.described.unit == "unit" else series.described.unit or by_name


def _value(value: float, series: Graph) -> str:
    """Times and sizes as asv spells them."""
    if (unit := _unit(series)) in ("seconds", "bytes") and value > 0:
        return str(human_value(value, unit))
    return f"{value:{',.0f' if abs(value) >= 1000 else '.4g'}} {unit}".strip()


def _show_series(history: History, default: Graph, higher: list[str], *, by_date: bool) -> None:
    names = {name: name for name in history.benchmarks}
    benchmark = url.pick("Benchmark", "benchmark", names, default.benchmark, resets=["case"], pinned=True)
    cases = {_series_id(series): series for series in history.benchmarks[benchmark]}
    several = len({series.environment for series in cases.values()}) > 1
    # Long labels would be cut off before the parameters that tell them apart.
    shared = commonprefix([_parameters(series)[:-1] for series in cases.values()])  # noqa: RUF071
    labels = {
        key: (", ".join(_parameters(series)[len(shared) :]) or "no parameters")
        + (f" · {series.environment}" if several else "")
        + (" (no longer in the suite)" if series.has_left else "")
        for key, series in cases.items()
    }
    title = f"Parameters, all with {markdown_text(', '.join(shared))}" if shared else "Parameters"
    series = cases[url.pick(title, "case", labels, _series_id(default), pinned=True)]
    higher_is_better = url.switch_member("Higher is better for this benchmark", "higher", benchmark, higher)
    data, values = pd.DataFrame(series.points), series.points["value"]
    data["state"] = np.select([np.isinf(values), np.isnan(values)], ["failed", "skipped"], "measured")
    data["value"], states = data["value"].where(np.isfinite(values)), Counter(data["state"])
    if states["measured"]:
        steps = history.steps(series, higher_is_better=higher_is_better)
        marks = {s.first_after["commit"]: "better" if s.standing == "better" else "worse" for s in steps}
        _show_chart(series, data.assign(step=data["commit"].map(marks)), by_date, higher_is_better)
    else:
        st.warning("This case has no measured value.")
    versions = len(series.version_changes)
    facts = [
        *(f"{count:,} {state}" for state, count in states.items()),
        f"{wording.counted(versions, 'change')} of the benchmark's version (dotted)" if versions else "",
        "failures are orange ticks" if states["failed"] else "",
        "better is up" if higher_is_better else "the axis is reversed, so that better is up",
    ]
    with st.container(horizontal=True, vertical_alignment="center"):
        show(note(separated([*facts, series.environment])))
        tables.download("points", lambda: (dict(row) for _, row in data.replace(np.nan, None).iterrows()))


def _show_chart(series: Graph, data: pd.DataFrame, by_date: bool, higher_is_better: bool) -> None:
    data["number"], data["Commit"] = data.index, data["commit"].map(short)
    data["Date"] = list(map(_day, series.points))
    data["Result"] = data["value"].map(lambda v: _value(v, series), na_action="ignore").fillna(data["state"])
    data["line"] = (data.index.isin(series.version_changes) | data["value"].isna()).cumsum()
    data = data.drop(columns=["commit", "date", "version", "weight"])
    ticks, unit = data["Date" if by_date else "Commit"][:: -(1 + len(data) // 8)], _unit(series)
    title = "Commits, by date" if by_date else "Commits, in git's order"
    axis = alt.Axis(title=title, grid=False, ticks=True, labelOverlap=True, labelSeparation=8)
    axis.values, axis.labelExpr = list(ticks.index), f"{ticks.to_json()}[datum.value]"
    x = alt.X("number:Q", axis=axis).scale(domain=[-0.5, len(data) - 0.5], nice=False)
    # Wide enough that a step of a fraction of a percent does not look like a cliff.
    low, high = float(data["value"].min()), float(data["value"].max())
    scale = alt.Scale(reverse=not higher_is_better, domain=[low - abs(low) / 20, high + abs(high) / 20])
    label = "datum.label" + {"seconds": " + 's'", "bytes": " + 'B'"}.get(unit, "")
    y = alt.Y("value:Q", title=unit or "value", scale=scale).axis(format="~s", tickCount=5, labelExpr=label)
    kinds, legend = ["worse", "better"], alt.Legend(title="Step", orient="top", titleOrient="left")
    color = alt.Color("step:N", legend=legend).scale(domain=kinds, range=[SLOWER, FASTER])
    shape = alt.Shape("step:N", legend=legend).scale(domain=kinds, range=["triangle-down", "triangle-up"])

    def layer(rows: pd.DataFrame) -> Any:
        return alt.Chart(rows).encode(x, tooltip=["Commit:N", "Date:N", "Result:N"])

    failed, stepped = layer(data[data["state"] == "failed"]), layer(data.dropna(subset="step"))
    measured = layer(data.dropna(subset="value")).encode(y, detail="line:N")
    chart = alt.layer(
        layer(data.iloc[series.version_changes]).mark_rule(color=NEUTRAL, strokeDash=[2, 3]),
        failed.mark_tick(color=SLOWER, thickness=2, size=14, opacity=1).encode(y=alt.value("height")),
        measured.mark_line(color=LINE, strokeWidth=1.5, point={"color": LINE, "size": 22}),
        stepped.mark_point(size=150, filled=True, opacity=1).encode(y, color, shape),
    )
    st.altair_chart(chart.properties(height=300), width="stretch")


def _show_steps(steps: list[Step], machine: str, scope: str) -> None:
    # What stands comes first, by the loss that is left.
    steps.sort(key=lambda s: (s.standing != "stands", -abs(log(_ratio(s.before, s.lasting or s.after) or 1))))
    counts = Counter(step.standing for step in steps)
    standing = counts.pop("stands", 0)
    others = "; ".join(f"{count:,} {why}" for why, count in counts.most_common())
    found = f"asv's detector finds {wording.counted(len(steps), 'step')} {scope}; {standing:,} still stand"
    section("Steps", found, " as regressions at the newest commit.", others and f" The others: {others}.")

    def commits(step: Step) -> str:
        return f"{short(step.last_before['commit'])}..{short(step.first_after['commit'])}"

    def status(step: Step) -> Content:
        moved = note(f"now in {step.judged_in.environment}") if step.judged_in is not step.series else None
        return [parts.badge("suspected") if step.standing == "stands" else note(step.standing), moved]

    def level(s: Step) -> Content:
        before, after, best = (_value(value, s.series) for value in (s.before, s.after, s.lasting or s.after))
        return [f"{before} → {after}", note(f"at best {best} since" if best != after else "")]

    def levels(s: Step) -> Record:
        return {"before": s.before, "after": s.after, "best_since": s.lasting, "unit": _unit(s.series)}

    def change(s: Step) -> Content:
        ratio, style = _ratio(s.before, s.after), "b.faster" if s.standing == "better" else "b.slower"
        return tag(style, wording.time_change(ratio)) if ratio else ""

    columns: list[Column[Step]] = [
        _series_column(machine),
        Column(
            "Commits",
            lambda s: [tag("code", commits(s)), note(_day(s.first_after))],
            lambda s: {"commits": commits(s), "date": _day(s.first_after)},
        ),
        Column("Step", status, lambda s: {"step": s.standing, "regression": s.standing == "stands"}),
        Column("Level", level, levels, "number"),
        Column("Change", change, lambda s: {"ratio": _ratio(s.before, s.after)}, "number"),
    ]
    table("steps", steps, columns, rows=10)


def _show_failures(history: History, machine: str) -> None:
    found = ((series, series.points[np.isinf(series.points["value"])]) for series in history.series)
    if failures := sorted((f for f in found if len(f[1])), key=lambda f: -history.rank(f[1][-1])):
        section("Failures", "Cases that failed at some commit, the most recent first.")
    columns: list[Column[tuple[Graph, Any]]] = [
        _series_column(machine),
        Column(
            "Last failed at",
            lambda f: [tag("code", short(f[1][-1]["commit"])), note(_day(f[1][-1]))],
            lambda f: {"last_failed_at": f[1][-1]["commit"], "date": _day(f[1][-1])},
        ),
        Column("Failed", lambda f: f"{len(f[1])} of {len(f[0].points)}", style="number"),
    ]
    table("failures", failures, columns, rows=5)
