"""Tables that show their first rows and download all of them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import streamlit as st

from dashboard import parts, url
from dashboard.markup import Content, Html, note, separated, show, tag
from dashboard.view import View
from tilewatch import wording
from tilewatch.finding import Finding, severity
from tilewatch.records.device_record import DeviceRecord
from tilewatch.target import OWN_TARGETS
from tilewatch.text import csv_text

Item = TypeVar("Item")


def table(
    name: str,
    headers: Sequence[str],
    items: Sequence[Item],
    cells: Callable[[Item], Sequence[Content]],
    csv: Callable[[], str],
    *,
    numeric: Sequence[str] = (),
    rows: int = 15,
) -> None:
    limit = url.row_limit(name, rows)
    kinds = [".number" if header in numeric else "" for header in headers]

    def line(element: str, content: Sequence[Content]) -> Html:
        return tag("tr", (tag(element + kind, cell) for kind, cell in zip(kinds, content, strict=True)))

    with st.container(gap=None):
        body = (line("td", cells(item)) for item in items[:limit])
        show(tag("div.scroll", tag("table", tag("thead", line("th", headers)), tag("tbody", body))))
        with st.container(horizontal=True, horizontal_alignment="right"):
            url.more_button(name, limit, len(items))
            download(name, csv)


def download(name: str, csv: Callable[[], str]) -> None:
    st.download_button(
        "CSV",
        csv,
        f"tilewatch-{name}.csv",
        "text/csv",
        key=f"download {name}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


def records_csv(records: Iterable[Mapping[str, object]]) -> str:
    listed = list(records)
    rows = ([json.dumps(v) if isinstance(v, dict) else v for v in record.values()] for record in listed)
    return csv_text([*listed[:1], *rows])


def findings_csv(view: View, findings: Sequence[Finding]) -> Callable[[], str]:
    return partial(wording.findings_csv, findings, view.commits)


def commits_table(view: View, name: str, groups: Sequence[Sequence[Finding]], rows: int = 10) -> None:
    """A row for each group, which holds one commit's findings."""

    def cells(findings: Sequence[Finding]) -> list[Content]:
        ratios = sorted(finding.time_ratio for finding in findings if finding.time_ratio)
        extremes = dict.fromkeys(map(wording.time_change, ratios[:1] + ratios[-1:]))
        fixes = dict.fromkeys(finding.fixed_by for finding in findings if finding.fixed_by)
        targets = dict.fromkeys(map(parts.finding_target, findings))
        return [
            parts.commit_cell(view.commits[findings[0].commit]),
            [parts.badges(findings), note(separated(["fixed by ", parts.hash_link(c)] for c in fixes))],
            ", ".join([*targets][:3]) + (f" and {len(targets) - 3} more" if len(targets) > 3 else ""),
            " to ".join(extremes),
        ]

    csv = findings_csv(view, [finding for findings in groups for finding in findings])
    table(name, ("Commit", "Verdicts", "Targets", "Time"), groups, cells, csv, numeric=["Time"], rows=rows)


def verdicts_table(
    view: View,
    name: str,
    findings: Sequence[Finding],
    cell: Callable[[Finding], Content],
    revisions: Sequence[str],
) -> None:
    """A row for each layer and target, and a column for each device. `revisions` are those compared."""
    rows: dict[tuple[str, str, bool], list[Finding]] = {}
    for finding in sorted(findings, key=severity):
        # Each device's own rule shares one row, so that a CPU and a GPU stand side by side.
        own = finding.scope.target.name in OWN_TARGETS and not finding.proxy
        target = "" if own else finding.scope.target.key
        rows.setdefault((target, finding.series.layer, bool(finding.commits)), []).append(finding)

    def cells(row: Sequence[Finding]) -> list[Content]:
        first = row[0]
        targets = " / ".join(sorted({finding.scope.target.key for finding in row}))
        line: list[Content] = [[parts.finding_layer(first), note(targets)]]
        for device in view.devices:
            mine = [tag("div", cell(finding)) for finding in row if finding.device == device.label]
            line.append(mine or note(_absence(device, first, revisions)))
        return line

    headers = ["Layer and target", *(device.label for device in view.devices)]
    table(name, headers, list(rows.values()), cells, findings_csv(view, findings))


def untimed_table(view: View, findings: Sequence[Finding], *, expanded: bool) -> None:
    """Those of `findings` whose target is only read, folded away so that they do not drown the others."""

    def cells(finding: Finding) -> list[Content]:
        problem = finding.after.problem if finding.after else None
        change = [parts.unbroken(parts.change_lines(finding)), tag("div.alert", problem) if problem else None]
        return [wording.layer_label(finding), finding.scope.target.key, change]

    if untimed := parts.untimed_changes(findings):
        label = f"{wording.counted(len(untimed), 'unmeasured change')} for targets that are not timed"
        with st.expander(label, expanded):
            show(note("To measure one, add its target to the targets in tilewatch.toml."))
            table("untimed", ("Layer", "Target", "Change"), untimed, cells, findings_csv(view, untimed))


def verdict(finding: Finding) -> Html:
    """The verdict with its measured change in time."""
    proxy = tag("span.badge.neutral", "proxy", title=wording.PROXY_NOTE)
    return separated(
        [
            parts.badge(finding.verdict, finding.status),
            proxy if parts.is_proxy(finding) else None,
            f" time {wording.measured_change(finding)}" if finding.time_ratio else None,
        ],
        " ",
    )


def _absence(device: DeviceRecord, other: Finding, revisions: Sequence[str]) -> str:
    """Why a device has no finding where another has one."""
    tracks = [t for t in device.ledger.tracks if all(commit in t.sheets for commit in revisions)]
    if not tracks:
        return "not run on this device"
    names = OWN_TARGETS if other.scope.target.name in OWN_TARGETS else (other.scope.target.name,)
    timed = (t.scope for t in tracks if t.scope.timed and t.scope.target.name in names)
    return "same choice" if any(other.series.layer in scope.columns for scope in timed) else "not timed here"
