"""The tables of findings that several pages share."""

from collections.abc import Callable, Iterator, Sequence

import streamlit as st

from dashboard import parts
from dashboard.catalog import Range
from dashboard.markup import Content, note, section, separated, show, tag
from dashboard.tables import Column, Record, table
from dashboard.view import View
from tilewatch.analysis import cause_wording, wording
from tilewatch.analysis.finding import Finding, severity
from tilewatch.model.commit import Commit
from tilewatch.model.hardware import OWN_TARGETS
from tilewatch.store.device_record import DeviceRecord

Findings = Sequence[Finding]
RAISED_TITLE = "Raised by compare or bisect"
RAISED_NOTE = "No nightly has judged these, so they do not count in the overview's banner or in the report."


def commit_values(commit: Commit) -> Record:
    if isinstance(commit, Range):
        return {**dict.fromkeys(commit_values(Commit(""))), "commit": commit.hash, "range": commit.label}
    return {
        "commit": commit.hash,
        "subject": commit.subject,
        "author": commit.author,
        "date": wording.day(commit.date),
        "version": commit.version,
        "tags": " ".join(commit.tags),
        "range": None,
    }


def finding_values(finding: Finding) -> Record:
    """Under the names that `tilewatch report` gives them."""
    low, high = finding.interval or (None, None)
    return {
        **_layer_values(finding),
        "target": finding.scope.target.key,
        "device": finding.device,
        "proxy": parts.is_proxy(finding),
        "verdict": finding.verdict,
        "status": finding.status,
        "time_ratio": finding.time_ratio,
        "interval_low": low,
        "interval_high": high,
        "before_seconds": finding.before_seconds,
        "after_seconds": finding.after_seconds,
        "change": "; ".join(cause_wording.change_lines(finding)),
        "reason": finding.reason,
        "fixed_by": finding.fixed_by,
        "accepted_why": finding.accepted_why,
        "baseline_commit": finding.baseline and finding.baseline.commit,
        "tip_over_baseline": finding.baseline and finding.baseline.tip_ratio,
        "ratio_now": finding.ratio_now if finding.baseline else None,
    }


def _layer_values(finding: Finding) -> Record:
    return {"layer": wording.layer_label(finding), "same_shape": "; ".join(parts.namesakes(finding))}


def commit_column(view: View) -> Column[Findings]:
    """For rows that each hold findings of one commit."""
    return Column(
        "Commit",
        lambda findings: parts.commit_cell(view.catalog.culprit(*findings)),
        lambda findings: commit_values(view.catalog.culprit(*findings)),
        "long",
    )


def commits_table(view: View, name: str, groups: Sequence[Findings], rows: int = 10) -> None:
    """A row for each group, which holds all of one commit's findings, whatever the filters."""

    def verdicts(findings: Findings) -> Content:
        fixers = {f.fixed_by: f for f in reversed(findings) if f.fixed_by and not f.only_read}
        return [
            parts.badges(findings),
            note(separated(["fixed by ", parts.fix_link(view, f)] for f in fixers.values())),
            parts.hidden_note(view, findings),
            parts.fixes(view.catalog.fixes.get(findings[0].commit, ())),
        ]

    def targets(findings: Findings) -> list[str]:
        return list(dict.fromkeys(map(parts.finding_target, findings)))

    def extremes(findings: Findings) -> list[float]:
        ratios = sorted(finding.time_ratio for finding in findings if finding.time_ratio)
        return ratios[:1] + ratios[-1:]

    def time(findings: Findings) -> Content:
        losses = [finding for finding in findings if finding.baseline]
        now = wording.time_change(max((loss.ratio_now or 1 for loss in losses), default=1))
        repaired = any(map(wording.change_now, losses))
        return [
            " to ".join(dict.fromkeys(map(wording.time_change, extremes(findings)))),
            note(f"now {now} at worst" if repaired else ""),
        ]

    columns: list[Column[Findings]] = [
        commit_column(view),
        Column("Verdicts", verdicts, style="long"),
        Column(
            "Targets",
            lambda findings: wording.in_brief(targets(findings), 3),
            lambda findings: {"targets": "; ".join(targets(findings))},
        ),
        Column(
            "Time then",
            time,
            lambda findings: dict(
                zip(("best_time_ratio", "worst_time_ratio"), extremes(findings), strict=False)
            ),
            "number",
        ),
    ]
    table(name, groups, columns, rows=rows)


def verdicts_table(
    view: View,
    name: str,
    findings: Findings,
    revisions: Sequence[str],
    cell: Callable[[Finding], Content],
    values: Callable[[Finding], Record],
    marked: Finding | None = None,
) -> None:
    """A row for each layer and target, and a column for each device. The CSV has a row for each cell.

    `findings` are not filtered yet, since a hidden one is not an absent one. `revisions` are those compared.
    """
    rows: dict[tuple[str, str, bool], list[Finding]] = {}
    for finding in sorted(view.filtered(findings), key=severity):
        rows.setdefault(_row_key(finding), []).append(finding)
    hidden = {(_row_key(finding), finding.device) for finding in view.hidden(findings)}

    def absence(row: Findings, device: DeviceRecord) -> str:
        if (_row_key(row[0]), device.label) in hidden:
            return "hidden by the filters"
        return _absence(device, row[0], revisions)

    def device_column(device: DeviceRecord) -> Column[Findings]:
        def content(row: Findings) -> Content:
            mine = [tag("div", cell(finding)) for finding in row if finding.device == device.label]
            return mine or note(absence(row, device))

        return Column(parts.device_label(device), content, style="long")

    def layer(row: Findings) -> Content:
        return [parts.finding_layer(row[0]), note(" / ".join(sorted({f.scope.target.key for f in row})))]

    def records(row: Findings) -> Iterator[Record]:
        yield from ({**finding_values(finding), **values(finding)} for finding in row)
        for device in view.devices:
            if all(finding.device != device.label for finding in row):
                yield {**_layer_values(row[0]), "device": device.label, "reason": absence(row, device)}

    columns = [Column("Layer and target", layer, style="long"), *map(device_column, view.devices)]
    chosen = rows.get(_row_key(marked)) if marked else None
    table(name, list(rows.values()), columns, marked=chosen, records=records)


def _row_key(finding: Finding) -> tuple[str, str, bool]:
    """Each device's own rule shares one row, so that a CPU and a GPU stand side by side."""
    own = finding.scope.target.name in OWN_TARGETS and not finding.proxy
    return "" if own else finding.scope.target.key, finding.series.layer, bool(finding.commits)


def _absence(device: DeviceRecord, other: Finding, revisions: Sequence[str]) -> str:
    """Why a device has no finding where another has one."""
    timelines = [t for t in device.history.timelines if all(commit in t.snapshots for commit in revisions)]
    if not timelines:
        return "not run on this device"
    own = not _row_key(other)[0]
    for timeline in timelines:
        target = timeline.scope.target
        same = target.name in OWN_TARGETS if own else target == other.scope.target
        if same and timeline.scope.timed and other.series.layer in timeline.scope.columns:
            ends = [timeline.snapshots[commit] for commit in revisions]
            if any(end.unread for end in ends):
                return "not read by the search"
            return "the heuristics did not run" if any(end.failure for end in ends) else "same choice"
    return "not timed here"


def untimed_table(findings: Findings, *, expanded: bool) -> None:
    """Those of `findings` whose target is only read, folded away so that they do not drown the others."""

    def change(finding: Finding) -> Content:
        problem = finding.after.problem if finding.after else None
        return [
            parts.unbroken(cause_wording.change_lines(finding)),
            tag("div.alert", problem) if problem else None,
        ]

    if untimed := [finding for finding in findings if finding.only_read]:
        label = f"{wording.counted(len(untimed), 'change')} that no device has timed"
        columns: list[Column[Finding]] = [
            Column("Layer", parts.layer_names, _layer_values, "long"),
            Column("Target", lambda finding: finding.scope.target.key),
            Column("Read on", lambda finding: finding.device),
            Column("Change", change, style="long"),
        ]
        with st.expander(label, expanded):
            show(note("To measure one, add its target to the targets in tilewatch.toml."))
            table("untimed", untimed, columns)


def raised_table(view: View, findings: Findings, marked: Finding | None = None) -> None:
    """`findings` are not filtered yet."""

    def origin(finding: Finding) -> str:
        record = view.catalog.raised_by(finding)
        return parts.comparison_label(record) if record else ""

    def verdict(finding: Finding) -> Content:
        detail = tag("a", "details", href=parts.detail_href(finding))
        return [separated([parts.verdict(finding), detail]), note(finding.reason[:200])]

    columns: list[Column[Finding]] = [
        Column(
            "Raised by",
            lambda f: [parts.subject_link(view.catalog.culprit(f)), note(origin(f))],
            lambda f: {**commit_values(view.catalog.culprit(f)), "raised_by": origin(f)},
            "long",
        ),
        Column("Layer", lambda f: [parts.finding_layer(f), note(parts.where(f))], finding_values, "long"),
        Column("Verdict", verdict, finding_values, "long"),
    ]
    if findings:
        section(RAISED_TITLE, RAISED_NOTE, parts.hidden_note(view, findings))
        shown = view.filtered(findings)
        chosen = next((finding for finding in shown if marked and finding.id == marked.id), None)
        table("raised", shown, columns, rows=5, marked=chosen)
