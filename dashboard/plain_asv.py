"""The reduced view of any asv results folder: trends, and the steps that asv's own detector finds."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from math import log
from pathlib import Path

import altair as alt
import pandas as pd
import streamlit as st

from dashboard import parts, tables, url
from dashboard.charts import FASTER, LINE, NEUTRAL, SLOWER
from dashboard.markup import Content, note, section, separated, show, tag
from tilewatch import wording
from tilewatch.commit import short
from tilewatch.files import digest
from tilewatch.records.asv_browse import AsvFolder, Series, Step
from tilewatch.text import markdown_text


def show_plain_asv(folder: AsvFolder, path: Path) -> None:
    show(
        tag("h1", "asv results"),
        note(
            f"{path}, read-only. It has no choices or paired samples, so a step is a hint and not a verdict."
        ),
    )
    if not folder.series:
        st.info("Nothing to show" + (": see above." if folder.warnings else ". `asv run` records results."))
        return
    with st.sidebar:
        machine = url.pick("Machine", "machine", {name: name for name in folder.machines})
        everything = [series for series in folder.series if series.machine == machine]
        newest = max(point.date for series in everything for point in series.points[-1:])
        commits = {point.commit for series in everything for point in series.points}
        failing = sum(series.points[-1].state == "failed" for series in everything)
        show(
            note(f"{wording.counted(len(commits), 'commit')}, up to {parts.day(newest / 1000)}"),
            note(f"{len(everything):,} series; {failing:,} failed when last run"),
        )
    with st.spinner("Looking for steps"):
        steps = [(series, step) for series in everything for step in series.steps]
    steps.sort(key=lambda found: (not found[1].is_regression, -abs(log(_ratio(found[1]) or 1))))
    current = next((series for series in everything if series.is_current), everything[0])
    _show_series(everything, steps[0][0] if steps else current)
    _show_steps(steps)
    _show_failures(everything)


def _ratio(step: Step) -> float | None:
    return step.after / step.before if step.before > 0 and step.after > 0 else None


def _series_id(series: Series) -> str:
    return digest(series.environment, series.parameters)[:8]


def _series_link(series: Series) -> Content:
    href = url.href("", machine=series.machine, benchmark=series.benchmark, case=_series_id(series))
    return [tag("a", series.benchmark, href=href), note(series.label)]


def _unit(series: Series) -> str:
    """A benchmark that has left the suite has only its name to tell."""
    timed = series.benchmark.rpartition(".")[2].startswith("time")
    return series.description.unit or ("seconds" if timed else "")


def _value(value: float, series: Series) -> str:
    unit = _unit(series)
    return wording.duration(value) if unit == "seconds" and value > 0 else f"{value:,.6g} {unit}".strip()


def _show_series(everything: Sequence[Series], default: Series) -> None:
    names = {series.benchmark: series.benchmark for series in everything}
    benchmark = url.pick("Benchmark", "benchmark", names, default.benchmark)
    cases = {_series_id(series): series for series in everything if series.benchmark == benchmark}
    several = len({series.environment for series in cases.values()}) > 1
    # Long labels would be cut off before the parameters that tell them apart.
    pieces = zip(*(series.label.split(", ")[:-1] for series in cases.values()), strict=False)
    shared = ", ".join(same[0] for same in takewhile(lambda same: len(set(same)) == 1, pieces))
    labels = {
        key: (series.label.removeprefix(f"{shared}, ") or "no parameters")
        + (f" · {series.environment}" if several else "")
        + ("" if series.is_current else " (no longer in the suite)")
        for key, series in cases.items()
    }
    title = f"Parameters, all with {markdown_text(shared)}" if shared else "Parameters"
    series = cases[url.pick(title, "case", labels, _series_id(default))]
    states = Counter(point.state for point in series.points)
    if states["measured"]:
        _show_chart(series)
    else:
        st.warning("This case has no measured value.")
    versions = len(series.version_changes)
    facts = [
        *(f"{count} {state}" for state, count in states.items()),
        f"{wording.counted(versions, 'change')} of the benchmark's version (dotted)" if versions else "",
        "failures are orange ticks" if states["failed"] else "",
        "the axis is reversed, so that better is up",
    ]
    with st.container(horizontal=True, vertical_alignment="center"):
        show(note(separated(facts)))
        tables.download("points", lambda: tables.records_csv(point._asdict() for point in series.points))


def _show_chart(series: Series) -> None:
    steps = {step.first_after: step for step in series.steps}
    versions = set(series.version_changes)
    rows, line = [], 0
    for number, point in enumerate(series.points):
        line += point in versions or point.value is None
        step = steps.get(point)
        rows.append(
            {
                "number": number,
                "Date": parts.day(point.date / 1000),
                "value": point.value,
                "line": line,
                "Commit": short(point.commit),
                "Result": point.state if point.value is None else _value(point.value, series),
                "new_version": point in versions,
                "step": "" if not step else "worse" if step.after > step.before else "better",
            }
        )
    data, unit = pd.DataFrame(rows), _unit(series)
    ticks = range(len(rows))[:: -(1 + len(rows) // 8)]
    days = {str(number): rows[number]["Date"] for number in ticks}
    axis = alt.Axis(values=list(ticks), labelExpr=f"{json.dumps(days)}[datum.value]", grid=False, ticks=True)
    x = alt.X("number:Q", title="Commits, by date", axis=axis).scale(
        domain=[-0.5, len(rows) - 0.5], nice=False
    )
    # Wide enough that a step of a fraction of a percent does not look like a cliff.
    low, high = float(data["value"].min()), float(data["value"].max())
    scale = alt.Scale(reverse=True, zero=False, domain=[low - abs(low) / 20, high + abs(high) / 20])
    label = "datum.label + 's'" if unit == "seconds" else "datum.label"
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


def _show_steps(steps: Sequence[tuple[Series, Step]]) -> None:
    standing = sum(step.is_regression for _, step in steps)
    section(
        "Steps",
        f"asv's detector finds {wording.counted(len(steps), 'step')} on this machine; {standing:,} still "
        "stand as regressions. Like asv, this takes lower values to be better.",
    )

    def cells(found: tuple[Series, Step]) -> list[Content]:
        series, step = found
        ratio = _ratio(step)
        return [
            _series_link(series),
            [tag("code", _range(step)), note(parts.day(step.first_after.date / 1000))],
            parts.badge("suspected")
            if step.is_regression
            else note("worse" if step.after > step.before else "better"),
            f"{_value(step.before, series)} → {_value(step.after, series)}",
            parts.time_change(ratio) if ratio else "",
        ]

    def csv() -> str:
        return tables.records_csv(
            {
                "benchmark": series.benchmark,
                "parameters": series.label,
                "machine": series.machine,
                "environment": series.environment,
                "commits": _range(step),
                "before": step.before,
                "after": step.after,
                "regression": step.is_regression,
            }
            for series, step in steps
        )

    if steps:
        headers = ("Benchmark", "Commits", "Step", "Level", "Change")
        tables.table("steps", headers, steps, cells, csv, numeric=headers[-2:], rows=10)


def _show_failures(everything: Sequence[Series]) -> None:
    failures = [
        (series, failed)
        for series in everything
        if (failed := [point for point in series.points if point.state == "failed"])
    ]
    if not failures:
        return
    failures.sort(key=lambda found: -found[1][-1].date)
    section("Failures", "Cases that failed at some commit, the most recent first.")
    tables.table(
        "failures",
        ("Benchmark", "Last failed at", "Failed"),
        failures,
        lambda found: [
            _series_link(found[0]),
            [tag("code", short(found[1][-1].commit)), note(parts.day(found[1][-1].date / 1000))],
            f"{len(found[1])} of {len(found[0].points)}",
        ],
        lambda: tables.records_csv(
            {"benchmark": series.benchmark, "parameters": series.label, "commit": point.commit}
            for series, failed in failures
            for point in failed
        ),
        numeric=["Failed"],
        rows=5,
    )


def _range(step: Step) -> str:
    return f"{short(step.last_before.commit)}..{short(step.first_after.commit)}"
