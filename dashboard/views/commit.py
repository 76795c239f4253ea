"""What one commit did, on every device."""

from collections.abc import Sequence

import streamlit as st

from dashboard import parts, tables, url
from dashboard.acceptance import READ_ONLY, accept_form, reopen_button, show_last_edit
from dashboard.cards import network_effects
from dashboard.catalog import only_read
from dashboard.charts import show_intervals
from dashboard.finding_detail import show_finding
from dashboard.markup import Content, note, section, separated, show, tag
from dashboard.view import View, current_view
from tilewatch import wording
from tilewatch.analysis.networks import NetworkEffect
from tilewatch.commit import Commit
from tilewatch.finding import Finding, by_commit
from tilewatch.records.bundle import Flag

_CHARTED = 24


def show_commit(view: View) -> None:
    show_last_edit()
    flagged = by_commit(view.findings)
    listed = [commit for commit in view.catalog.newest_first if commit in flagged]
    default = view.defaults["commit"]["commit"]
    label = "Commit (those that changed a choice; or type any hash or tag)"
    if not (chosen := parts.pick_commit(view, label, "commit", listed, default)):
        return
    commit, findings = view.commits[chosen], flagged.get(chosen, [])
    _show_header(view, commit, findings)
    timed = [finding for finding in findings if not only_read(finding)]
    if not findings:
        _explain_absence(view, commit)
    if timed:
        _show_verdicts(view, commit, timed)
    tables.untimed_table(view, findings, expanded=not timed)
    _show_networks(view, commit)
    if findings:
        section("One finding in detail", anchor="finding")
        by_id = {parts.finding_id(finding): finding for finding in sorted(findings, key=only_read)}
        labels = {
            key: f"{parts.series_label(f)} · {f.device} · {'cumulative' if f.commits else f.verdict}"
            for key, f in by_id.items()
        }
        show_finding(view, by_id[url.pick("Finding", "finding", labels)])
    if patch := view.archive.patches.get(chosen):
        section("Source diff")
        st.code(patch, "diff", height=480 if patch.count("\n") > 30 else "content")
    _show_triage(view, findings)


def _show_header(view: View, commit: Commit, findings: Sequence[Finding]) -> None:
    remote = view.archive.commit_url(commit.hash) or ""
    site = "GitLab" if "/-/commit/" in remote else "GitHub"
    link = (
        tag("a", f"Open on {site} ↗", href=remote, target="_blank") if remote.startswith("https://") else None
    )
    merges = dict.fromkeys(finding.merged_by for finding in findings if finding.merged_by)
    reasons = dict.fromkeys(finding.accepted_why for finding in findings if finding.accepted_why)
    pressing = any(finding.failing or finding.undecided for finding in findings)
    triage = tag("a", "Accept as intended ↓", href="#triage") if pressing and view.editable else None
    merged = (["merged by ", parts.hash_link(merge)] for merge in merges)
    show(
        tag("h1", commit.subject or "(no subject)"),
        note(separated([parts.byline(commit), *merged, link])),
        tag("div", separated([parts.badges(findings), triage], "   ")),
        [note(f"Accepted: {why}") for why in reasons],
    )


def _explain_absence(view: View, commit: Commit) -> None:
    sheets = [
        t.sheets[commit.hash] for d in view.devices for t in d.ledger.tracks if commit.hash in t.visited
    ]
    if commit.hash in view.catalog.by_commit:
        st.info("The filters hide every finding of this commit.")
    elif not sheets:
        st.warning("No run has judged this commit on these devices. To do so:")
        st.code(f"tilewatch compare {commit.hash[:12]}^ {commit.hash[:12]}", "sh")
    elif failure := next((sheet.failure for sheet in sheets if sheet.failure), None):
        st.warning("The heuristics did not run at this commit.")
        st.code(failure, None, wrap_lines=True)
    else:
        st.info("No changed choice is on record for this commit, so it changed no kernel.")


def _verdict_cell(finding: Finding) -> Content:
    detail = tag("a", "details", href=f"{parts.finding_href(finding)}#finding")
    why = finding.reason[:200] or parts.unbroken(parts.main_change_lines(finding))
    return [separated([tables.verdict(finding), detail]), note(why)]


def _show_verdicts(view: View, commit: Commit, findings: Sequence[Finding]) -> None:
    section("Wins and losses", "The change in time, with its interval. A verdict belongs to its device.")
    measured = sorted((f for f in findings if f.time_ratio), key=lambda finding: finding.time_ratio or 1)
    if len(measured) > _CHARTED:
        measured = measured[: _CHARTED // 2] + measured[-_CHARTED // 2 :]
        show(note(f"The chart has the {_CHARTED} extremes; the table has them all."))
    if len(measured) > 1:
        show_intervals(measured, [device.label for device in view.devices])
    tables.verdicts_table(view, "verdicts", findings, _verdict_cell, [commit.hash])


def _show_networks(view: View, commit: Commit) -> None:
    def cells(effect: NetworkEffect) -> list[Content]:
        return [
            effect.network,
            parts.target_label(effect.scope.target, effect.proxy),
            effect.device,
            parts.time_change(effect.time_ratio),
            *(wording.duration(seconds) if seconds else "" for seconds in (effect.losses, effect.wins)),
            f"{effect.timed_layers} of {effect.layers}",
        ]

    if effects := network_effects(view, commit.hash):
        section(
            "Effect per network", "On the time of one pass, with each layer counted as often as it is used."
        )
        figures = ("Time", "Lost", "Won", "Layers timed")
        tables.table(
            "networks",
            ("Network", "Target", "Device", *figures),
            effects,
            cells,
            lambda: tables.records_csv(effect.to_json() for effect in effects),
            numeric=figures,
            rows=8,
        )


def _show_triage(view: View, findings: Sequence[Finding]) -> None:
    pressing = [finding for finding in findings if finding.failing or finding.undecided]
    accepted = [Flag.of(finding) for finding in findings if finding.status == "accepted"]
    if not pressing and not accepted:
        return
    section("Triage", "An accepted finding no longer fails a run or a gate.", anchor="triage")
    if not view.editable:
        st.caption(READ_ONLY)
    if entries := [entry for entry in view.archive.acceptances if any(map(entry.covers, accepted))]:
        with st.container(horizontal=True, vertical_alignment="center"):
            show(tag("div", tag("b", "Accepted: "), why) for why in dict.fromkeys(e.why for e in entries))
            reopen_button(view, entries, "commit")
    if pressing:
        accept_form(view, pressing)


show_commit(current_view.get())
