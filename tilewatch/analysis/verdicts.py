"""The verdict on a single change."""

from tilewatch.analysis.changes import Change
from tilewatch.analysis.ledger import Ledger
from tilewatch.analysis.lineage import first_parents
from tilewatch.analysis.questions import Questions
from tilewatch.analysis.statistics import Judgement
from tilewatch.finding import Finding


def finding_for(ledger: Ledger, change: Change, questions: Questions, family: int) -> Finding | None:
    """None if there is nothing to compare with, or the commit only returns to the last config that worked."""
    scope, after = change.track.scope, change.after
    finding = Finding(change.commit, scope, ledger.device, "unmeasured", change.layer, after=after)
    if change.inherited and not ledger.reports_inherited:
        return None
    if not change.inherited:
        _find_baseline(ledger, change, finding)
    defect = ledger.defect(change.layer, after)
    timed = change.commit in change.track.timed
    if defect and timed and (finding.before or not after.unsupported):
        finding.verdict = "broken"
        finding.reason = defect + (" (already so when the record begins)" if change.inherited else "")
        return finding
    if not finding.before or finding.before.identity == after.identity:
        return None
    judgement = questions.answer(finding, *finding.configs, family) if timed and finding.configs else None
    if judgement:
        apply_judgement(ledger, finding, judgement)
    elif timed and scope.timed and finding.configs:
        _explain_missing_pairs(ledger, finding, finding.configs)
    else:
        finding.reason = "; ".join(filter(None, ["this target was not timed", defect]))
    return finding


def _find_baseline(ledger: Ledger, change: Change, finding: Finding) -> None:
    """The last ancestor that worked. Any of the commits that did not run since may hide the change."""
    parents = ledger.commits[change.commit].parents
    suspects: list[str] = []
    for commit in first_parents(ledger.commits, parents[0]) if parents else ():
        if commit not in change.track.sheets:
            return
        choice = change.track.choice(commit, change.layer.key)
        if choice and not ledger.defect(change.layer, choice):
            finding.base, finding.before, finding.suspects = commit, choice, tuple(reversed(suspects))
            return
        suspects.append(commit)


def _explain_missing_pairs(ledger: Ledger, finding: Finding, configs: tuple[str, str]) -> None:
    layer = finding.series.layer
    if fault := ledger.evidence.fault(layer, configs[1]) or ledger.evidence.fault(layer, configs[0]):
        which = "new" if fault.config == configs[1] else "old"
        finding.reason = f"the {which} config is beyond this device: {fault.reason}"
    elif finding.commit in ledger.unjudged:
        _suspect(ledger, finding, configs)
    else:
        finding.verdict, finding.reason = "inconclusive", "no pairs were taken before the time ran out"


def apply_judgement(ledger: Ledger, finding: Finding, judgement: Judgement) -> None:
    finding.verdict = judgement.verdict
    finding.time_ratio, finding.interval = judgement.estimate.ratio, judgement.estimate.interval
    finding.before_seconds = judgement.before_seconds
    if judgement.verdict == "inconclusive":
        lack = "a second process confirmed it" if judgement.needs_confirmation else "noise was ruled out"
        finding.reason = f"the time ran out before {lack}"
    if judgement.verdict == "regressed" and finding.configs:
        cause = ledger.evidence.cause(finding.series.layer, *finding.configs)
        finding.blames = cause.blames if cause else ()


def _suspect(ledger: Ledger, finding: Finding, configs: tuple[str, str]) -> None:
    """Stock asv's times come from separate processes, so a step in them is only a hint."""
    finding.verdict, finding.reason = "inconclusive", "recorded by stock asv; `tilewatch run` judges it"
    before, after = (ledger.evidence.raw_seconds(ledger.rig.id, finding.series.layer, key) for key in configs)
    if before and after and max(before, after) / min(before, after) > 1 + ledger.evidence.threshold:
        finding.verdict, finding.time_ratio, finding.before_seconds = "suspected", after / before, before
