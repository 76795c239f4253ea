"""The answer to "was last night clean?". Whatever could not be told keeps it from being green."""

import time
from collections.abc import Iterator, Sequence

import streamlit as st

from dashboard import parts
from dashboard.view import View
from tilewatch import wording
from tilewatch.commit import short
from tilewatch.finding import Finding, by_commit, severity
from tilewatch.records.device_record import DeviceRecord
from tilewatch.text import markdown_text
from tilewatch.wording import counted


def show_status(view: View) -> None:
    failing = sorted((finding for finding in view.findings if finding.failing), key=severity)
    untimed = parts.untimed_changes(finding for finding in view.findings if finding.status == "open")
    doubts, remarks = list(_doubts(view)), list(_remarks(view, untimed))
    if failing:
        headline = f"Not clean: {wording.tally(failing)} in {counted(len(by_commit(failing)), 'commit')}"
        new = sum(map(view.catalog.is_new, failing))
        if new or all(finding.device in view.catalog.last_night for finding in failing):
            headline += f"; {new or 'none'} new in the last run"
        st.error(_message(headline, [_worst(view, failing[0]), *doubts]), icon=":material/trending_down:")
    elif doubts:
        st.warning(_message("Cannot tell", [*doubts, *remarks]), icon=":material/help:")
    elif untimed:
        st.info(_message("No open regression on the timed targets", remarks), icon=":material/info:")
    else:
        st.success(_message("Clean: no open regression", remarks), icon=":material/check_circle:")


def _remarks(view: View, untimed: Sequence[Finding]) -> Iterator[str]:
    if untimed:
        targets = markdown_text(", ".join(sorted({finding.scope.target.key for finding in untimed})))
        yield f"{counted(len(untimed), 'change')} unmeasured, for targets that are not timed: {targets}."
    if accepted := sum(finding.status == "accepted" for finding in view.findings):
        yield f"{counted(accepted, 'finding')} accepted as intended."


def _message(headline: str, lines: Sequence[str]) -> str:
    return "  \n".join([f"**{headline}**", *lines])


def _worst(view: View, finding: Finding) -> str:
    change = parts.slowdown(finding.time_ratio) if finding.time_ratio else finding.verdict
    subject = view.commits[finding.commit].subject
    return markdown_text(
        f"Worst: {wording.layer_label(finding)} on {parts.finding_target(finding)} is {change} "
        f"since {short(finding.commit)}, “{subject}”."
    )


def _doubts(view: View) -> Iterator[str]:
    def pressing(findings: Sequence[Finding]) -> int:
        return sum(finding.failing or finding.undecided for finding in findings)

    if undecided := [finding for finding in view.findings if finding.undecided]:
        yield f"Undecided: {wording.tally(undecided)}. `tilewatch run` judges what this device can run."
    if hidden := pressing(view.catalog.findings) - pressing(view.findings):
        yield f"The filters hide {counted(hidden, 'open finding')}."
    if not view.placements:
        yield "No timed layer matches the filters." if view.catalog.placements else "No layer is timed."
    if view.archive.warnings:
        yield "Some records could not be read."
    for device in view.devices:
        for gap in _gaps(device):
            yield f"{markdown_text(device.label)}: {gap}"


def _gaps(device: DeviceRecord) -> Iterator[str]:
    coverage, now = device.coverage, time.time()
    if coverage.is_stale(now):
        yield f"the nightly is late; it last ran {wording.age(now - coverage.last_run)}. Run `tilewatch run`."
    if coverage.unjudged_commits:
        commits = counted(coverage.unjudged_commits, "commit")
        yield f"only stock asv has timed {commits}. `tilewatch run` judges them."
    lacks = [row.lack for row in device.tip_layers if row.lack]
    # An unsupported layer is the heuristics' answer, and no gap unless it is their only one.
    gaps = [lack for lack in lacks if not lack.startswith("unsupported")] if coverage.timed_series else lacks
    if gaps:
        missing = f"{coverage.series - coverage.timed_series} of {coverage.series} series"
        yield f"{missing} have no time at the tip ({markdown_text(gaps[0][:200])})."
    elif coverage.timed_in_last_run < coverage.timed_series:
        yield f"the last run timed only {coverage.timed_in_last_run} of {coverage.series} series."
