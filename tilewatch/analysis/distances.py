"""How far a kernel is from one that it is held to, and which pairs are needed to tell."""

from dataclasses import dataclass, field

from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.line import Stop
from tilewatch.analysis.questions import Questions
from tilewatch.analysis.statistics import Estimate, Judgement
from tilewatch.choices import Series
from tilewatch.finding import HARMLESS, Finding

# A change of less than this part of the threshold is not worth pairs of its own.
NEGLIGIBLE = 0.2


@dataclass(eq=False)
class Level:
    """The fastest kernel since a loss, or since the line began."""

    best: Stop
    since: int  # the index of the stop at which the level began
    chosen: int  # and of the last that chose `best`
    causes: list[Finding] = field(default_factory=list)  # of the loss
    growing: bool = False  # that loss is a range, which the next stop may extend
    # By kernel, its time over that of `best`, from the pairs in between. They only decide what to measure.
    bounds: dict[str, Estimate] = field(default_factory=dict)

    @property
    def open(self) -> bool:
        return not all(finding.acceptances for finding in self.causes)

    def move_to(self, stop: Stop, index: int) -> None:
        self.best, self.chosen, self.bounds = stop, index, {}


class Distances:
    """For one series. It asks for one missing pair at a time, since each may make the next needless."""

    def __init__(self, history: DeviceHistory, series: Series, questions: Questions) -> None:
        self._history, self._series, self._questions = history, series, questions
        self.scope = history.owners[series].scope
        self.layer = self.scope.shapes[self.scope.columns[series.layer]]
        self.limit = 1 + history.evidence.threshold
        self._waiting = False

    def pair(self, before: Stop, after: Stop) -> Judgement | None:
        return self._history.judgement(self._series.layer, before.kernel, after.kernel, after.commit)

    def keeps_up(self, before: Stop, after: Stop) -> bool:
        """Whether the pairs on record show that `after` is no slower. It asks for none."""
        direct = self.pair(before, after)
        return before.kernel == after.kernel or bool(direct and direct.verdict in HARMLESS)

    def decided(self, before: Stop, after: Stop) -> Judgement | None:
        """Asks, if there is no verdict yet."""
        direct = self.pair(before, after)
        if direct and direct.decided:
            return direct
        if not self._waiting:
            self.ask(before, after)
        self._waiting |= not direct
        return None

    def on_testbed(self, before: Stop, after: Stop, age: int) -> Judgement | None:
        """From a testbed of that age or a newer one. Asks, if there is no verdict yet."""
        found = self._history.judgements(self._series.layer, before.kernel, after.kernel, age)
        if not found or not found[0].decided:
            self.ask(before, after)
        return found[0] if found else None

    def ask(self, before: Stop, after: Stop) -> None:
        if self._series not in self._history.removed:
            commit = self._history.lineage.mainline[after.position]
            self._questions.ask(self.scope, self.layer, commit, (before.kernel, after.kernel))

    def follow(self, levels: list[Level], previous: Stop, stop: Stop) -> None:
        step = self.pair(previous, stop)
        self._waiting |= not step and any(f.configs == (previous.kernel, stop.kernel) for f in stop.arrivals)
        for level in levels:
            known = _SAME if previous.kernel == level.best.kernel else level.bounds.get(previous.kernel)
            if direct := self.pair(level.best, stop):
                level.bounds[stop.kernel] = direct.estimate
            elif known and step:
                level.bounds.setdefault(stop.kernel, known.times(step.estimate))

    def holds(self, level: Level, stop: Stop) -> bool | None:
        """Whether the stop is within the threshold of the level, or faster. None if that is not known."""
        bounds = _SAME if stop.kernel == level.best.kernel else level.bounds.get(stop.kernel)
        direct = self.pair(level.best, stop)
        if bounds and not (direct and direct.decided):
            if bounds.high <= self.limit:
                return True
            if bounds.low > self.limit and not direct:
                return False
        direct = self.decided(level.best, stop)
        return direct.verdict != "regressed" if direct else None

    def beats(self, level: Level, stop: Stop) -> bool | None:
        """Whether a direct pair's whole interval shows the stop faster. None if one still might."""
        if stop.kernel == level.best.kernel:
            return False
        age = self._history.commit_ages.get(stop.commit, 0)
        # Only the first testbed to pair the two counts: a new driver elects nothing.
        found = self._history.judgements(self._series.layer, level.best.kernel, stop.kernel, age)
        if found and (
            found[0].decided or found[0].estimate.high < 1 or found[0].estimate.low * self.limit >= 1
        ):
            return found[0].estimate.high < 1
        bounds = level.bounds.get(stop.kernel)
        if bounds and bounds.ratio * self.limit**NEGLIGIBLE >= 1 and bounds.low * self.limit >= 1:
            return False
        self.decided(level.best, stop)
        return None


_SAME = Estimate(1.0, 1.0, 1.0)
