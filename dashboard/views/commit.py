"""What one commit did, on every device."""

from collections.abc import Sequence

import streamlit as st

from dashboard import parts, url
from dashboard.acceptance import READ_ONLY, accept_form, file_note, show_acceptance, show_last_edit
from dashboard.cards import network_effects
from dashboard.catalog import Range, pressing
from dashboard.commands import show_commands, to_judge
from dashboard.commit_picker import pick_commit
from dashboard.finding_detail import show_finding
from dashboard.finding_tables import commit_values, commits_table, raised_table, untimed_table, verdicts_table
from dashboard.interval_chart import interval_chart
from dashboard.markup import Content, note, reveal, section, separated, show, tag
from dashboard.tables import Column, number, table
from dashboard.view import View, current_view
from tilewatch.analysis import cause_wording, wording
from tilewatch.analysis.changes import changes_a_choice
from tilewatch.analysis.conditions import change_notes
from tilewatch.analysis.finding import Finding, by_commit
from tilewatch.analysis.networks import NetworkEffect
from tilewatch.model.commit import Commit
from tilewatch.programs.choices import Timeline

_CHARTED = 24


def show_commit(view: View) -> None:
    show_last_edit()
    catalog = view.catalog
    flagged = {c for f in [*view.findings, *view.filtered(catalog.raised)] for c in (f.commit, f.merged_by)}
    listed = [commit for commit in catalog.shown_commits if commit in flagged]
    label = "Commit: pick one that changed a choice, or type a hash, tag, branch or word"
    default = view.defaults["commit"]["commit"]
    if not (chosen := pick_commit(catalog, label, "commit", listed, default, for_changes=True)):
        return
    commit, everything = catalog.culprit_at(chosen), catalog.findings_at(chosen)
    nightly, raised = catalog.by_commit.get(chosen, []), catalog.raised_at(chosen)
    findings = view.filtered(everything)
    by_id = {
        parts.finding_id(finding): finding
        for finding in sorted(findings, key=lambda finding: finding.only_read)
    }
    marked = by_id[url.chosen("finding", by_id)] if by_id else None
    linked = url.arrived_by_link("finding")
    _show_header(view, commit, everything)
    if merged := catalog.merged_by(chosen):
        _show_others(view, "What it merged", "Worst first. Each commit answers for its own changes.", merged)
    elif not everything:
        _explain_absence(view, commit)
    timed = any(not finding.only_read for finding in view.filtered(nightly))
    if timed:
        _show_verdicts(view, commit, nightly, marked)
    untimed_table(findings, expanded=not timed)
    _show_networks(view, commit)
    raised_table(view, raised, marked)
    _show_detail(view, commit, by_id, everything)
    _show_triage(view, findings)
    if linked and findings:
        reveal("finding")


def _show_detail(
    view: View, commit: Commit, by_id: dict[str, Finding], everything: Sequence[Finding]
) -> None:
    unfiltered = set(map(parts.finding_id, everything))
    if not by_id:
        # The header owns up to what the filters hide, and clearing them brings the finding back.
        if st.query_params.get("finding") not in unfiltered:
            url.warn_of_miss("finding", unfiltered)
        return
    # A link opens here, with the page's title out of sight.
    section("One finding in detail", separated([commit.subject, parts.byline(commit)]), anchor="finding")
    labels = {
        key: " · ".join([parts.series_label(f), f.device, f.verdict, *parts.labels(f)])
        for key, f in by_id.items()
    }
    show_finding(view, by_id[url.pick("Finding", "finding", labels, unfiltered=unfiltered, pinned=True)])


def _show_header(view: View, commit: Commit, findings: Sequence[Finding]) -> None:
    remote = "" if isinstance(commit, Range) else view.store.commit_url(commit.hash) or ""
    site = "GitLab" if "/-/commit/" in remote else "GitHub"
    link = (
        tag("a", f"Open on {site} ↗", href=remote, target="_blank") if remote.startswith("https://") else None
    )
    merges = dict.fromkeys(finding.merged_by for finding in findings if finding.merged_by)
    reasons = dict.fromkeys(finding.accepted_why for finding in findings if finding.accepted_why)
    acceptable = view.editable and pressing(view.filtered(findings))
    triage = tag("a", "Accept as intended ↓", href="#triage") if acceptable else None
    merged = (["merged by ", parts.hash_link(merge)] for merge in merges)
    show(
        tag("h1", commit.subject or "(no subject)"),
        note(separated([parts.byline(commit), *merged, link])),
        tag("div", separated([parts.badges(findings), triage], "   ")),
        parts.hidden_note(view, findings),
        parts.fixes(view.catalog.fixes.get(commit.hash, ())),
        [note(f"Accepted: {why}") for why in reasons],
        map(note, change_notes([*filter(None, map(view.catalog.pair_of, view.filtered(findings)))])),
    )


def _show_others(view: View, title: str, explanation: str, groups: Sequence[Sequence[Finding]]) -> None:
    """For a commit whose changes are on record under other commits."""
    everything = [finding for findings in groups for finding in findings]
    section(title, explanation, "  ", parts.badges(everything))
    commits_table(view, "commits", groups)


def _explain_absence(view: View, commit: Commit) -> None:
    devices = [device for device in view.catalog.devices.values() if not device.retired]
    timelines = [
        t for d in view.catalog.devices.values() for t in d.history.timelines if commit.hash in t.covered
    ]
    snapshots = [timeline.snapshots[commit.hash] for timeline in timelines]
    if snapshots and all(snapshot.unread for snapshot in snapshots):
        st.warning("The search did not read this commit, so its choices are not known. To read it:")
        show_commands(line for device in devices for line in to_judge(device, commit.hash))
        if around := by_commit(f for f in view.catalog.findings if commit.hash in f.unread):
            _show_others(view, "Changes in its range", "It may have made any of them.", [*around.values()])
    elif not snapshots:
        st.warning("No run has judged this commit. To do so, on the device's own machine:")
        show_commands(line for device in devices for line in to_judge(device, commit.hash))
    elif failure := next((each.failure for each in snapshots if each.failure and not each.unread), None):
        st.warning("The heuristics did not run at this commit.")
        st.code(failure, None, wrap_lines=True)
    elif not any(parent in timeline.snapshots for timeline in timelines for parent in commit.parents):
        st.info("The record begins at this commit, so there is nothing to compare it with.")
    elif any(changes_a_choice(commit, [t]) for t in timelines if _was_read(t, commit.parents[0])):
        st.info(
            "It changed a choice, but that has no verdict: no earlier kernel worked, "
            "or it went back to the last that did."
        )
    else:
        st.info("No changed choice is on record for this commit, so it changed no kernel.")


def _was_read(timeline: Timeline, commit: str) -> bool:
    return commit in timeline.snapshots and not timeline.snapshots[commit].unread


def _verdict_cell(finding: Finding) -> Content:
    detail = tag("a", "details", href=parts.detail_href(finding))
    why = finding.reason[:200] or parts.unbroken(cause_wording.main_change_lines(finding))
    return [separated([parts.verdict(finding), detail]), note(why), note(cause_wording.explained(finding))]


def _show_verdicts(view: View, commit: Commit, everything: Sequence[Finding], marked: Finding | None) -> None:
    section("Wins and losses", "What it did to the time, with the interval. A verdict belongs to its device.")
    timed = [finding for finding in everything if not finding.only_read]
    measured = sorted((f for f in view.filtered(timed) if f.time_ratio), key=lambda f: f.time_ratio or 1)
    if len(measured) > _CHARTED:
        measured = measured[: _CHARTED // 2] + measured[-_CHARTED // 2 :]
        show(note(f"The chart has the {_CHARTED} extremes; the table has them all."))
    if len(measured) > 1:
        show(interval_chart(measured, name_devices=len(view.catalog.devices) > 1))
    values = commit_values(commit)
    verdicts_table(view, "verdicts", timed, [commit.hash], _verdict_cell, lambda _: values, marked)


def _show_networks(view: View, commit: Commit) -> None:
    def duration(seconds: float) -> str:
        return wording.duration(seconds) if seconds else "none"

    def key(effect: NetworkEffect) -> tuple[str, str, str]:
        return effect.device, effect.scope.target.key, effect.network

    effects, hidden = network_effects(view, commit.hash, now=False)
    left = {key(effect): effect.time_ratio for effect in network_effects(view, commit.hash, now=True)[0]}
    columns: list[Column[NetworkEffect]] = [
        Column("Network", lambda effect: effect.network),
        Column("Target", lambda effect: parts.target_label(effect.scope.target, effect.proxy)),
        Column("Device", lambda effect: effect.device, style="long"),
        number("Time then", "time_ratio", lambda effect: effect.time_ratio, parts.time_change),
        number("Lost", "seconds_lost", lambda effect: effect.losses, duration),
        number("Won", "seconds_won", lambda effect: effect.wins, duration),
        Column("Layers timed", lambda effect: f"{effect.timed_layers} of {effect.layers}", style="number"),
    ]
    if left != {key(effect): effect.time_ratio for effect in effects}:
        columns.insert(4, number("Now", "ratio_now", lambda e: left.get(key(e), 1.0), parts.time_change))
    if effects or hidden:
        section(
            "Effect per network",
            "What it did to the time of one pass, with each layer counted as often as it is used.",
            f" The filters hide {hidden} of {len(effects) + hidden}." if hidden else "",
        )
        table("networks", effects, columns, rows=8)


def _show_triage(view: View, findings: Sequence[Finding]) -> None:
    unsettled = pressing(findings)
    accepted = [finding for finding in findings if finding.status == "accepted"]
    if not unsettled and not accepted:
        return
    section(
        "Triage", "An accepted finding no longer fails a run or a gate. ", file_note(view), anchor="triage"
    )
    if not view.editable:
        st.markdown(READ_ONLY)
    if unsettled:
        accept_form(view, unsettled)
    if entries := list(dict.fromkeys(entry for finding in accepted for entry in finding.acceptances)):
        show_acceptance(view, entries)


show_commit(current_view.get())
