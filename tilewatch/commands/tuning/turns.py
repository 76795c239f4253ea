"""A search's piece of work: a few candidates of each of some layers, compiled and then timed on one card.

Times taken minutes apart, or on two cards, differ more than good programs do. So each candidate is timed in
turns with the layer's leader, and ranked by the ratio.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from tilewatch.crew.crew import Crew, Shift
from tilewatch.crew.measures import Measure
from tilewatch.crew.workshop import Workshop
from tilewatch.device.faults import KernelFault
from tilewatch.device.precompile import CompilePool
from tilewatch.device.worker import Worker
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.progress import Budget, Progress
from tilewatch.programs import Program
from tilewatch.workloads.layer import Layer

# (further samples, the ratio to the leader above which a candidate gets no more)
_HEATS = ((1, 2.0), (3, 1.2), (8, 1.03))
_FINAL_SAMPLES = 25
FINALISTS = 5
_FINALIST_WITHIN = 1.1


@dataclass(frozen=True)
class Attempt:
    program: Any  # a program of the task's space
    # For ranking within the layer, not for showing: the leader's seconds times the measured ratio to it.
    seconds: float | None
    fault: str = ""  # why there are no seconds


def seconds_of(attempt: Attempt) -> float:
    return attempt.seconds or math.inf


def ranked(attempts: Iterable[Attempt]) -> list[Attempt]:
    return sorted((attempt for attempt in attempts if attempt.seconds), key=seconds_of)


class Turn(NamedTuple):
    layer: Layer
    leaders: Sequence[Attempt]  # the best first
    programs: Sequence[Program]  # without any, the leaders hold a final


class CrewCards:
    """The cards of a command's crew, cut down to the limits of `device`."""

    def __init__(self, crew: Crew, device: DeviceInfo) -> None:
        self._crew, self.device, self.compilers, self.count = crew, device, crew.compilers, crew.cards

    def on_each(self, work: Callable[[], None]) -> None:
        self._crew.on_cards([Shift(work)] * self.count)

    def take(self, turns: Sequence[Turn], deadline: float | None) -> Iterable[tuple[int, Attempt]]:
        budget = Budget(deadline and deadline - time.monotonic())
        return self._crew.measure(_TakeTurns(self.device, turns), budget, Progress())


@dataclass(frozen=True)
class _TakeTurns(Measure[tuple[int, Attempt]]):
    device: DeviceInfo
    turns: Sequence[Turn]

    def do(self, workshop: Workshop, budget: Budget, progress: Progress) -> Iterator[tuple[int, Attempt]]:
        return OneCard(*workshop.searcher(self.device)).take(self.turns, budget.deadline())


class OneCard:
    count = 1

    def __init__(
        self, worker: Worker, pool: CompilePool, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._worker, self._pool, self._clock = worker, pool, clock
        self.device, self.compilers = worker.device, pool.size

    def on_each(self, work: Callable[[], None]) -> None:
        work()

    def take(self, turns: Sequence[Turn], deadline: float | None) -> Iterator[tuple[int, Attempt]]:
        def overdue() -> bool:
            return deadline is not None and self._clock() >= deadline

        self._pool.compile([(turn.layer, program) for turn in turns for program in turn.programs], deadline)
        for index, turn in enumerate(turns):
            try:
                for attempt in _Contest(self._worker, turn.layer, overdue).attempts(turn):
                    yield index, attempt
            except KernelFault as fault:
                # It may be the leader's. What stays untried is proposed again.
                yield index, Attempt(fault.program, None, fault.reason)


@dataclass(frozen=True)
class _Contest:
    worker: Worker
    layer: Layer
    overdue: Callable[[], bool]

    def attempts(self, turn: Turn) -> Iterator[Attempt]:
        leaders = turn.leaders
        for program in turn.programs:
            if not self.overdue() and (attempt := self._try(program, next(iter(leaders), None))):
                leaders = ranked([*leaders, attempt])
                yield attempt
        if not turn.programs and not self.overdue():
            yield from self._final(leaders)

    def _try(self, program: Program, leader: Attempt | None) -> Attempt | None:
        if leader is None:
            return Attempt(program, median(self.worker.time(self.layer, program, 3)))
        ratios: list[float] = []
        for count, worst in _HEATS:
            ratios += self._ratios([leader.program, program], count)[1]
            if median(ratios) > worst or self.overdue():
                break
        else:
            # Only new samples crown a leader: the heats let the lucky through.
            ratios = self._ratios([leader.program, program], _FINAL_SAMPLES)[1]
        # One that the deadline cut short has not earned the lead.
        if len(ratios) == _FINAL_SAMPLES or median(ratios) > 1:
            return Attempt(program, seconds_of(leader) * median(ratios))
        return None

    def _final(self, leaders: Sequence[Attempt]) -> Iterator[Attempt]:
        finalists = [
            each for each in leaders if seconds_of(each) <= seconds_of(leaders[0]) * _FINALIST_WITHIN
        ]
        if len(finalists) > 1:
            ratios = self._ratios([attempt.program for attempt in finalists], _FINAL_SAMPLES)
            for attempt, own in zip(finalists[1:], ratios[1:], strict=True):
                yield Attempt(attempt.program, seconds_of(finalists[0]) * median(own))

    def _ratios(self, programs: list[Program], count: int) -> list[list[float]]:
        """For each program, its samples over those of the first."""
        samples = self.worker.together(self.layer, programs, count)
        return [[sample[side] / sample[0] for sample in samples] for side in range(len(programs))]
