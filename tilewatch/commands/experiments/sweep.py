"""`tilewatch sweep`: throughput along one axis, where the choice changes, and the cliffs."""

import random
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from tilewatch.analysis.conditions import Reading, cache_of, reading_notes
from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.statistics import COMMIT_ALPHA, Judgement
from tilewatch.analysis.verdicts import Question
from tilewatch.analysis.wording import counted
from tilewatch.commands.experiments.asking import Experiment, Written
from tilewatch.commands.experiments.axis import Axis, by_worth, spread
from tilewatch.commands.experiments.curve import Cliff, Curve, Jump, Point, Side, difference
from tilewatch.commands.experiments.swept_layers import SweptLayers
from tilewatch.commands.experiments.timing import OUT_OF_TIME, pair_with_first, why_untimed
from tilewatch.commands.probe import change_between
from tilewatch.crew.measures import Pairs, Rivals
from tilewatch.device.faults import KernelFault
from tilewatch.device.worker import Worker
from tilewatch.model.errors import TilewatchError
from tilewatch.model.measurements import Setup
from tilewatch.model.progress import Budget, Progress
from tilewatch.programs import Program
from tilewatch.programs.choices import Choice
from tilewatch.tracking.pairing import Sampling
from tilewatch.tracking.project import Project
from tilewatch.tracking.session import Session, open_session

_SAMPLES = 3  # for one time of one size
_MOST_STEPS = 8  # that are followed up
_ROUNDS = 8
_SECONDS_PER_VALUE = 0.15  # after which no further round starts


@dataclass(frozen=True)
class SweepRequest:
    axis: Axis
    points: int  # how many values to time at first
    cliff: float  # the smallest excess of time that counts
    written: Sequence[Written] = ()  # at most one, which stands in for the rule's choices

    def __post_init__(self) -> None:
        if self.points < 2:
            raise TilewatchError(f"--points is {self.points}; give the number of values to time, at least 2")
        if len(self.written) > 1:
            raise TilewatchError("a sweep follows one choice; give --config or --params, not both")


def sweep(
    project: Project,
    name: str,
    request: SweepRequest,
    revision: str | None,
    budget: Budget,
    progress: Progress,
) -> Curve:
    with open_session(project, budget, progress, to_disk=False) as session:
        experiment = Experiment(project, name, revision, session.testbed)
        return _Sweep(session, experiment, request).run(request.points)


class _Sweep:
    def __init__(self, session: Session, experiment: Experiment, request: SweepRequest) -> None:
        self._session, self._experiment = session, experiment
        self._axis, self._size = request.axis.name, request.cliff
        self._written = request.written[0] if request.written else None
        self._layers = SweptLayers(session, experiment.layer, request.axis)
        self._total = len(request.axis.values)
        self._notes: list[str] = []
        self._choices: dict[int, Choice] = {}
        self._evidence = Evidence(request.cliff)
        self._wanted: set[int] = set()
        self._seconds: dict[int, float] = {}

    def run(self, most: int) -> Curve:
        session, values = self._session, self._layers.values
        # Each value of an op takes a program, and only those that the op accepts are asked about.
        if not self._layers.runs_an_op:
            self._ask(sorted(by_worth(values, [], most)[:most]))
            self._ask([] if self._experiment.costly else values)
        with session.budget.only(0.7):
            for batch in self._layers.batches(by_worth(values, self._changes(), most), most):
                self._ask(batch)
                session.compile(
                    [(self._layers[value], self._program(value)) for value in self._runnable(batch)]
                )
                for _ in range(2):
                    session.worker.restart()
                    session.progress.stage("Timing", len(batch))
                    self._time(batch, session.progress)
            ran_out = session.budget.spent and len(self._choices) < min(most, len(self._layers.values))
        cliffs = self._cliffs()
        points = self._points()
        if ran_out := ran_out or session.budget.spent:
            self._notes.append("The budget ended the sweep, so there may be more cliffs.")
        failed = any(point.problem and not point.choice.unsupported for point in points)
        complete = bool(self._seconds) and not failed and not ran_out
        testbed = session.testbed
        readings = [
            Reading(f"{self._axis}={value}", seconds, testbed, self._setup(value))
            for value, seconds in sorted(self._seconds.items())
        ]
        notes = [self._coverage(points), *self._layers.notes, *self._notes, *reading_notes(testbed, readings)]
        return Curve(
            self._experiment, self._axis, points, cliffs, notes, complete, cache_of(testbed, readings)
        )

    def _ask(self, values: Sequence[int]) -> None:
        if new := {value: self._layers[value] for value in values if value not in self._choices}:
            self._session.progress.stage("Asking the heuristics", len(new))
            for (value, layer), chosen in zip(
                new.items(), self._experiment.choices([*new.values()]), strict=True
            ):
                self._choices[value] = (
                    self._experiment.written(layer, chosen, self._written) if self._written else chosen
                )
                self._session.progress.advance()

    def _changes(self) -> list[int]:
        """Values whose choice differs from the previous one's. Large changes come first, repeats last."""
        ranks: dict[int, tuple[int, float]] = {}
        seen: dict[frozenset[str], int] = {}
        for low, high in pairwise(self._layers.values):
            before, after = self._choices.get(low), self._choices.get(high)
            if before and after and (change := difference(before, after)):
                either_way = frozenset((change, difference(after, before)))
                seen[either_way] = seen.get(either_way, 0) + 1
                ranks[high] = seen[either_way], -sum(map(abs, change_between(before, after).values()))
        return sorted(ranks, key=ranks.__getitem__)

    def _program(self, value: int) -> Program:
        return self._session.program(self._choices[value].identity)

    def _setup(self, value: int) -> Setup:
        return self._session.worker.setup(self._layers[value].key, self._choices[value].identity) or Setup()

    def _problem(self, value: int) -> str | None:
        return why_untimed(self._evidence, self._layers[value], self._choices[value])

    def _runnable(self, values: Iterable[int]) -> list[int]:
        return [value for value in values if not self._problem(value)]

    def _sample(self, value: int) -> float | None:
        """None if the kernel fails or the budget is spent. Noise only adds time, so the least is kept."""
        self._wanted.add(value)
        if self._problem(value) or self._session.budget.spent:
            return None
        try:
            seconds = median(self._session.worker.time(self._layers[value], self._program(value), _SAMPLES))
        except KernelFault as fault:
            self._session.record_fault(self._evidence, self._layers[value], fault)
            self._seconds.pop(value, None)
            return None
        self._seconds[value] = min(seconds, self._seconds.get(value, seconds))
        return seconds

    def _time(self, values: Sequence[int], progress: Progress | None = None) -> dict[int, float]:
        """In rounds, so that all the values meet the same quiet moments. Returns each one's least time."""
        rounds: list[dict[int, float | None]] = [{}]
        for value in values:
            rounds[0][value] = self._sample(value)
            if progress:
                progress.advance()
        started = time.monotonic()
        while len(rounds) < _ROUNDS and time.monotonic() - started < _SECONDS_PER_VALUE * len(values):
            rounds.append({value: self._sample(value) for value in values})
        times = {
            value: [seconds for each in rounds if (seconds := each[value])]
            for value in self._runnable(values)
        }
        return {value: min(taken) for value, taken in times.items() if taken}

    def _steps(self, seconds: Mapping[int, float]) -> list[Jump]:
        """Those between successive values that are steep enough, the steepest first."""
        sides = [Side(value, self._layers[value], seconds[value]) for value in sorted(seconds)]
        steps = [step for both in pairwise(sides) if (step := Jump.between(*both)).excess > 1 + self._size]
        return sorted(steps, key=lambda step: -step.excess)

    def _cliffs(self) -> list[Cliff]:
        steps = self._steps(self._seconds)
        self._session.progress.stage("Following up steps", min(len(steps), _MOST_STEPS))
        cliffs = []
        for step in steps[:_MOST_STEPS]:
            if (narrow := self._narrowed(step)) and (cliff := self._confirmed(narrow)):
                cliffs.append(cliff)
        if rest := steps[_MOST_STEPS:]:
            listed = ", ".join(map(self._between, rest))
            self._notes.append(f"Not followed up, {counted(len(rest), 'more step')}: {listed}.")
        return sorted(cliffs, key=lambda cliff: -cliff.excess.ratio)

    def _narrowed(self, step: Jump) -> Jump | None:
        """Halves a step until its sides are neighbours. Noise or a gentle slope fades on the way."""
        low, high = sorted((step.fast.value, step.slow.value))
        if not (inside := self._inside(low, high)):
            return step
        self._layers.make_room()
        middle = next(self._layers.usable([inside[len(inside) // 2], *spread(inside)], 1), None)
        if middle is None:
            if not self._inside(low, high):  # the op refuses them all
                return step
            self._notes.append(f"Could not narrow down a step {self._between(step)} in the time.")
            return None
        self._ask([middle])
        seconds = self._time([low, middle, high])
        if middle not in seconds:
            self._notes.append(f"Could not narrow down a step {self._between(step)}: {middle} has no time.")
            return None
        return next(map(self._narrowed, self._steps(seconds)), None)

    def _inside(self, low: int, high: int) -> list[int]:
        return [value for value in self._layers.values if low < value < high]

    def _confirmed(self, step: Jump) -> Cliff | None:
        programs = self._program(step.fast.value), self._program(step.slow.value)
        judgement = _confirm(self._session, step, programs, self._size, COMMIT_ALPHA / _MOST_STEPS)
        if not judgement or judgement.verdict != "regressed":
            if not judgement or judgement.estimate.ratio > 1 + self._size:
                self._notes.append(f"Could not confirm a step {self._between(step)}.")
            return None
        fast, slow = self._choices[step.fast.value], self._choices[step.slow.value]
        change, borrowed = difference(fast, slow), None
        if change:
            choices = {"own": slow, "borrowed": self._experiment.borrowed(step.slow.layer, fast)}
            borrowed = pair_with_first(self._session, step.slow.layer, choices)[1]
        sides = (side._replace(seconds=self._seconds[side.value]) for side in (step.fast, step.slow))
        return Cliff(Jump(*sides), judgement.estimate, change, borrowed)

    def _between(self, step: Jump) -> str:
        return f"from {self._axis}={step.fast.value} to {step.slow.value}"

    def _points(self) -> list[Point]:
        points: list[Point] = []
        for value, choice in sorted(self._choices.items()):
            layer, seconds, problem = self._layers[value], self._seconds.get(value), self._problem(value)
            if value in self._wanted and not seconds:
                problem = problem or OUT_OF_TIME
            change = difference(points[-1].choice, choice) if points else ""
            points.append(Point(value, layer, choice, change, seconds, problem))
        return points

    def _coverage(self, points: Sequence[Point]) -> str:
        timed = sum(bool(point.seconds) for point in points)
        changes = [(before, point) for before, point in pairwise(points) if point.change]
        both = sum(bool(before.seconds and point.seconds) for before, point in changes)
        return (
            f"Asked about {len(points):,} of {self._total:,} values, and timed {timed:,}. "
            f"The choice changes {counted(len(changes), 'time')}"
            f"{f', and both sides were timed for {both:,}' if both < len(changes) else ''}."
        )


@dataclass(frozen=True)
class _Sizes(Rivals):
    """Each has buffers of its own, so they take turns sample by sample."""

    allowance: float

    def pairs(self, worker: Worker, count: int) -> Pairs:
        def seconds(side: int) -> float:
            return median(worker.time(*self.kernels[side], _SAMPLES))

        turns = ({side: seconds(side) for side in random.sample((0, 1), 2)} for _ in range(count))
        return [(turn[0] * self.allowance, turn[1]) for turn in turns]


class _Turns(Sampling):
    """Pairs two sizes."""

    def __init__(self, session: Session, step: Jump, programs: tuple[Program, Program], size: float) -> None:
        super().__init__(session, Evidence(size), lambda shown: shown.decided or shown.rules_out_loss, False)
        self._sizes = _Sizes(
            [*zip((step.fast.layer, step.slow.layer), programs, strict=True)], step.allowance
        )

    def rivals(self, question: Question) -> Rivals:
        return self._sizes


def _confirm(
    session: Session, step: Jump, programs: tuple[Program, Program], size: float, alpha: float
) -> Judgement | None:
    """Judges the excess as a commit's change is judged. None if no pair could be taken.

    `programs` are those of the fast side and of the slow side.
    """
    turns, question = _Turns(session, step, programs, size), Question(step.slow.layer, "fast", "slow", alpha)
    turns.run([question])
    return turns.evidence.judgement(question.layer.key, question.before, question.after)
