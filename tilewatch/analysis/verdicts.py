"""The verdict on a single change, what it needs before it may name a commit, and the pairs it waits for."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import ceil, sqrt
from typing import NamedTuple

from tilewatch.analysis.changes import Change
from tilewatch.analysis.finding import FAILING, Finding
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.lineage import first_parents
from tilewatch.analysis.shares import ranked
from tilewatch.analysis.statistics import COMMIT_ALPHA, FEWEST_PROCESSES, Judgement, Threshold
from tilewatch.model.measurements import Blame, Cause
from tilewatch.programs.choices import Choice, Series
from tilewatch.workloads.layer import Layer


class Base(NamedTuple):
    commit: str
    choice: Choice
    suspects: tuple[str, ...]  # the commits since then that did not run, any of which may hide the change


def finding_for(history: DeviceHistory, change: Change) -> Finding | None:
    """None if it has nothing to be compared with, returns to the last program that worked, or is excused."""
    scope, layer, after = change.timeline.scope, change.layer, change.after
    if change.inherited and not history.reports_inherited:
        return None
    base = None if change.inherited else compare_with_last_that_worked(history, change)
    if base and base.choice.identity == after.identity:
        return None
    finding = Finding(
        change.commit,
        scope,
        history.device,
        "unmeasured",
        layer,
        base.commit if base else None,
        base.choice if base else None,
        after,
        suspects=base.suspects if base else (),
    )
    defect, timed = history.defect(layer, after), change.commit in change.timeline.timed
    if defect and timed and (base or not after.unsupported):
        if history.excuses_failure(finding):
            return None
        since = " (already so when the record begins)" if change.inherited else ""
        return replace(finding, verdict="broken", reason=defect + since)
    if not base or history.evidence.is_beyond_device(layer.key):
        return None
    programs = finding.program_keys if timed else None
    if programs and (judgement := history.judgement(finding.series, *programs, change.commit)):
        return judged(history, finding, judgement)
    if programs and scope.timed:
        return without_pairs(history, finding)
    return replace(finding, reason="; ".join(filter(None, ["this target was not timed", defect])))


def compare_with_last_that_worked(history: DeviceHistory, change: Change) -> Base | None:
    """A commit is compared with its first parent, or else with the last ancestor whose choice runs.

    A gate does not step over a base that crashes or does not fit: on a better day it may be the faster one.
    That does not hold for a base that was written for another problem.
    """
    timeline, parents = change.timeline, history.commits[change.commit].parents
    series = Series(timeline.scope.target.key, change.layer.key)
    suspects: tuple[str, ...] = ()
    failing_base = None
    for commit in first_parents(history.commits, parents[0]) if parents else ():
        if commit not in timeline.snapshots:
            break
        choice = timeline.choice(commit, series.layer)
        recheck = history.rechecks_at(series, change.commit).get(commit)
        today = recheck.today if recheck else None
        if today and (today.identity == change.after.identity or history.runs(series, today)):
            return Base(commit, today, suspects)
        if choice and history.runs(series, choice):
            return Base(commit, choice, suspects)
        fault = history.evidence.fault(series.layer, choice.identity) if choice else None
        if choice and fault and not history.reports_inherited and commit not in timeline.covered:
            failing_base = failing_base or Base(commit, choice, suspects)
            if not fault.wrong_output:
                break
        suspects = (commit, *suspects)
    return None if series in history.edits else failing_base


def _telling(cause: Cause, finding: Finding) -> tuple[Blame, ...]:
    """That all changed fields are to blame together says nothing, unless fewer were searched for."""
    fields = {*finding.changed}
    divided = cause.searched or len(fields) < 2
    return ranked(blame for blame in cause.blames if divided or not fields <= {*blame.fields})


def judged(history: DeviceHistory, finding: Finding, judgement: Judgement) -> Finding:
    programs = None if judgement.rules_out_loss else finding.program_keys
    cause = history.evidence.cause(finding.series.layer, *programs) if programs else None
    return replace(
        finding,
        verdict=judgement.verdict,
        time_ratio=judgement.estimate.ratio,
        interval=judgement.estimate.interval,
        before_seconds=judgement.before_seconds,
        reason="" if judgement.decided else _why_undecided(judgement, finding),
        blames=_telling(cause, finding) if cause else (),
        refusals=cause.refusals if cause else (),
        loss_ruled_out=judgement.rules_out_loss,
        let_through_by=history.leniency(finding.series, judgement),
    )


def _why_undecided(judgement: Judgement, finding: Finding) -> str:
    if judgement.rules_out_loss:
        return "a loss is ruled out, and the only doubt is about a gain"
    if not judgement.too_noisy:
        few = len(judgement.paired_runs) < FEWEST_PROCESSES
        return f"the time ran out before {'other processes confirmed it' if few else 'noise was ruled out'}"
    low, high = judgement.estimate.low, judgement.estimate.high
    noise, enough = sqrt(high / low), ceil(100 * (high - 1))
    own = any(layer.threshold for layer in finding.named_layers)
    raised = f"a threshold of {enough}% in its suite" if own else f"--threshold {enough}%"
    wider = f", or {raised}" if enough < 100 else ""
    return (
        f"after {len(judgement.paired_runs)} processes the noise is ±{noise - 1:.1%}, so this machine can "
        f"resolve only a slowdown beyond {(1 + judgement.threshold) * noise - 1:.1%} here. "
        f"Try an idle machine, a longer --budget{wider}"
    )


def without_pairs(history: DeviceHistory, finding: Finding) -> Finding:
    """Says why two legal programs have not been paired."""
    evidence, layer = history.evidence, finding.series.layer
    _, _, before, after = finding.change_key
    if fault := evidence.failure(layer, after):
        how = "is beyond this device" if fault.beyond_device else "has run before, but failed this time"
        return replace(finding, verdict="unmeasured", reason=f"the new program {how}: {fault.reason}")
    if fault := evidence.failure(layer, before):
        reason = f"what it is compared with cannot be run again: {fault.reason}"
        return replace(finding, verdict="unmeasured", reason=reason)
    if finding.commit not in history.unjudged:
        return replace(finding, verdict="inconclusive", reason="no pairs were taken before the time ran out")
    # Stock asv's times come from separate processes, so a step in them is only a hint.
    finding = replace(
        finding, verdict="inconclusive", reason="recorded by stock asv; `tilewatch run` judges it"
    )
    old, new = (evidence.raw_seconds(history.testbed.id, layer, key) for key in (before, after))
    if (
        old
        and new
        and max(old, new) / min(old, new) > 1 + history.thresholds[finding.series].at(min(old, new))
    ):
        return replace(finding, verdict="suspected", time_ratio=new / old, before_seconds=old)
    return finding


def confirm_blame(history: DeviceHistory, finding: Finding) -> Finding:
    """A commit is named for a loss or a gain only once both sides have kept to their replies."""
    if finding.verdict not in (*FAILING, "improved") or history.is_vouched_for(finding):
        return finding
    recheck = history.rechecks_at(finding.series, finding.commit).get(finding.base or "")
    if recheck and not recheck.doubt:
        return finding
    doubt = recheck.doubt if recheck else "the run ended before both sides were asked again"
    reason = f"{doubt}. It read as {finding.verdict}" + (f": {finding.reason}" if finding.reason else "")
    unstable = bool(recheck and recheck.unstable)
    return replace(
        finding,
        verdict="inconclusive",
        reason=reason,
        blames=(),
        refusals=(),
        awaits_recheck=not unstable,
    )


@dataclass(frozen=True, slots=True)
class Question:
    """Is `after` slower than `before`?"""

    layer: Layer
    before: str
    after: str
    alpha: float = COMMIT_ALPHA
    recency: int = 0  # of the newest commit that asks
    series: frozenset[Series] = frozenset()
    # It needs a verdict at each of these. Without any, the plain one counts.
    thresholds: frozenset[Threshold] = frozenset()

    @property
    def key(self) -> tuple[str, ...]:
        return (self.layer.key, *sorted((self.before, self.after)))


def questions_about(
    history: DeviceHistory, series: Series, commit: str, programs: tuple[str, str], family: int = 1
) -> list[Question]:
    """One, or none if it cannot be answered or no longer matters. A `family` shares one error rate."""
    scope, recency = history.owners[series].scope, history.lineage.order.get(commit)
    if (
        not scope.timed
        or recency is None
        or not history.evidence.is_current(series.layer, scope.shape(series.layer).variant)
        or any(history.evidence.fault(series.layer, key) for key in programs)
    ):
        return []
    asking = frozenset([series]), frozenset([history.thresholds[series]])
    return [Question(scope.shape(series.layer), *programs, COMMIT_ALPHA / family, recency, *asking)]


def merged(questions: Iterable[Question]) -> list[Question]:
    """One for every two programs, that of the newest commit first."""
    found: dict[tuple[str, ...], Question] = {}
    for new in questions:
        old = found.setdefault(new.key, new)
        if old is not new:
            alpha, recency = min(old.alpha, new.alpha), max(old.recency, new.recency)
            series, thresholds = old.series | new.series, old.thresholds | new.thresholds
            found[new.key] = replace(old, alpha=alpha, recency=recency, series=series, thresholds=thresholds)
    return sorted(found.values(), key=lambda question: -question.recency)
