"""The answer to "was last night clean?", whatever the filters. It is the outcome that `report` gives."""

import time
from collections.abc import Iterator, Sequence

import streamlit as st

from dashboard import parts
from dashboard.catalog import Catalog, pressing
from dashboard.view import View
from tilewatch.analysis import wording
from tilewatch.analysis.finding import Finding, by_commit
from tilewatch.analysis.outcome import Outcome
from tilewatch.analysis.wording import counted
from tilewatch.model.text import markdown_text

_DOUBTS_LISTED = 4


def show_status(view: View, outcome: Outcome) -> None:
    catalog = view.catalog
    untimed = [finding for finding in catalog.findings if finding.status == "open" and finding.only_read]
    doubts = [markdown_text(f"In doubt: {doubt.rstrip('.')}.") for doubt in outcome.doubts[:_DOUBTS_LISTED]]
    if len(doubts) < len(outcome.doubts):
        doubts.append(f"And {counted(len(outcome.doubts) - len(doubts), 'more doubt')}.")
    late, hidden, lenient = list(_late(catalog)), list(_hidden(view)), len(outcome.let_through)
    remarks = [
        *late,
        *_remarks(catalog, untimed),
        *([f"{counted(lenient, 'layer')} behind the baseline, and let through."] if lenient else []),
        *wording.out_of_scope_notes(*outcome.out_of_scope),
        *hidden,
    ]
    if failing := outcome.failing:
        headline = f"Not clean: {wording.tally(failing)} in {counted(len(by_commit(failing)), 'commit')}"
        new = sum(map(catalog.is_new, failing))
        if new or all(finding.device in catalog.last_night for finding in failing):
            headline += f"; {new or 'none'} new in the last run"
        lines = [_worst(catalog, failing[0]), *doubts, *late, *hidden]
        st.error(_message(headline, lines), icon=":material/trending_down:")
    elif doubts:
        undecided = wording.tally([finding for finding in catalog.findings if finding.undecided])
        headline = f"Cannot tell: {undecided}" if undecided else "Cannot tell"
        st.warning(_message(headline, [*doubts, *remarks]), icon=":material/help:")
    elif late:
        st.warning(_message("Clean as of the last run", remarks), icon=":material/schedule:")
    elif untimed:
        st.info(_message("Clean: no open regression on the timed targets", remarks), icon=":material/info:")
    else:
        st.success(_message("Clean: no open regression", remarks), icon=":material/check_circle:")


def _hidden(view: View) -> Iterator[str]:
    if hidden := view.hidden(pressing(view.catalog.findings)):
        new = sum(map(view.catalog.is_new, hidden))
        yield f"The filters hide {counted(len(hidden), 'open finding')} below{f', {new} new' if new else ''}."
    if view.catalog.placements and not view.placements:
        yield "No timed layer matches the filters."


def _remarks(catalog: Catalog, untimed: Sequence[Finding]) -> Iterator[str]:
    if untimed:
        targets = markdown_text(", ".join(sorted({finding.scope.target.key for finding in untimed})))
        yield f"{counted(len(untimed), 'change')} that no device has timed, for {targets}."
    if accepted := sum(finding.status == "accepted" for finding in catalog.findings):
        yield f"{counted(accepted, 'finding')} accepted as intended."
    for entry in catalog.store.retirements:
        yield markdown_text(
            f"Retired, and not counted: {' on '.join(filter(None, [entry.target, entry.device]))}."
        )
    edited = sorted({name for device in catalog.devices.values() for name in device.newly_edited})
    yield from map(markdown_text, [*wording.left_open_notes(catalog.findings), *wording.edited_notes(edited)])


def _message(headline: str, lines: Sequence[str]) -> str:
    return "  \n".join([f"**{headline}**", *lines])


def _worst(catalog: Catalog, finding: Finding) -> str:
    change = wording.slowdown(finding.ratio_now) if finding.ratio_now else finding.verdict
    blame = f"{wording.blamed(finding)}, “{catalog.commits[finding.commit].subject}”"
    if wording.is_range(finding):
        since = f"since somewhere in {wording.blamed(finding)}"
    elif len(finding.commits) > 1:
        since = f"over {len(finding.commits):,} commits that end at {blame}"
    else:
        since = f"since {blame}"
    return markdown_text(
        f"Worst: {parts.layer_names(finding)} on {parts.finding_target(finding)} is {change} {since}."
    )


def _late(catalog: Catalog) -> Iterator[str]:
    now = time.time()
    for device in catalog.devices.values():
        if device.coverage.is_stale(now):
            since = wording.age(now - device.coverage.last_run)
            yield f"{markdown_text(device.label)}: the nightly is late; it last ran {since}."
