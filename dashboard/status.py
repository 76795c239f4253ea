"""The answer to "was last night clean?". Whatever could not be told keeps it from being green."""

import time
from collections.abc import Iterator, Sequence

import streamlit as st

from dashboard import parts
from dashboard.view import View
from tilewatch import wording
from tilewatch.commit import short
from tilewatch.finding import Finding, by_commit, severity
from tilewatch.text import markdown_text
from tilewatch.wording import counted


def show_status(view: View) -> None:
    failing = sorted((finding for finding in view.findings if finding.failing), key=severity)
    doubts = list(_doubts(view))
    untimed = [f for f in view.findings if not f.scope.timed and f.status == "open"]
    remarks = []
    if untimed:
        targets = ", ".join(sorted({finding.scope.target.key for finding in untimed}))
        remarks.append(
            f"{counted(len(untimed), 'change')} not measured, for targets that no device times: {markdown_text(targets)}."
        )
    if accepted := sum(finding.status == "accepted" for finding in view.findings):
        remarks.append(f"{counted(accepted, 'finding')} accepted as intended.")
    if failing:
        headline = f"Not clean: {wording.tally(failing)} in {counted(len(by_commit(failing)), 'commit')}"
        st.error(_message(headline, [_worst(view, failing[0]), *doubts]), icon=":material/trending_down:")
    elif doubts:
        st.warning(_message("Cannot tell", [*doubts, *remarks]), icon=":material/help:")
    elif untimed:
        st.info(_message("No open regression on the timed targets", remarks), icon=":material/info:")
    else:
        st.success(_message("Clean: no open regression", remarks), icon=":material/check_circle:")


def _message(headline: str, lines: Sequence[str]) -> str:
    return "  \n".join([f"**{headline}**", *lines])


def _worst(view: View, finding: Finding) -> str:
    change = parts.slowdown(finding.time_ratio) if finding.time_ratio else finding.verdict
    subject = view.commits[finding.commit].subject
    return markdown_text(
        f"Worst: {wording.layer_label(finding)} on {parts.finding_target(finding)} is {change} "
        f"since {short(finding.commit)}, {subject}"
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
        coverage, name, now = device.coverage, markdown_text(device.label), time.time()
        if coverage.is_stale(now):
            yield f"The nightly is late: {name} last ran {wording.age(now - coverage.last_run)}. Run `tilewatch run` there."
        if coverage.unjudged_commits:
            yield f"Only stock asv timed {counted(coverage.unjudged_commits, 'commit')} on {name}; `tilewatch run` judges them."
        # An unsupported layer is the heuristics' answer, not a gap in the run.
        lacks = [row.lack for row in device.tip_layers if row.lack and not row.lack.startswith("unsupported")]
        if lacks or (device.tip_layers and not coverage.timed_series):
            reason = (lacks or [device.tip_layers[0].lack])[0]
            missing = coverage.series - coverage.timed_series
            yield f"{missing} of {coverage.series} series have no time at the tip on {name}: {markdown_text(reason[:200])}."
        elif coverage.timed_in_last_run < coverage.timed_series:
            yield f"The last run on {name} timed only {coverage.timed_in_last_run} of {coverage.series} series."
