"""Findings for losses that are no single commit's step, and who fixed a finding."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile

from tilewatch.analysis.accepted import acceptances_of
from tilewatch.analysis.changes import Step, steps_from
from tilewatch.analysis.finding import Baseline, Finding
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.line import Line, Stop, steps_along
from tilewatch.analysis.lineage import first_parents
from tilewatch.analysis.verdicts import judged, without_pairs
from tilewatch.model.acceptance import Acceptance
from tilewatch.model.commit import short
from tilewatch.programs.choices import Choice, Series


def loss_along(line: Line, trail: Sequence[Stop], earlier: Collection[Finding]) -> Finding:
    """One finding, at the trail's last commit, for the way from its first kernel to its last."""
    history, first, stop, steps = line.history, trail[0], trail[-1], steps_along(trail)
    base = steps[0].base if steps and steps[0].change_key.before == first.kernel else first.commit
    gap = [] if stop.replaces else _unknown_before(line, trail)
    finding = Finding(
        stop.commit,
        line.scope,
        history.device,
        "inconclusive",
        line.layer,
        base,
        first.choice,
        stop.choice,
        commits=tuple(dict.fromkeys([*(step.commit for step in steps), *gap, stop.commit])),
    )
    direct = line.pair(first, stop)
    finding = judged(history, finding, direct) if direct else without_pairs(history, finding)
    if finding.verdict == "regressed":
        finding = replace(finding, reason=_how_it_arose(history, trail, steps, gap))
    return replace(
        finding, acceptances=acceptances_of(history, line.entries, finding, [*line.steps, *earlier])
    )


def _unknown_before(line: Line, trail: Sequence[Stop]) -> list[str]:
    """The mainline commits just before the last stop whose choices are not known."""
    snapshots = line.history.owners[line.series].snapshots
    between = line.history.lineage.mainline[trail[-2].position + 1 : trail[-1].position]
    return list(takewhile(lambda c: c not in snapshots or snapshots[c].failure, reversed(between)))[::-1]


def _how_it_arose(
    history: DeviceHistory, trail: Sequence[Stop], steps: Sequence[Finding], gap: Sequence[str]
) -> str:
    first, stop = trail[0], trail[-1]
    merge = len(history.commits[stop.commit].parents) > 1
    if stop.replaces and not (merge and first.commit in history.lineage.order):
        return f"{short(first.commit)} had a faster kernel, before the history or the settings were changed"
    if gap:
        return "it arose among commits whose choices are not known"
    if merge and not (steps and steps[0].change_key.before == first.kernel):
        return "the merge took a slower choice from one of its sides"
    if all(step.harmless for step in steps):
        return f"{len(steps)} steps, each within the threshold, add up"
    return "no single step accounts for it"


def report_failing_tip(line: Line, baseline: Baseline, known: Sequence[Finding]) -> Finding | None:
    """A tip that does not run has a finding, even if it came by a merge, a rewrite or a new toolchain."""
    history, series = line.history, line.series
    steps = history.line(series)
    if not steps or history.runs(series, choice := steps[-1].choice) or not line.scope.timed:
        return None
    commit = history.lineage.mainline[steps[-1].position]
    told = any(finding.change_key.after == choice.identity and not finding.fixed_by for finding in known)
    if (
        told
        or commit not in history.owners[series].covered
        or history.evidence.is_beyond_device(series.layer)
    ):
        return None
    finding = Finding(
        commit, line.scope, history.device, "broken", line.layer, baseline.commit, baseline.choice, choice
    )
    defect = history.defect(line.layer, choice)
    skipped = tuple(history.lineage.mainline[line.stops[-1].position + 1 : steps[-1].position])
    if defect and history.excuses_failure(replace(finding, suspects=skipped)):
        return None
    if not defect:
        finding = without_pairs(history, finding)
    elif choice.identity in (
        each.today.identity for each in history.rechecks_at(series, commit).values() if each.today
    ):
        reason = f"its parent now gets the same choice, so something outside git has changed: {defect}"
        finding = replace(finding, verdict="unmeasured", reason=reason)
    else:
        finding = replace(finding, reason=defect)
    return replace(finding, acceptances=acceptances_of(history, line.entries, finding, [*line.steps, *known]))


def keep_losses_across_edit(
    history: DeviceHistory, series: Series, entries: Sequence[Acceptance], known: Sequence[Finding]
) -> Iterator[Finding]:
    """A loss that was open when the problem changed stays open, even if nothing is left to pair it with."""
    edit, timeline = history.edits.get(series), history.owners[series]
    told = {commit for each in known for commit in (each.commit, *each.commits) if each.base}
    for loss in edit.open_losses if edit else ():
        base = loss.base or ""
        before, after = (history.recorded(series, commit) for commit in (base, loss.commit))
        if loss.commit not in told and not (before and history.runs(series, before)):
            yield Finding(
                loss.commit,
                timeline.scope,
                history.device,
                "unmeasured",
                timeline.scope.shape(series.layer),
                base,
                before,
                after or Choice(),
                reason=f"it may still be slower than {short(base)}, whose kernel fails the changed problem",
                acceptances=tuple(entry for entry in entries if entry.commit == loss.commit),
            )


def fix_by_working_again(history: DeviceHistory, finding: Finding, *, timed: bool) -> Finding:
    """A choice that does not run is fixed by the next one that does, and an untimed change by its revert."""
    series, before = finding.series, finding.change_key.before

    def mends(step: Step) -> bool:
        if finding.verdict == "broken":
            return bool(finding.layer and not history.defect(finding.layer, step.choice))
        return history.runs(series, step.choice) and (timed or step.choice.identity == before)

    later = steps_from(history.line(series), history.lineage.landing[finding.commit])
    return fixed_at(history, finding, fix) if (fix := next(filter(mends, later), None)) else finding


def fixed_at(history: DeviceHistory, finding: Finding, fix: Step) -> Finding:
    """The fix is credited to that mainline commit, or to the one on a merged branch that made its choice."""
    lineage, changes = history.lineage, history.changes.get(finding.series, [])
    landed = lineage.mainline[max(fix.position, lineage.landing[finding.commit])]
    start, end = (
        bisect_right(changes, lineage.order[commit], key=lambda change: lineage.order.get(change.commit, -1))
        for commit in (finding.commit, landed)
    )
    authors = (
        change.commit
        for change in reversed(changes[start:end])
        if change.after.identity == fix.choice.identity and lineage.landing[change.commit] == fix.position
    )
    return replace(finding, fixed_by=next(authors, landed))


def unread_commits(history: DeviceHistory) -> set[str]:
    """Those in the tip's history."""
    return {
        commit
        for timeline in history.current_timelines
        if timeline.scope.timed
        for commit in timeline.covered
        if timeline.snapshots[commit].unread and commit in history.lineage.order
    }


def widened_over_unread(history: DeviceHistory, finding: Finding) -> Finding:
    """Any commit since a finding's base that was not read may be the one to blame. So it is with a fix."""
    if not finding.base or not (unread := history.unread[finding.scope]):
        return finding
    if finding.fixed_by and not unread.isdisjoint(history.commits[finding.fixed_by].parents[:1]):
        earlier = islice(first_parents(history.commits, finding.fixed_by), 1, None)
        finding = replace(finding, fixed_since=next((each for each in earlier if each not in unread), None))
    between = [*takewhile(finding.base.__ne__, first_parents(history.commits, finding.commit))][::-1]
    passed_over = tuple(commit for commit in between if commit in unread)
    return replace(finding, unread=passed_over, commits=tuple(between)) if passed_over else finding
