"""Ledger -> findings. They are never stored, so copied and resumed records always give the same ones."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tilewatch.analysis.changes import failures_in, last_answered
from tilewatch.analysis.cumulative import cumulative_findings
from tilewatch.analysis.ledger import Ledger
from tilewatch.analysis.questions import Question, Questions
from tilewatch.analysis.recovery import command_fixed_by, fixed_by
from tilewatch.analysis.verdicts import finding_for
from tilewatch.finding import HARMLESS, Finding


@dataclass(frozen=True)
class Review:
    findings: list[Finding]  # newest commit first
    questions: list[Question]  # likewise


def review(ledger: Ledger) -> Review:
    questions = Questions(ledger)
    family = Counter(
        change.commit
        for changes in ledger.changes.values()
        for change in changes
        if change.track.scope.timed and not change.inherited
    )
    findings = list(_command_failures(ledger))
    for changes in ledger.changes.values():
        judged = (finding_for(ledger, change, questions, family[change.commit] or 1) for change in changes)
        steps = [finding for finding in judged if finding]
        findings += [*steps, *cumulative_findings(ledger, steps, questions)]
    proxy = {track.scope: track.scope.target.is_proxy_on(ledger.rig.device) for track in ledger.tracks}
    for finding in findings:
        finding.merged_by = ledger.lineage.merged_by(finding.commit)
        finding.proxy = proxy[finding.scope]
        _set_status(ledger, finding, questions)
    order = ledger.lineage.order
    findings.sort(key=lambda finding: (-order.get(finding.commit, -1), finding.commit, finding.series))
    return Review(findings, questions.newest_first())


def _command_failures(ledger: Ledger) -> Iterator[Finding]:
    """One finding a commit, since all timed targets are asked together."""
    seen: set[str] = set()
    for track in ledger.tracks:
        if not track.scope.timed:
            continue
        for commit in failures_in(track, ledger.commits):
            parents = filter(None, map(track.sheets.get, ledger.commits[commit].parents))
            inherited = any(sheet.failure and not sheet.absent for sheet in parents)
            if commit in seen or (inherited and not ledger.reports_inherited):
                continue
            finding = Finding(commit, track.scope, ledger.device, "broken")
            finding.reason = track.sheets[commit].failure or ""
            finding.base = last_answered(track, ledger.commits, commit)
            yield finding
        seen |= track.visited


def _set_status(ledger: Ledger, finding: Finding, questions: Questions) -> None:
    if finding.commit not in ledger.lineage.order or finding.series in ledger.removed:
        finding.status = "obsolete"
        return
    if finding.verdict in HARMLESS:
        return
    if finding.layer:
        finding.fixed_by = fixed_by(ledger, finding, questions)
    else:
        fixes = (
            command_fixed_by(ledger, track, finding.commit) for track in ledger.tracks if track.scope.timed
        )
        finding.fixed_by = next(filter(None, fixes), None)
    if finding.fixed_by:
        finding.status = "fixed"
    apply_acceptance(ledger, finding)
    if finding.status == "open" and finding.verdict == "regressed" and finding.configs:
        # A new driver or new kernels may have ended it.
        judgement = ledger.evidence.judgement(finding.series.layer, *finding.configs)
        if judgement and judgement.rig != ledger.rig.id:
            questions.ask(finding, *finding.configs)


def apply_acceptance(ledger: Ledger, finding: Finding) -> None:
    """Nothing else about a finding depends on the acceptances, so this may be done again when they change."""
    if finding.status in ("open", "accepted") and finding.verdict not in HARMLESS:
        finding.accepted_why = ledger.accepted.get(finding.change_key)
        finding.status = "open" if finding.accepted_why is None else "accepted"
