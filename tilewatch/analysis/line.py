"""The kernels that one series went through on the tip's first-parent line, and how far apart they are."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tilewatch.analysis.changes import steps_from
from tilewatch.analysis.finding import Finding, Yardstick
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.lineage import first_parents
from tilewatch.analysis.statistics import Estimate, Judgement
from tilewatch.model.acceptance import Acceptance
from tilewatch.programs.choices import Choice, Recheck, Series

# A change of less than this part of the threshold is not worth pairs of its own.
NEGLIGIBLE = 0.2


class _Bounds(NamedTuple):
    shown: Estimate
    limit: float


_SAME = _Bounds(Estimate(1.0, 1.0, 1.0), 1.0)


@dataclass(frozen=True, eq=False)
class Stop:
    """A mainline commit whose kernel runs on this device."""

    position: int
    commit: str
    choice: Choice
    arrivals: tuple[
        Finding, ...
    ] = ()  # the steps that reached the mainline since the last stop, oldest first
    rechecks: tuple[Recheck, ...] = ()  # of earlier commits, which by now gave other replies
    carried: bool = False  # it is a baseline that an earlier run handed over, and its commit may be lost
    replaces: bool = False  # it stands where that run had read something else

    @property
    def kernel(self) -> str:
        return self.choice.identity

    @cached_property
    def path(self) -> list[Finding]:
        """The arrivals that led to its kernel, without those that a branch or the merge took back."""
        kernel, path = self.kernel, []
        for finding in reversed(self.arrivals):
            if finding.program_keys and finding.program_keys[1] == kernel and finding.verdict != "broken":
                path.append(finding)
                kernel = finding.program_keys[0]
        kernels = [self.kernel, *(finding.change_key.before for finding in path)]
        return [path[index - 1] for index in reversed(_without_loops(kernels)[1:])]

    def follows(self, previous: "Stop") -> bool:
        """Whether its path starts at that kernel. A branch's may start at an older one."""
        return bool(self.path) and self.path[0].change_key.before == previous.kernel

    def step_from(self, previous: "Stop") -> Finding | None:
        """The finding of its own commit, if that alone leads from that kernel to its own."""
        alone = self.follows(previous) and len(self.path) == 1 and self.path[0].commit == self.commit
        return self.path[0] if alone else None


class Line:
    """Answers questions about one series from the pairs on record."""

    def __init__(
        self, history: DeviceHistory, series: Series, steps: Sequence[Finding], entries: Sequence[Acceptance]
    ) -> None:
        self.history, self.series, self.steps, self.entries = history, series, steps, entries
        self.scope = history.owners[series].scope
        self.layer = self.scope.shape(series.layer)
        self.stops = _stops(history, series, [step for step in steps if step.commit in history.lineage.order])
        self._index = {stop: index for index, stop in enumerate(self.stops)}

    def age(self, stop: Stop) -> int:
        """That of the testbed that first ran its commit. The newest testbed's is 0."""
        return self.history.age(stop.commit)

    def pair(self, before: Stop, after: Stop) -> Judgement | None:
        return self.history.judgement(self.series, before.kernel, after.kernel, after.commit)

    def first_pair(self, before: Stop, after: Stop, age: int) -> Judgement | None:
        """From the first testbed of that age or less that paired them."""
        return next(iter(self.history.judgements(self.series, before.kernel, after.kernel, age)), None)

    def ratio(self, before: Stop, after: Stop) -> float | None:
        """The one's time over the other's: from their newest pairs, or else along the steps between them."""
        if direct := self.first_pair(before, after, 0) or self.pair(before, after):
            return direct.estimate.ratio
        return bounds.shown.ratio if (bounds := self._bounds(before, after)) else None

    def holds(self, yardstick: Stop, stop: Stop) -> bool | None:
        """Whether the stop is within the threshold of the yardstick, or faster. None if that is not known."""
        direct = self.pair(yardstick, stop)
        if direct and (direct.decided or direct.rules_out_loss):
            return direct.rules_out_loss
        bounds = None if direct else self._bounds(yardstick, stop)
        if bounds and (bounds.shown.high <= bounds.limit or bounds.shown.low > bounds.limit):
            return bounds.shown.high <= bounds.limit
        return None

    def beats(self, yardstick: Stop, stop: Stop) -> bool | None:
        """Whether a direct pair's whole interval shows the stop faster. None if one still might."""
        # Only the first testbed to pair the two counts, so that a new driver moves no baseline.
        if direct := self.first_pair(yardstick, stop, self.age(stop)):
            shown = direct.estimate
            known = direct.decided or shown.high < 1 or shown.low * (1 + direct.threshold) >= 1
            return shown.high < 1 if known else None
        if not (bounds := self._bounds(yardstick, stop)):
            return None
        shown, limit = bounds
        return False if shown.ratio * limit**NEGLIGIBLE >= 1 and shown.low * limit >= 1 else None

    def _bounds(self, yardstick: Stop, stop: Stop) -> _Bounds | None:
        """The stop's time over the yardstick's, from the pairs of the stops between them."""
        bounds, series, kernel = _SAME, self.series, stop.kernel
        for index in reversed(range(self._index.get(stop, 0))):
            earlier = self.stops[index].kernel
            if kernel == yardstick.kernel:
                break
            if direct := self.history.judgement(series, yardstick.kernel, kernel, stop.commit):
                return self._back_over(direct, bounds)
            if earlier != kernel and not self.stops[index].carried:
                if not (step := self.history.judgement(series, earlier, kernel, stop.commit)):
                    return None
                bounds, kernel = self._back_over(step, bounds), earlier
        return bounds if kernel == yardstick.kernel else None

    def _back_over(self, earlier: Judgement, bounds: _Bounds) -> _Bounds:
        return _Bounds(bounds.shown.times(earlier.estimate), self.limit_after(earlier))

    def limit_after(self, start: Judgement | Finding) -> float:
        """The largest ratio to the time before it that is no loss."""
        threshold = self.history.thresholds[self.series]
        seconds = start.before_seconds if threshold.least_loss else None
        return 1 + (threshold.at(seconds) if seconds else threshold.share)

    def trail(self, yardstick: Stop, stop: Stop) -> list[Stop]:
        """The yardstick, and the stops from where its kernel was last chosen up to `stop`."""
        earlier = self.stops[: self._index[stop]]
        last = max((i for i, each in enumerate(earlier) if each.kernel == yardstick.kernel), default=-1)
        since = (each for each in earlier[last + 1 :] if each.position >= yardstick.position)
        return [yardstick, *(each for each in since if not each.carried), stop]

    def ends_accepted_change(self, stop: Stop) -> bool:
        """Whether its path ends with the last step that some acceptance covers."""
        last = stop.path[-1] if stop.path else None
        return bool(last and any(self._last_accepted[entry] is last for entry in last.acceptances))

    @cached_property
    def _last_accepted(self) -> dict[Acceptance, Finding]:
        return {entry: step for step in self.steps for entry in step.acceptances}


def steps_along(trail: Sequence[Stop]) -> list[Finding]:
    """The findings that led along a trail, without its detours."""
    kept = _without_loops([stop.kernel for stop in trail])
    return [finding for index in kept[1:] for finding in trail[index].path]


def _without_loops(kernels: Sequence[str]) -> list[int]:
    """The indices that are left when every return to an earlier kernel cuts out the detour."""
    kept: dict[str, int] = {}
    for index, kernel in enumerate(kernels):
        while kernel in kept and next(reversed(kept)) != kernel:
            kept.popitem()
        kept.setdefault(kernel, index)
    return list(kept.values())


def _stops(history: DeviceHistory, series: Series, findings: Sequence[Finding]) -> list[Stop]:
    lineage, steps = history.lineage, history.line(series)
    landed: dict[int, list[Finding]] = defaultdict(list)
    for finding in findings:
        landed[lineage.landing[finding.commit]].append(finding)
    rechecked = history.changed_replies(series)
    carried = [*_carried_over(history, series)]
    positions = {*landed, *rechecked, *(step.position for step in steps), *(start for _, start, _ in carried)}
    stops: list[Stop] = []
    arrivals: tuple[Finding, ...] = ()
    rechecks: tuple[Recheck, ...] = ()
    for position in sorted(positions):
        stops += [Stop(position, *kept, carried=True) for kept, start, _ in carried if start == position]
        arrivals, rechecks = (*arrivals, *landed[position]), (*rechecks, *rechecked.get(position, ()))
        later = steps_from(steps, position)
        if not later or later[0].position > position or not history.runs(series, later[0].choice):
            continue
        stop = Stop(position, lineage.mainline[position], later[0].choice, arrivals, rechecks)
        if ends := [end for _, start, end in carried if start <= position <= end]:
            # If no commit made this choice here, the last one that has it answers for it.
            last = position if arrivals else min([*ends, *(step.position - 1 for step in later[1:2])])
            stop = replace(stop, commit=lineage.mainline[last], replaces=True)
        # A gate starts at the last working commit before its range, or at a base that it may not skip.
        from_failing = stop.path and stop.path[0].before and not history.runs(series, stop.path[0].before)
        if not history.reports_inherited and (
            from_failing or stop.commit not in history.owners[series].covered
        ):
            stops.clear()
        stops += [stop] if stops else _first_stops(stop)
        arrivals, rechecks = (), ()
    return stops


def _first_stops(stop: Stop) -> list[Stop]:
    """If the mainline's first kernel came by steps, such as a branch's, the line starts before them."""
    path = stop.path
    if not path or not path[0].base or not path[0].before:
        return [stop]
    between = [Stop(stop.position, step.commit, step.after, (step,)) for step in path[:-1] if step.after]
    rest = tuple(step for step in stop.arrivals if all(step is not other for other in path[:-1]))
    return [Stop(stop.position, path[0].base, path[0].before), *between, replace(stop, arrivals=rest)]


def _carried_over(history: DeviceHistory, series: Series) -> Iterator[tuple[Yardstick, int, int]]:
    """Each baseline that was handed over, with the first and last position that replaced its history."""
    lineage, steps = history.lineage, history.line(series) if history.handovers else []
    for handover in history.handovers:
        end = lineage.landing.get(handover.new_tip)
        if end is None or lineage.mainline[end] != handover.new_tip:
            continue
        for kept in handover.baselines.get(series, ()):
            line = first_parents(history.commits, kept.commit)
            start = next((lineage.landing[c] + (c != kept.commit) for c in line if c in lineage.landing), 0)
            start = min(start, end)
            since = (step.choice for step in steps_from(steps, start) if step.position <= end)
            chosen_anyway = any(
                c.runnable and kept.choice.identity in history.names_of(series, c) for c in since
            )
            if not chosen_anyway and not history.defect(
                history.owners[series].scope.shape(series.layer), kept.choice
            ):
                yield kept, start, end
