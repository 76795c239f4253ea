"""Open findings to accept, and acceptances to reopen."""

from collections.abc import Sequence

import streamlit as st

from dashboard import parts, tables, url
from dashboard.acceptance import READ_ONLY, accept_form, file_note, show_acceptance, show_last_edit
from dashboard.catalog import pressing
from dashboard.finding_tables import RAISED_NOTE, RAISED_TITLE, commit_values, finding_values
from dashboard.markup import note, section, separated, show, tag
from dashboard.view import View, current_view
from tilewatch.analysis.finding import Finding, by_commit
from tilewatch.model.acceptance import Acceptance
from tilewatch.model.commit import short

_LISTED = 4


def show_triage(view: View) -> None:
    show_last_edit()
    show(
        tag("h1", "Triage"),
        note("An accepted finding no longer fails a run or a gate. ", file_note(view)),
    )
    if not view.editable:
        st.info(READ_ONLY, icon=":material/lock:")
    nightly, raised = pressing(view.catalog.findings), pressing(view.catalog.raised)
    # A commit has one form, so what was raised beside the nightly's findings joins them.
    commits = {finding.commit for finding in nightly}
    section("Open", "Worst first." if nightly else "Nothing is open.")
    _show_open(view, "open", [*nightly, *(finding for finding in raised if finding.commit in commits)])
    if others := [finding for finding in raised if finding.commit not in commits]:
        section(RAISED_TITLE, RAISED_NOTE)
        _show_open(view, "raised", others)
    _show_accepted(view)


def _show_open(view: View, name: str, everything: Sequence[Finding]) -> None:
    unsettled = view.filtered(everything)
    groups = list(by_commit(unsettled).values())
    if hidden := parts.hidden_note(view, everything):
        show(hidden)
    limit = url.row_limit(name, 5)
    for findings in groups[:limit]:
        with st.container(border=True):
            lines = (
                tag(
                    "div",
                    separated([parts.verdict(f), parts.finding_layer(f), tag("span.note", parts.where(f))]),
                )
                for f in findings[:_LISTED]
            )
            others = f"and {len(findings) - _LISTED} more" if len(findings) > _LISTED else ""
            commit = view.catalog.culprit(*findings)
            show(tag("h3", parts.subject_link(commit)), note(parts.byline(commit)), lines, note(others))
            accept_form(view, findings)
    if groups:
        with st.container(horizontal=True, horizontal_alignment="right"):
            url.more_button(name, limit, len(groups))
            tables.download(
                name,
                lambda: ({**commit_values(view.catalog.culprit(f)), **finding_values(f)} for f in unsettled),
            )


def _show_accepted(view: View) -> None:
    """From the file, so that one for a commit that only `compare` has seen can be reopened too."""
    entries = view.store.acceptances
    groups: dict[tuple[str, str], list[Acceptance]] = {}
    for entry in reversed(entries):
        groups.setdefault((entry.commit, entry.why), []).append(entry)
    section("Accepted", "Newest first, whatever the filters." if groups else "Nothing is accepted.")
    limit = url.row_limit("accepted", 10)
    for (commit, _), group in list(groups.items())[:limit]:
        with st.container(border=True):
            known = commit in view.commits and view.catalog.culprit_at(commit)
            show(parts.commit_cell(known) if known else tag("code", short(commit)))
            show_acceptance(view, group)
    if groups:
        with st.container(horizontal=True, horizontal_alignment="right"):
            url.more_button("accepted", limit, len(groups))
            tables.download("accepted", lambda: (entry.model_dump() for entry in reversed(entries)))


show_triage(current_view.get())
