"""A best-first search for each layer's fastest program, in batches that are compiled and then timed.

Times taken minutes apart differ more than good programs do. So each candidate is timed in turns with the
layer's leader, and ranked by the ratio.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import median
from typing import Any

from tilewatch.device.faults import KernelFault
from tilewatch.device.precompile import CompilePool
from tilewatch.device.worker import Worker
from tilewatch.programs import Program
from tilewatch.programs.config import ConfigSpace
from tilewatch.programs.program import Space
from tilewatch.workloads.layer import Layer

# Attempts without a real gain after which a layer is done, once its leader has no untried neighbour.
PATIENCE = 40
_REAL_GAIN = 1.02
# (further samples, the ratio to the leader above which a candidate gets no more)
_HEATS = ((1, 2.0), (3, 1.2), (8, 1.03))
_FINAL_SAMPLES = 25
_FINALISTS = 5
_FINALIST_WITHIN = 1.1
_KERNELS_PER_COMPILER = 2
_FEWEST_PER_TURN = 4


@dataclass(frozen=True)
class Attempt:
    program: Any  # a program of the task's space
    # For ranking within the layer, not for showing: the leader's seconds times the measured ratio to it.
    seconds: float | None
    fault: str = ""  # why there are no seconds


@dataclass(frozen=True)
class Task:
    layer: Layer
    # Normalized programs, all tried before any neighbour. The first is tried before all else.
    seeds: Sequence[Program] = ()
    # From an earlier search with this device, driver and kernels, oldest first.
    known: Sequence[Attempt] = ()
    space: Space = field(default_factory=ConfigSpace)


def search(
    worker: Worker,
    pool: CompilePool,
    tasks: Sequence[Task],
    on_attempt: Callable[[Layer, Attempt], None],
    deadline: float | None = None,
    patience: int = PATIENCE,
    clock: Callable[[], float] = time.monotonic,
) -> list[Attempt | None]:
    """The best attempt of each task; None if no program of it ran before the deadline.

    `on_attempt` hears of each attempt as it ends. It hears of finalists again, and the later attempt counts.
    """

    def overdue() -> bool:
        return deadline is not None and clock() >= deadline

    searches = [_LayerSearch(worker, task, on_attempt, patience, overdue) for task in tasks]
    # Those that an earlier search did not reach come first.
    waiting = deque(sorted(searches, key=lambda each: len(each.attempts)))
    while waiting and not overdue():
        batch = _next_batch(waiting, pool.size * _KERNELS_PER_COMPILER)
        pool.compile([(each.layer, program) for each, programs in batch for program in programs], deadline)
        for each, programs in batch:
            if each.take_turn(programs):
                waiting.append(each)
    return [next(iter(each.ranking()), None) for each in searches]


def _next_batch(waiting: deque["_LayerSearch"], size: int) -> list[tuple["_LayerSearch", list[Program]]]:
    """A few candidates from each of several layers, so that each turn builds on the results of the last."""
    share = max(_FEWEST_PER_TURN, math.ceil(size / len(waiting)))
    batch = []
    while waiting and size > 0:
        each = waiting.popleft()
        programs = each.propose(share)
        batch.append((each, programs))
        size -= len(programs)
    return batch


class _LayerSearch:
    def __init__(
        self,
        worker: Worker,
        task: Task,
        on_attempt: Callable[[Layer, Attempt], None],
        patience: int,
        overdue: Callable[[], bool],
    ) -> None:
        self.layer = task.layer
        self.attempts = {attempt.program: attempt for attempt in task.known}
        self._worker, self._seeds, self._on_attempt = worker, task.seeds, on_attempt
        self._space = task.space
        self._patience, self._overdue = patience, overdue
        self._surrounded: set[Program] = set()  # all their neighbours were tried
        self._needs_final = False

    def ranking(self) -> list[Attempt]:
        return sorted((attempt for attempt in self.attempts.values() if attempt.seconds), key=_seconds)

    def propose(self, count: int) -> list[Program]:
        taken = set(self.attempts)

        def untried() -> Iterator[Program]:
            for program in self._candidates():
                if program not in taken:
                    taken.add(program)
                    yield program

        return list(islice(untried(), count))

    def _candidates(self) -> Iterator[Program]:
        device = self._worker.device
        yield from (*self._seeds[:1], *self._space.starting_points(self.layer, device), *self._seeds[1:])
        ranking = self.ranking()
        # The neighbours of runners-up lead out of a local optimum.
        for attempt in ranking[:1] if self._is_stalled(ranking) else ranking:
            if attempt.program not in self._surrounded:
                around = self._space.neighbours(self.layer, attempt.program, device)
                if all(program in self.attempts for program in around):
                    self._surrounded.add(attempt.program)
                yield from around

    def _is_stalled(self, ranking: list[Attempt]) -> bool:
        good_enough = _seconds(ranking[0]) * _REAL_GAIN if ranking else math.inf
        since = (
            index for index, attempt in enumerate(self.attempts.values()) if _seconds(attempt) <= good_enough
        )
        return len(self.attempts) - next(since, 0) > self._patience

    def take_turn(self, programs: list[Program]) -> bool:
        """Times these, or with none the finalists. Returns whether there may be more to do."""
        if not programs and not self._needs_final:
            return False
        self._needs_final = bool(programs)
        try:
            for program in programs:
                if not self._overdue():
                    self._try(program)
            if not programs and not self._overdue():
                self._hold_final()
        except KernelFault as fault:
            # It may be the leader's. What stays untried is proposed again.
            self._record(Attempt(fault.program, None, fault.reason))
        return True

    def _try(self, program: Program) -> None:
        leader = next(iter(self.ranking()), None)
        if leader is None:
            self._record(Attempt(program, median(self._worker.time(self.layer, program, 3))))
            return
        ratios: list[float] = []
        for count, worst in _HEATS:
            ratios += self._ratios([leader.program, program], count)[1]
            if median(ratios) > worst or self._overdue():
                break
        else:
            # Only new samples crown a leader: the heats let the lucky through.
            ratios = self._ratios([leader.program, program], _FINAL_SAMPLES)[1]
        # One that the deadline cut short has not earned the lead.
        if len(ratios) == _FINAL_SAMPLES or median(ratios) > 1:
            self._record(Attempt(program, _seconds(leader) * median(ratios)))

    def _hold_final(self) -> None:
        ranking = self.ranking()[:_FINALISTS]
        finalists = [
            attempt for attempt in ranking if _seconds(attempt) <= _seconds(ranking[0]) * _FINALIST_WITHIN
        ]
        if len(finalists) > 1:
            ratios = self._ratios([attempt.program for attempt in finalists], _FINAL_SAMPLES)
            for attempt, own in zip(finalists[1:], ratios[1:], strict=True):
                self._record(Attempt(attempt.program, _seconds(finalists[0]) * median(own)))

    def _ratios(self, programs: list[Program], count: int) -> list[list[float]]:
        """For each program, its samples over those of the first."""
        samples = self._worker.together(self.layer, programs, count)
        return [[sample[side] / sample[0] for sample in samples] for side in range(len(programs))]

    def _record(self, attempt: Attempt) -> None:
        self.attempts[attempt.program] = attempt
        self._on_attempt(self.layer, attempt)


def _seconds(attempt: Attempt) -> float:
    return attempt.seconds or math.inf
