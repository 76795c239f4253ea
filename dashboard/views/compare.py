"""Two revisions: the choices that differ, the commits that changed them, and what is left to measure."""

import shlex
from collections import defaultdict
from collections.abc import Sequence

import streamlit as st

from dashboard import parts, tables
from dashboard.catalog import only_read
from dashboard.markup import Content, note, section, separated, show, tag
from dashboard.view import View, current_view
from tilewatch import wording
from tilewatch.analysis.between import ancestors, answered_at, differences
from tilewatch.choice import Series
from tilewatch.commit import short
from tilewatch.finding import FAILING, UNDECIDED, Finding, by_commit, severity
from tilewatch.text import markdown_text

_NAMED_COMMITS = 6


def show_compare(view: View) -> None:
    show(
        tag("h1", "Compare and bisect"),
        note("From the record alone: no kernel runs here. Pick a commit, or type a hash or a tag."),
    )
    listed = view.catalog.newest_first
    left, right = st.columns(2)
    with left:
        base = parts.pick_commit(view, "From (good)", "from", listed, view.defaults["compare"]["from"])
    with right:
        head = parts.pick_commit(view, "To (bad)", "to", listed, view.defaults["compare"]["to"])
    if not base or not head:
        return
    if base == head:
        st.info("Pick two different commits.")
        return
    in_base, in_head = ancestors(view.commits, base), ancestors(view.commits, head)
    between = in_base ^ in_head
    steps = [finding for finding in view.findings if finding.commit in between]
    changes = view.filtered(f for device in view.devices for f in differences(device.ledger, base, head))
    timed = sorted((finding for finding in changes if not only_read(finding)), key=severity)
    measured_elsewhere = {finding.series for finding in timed}
    untimed = [f for f in changes if only_read(f) and f.series not in measured_elsewhere]

    unread = [
        d.label for d in view.devices if not (answered_at(d.ledger, base) and answered_at(d.ledger, head))
    ]
    for label in unread:
        st.warning(f"{markdown_text(label)} has no choices on record for one of the two commits.")
    if base not in in_head:
        st.info(
            f"{short(base)} is not an ancestor of {short(head)}, so the commits on both sides are listed."
        )
    _show_changes(view, timed, untimed, steps, (base, head))
    missing = [finding.device for finding in timed if finding.verdict in UNDECIDED]
    _show_commands(list(dict.fromkeys([*unread, *missing])), base, head, bisect=base in in_head)
    if groups := by_commit(steps):
        culprits = sum(any(f.verdict in FAILING for f in group) for group in groups.values())
        section(
            "Commits in between",
            f"{len(groups):,} of {wording.counted(len(between), 'commit')} changed a choice, and "
            f"{culprits:,} regressed or broke one. Worst first; each is judged against its parent.",
        )
        tables.commits_table(view, "commits", list(groups.values()), rows=15)


def _show_changes(
    view: View,
    timed: Sequence[Finding],
    untimed: Sequence[Finding],
    steps: Sequence[Finding],
    ends: tuple[str, str],
) -> None:
    authors: dict[tuple[str, Series], dict[str, None]] = defaultdict(dict)
    for step in steps:
        authors[step.device, step.series][step.commit] = None

    def cell(finding: Finding) -> Content:
        commits = list(authors[finding.device, finding.series])
        links: list[Content] = [*map(parts.hash_link, commits[:_NAMED_COMMITS])]
        if len(commits) > _NAMED_COMMITS:
            links.append(f"{len(commits) - _NAMED_COMMITS} earlier")
        return [
            tables.verdict(finding),
            note(finding.reason[:200]),
            note(parts.unbroken(parts.change_lines(finding))),
            note(["changed by ", separated(links, ", ")] if links else None),
        ]

    if timed:
        section(
            "Changed choices",
            "From one end to the other, with the change in time where the two were paired.  ",
            parts.badges(timed),
        )
        tables.verdicts_table(view, "choices", timed, cell, ends)
    else:
        section("Changed choices", "None on record for the timed targets that the filters select.")
    tables.untimed_table(view, untimed, expanded=not timed)


def _show_commands(devices: Sequence[str], base: str, head: str, *, bisect: bool) -> None:
    ends = [base[:12], head[:12]]
    lines = [
        shlex.join(["tilewatch", "compare", *ends, f"--device={parts.device_name(device)}"])
        for device in devices
    ]
    section("Measure what is missing" if lines else "Measure it again", "Run it on the device's own machine.")
    lines = lines or [shlex.join(["tilewatch", "compare", *ends])]
    if bisect:
        lines.append(shlex.join(["tilewatch", "bisect", *ends]))
    st.code("\n".join(lines), "sh", wrap_lines=True)


show_compare(current_view.get())
