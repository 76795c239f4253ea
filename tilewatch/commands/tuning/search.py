"""A best-first search for each layer's fastest program. It proposes candidates, and cards try them."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from tilewatch.commands.tuning.turns import FINALISTS, Attempt, Turn, ranked, seconds_of
from tilewatch.model.hardware import DeviceInfo
from tilewatch.programs import Program
from tilewatch.programs.config import ConfigSpace
from tilewatch.programs.program import Space
from tilewatch.workloads.layer import Layer

# Attempts without a real gain after which a layer is done, once its leader has no untried neighbour.
PATIENCE = 40
_REAL_GAIN = 1.02
_KERNELS_PER_COMPILER = 2
_FEWEST_PER_TURN = 4


@dataclass(frozen=True)
class Task:
    layer: Layer
    # Normalized programs, all tried before any neighbour. The first is tried before all else.
    seeds: Sequence[Program] = ()
    # From an earlier search with this device, driver and kernels, oldest first.
    known: Sequence[Attempt] = ()
    space: Space = field(default_factory=ConfigSpace)


class Cards(Protocol):
    @property
    def device(self) -> DeviceInfo: ...

    @property
    def compilers(self) -> int:
        """Of each card."""

    @property
    def count(self) -> int: ...

    def on_each(self, work: Callable[[], None]) -> None: ...

    def take(self, turns: Sequence[Turn], deadline: float | None) -> Iterable[tuple[int, Attempt]]:
        """On the card of the `work` that calls it. Each attempt comes with the index of its turn."""


def search(
    cards: Cards,
    tasks: Sequence[Task],
    on_attempt: Callable[[Layer, Attempt], None],
    deadline: float | None = None,
    patience: int = PATIENCE,
    clock: Callable[[], float] = time.monotonic,
) -> list[Attempt | None]:
    """The best attempt of each task; None if no program of it ran before the deadline.

    `on_attempt` hears of each attempt as it ends. It hears of finalists again, and the later attempt counts.
    """

    searches = [_LayerSearch(cards.device, task, patience) for task in tasks]
    # Those that an earlier search did not reach come first.
    waiting = deque(sorted(searches, key=lambda each: len(each.attempts)))

    def work() -> None:
        while waiting and (deadline is None or clock() < deadline):
            most_layers = max(1, sum(not each.is_over for each in searches) // cards.count)
            batch = _next_batch(waiting, cards.compilers * _KERNELS_PER_COMPILER, most_layers)
            for index, attempt in cards.take([turn for _, turn in batch], deadline) if batch else ():
                each = batch[index][0]
                each.attempts[attempt.program] = attempt
                on_attempt(each.layer, attempt)
            waiting.extend(each for each, _ in batch)

    cards.on_each(work)
    return [next(iter(each.ranking()), None) for each in searches]


def _next_batch(
    waiting: deque["_LayerSearch"], size: int, most_layers: int
) -> list[tuple["_LayerSearch", Turn]]:
    """A few candidates from each of several layers, so that each turn builds on the results of the last."""
    share = max(_FEWEST_PER_TURN, math.ceil(size / min(len(waiting), most_layers)))
    batch: list[tuple[_LayerSearch, Turn]] = []
    while waiting and size > 0 and len(batch) < most_layers:
        each = waiting.popleft()
        if turn := each.next_turn(share):
            batch.append((each, turn))
            size -= len(turn.programs)
    return batch


class _LayerSearch:
    def __init__(self, device: DeviceInfo, task: Task, patience: int) -> None:
        self.layer = task.layer
        self.attempts = {attempt.program: attempt for attempt in task.known}
        self._device, self._seeds, self._space, self._patience = device, task.seeds, task.space, patience
        self._surrounded: set[Program] = set()  # all their neighbours were tried
        self._needs_final = self.is_over = False

    def ranking(self) -> list[Attempt]:
        return ranked(self.attempts.values())

    def next_turn(self, count: int) -> Turn | None:
        """With that many candidates. Once there are none, one more is for the finalists."""
        programs = self._propose(count)
        self.is_over = not programs and not self._needs_final
        if self.is_over:
            return None
        self._needs_final = bool(programs)
        return Turn(self.layer, self.ranking()[:FINALISTS], programs)

    def _propose(self, count: int) -> list[Program]:
        taken = set(self.attempts)

        def untried() -> Iterator[Program]:
            for program in self._candidates():
                if program not in taken:
                    taken.add(program)
                    yield program

        return list(islice(untried(), count))

    def _candidates(self) -> Iterator[Program]:
        device = self._device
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
        good_enough = seconds_of(ranking[0]) * _REAL_GAIN if ranking else math.inf
        since = (
            index
            for index, attempt in enumerate(self.attempts.values())
            if seconds_of(attempt) <= good_enough
        )
        return len(self.attempts) - next(since, 0) > self._patience
