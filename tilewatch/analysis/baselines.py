"""Holds each kernel of the tip's first-parent line to the best before it, and only then assigns blame.

The walk keeps a stack of levels. A loss pushes one, so that the next loss is told apart from it, and winning
the speed back pops it. The baseline is the best kernel of the level beneath the oldest open loss.
"""

from collections.abc import Sequence
from math import prod

from tilewatch.analysis.accepted import Accepted
from tilewatch.analysis.blame import Blamer
from tilewatch.analysis.changes import Step
from tilewatch.analysis.distances import NEGLIGIBLE, Distances, Level
from tilewatch.analysis.environment import DriverLoss
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.line import Stop, stops_of
from tilewatch.analysis.questions import Questions
from tilewatch.analysis.recovery import author_of_fix
from tilewatch.choices import Series
from tilewatch.finding import UNDECIDED, Baseline, Finding, Reference


class BaselineWalk:
    """Marks the findings that were fixed, and adds one for each loss that they do not account for."""

    def __init__(
        self,
        history: DeviceHistory,
        series: Series,
        steps: Sequence[Finding],
        accepted: Accepted,
        questions: Questions,
    ) -> None:
        self.added: list[Finding] = []
        self.driver_losses: list[DriverLoss] = []
        self._history, self._series, self._steps, self._accepted = history, series, steps, accepted
        self._distances = Distances(history, series, questions)
        self._blamer = Blamer(history, self._distances, accepted)
        self._stops: list[Stop] = []  # those visited
        self._last_chosen: dict[str, int] = {}  # by kernel, the index of its last stop
        self._levels: list[Level] = []
        self._unfixed: list[tuple[int, Finding]] = []  # each with the index of its stop
        self._contenders: dict[str, Stop] = {}  # kernels that may yet prove faster than their level
        self._unsure = False  # the last stop may be slower than its level

    def run(self) -> Baseline | None:
        for stop in stops_of(self._history, self._series, self._steps):
            if not self._levels:
                self._stops.append(stop)
                self._levels.append(Level(stop, 0, 0))
            elif stop.carried:
                self._inherit(stop)
            else:
                self._check_driver(self._age(stop))
                self._visit(stop)
            self._last_chosen[self._stops[-1].kernel] = len(self._stops) - 1
        return self._conclude() if self._levels else None

    @property
    def _baseline_depth(self) -> int:
        return next((depth for depth, level in enumerate(self._levels) if level.open), len(self._levels)) - 1

    def _age(self, stop: Stop) -> int:
        return self._history.commit_ages.get(stop.commit, 0)

    def _visit(self, stop: Stop) -> None:
        previous, path = self._stops[-1], stop.path
        step = path[0] if len(path) == 1 and path[0].commit == stop.commit else None
        step = step if step and step.change_key.before == previous.kernel else None
        accepted = bool(path) and self._accepted.ends_with(path[-1])
        # An accepted change that starts at the previous kernel needs no pairs to be forgiven.
        forgiven = (
            accepted and path[0].change_key.before == previous.kernel and all(f.acceptances for f in path)
        )
        if forgiven or (step and step.verdict == "regressed"):
            self._keep_doubt()
        self._stops.append(stop)
        index = len(self._stops) - 1
        self._unfixed += [(index, f) for f in stop.arrivals if f.verdict in ("regressed", *UNDECIDED)]
        self._distances.follow(self._levels, previous, stop)
        if step and step.verdict == "regressed":
            self._push([step])
            return
        self._extend_range(stop, step)
        if not self._lifts_open_losses(previous, stop):
            self._place(stop, step)
        if (forgiven or (accepted and not self._unsure)) and self._levels[-1].best.kernel != stop.kernel:
            self._push([])

    def _place(self, stop: Stop, step: Finding | None) -> None:
        """On the lowest level that it holds, or else on a new one."""
        index, levels, distances = len(self._stops) - 1, self._levels, self._distances
        # A step's own doubt stands, since the kernel that it left may have been the best so far.
        keep = step if step and step.verdict in UNDECIDED else None
        earlier = self._last_chosen.get(stop.kernel, -1)
        if earlier >= 0 and [level for level in levels if level.since <= earlier][-1].chosen <= earlier:
            self._return_to(earlier, keep)
        held = next((level for level in levels if distances.holds(level, stop)), None)
        self._unsure = False
        if held:
            self._return_to(held.since, keep)
            held.chosen = index if stop.kernel == held.best.kernel else held.chosen
            self._elect(held, stop, index)
        elif direct := distances.decided(levels[-1].best, stop):
            self._lose(self._blamer.causes(self._trail(), direct, self._known()))
            levels[-1].growing = stop.replaces or step is not None
        else:
            self._unsure = True
            self._elect(levels[-1], stop, index)

    def _trail(self) -> list[Stop]:
        top = self._levels[-1]
        return [top.best, *self._stops[top.chosen + 1 :]]

    def _known(self) -> list[Finding]:
        """The findings that have landed so far."""
        lineage, position = self._history.lineage, self._stops[-1].position
        landed = [f for f in [*self._steps, *self.added] if lineage.landing[f.commit] <= position]
        return sorted(landed, key=lambda finding: lineage.order[finding.commit])

    def _elect(self, level: Level, stop: Stop, index: int) -> bool:
        faster = self._distances.beats(level, stop)
        if faster is None:
            self._contenders[stop.kernel] = stop
        elif faster:
            level.move_to(stop, index)
        return bool(faster)

    def _push(self, causes: list[Finding]) -> None:
        index = len(self._stops) - 1
        self._levels.append(Level(self._stops[-1], index, index, causes))
        self._unsure = False

    def _lose(self, causes: list[Finding]) -> None:
        stop, index, since = self._stops[-1], len(self._stops) - 1, self._levels[-1].chosen
        for finding in causes:
            if finding.fixed_by:
                finding.fixed_by, finding.undone_by = None, stop.commit
            elif not any(finding is step for step in stop.arrivals):
                self.added.append(finding)
            else:
                continue
            self._unfixed.append((index, finding))
        # The direct pair speaks for the steps that went unmeasured, and for those that a branch dropped.
        path = stop.path
        for at, finding in self._unfixed:
            if at > since and (
                finding.verdict == "unmeasured" or (at == index and finding not in (*path, *causes))
            ):
                self._fix(finding)
            elif at > since and finding.verdict in UNDECIDED:
                finding.acceptances = finding.acceptances or causes[-1].acceptances
        self._unfixed = [(at, finding) for at, finding in self._unfixed if not finding.fixed_by]
        self._push(causes)

    def _fix(self, finding: Finding) -> None:
        stop = self._stops[-1]
        finding.fixed_by = author_of_fix(self._history, finding, Step(stop.position, stop.choice))
        finding.undone_by = None

    def _return_to(self, index: int, keep: Finding | None = None) -> None:
        """The speed of that stop is back, so whatever came after it is fixed."""
        self._levels[:] = [level for level in self._levels if level.since <= index]
        for at, finding in self._unfixed:
            if at > index and finding is not keep:
                self._fix(finding)
        self._unfixed = [(at, finding) for at, finding in self._unfixed if not finding.fixed_by]

    def _extend_range(self, stop: Stop, step: Finding | None) -> None:
        """A run of small steps, or a rewritten range, is one finding at its last commit."""
        top = self._levels[-1]
        if not (top.growing and top.open and len(top.causes) == 1 and top.causes[0] in self.added):
            return
        creeps = (
            step
            and (step.time_ratio or 1) > self._distances.limit**NEGLIGIBLE
            and step.verdict == "equivalent"
        )
        if (creeps or stop.replaces) and self._distances.decided(self._levels[-2].best, stop):
            replaced = self._levels.pop().causes[0]
            self.added.remove(replaced)
            self._unfixed = [(at, finding) for at, finding in self._unfixed if finding is not replaced]

    def _lifts_open_losses(self, previous: Stop, stop: Stop) -> bool:
        """Whether the open losses are won back, while accepted ones that came after them remain."""
        distances, depth = self._distances, self._baseline_depth
        above = self._levels[depth + 1 :]
        kept = [level for level in above if level.causes and not level.open]
        gain = distances.pair(previous, stop)
        if not kept or not gain or gain.verdict != "improved" or distances.holds(self._levels[depth], stop):
            return False
        causes = [finding for level in kept for finding in level.causes]
        if not (direct := distances.decided(self._levels[depth].best, stop)):
            return False
        rest = direct.estimate.ratio / prod(finding.time_ratio or 1 for finding in causes)
        beneath = above[above.index(kept[0]) - 1]
        if rest > distances.limit:
            return False
        if distances.holds(beneath, stop) is not False:
            # That alone would spend the acceptances, unless the open losses are just what went.
            below = distances.decided(beneath.best, stop) if beneath.best.kernel != stop.kernel else None
            if not below or below.verdict != "improved" or rest * distances.limit < 1:
                return False
        self._unfixed = [(at, finding) for at, finding in self._unfixed if finding not in causes]
        self._return_to(above[0].since - 1)
        self._unfixed += [(len(self._stops) - 1, finding) for finding in causes]
        self._push(causes)
        return True

    def _inherit(self, stop: Stop) -> None:
        level = self._levels[self._baseline_depth]
        if level is not self._levels[-1]:
            self._elect(level, stop, level.chosen)
        elif self._elect(level, stop, len(self._stops)):
            self._stops.append(stop)
            self._unsure = False

    def _check_driver(self, age: int) -> None:
        """On a newer testbed, the kernel that was in use is paired again before any commit is judged."""
        last, top = self._stops[-1], self._levels[-1]
        if age >= self._age(last):
            return
        for level in self._levels:
            level.bounds.clear()
        if last.kernel != top.best.kernel and not self._unsure:
            again = self._distances.on_testbed(top.best, last, age)
            before = self._distances.pair(top.best, last)
            if again and again.verdict == "regressed" and not (before and before.verdict == "regressed"):
                scope, layer = self._distances.scope, self._distances.layer
                self.driver_losses.append(DriverLoss(scope.target, layer, top.best.commit, again))
                self._push([])

    def _keep_doubt(self) -> None:
        """Where the last stop may be a loss, something must say so."""
        if self._unsure and not any(
            not f.acceptances for at, f in self._unfixed if at > self._levels[-1].chosen
        ):
            self._doubt(self._trail())
        self._unsure = False

    def _doubt(self, trail: Sequence[Stop]) -> None:
        finding = self._blamer.spanning(trail, self._distances.pair(trail[0], trail[-1]))
        self.added.append(finding)
        self._unfixed.append((len(self._stops) - 1, finding))

    def _conclude(self) -> Baseline:
        """Pairs the tip with the baseline. Unless that shows no loss, something is open."""
        self._check_driver(0)
        tip, best = self._stops[-1], self._levels[self._baseline_depth].best
        self._keep_doubt()
        contenders = [stop for stop in self._contenders.values() if stop.kernel != best.kernel]
        others = [stop for stop in contenders if not self._distances.keeps_up(stop, tip)]
        if others and not tip.carried and all(finding.acceptances for _, finding in self._unfixed):
            self._doubt([others[-1], tip])
        waiting = tuple(Reference(stop.commit, stop.choice) for stop in contenders)
        line = self._history.line(self._series)
        if not line or line[-1].choice.runnable != tip.kernel:
            return Baseline(best.commit, best.choice, contenders=waiting)
        if best.kernel == tip.kernel:
            return Baseline(best.commit, best.choice, 1.0, contenders=waiting)
        if not (direct := self._distances.on_testbed(best, tip, 0) or self._distances.pair(best, tip)):
            return Baseline(best.commit, best.choice, contenders=waiting)
        return Baseline(best.commit, best.choice, direct.estimate.ratio, direct.estimate.interval, waiting)
