"""All that one device's findings are derived from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, reduce
from math import inf
from typing import NamedTuple, Self

from tilewatch.analysis.changes import Change, Step, changes_in, mainline_readings, mainline_steps
from tilewatch.analysis.edits import Edit
from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.finding import Finding, Leniency, Yardstick
from tilewatch.analysis.lineage import Lineage
from tilewatch.analysis.statistics import Estimate, Judgement, Threshold
from tilewatch.model.acceptance import Acceptance, Retirement
from tilewatch.model.commit import Commit
from tilewatch.model.hardware import Target
from tilewatch.model.measurements import Testbed
from tilewatch.programs import RunnerProgram
from tilewatch.programs.choices import Choice, Recheck, Scope, Series, Snapshot, Timeline
from tilewatch.workloads.layer import Layer, strictest


class Handover(NamedTuple):
    """A run that could not read what an earlier one had, as after a rewrite, and kept its baselines."""

    old_tip: str
    new_tip: str
    baselines: Mapping[Series, Sequence[Yardstick]]


def threshold_of(scope: Scope, layer: str, plain: float, least_loss: float) -> Threshold:
    """Layers that share a series take the strictest of their thresholds."""
    return Threshold(strictest(scope.layers_by_shape[layer], plain), least_loss)


class Ages(NamedTuple):
    """The newest testbed's age is 0. A commit has the age of the one that first ran it."""

    testbeds: Mapping[str, int]
    commits: Mapping[str, int]


@dataclass(eq=False)
class DeviceHistory:
    """Once it is in use, nothing changes but `evidence` and `rechecks`, which may grow."""

    testbed: Testbed  # the newest
    commits: Mapping[str, Commit]
    tip: str
    timelines: Sequence[Timeline]  # the most recently read first
    evidence: Evidence
    acceptances: Sequence[Acceptance] = ()
    # Series whose layer or target has left the settings.
    removed: Set[Series] = frozenset()
    # Commits that stock asv timed and no run has covered.
    unjudged: Set[str] = frozenset()
    # A gate answers for its own range; the nightly also reports what was broken before it.
    reports_inherited: bool = True
    retirements: Sequence[Retirement] = ()
    patch_ids: Mapping[str, str] = field(default_factory=dict)  # by commit
    handovers: Sequence[Handover] = ()  # oldest first
    least_loss: float = 0.0
    ages: Ages | None = None  # None if only the newest testbed counts
    edits: Mapping[Series, Edit] = field(default_factory=dict)  # of the series whose problem has changed
    replaced: Set[Series] = frozenset()  # those that another took over from, when an op's arrays changed
    # What the settings or the last run time, and so what a nightly answers for.
    expected: Set[Series] = frozenset()
    rechecks: dict[Series, list[Recheck]] = field(default_factory=dict)  # oldest first
    # By layer and program, the keys that it had under other settings, or for another problem.
    former_keys: Mapping[tuple[str, str], Set[str]] = field(default_factory=dict)

    @property
    def device(self) -> str:
        return self.testbed.device_label

    def with_decisions(self, acceptances: Sequence[Acceptance], retirements: Sequence[Retirement]) -> Self:
        """It shares what was worked out so far, since none of that depends on a decision."""
        decided = copy(self)
        decided.acceptances, decided.retirements = acceptances, retirements
        return decided

    @cached_property
    def lineage(self) -> Lineage:
        return Lineage(self.commits, self.tip)

    @cached_property
    def owners(self) -> dict[Series, Timeline]:
        """The timeline that last read each series."""
        return {series: timeline for timeline in reversed(self.timelines) for series in timeline.scope.series}

    @cached_property
    def current_timelines(self) -> list[Timeline]:
        """Timelines that still speak for a series in the settings."""
        current = {timeline for series, timeline in self.owners.items() if series not in self.removed}
        return [timeline for timeline in self.timelines if timeline in current]

    @cached_property
    def changes(self) -> dict[Series, list[Change]]:
        """Per series, oldest first. Commits that the tip no longer contains come before the others."""
        found: dict[Series, list[Change]] = defaultdict(list)
        covered: dict[Series, list[Timeline]] = defaultdict(list)
        # Where a new suite makes an old commit fail, what the earlier suite read there stands.
        spoken = {
            timeline: {c for c in timeline.covered if not timeline.snapshots[c].failure}
            for timeline in self.timelines
        }
        for timeline in self.timelines:
            newer = {series: covered[series][:] for series in timeline.scope.series}
            supersets = {other for others in newer.values() for other in others}
            supersets = {other for other in supersets if spoken[other] >= spoken[timeline]}
            if all(supersets.intersection(others) for others in newer.values()):
                continue
            for change in changes_in(timeline, self.commits, self.lineage):
                series = Series(timeline.scope.target.key, change.layer.key)
                if not any(change.commit in spoken[other] for other in newer[series]):
                    found[series].append(change)
            for series in newer:
                covered[series].append(timeline)
        for changes in found.values():
            changes.sort(key=lambda change: (self.lineage.order.get(change.commit, -1), change.commit))
        return dict(found)

    @cached_property
    def steps(self) -> dict[Series, list[Step]]:
        """Per series, the choices that the mainline went through."""
        return {
            series: steps
            for timeline in set(self.owners.values())
            for series, steps in zip(
                timeline.scope.series, mainline_steps(timeline, self.lineage), strict=True
            )
            if self.owners[series] is timeline
        }

    @cached_property
    def _readings(self) -> dict[tuple[Timeline, ...], list[tuple[int, Timeline, Snapshot]]]:
        return {}

    def _timelines_of(self, series: Series) -> tuple[Timeline, ...]:
        own = (each for each in self.timelines if each.scope.target.key == series.target)
        return tuple(each for each in own if series.layer in each.scope.columns)

    def line(self, series: Series) -> list[Step]:
        """Like `steps`, with what earlier suites read where the newest has no answer."""
        timelines = self._timelines_of(series)
        if len(timelines) == 1:
            return self.steps[series]
        if timelines not in self._readings:
            self._readings[timelines] = list(mainline_readings(timelines, self.lineage))
        steps: list[Step] = []
        for position, timeline, snapshot in self._readings[timelines]:
            choice = snapshot.choices[timeline.scope.columns[series.layer]]
            if not steps or steps[-1].choice.identity != choice.identity:
                steps.append(Step(position, choice))
        return steps

    def tip_choice(self, series: Series) -> Choice | None:
        """The reply of the newest mainline commit that gave one. Its step may have been worded otherwise."""
        timeline = self.owners.get(series)
        replies = (timeline.choice(c, series.layer) for c in reversed(self.lineage.mainline) if timeline)
        return next(filter(None, replies), None)

    def defect(self, layer: Layer, choice: Choice) -> str | None:
        """Why a choice does not work. One that is merely beyond this device has no defect."""
        if not choice.program_key or choice.problem:
            return choice.problem or f"no longer supported: {choice.unsupported}"
        fault = self.evidence.fault(layer.key, choice.program_key)
        return fault.reason if fault and not fault.beyond_device else None

    def excuses_failure(self, finding: Finding) -> bool:
        """Whether it is put down to a change of the problem."""
        edit = self.edits.get(finding.series)
        return bool(edit and edit.excuses_failure(finding.commit, finding.base, finding.suspects))

    def runs(self, series: Series, choice: Choice) -> bool:
        """Whether nothing is known against it on this device."""
        return bool(choice.runnable) and not self.evidence.fault(series.layer, choice.identity)

    @cached_property
    def thresholds(self) -> dict[Series, Threshold]:
        return {
            series: threshold_of(timeline.scope, series.layer, self.evidence.threshold, self.least_loss)
            for series, timeline in self.owners.items()
        }

    def leniency(self, series: Series, judgement: Judgement) -> Leniency | None:
        """What keeps a measured loss from counting, where the plain threshold would not."""
        shown = judgement.estimate
        if not judgement.rules_out_loss or shown.low <= 1:
            return None
        if shown.ratio > 1 + self.thresholds[series].share:
            return "least_loss"
        return "threshold" if shown.ratio > 1 + self.evidence.threshold else None

    @cached_property
    def _ages(self) -> Ages:
        return self.ages or Ages({self.testbed.id: 0}, {})

    def age(self, commit: str) -> int:
        return self._ages.commits.get(commit, 0)

    def judgements(self, series: Series, before: str, after: str, age: int) -> list[Judgement]:
        """From the testbeds that are no older than `age`, oldest first. Undecided only if all are."""
        ages = self._ages.testbeds
        every = self.evidence.judgements(series.layer, before, after, self.thresholds[series])
        found = [j for j in every if ages.get(j.testbed, inf) <= age]
        if len(found) > 1:
            found = sorted((j for j in found if j.decided), key=lambda j: -ages[j.testbed]) or found[:1]
        return found

    def judgement(self, series: Series, before: str, after: str, commit: str) -> Judgement | None:
        """The one that counts for a commit. A later driver can clear it, but cannot make it a culprit."""
        if not (found := self.judgements(series, before, after, age := self.age(commit))):
            return None
        first = found[0]
        if not first.rules_out_loss and self._ages.testbeds[first.testbed] < age:
            first = self._held_by_way_of_others(series, before, after, age) or first
        return found[-1] if first.verdict == "regressed" else first

    def _held_by_way_of_others(self, series: Series, before: str, after: str, age: int) -> Judgement | None:
        """The testbed of that age did not pair the two, but its other pairs may rule out a loss."""
        testbed = next(each for each, own in self._ages.testbeds.items() if own == age)
        if not (chain := self.evidence.chain_on(testbed, series.layer, before, after)):
            return None
        shown = reduce(Estimate.times, (link.estimate for link in chain))
        threshold = self.thresholds[series].at(chain[0].before_seconds)
        if not shown.interval or shown.ratio > 1 + threshold:
            return None
        gain = shown.high * (1 + threshold) < 1
        return Judgement("improved" if gain else "equivalent", shown, chain[0].paired_runs, True, threshold)

    def names_of(self, series: Series, choice: Choice | None) -> set[str]:
        """Every key by which an acceptance or a baseline may know this choice."""
        return (
            {choice.identity, *self.former_keys.get((series.layer, choice.identity), ())} if choice else {""}
        )

    def rechecks_at(self, series: Series, commit: str) -> dict[str, Recheck]:
        """By base, the latest for this commit, unless other replies have since been put on record."""
        own = (each for each in self.rechecks.get(series, ()) if each.commit == commit)
        return {each.base: each for each in own if self._still_applies(each)}

    def changed_replies(self, series: Series) -> dict[int, list[Recheck]]:
        """By mainline position, the rechecks there that found an earlier commit to reply otherwise."""
        commits = {each.commit for each in self.rechecks.get(series, ()) if each.today}
        return {
            self.lineage.landing[commit]: [
                each for each in self.rechecks_at(series, commit).values() if each.today
            ]
            for commit in commits
            if commit in self.lineage.landing and not self.lineage.merged_by(commit)
        }

    def _still_applies(self, recheck: Recheck) -> bool:
        after, before = (self.recorded(recheck.series, commit) for commit in (recheck.commit, recheck.base))
        same_before = not recheck.recorded or (before and before.identity == recheck.recorded.identity)
        return (after.identity if after else "") == recheck.after and bool(same_before)

    def recorded(self, series: Series, commit: str) -> Choice | None:
        """From the latest timeline that has an answer there."""
        timelines = (t for t in self._timelines_of(series) if t.choice(commit, series.layer))
        return next((timeline.choice(commit, series.layer) for timeline in timelines), None)

    def is_unstable(self, series: Series) -> bool:
        """Whether the newest commit that was asked again gave different replies to one request."""
        order = self.lineage.order
        known = [each for each in reversed(self.rechecks.get(series, ())) if each.commit in order]
        newest = max(known, key=lambda each: order[each.commit], default=None)
        return bool(newest and newest.commit in newest.unstable)

    def rests_on_hidden_files(self, series: Series) -> bool:
        """Whether a runner's program has yet to show that it needs none of the files that it is not shown.

        Until it has run, an edit to such a file may be a change that its key knows nothing of.
        """
        choice, evidence = self.owners[series].choice(self.tip, series.layer), self.evidence
        if not (choice and isinstance(choice.program, RunnerProgram) and (key := choice.runnable)):
            return False
        fault = evidence.fault(series.layer, key)
        known_bad = fault and (fault.beyond_device or fault.wrong_output)
        return not (known_bad or evidence.is_right_on(self.testbed.id, series.layer, key))

    def is_vouched_for(self, finding: Finding) -> bool:
        """Whether its commit was read by something that asks nobody again, such as an earlier release."""
        return any(t.scope is finding.scope and finding.commit in t.vouched for t in self.timelines)

    @cached_property
    def unread(self) -> dict[Scope, set[str]]:
        """The commits that a search passed over."""
        return {t.scope: {c for c, each in t.snapshots.items() if each.unread} for t in self.timelines}

    @cached_property
    def judged_commits(self) -> int:
        return len(set[str]().union(*(each.covered for each in self.timelines)) & self.lineage.order.keys())

    @property
    def wholly_retired_why(self) -> str | None:
        """Why, if the device is, or every target that it times."""
        whys = [self.retired_why(each.scope.target) for each in self.current_timelines if each.scope.timed]
        return self.retired_why() or (whys[0] if whys and all(whys) else None)

    def retired_why(self, target: Target | None = None) -> str | None:
        """Of the device as a whole, or of a target on it."""
        targets = ("", target.key) if target else ("",)
        found = (e.why for e in self.retirements if e.device in ("", self.device) and e.target in targets)
        return next(found, None)
