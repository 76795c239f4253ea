"""Two revisions: the choices that differ, the commits that changed them, and what is left to measure."""

from collections.abc import Iterator, Sequence

import streamlit as st

from dashboard import parts
from dashboard.catalog import Range
from dashboard.commands import command, show_commands, to_record
from dashboard.commit_picker import pick_commit
from dashboard.finding_tables import commits_table, untimed_table, verdicts_table
from dashboard.markup import Content, note, section, separated, show, tag
from dashboard.tables import Record
from dashboard.view import View, current_view
from tilewatch.analysis import cause_wording, wording
from tilewatch.analysis.between import Difference, as_of, differences, timed_snapshots
from tilewatch.analysis.finding import FAILING, Finding, by_commit, severity
from tilewatch.analysis.lineage import ancestors
from tilewatch.model.commit import short
from tilewatch.model.text import markdown_text
from tilewatch.store.device_record import DeviceRecord

_NAMED_COMMITS = 6


def show_compare(view: View) -> None:
    show(
        tag("h1", "Compare and bisect"),
        note(
            "From the record alone: no kernel runs here. Pick a commit, or type a hash, tag, branch or word."
        ),
    )
    catalog, defaults = view.catalog, view.defaults["compare"]
    if not catalog.devices:
        st.info("No nightly is on record, so there are no choices to compare. `tilewatch run` records them.")
        return
    left, right = st.columns(2)
    with left:
        base = pick_commit(catalog, "From (good)", "from", catalog.newest_first, defaults["from"])
    with right:
        head = pick_commit(catalog, "To (bad)", "to", catalog.newest_first, defaults["to"])
    if not base or not head:
        return
    if base == head:
        st.info("Pick two different commits.")
        return
    in_base, in_head = ancestors(view.commits, base), ancestors(view.commits, head)
    gaps = list(dict.fromkeys(_gaps(view, (base, head))))
    for gap in gaps:
        st.warning(markdown_text(gap))
    if base not in in_head:
        st.info(
            f"{short(base)} is not an ancestor of {short(head)}, so the commits on both sides are listed."
        )
    found = [
        each for d in catalog.devices.values() for each in differences(d.history, base, head, d.findings)
    ]
    _show_changes(view, found, (base, head), whole=not gaps)
    _show_commands(view, [net for net, _ in found], (base, head), bisect=base in in_head)
    _show_commits(view, in_base ^ in_head, in_head)


def _gaps(view: View, ends: Sequence[str]) -> Iterator[str]:
    """Why choices cannot be compared. Heuristics that crash are an answer, and no lack of data."""
    for device in view.catalog.devices.values():
        for commit in () if device.retired else ends:
            name = view.commits[commit].label
            for _, snapshot in timed_snapshots(device.history, commit):
                if not snapshot:
                    yield f"{device.label} has no choices on record for {name}."
                elif snapshot.failure:
                    yield f"The heuristics do not run at {name}: {snapshot.failure[:400]}"


def _show_changes(view: View, found: Sequence[Difference], ends: Sequence[str], *, whole: bool) -> None:
    steps = {(net.device, net.series): steps for net, steps in found}

    def culprits(finding: Finding) -> list[Finding]:
        return list({step.commit: step for step in steps[finding.device, finding.series]}.values())

    def cell(finding: Finding) -> Content:
        commits = culprits(finding)
        links: list[Content] = [*map(parts.blame_link, commits[:_NAMED_COMMITS])]
        if len(commits) > _NAMED_COMMITS:
            links.append(f"{len(commits) - _NAMED_COMMITS} earlier")
        return [
            parts.verdict(finding),
            note(finding.reason[:200]),
            note(parts.unbroken(cause_wording.change_lines(finding))),
            note(["changed by ", separated(links, ", ")] if links else None),
            note(["fixed later, by ", parts.fix_link(view, finding)] if finding.fixed_by else None),
        ]

    def values(finding: Finding) -> Record:
        commits = [view.catalog.culprit(step) for step in culprits(finding)]
        return {
            "changed_by": " ".join(each.label if isinstance(each, Range) else each.hash for each in commits),
            "subjects": "; ".join(commit.subject for commit in commits),
            "authors": "; ".join(commit.author for commit in commits),
        }

    changes = sorted(view.store.without_echoes(net for net, _ in found), key=severity)
    timed = [finding for finding in changes if not finding.only_read]
    if timed:
        summary = [
            "From one end to the other, with the change in time where the two were paired.  ",
            parts.badges(timed),
        ]
    else:
        summary = ["None for the timed targets." if whole else "None among those that can be compared."]
    section("Changed choices", summary, parts.hidden_note(view, changes))
    verdicts_table(view, "choices", timed, ends, cell, values)
    untimed_table(view.filtered(changes), expanded=not timed)


def _show_commands(view: View, changes: Sequence[Finding], ends: Sequence[str], *, bisect: bool) -> None:
    def commands(device: DeviceRecord, name: str) -> list[str]:
        scopes = (scope for scope, _ in timed_snapshots(device.history, ends[0]))
        return [command(device, scope, name, *(end[:12] for end in ends)) for scope in scopes]

    def missing(device: DeviceRecord) -> list[str]:
        # Only `run` puts choices on record; `compare` then pairs the two ends themselves.
        unread = [line for end in ends for line in to_record(device, end)]
        undecided = any(finding.undecided and finding.device == device.label for finding in changes)
        return [*unread, *commands(device, "compare")] if unread or undecided else []

    devices = [device for device in view.devices if not device.retired]
    lines = [line for device in devices for line in missing(device)]
    section("Measure what is missing" if lines else "Measure it again", "Run it on the device's own machine.")
    show_commands(lines or (line for device in devices for line in commands(device, "compare")))
    if bisect:
        show(note("To judge each commit on the way:"))
        show_commands(line for device in devices for line in commands(device, "bisect"))


def _show_commits(view: View, between: set[str], in_head: set[str]) -> None:
    findings = (as_of(finding, in_head) for finding in view.catalog.findings if finding.commit in between)
    groups = by_commit(findings)
    if not groups:
        return
    culprits = sum(any(finding.verdict in FAILING for finding in group) for group in groups.values())
    shown = [group for group in groups.values() if any(map(view.shows, group))]
    section(
        "Commits in between",
        f"{len(groups):,} of {wording.counted(len(between), 'commit')} changed a choice, and "
        f"{culprits:,} regressed or broke one. Worst first; each is judged against its parent.",
        f" The filters hide {len(groups) - len(shown):,}." if len(shown) < len(groups) else "",
    )
    commits_table(view, "commits", shown, rows=15)


show_compare(current_view.get())
