"""Open findings to accept, and acceptances to reopen."""

import streamlit as st

from dashboard import parts, tables, url
from dashboard.acceptance import READ_ONLY, accept_form, reopen_button, show_last_edit
from dashboard.markup import note, section, separated, show, tag
from dashboard.view import View, current_view
from tilewatch.commit import short
from tilewatch.finding import by_commit
from tilewatch.records.acceptances import Acceptance

_LISTED = 4


def show_triage(view: View) -> None:
    show_last_edit()
    name = view.archive.folders.acceptances.name
    show(
        tag("h1", "Triage"),
        note(
            f"An accepted finding no longer fails a run or a gate. Acceptances are kept in {name}; commit it."
        ),
    )
    if not view.editable:
        st.info(READ_ONLY, icon=":material/lock:")
    _show_open(view)
    _show_accepted(view)


def _show_open(view: View) -> None:
    pressing = [finding for finding in view.findings if finding.failing or finding.undecided]
    groups = list(by_commit(pressing).values())
    section("Open", "Worst first." if groups else "Nothing that the filters select is open.")
    limit = url.row_limit("open", 5)
    for findings in groups[:limit]:
        with st.container(border=True):
            lines = (
                tag(
                    "div",
                    separated(
                        [
                            tables.verdict(f),
                            parts.finding_layer(f),
                            tag("span.note", f"{f.scope.target.key} on {f.device}"),
                        ]
                    ),
                )
                for f in findings[:_LISTED]
            )
            others = f"and {len(findings) - _LISTED} more" if len(findings) > _LISTED else ""
            commit = view.commits[findings[0].commit]
            show(tag("h3", parts.subject_link(commit)), note(parts.byline(commit)), lines, note(others))
            accept_form(view, findings)
    if groups:
        with st.container(horizontal=True, horizontal_alignment="right"):
            url.more_button("open", limit, len(groups))
            tables.download("open", tables.findings_csv(view, pressing))


def _show_accepted(view: View) -> None:
    """From the file, so that one for a commit that only `compare` has seen can be reopened too."""
    entries = view.archive.acceptances
    groups: dict[tuple[str, str], list[Acceptance]] = {}
    for entry in reversed(entries):
        groups.setdefault((entry.commit, entry.why), []).append(entry)
    section("Accepted", "Newest first, whatever the filters." if groups else "Nothing is accepted.")
    limit = url.row_limit("accepted", 10)
    for (commit, why), group in list(groups.items())[:limit]:
        with st.container(border=True, horizontal=True, vertical_alignment="center"):
            known = view.commits.get(commit)
            names = [" on ".join(filter(None, [e.layer or "the command", e.target, e.device])) for e in group]
            others = [f"{len(names) - _LISTED} more"] if len(names) > _LISTED else []
            show(
                parts.commit_cell(known) if known else tag("code", short(commit)),
                tag("div", tag("b", "Accepted: "), why),
                note(separated([*names[:_LISTED], *others])),
            )
            reopen_button(view, group, f"{commit} {why}")
    if groups:
        with st.container(horizontal=True, horizontal_alignment="right"):
            url.more_button("accepted", limit, len(groups))
            tables.download("accepted", lambda: tables.records_csv(entry.model_dump() for entry in entries))


show_triage(current_view.get())
