"""Derives a device's findings. They are never stored, so copied and resumed records give the same ones."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tilewatch.analysis.accepted import with_acceptances
from tilewatch.analysis.baselines import Walk, follow, is_walked
from tilewatch.analysis.blame import (
    fix_by_working_again,
    keep_losses_across_edit,
    report_failing_tip,
    widened_over_unread,
)
from tilewatch.analysis.changes import Change, failures_in, last_answered
from tilewatch.analysis.edits import EXCUSE
from tilewatch.analysis.environment import OutsideLoss
from tilewatch.analysis.finding import FAILING, Baseline, Finding, Status
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.line import Line
from tilewatch.analysis.verdicts import Question, confirm_blame, finding_for, merged, questions_about
from tilewatch.model.acceptance import Acceptance, Retirement
from tilewatch.programs.choices import THE_COMMAND, Series, Timeline


class _Basis(NamedTuple):
    """All that can change the review of one series while its history is in use."""

    measurements: int
    rechecks: int
    acceptances: Sequence[Acceptance]
    retirements: Sequence[Retirement]


@dataclass(frozen=True)
class SeriesReview:
    findings: Sequence[Finding]
    questions: Sequence[Question] = ()
    baseline: Baseline | None = None
    outside_losses: Sequence[OutsideLoss] = ()


@dataclass(frozen=True)
class Review:
    series: Mapping[Series, SeriesReview]
    findings: list[Finding]  # newest commit first
    bases: Mapping[Series, _Basis]

    @property
    def questions(self) -> list[Question]:
        return merged(question for each in self.series.values() for question in each.questions)

    @cached_property
    def baselines(self) -> dict[Series, Baseline]:
        return {series: each.baseline for series, each in self.series.items() if each.baseline}

    @property
    def outside_losses(self) -> list[OutsideLoss]:
        return [loss for each in self.series.values() for loss in each.outside_losses]


def review(history: DeviceHistory, earlier: Review | None = None) -> Review:
    """With an `earlier` review of this history, only the series with news since then are followed again."""
    entries: dict[Series, list[Acceptance]] = defaultdict(list)
    for entry in history.acceptances:
        if entry.device in ("", history.device):
            entries[Series(entry.target, entry.shape)].append(entry)
    family = Counter(
        change.commit
        for changes in history.changes.values()
        for change in changes
        if change.timeline.scope.timed and not change.inherited
    )
    failures = _command_failures(history, entries[THE_COMMAND])
    done = {
        THE_COMMAND: SeriesReview([_finished(history, f) for f in failures if not history.excuses_failure(f)])
    }
    bases = {}
    for series, timeline in history.owners.items():
        own = entries[Series(series.target, timeline.scope.shape(series.layer).shape)]
        measurements, rechecks = history.evidence.additions[series.layer], history.rechecks.get(series, ())
        bases[series] = _Basis(measurements, len(rechecks), own, history.retirements)
        unchanged = earlier.series[series] if earlier and earlier.bases[series] == bases[series] else None
        done[series] = unchanged or _review_series(history, series, own, family)
    order = history.lineage.order
    findings = (finding for each in done.values() for finding in each.findings)
    return Review(done, sorted(findings, key=lambda f: (-order.get(f.commit, -1), f.commit, f.series)), bases)


def _review_series(
    history: DeviceHistory, series: Series, entries: Sequence[Acceptance], family: Mapping[str, int]
) -> SeriesReview:
    """`family` counts the timed changes of each commit."""
    judged = (finding_for(history, change) for change in _changes_of(history, series))
    steps = with_acceptances(history, entries, [step for step in judged if step])
    questions = [question for step in steps for question in _about_step(history, step, family[step.commit])]
    timed = history.owners[series].scope.timed or any(step.verdict != "unmeasured" for step in steps)
    line = Line(history, series, steps, entries) if timed else None
    walk, baseline = follow(line) if line and line.stops else (None, None)
    walked = (
        {id(step) for stop in line.stops for step in stop.arrivals if is_walked(line, step)} if line else ()
    )

    def fate(step: Finding) -> Finding:
        runs = step.after and history.runs(series, step.after)
        if step.commit in history.lineage.order and not (timed and runs):
            return fix_by_working_again(history, step, timed=timed)
        return step

    findings = [*(fate(step) for step in steps if id(step) not in walked), *(walk.findings if walk else ())]
    if line and walk and baseline:
        findings += filter(None, [report_failing_tip(line, baseline, findings)])
        questions += _about_walk(line, walk)
    findings += [*keep_losses_across_edit(history, series, entries, findings)]
    findings, problem_losses = forgive_new_problem(history, findings)
    findings = [_finished(history, finding, baseline) for finding in findings]
    questions += (question for finding in findings for question in _about_open_loss(history, finding))
    toolchain_losses, about_toolchain = _toolchain_losses(history, series)
    losses = [*(walk.driver_losses if walk else ()), *toolchain_losses, *problem_losses]
    return SeriesReview(findings, [*questions, *about_toolchain], baseline, losses)


def forgive_new_problem(
    history: DeviceHistory, findings: Sequence[Finding]
) -> tuple[list[Finding], list[OutsideLoss]]:
    """A loss that an old commit shows only since the problem changed is an event, if it lasts."""
    kept, losses = [], []
    for each in findings:
        if EXCUSE not in each.acceptances:
            kept.append(each)
        elif each.fixed_by:
            kept += [replace(each, acceptances=())] * history.edits[each.series].had_finding(each.commit)
        elif each.verdict == "regressed" and each.layer and each.base and each.before and each.after:
            pair = history.judgement(each.series, each.before.identity, each.after.identity, each.commit)
            where = each.scope.target, each.layer, each.base
            losses += [OutsideLoss("problem", *where, each.before, each.after, pair)] if pair else []
    return kept, losses


def _changes_of(history: DeviceHistory, series: Series) -> Sequence[Change]:
    """A commit with its parent's choice on record is a change too, if that parent now replies otherwise."""
    changes, owner = history.changes.get(series, []), history.owners[series]
    commits = {each.commit for each in history.rechecks.get(series, ()) if each.today}
    hidden = [
        Change(commit, owner, owner.scope.shape(series.layer), choice, inherited=False)
        for commit in commits.difference(change.commit for change in changes)
        if (choice := owner.choice(commit, series.layer))
        and len(parents := history.commits[commit].parents) == 1
        if (recheck := history.rechecks_at(series, commit).get(parents[0])) and recheck.today
    ]
    order = history.lineage.order
    return sorted([*changes, *hidden], key=lambda change: order.get(change.commit, -1)) if hidden else changes


def _about_step(history: DeviceHistory, step: Finding, family: int) -> list[Question]:
    if not step.program_keys or step.verdict == "broken" or not step.scope.timed:
        return []
    judgement = history.judgement(step.series, *step.program_keys, step.commit)
    if judgement and judgement.settled:
        return []
    return questions_about(history, step.series, step.commit, step.program_keys, family or 1)


def _about_walk(line: Line, walk: Walk) -> Iterator[Question]:
    """It asks for one new pair at a time, since each may make the next needless."""
    history, series = line.history, line.series
    for before, after in walk.missing if series not in history.removed else ():
        kernels = before.kernel, after.kernel
        yield from questions_about(history, series, history.lineage.mainline[after.position], kernels)
        can_be_paired = not any(history.evidence.failure(series.layer, kernel) for kernel in kernels)
        if can_be_paired and not line.first_pair(before, after, 0):
            return


def _about_open_loss(history: DeviceHistory, finding: Finding) -> list[Question]:
    """A new driver or a new timer may have ended a regression."""
    if not (finding.failing and finding.verdict == "regressed" and finding.program_keys):
        return []
    again = history.judgements(finding.series, *finding.program_keys, age=0)
    return (
        []
        if again and again[0].settled
        else questions_about(history, finding.series, finding.commit, finding.program_keys)
    )


def _toolchain_losses(history: DeviceHistory, series: Series) -> tuple[list[OutsideLoss], list[Question]]:
    """Where one commit has come to reply with a slower program, and the pairs that would tell."""
    scope, losses, questions = history.owners[series].scope, {}, []
    for recheck in history.rechecks.get(series, ()):
        old, new = recheck.recorded, recheck.today
        if not (old and new and old.runnable and new.runnable):
            continue
        pair = history.evidence.judgement(
            series.layer, old.runnable, new.runnable, history.thresholds[series]
        )
        if pair and pair.verdict == "regressed":
            layer = scope.shape(series.layer)
            losses[old.runnable, new.runnable] = OutsideLoss(
                "toolchain", scope.target, layer, recheck.base, old, new, pair
            )
        elif not pair or not (pair.settled or pair.too_noisy):
            questions += questions_about(history, series, recheck.commit, (old.runnable, new.runnable))
    return [*losses.values()], questions


def _command_failures(history: DeviceHistory, entries: Sequence[Acceptance]) -> Iterator[Finding]:
    """One finding a commit, since all timed targets are asked together."""
    seen: set[str] = set()
    timed = [timeline for timeline in history.timelines if timeline.scope.timed]
    for timeline in timed:
        for commit in failures_in(timeline, history.commits):
            parents = filter(None, map(timeline.snapshots.get, history.commits[commit].parents))
            inherited = any(snapshot.failure and not snapshot.absent for snapshot in parents)
            if commit not in seen and (history.reports_inherited or not inherited):
                yield Finding(
                    commit,
                    timeline.scope,
                    history.device,
                    "broken",
                    base=last_answered(timeline, history.commits, commit),
                    reason=timeline.snapshots[commit].failure or "",
                    fixed_by=_command_fixed_by(history, timed, commit),
                    acceptances=tuple(
                        e for e in entries if e.after == commit and e.holds_at(commit, history.device)
                    ),
                )
        seen |= {commit for commit in timeline.covered if timeline.snapshots[commit].failure}


def _command_fixed_by(history: DeviceHistory, timelines: Sequence[Timeline], failed: str) -> str | None:
    """The first mainline commit after a failure at which the heuristics run again."""
    mainline = history.lineage.mainline
    later = range(history.lineage.landing.get(failed, len(mainline)), len(mainline))
    fixes = (
        mainline[index]
        for timeline in timelines
        # A timeline that answered at that commit, such as the suite beside a probed layer, shows no fix.
        if last_answered(timeline, history.commits, failed) != failed
        for index in later
        if (snapshot := timeline.snapshots.get(mainline[index])) and not snapshot.failure
    )
    return next(fixes, None)


def _finished(history: DeviceHistory, finding: Finding, baseline: Baseline | None = None) -> Finding:
    """With its status, and all else that does not depend on the walk."""
    in_history, left = finding.commit in history.lineage.order, finding.series in history.removed
    finding = widened_over_unread(
        history, confirm_blame(history, finding) if in_history and not left else finding
    )
    acceptances = () if finding.harmless or finding.only_read else finding.acceptances
    retired_why = history.retired_why(finding.scope.target if finding.layer else None)
    status: Status = "open"
    if not in_history:
        status = "obsolete"
    elif finding.fixed_by:
        status = "fixed"
    elif acceptances:
        status = "accepted"
    elif retired_why is not None and not finding.harmless:
        status = "retired"
    fails = status == "open" and finding.verdict in FAILING
    return replace(
        finding,
        status="obsolete" if left else status,
        fixed_by=None if left else finding.fixed_by,
        left_open=left and fails and finding.series not in history.replaced,
        acceptances=acceptances,
        accepted_why=acceptances[0].why if status == "accepted" and not left else None,
        retired_why=retired_why if status == "retired" else None,
        baseline=baseline if fails and not left and finding.verdict == "regressed" else None,
        merged_by=history.lineage.merged_by(finding.commit),
        proxy=finding.scope.target.is_proxy_on(history.testbed.device),
    )
