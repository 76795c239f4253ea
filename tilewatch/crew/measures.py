"""The pieces of work that take a whole card: compiling, timing kernels, and a paired run of each question."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from tilewatch.crew.workshop import Workshop
from tilewatch.device.faults import KernelFault
from tilewatch.device.precompile import precompile
from tilewatch.device.runner import QuestionKey
from tilewatch.device.worker import Worker
from tilewatch.model.measurements import Setup
from tilewatch.model.progress import Budget, Progress
from tilewatch.programs import Program
from tilewatch.workloads.layer import Layer

SAMPLES_PER_TIMING = 11
_PAIRS_PER_STEP = 8
_SECONDS_PER_STEP = 0.15
# Programs that took longer than this to load and sample are not loaded again in the same process.
_SECONDS_FOR_A_LOAD = 2.0

Result = TypeVar("Result")
Kernels = Sequence[tuple[Layer, Program]]
Pairs = Sequence[tuple[float, float]]
# By the keys of layer and program.
Setups = dict[tuple[str, str], Setup]


class Measure(ABC, Generic[Result]):
    """It writes no record, and may be done twice. It and its results can be pickled."""

    @abstractmethod
    def do(self, workshop: Workshop, budget: Budget, progress: Progress) -> Iterator[Result]:
        """Gives each result as it comes, and ends early with the budget."""


@dataclass(frozen=True)
class Compile(Measure[None]):
    """On all cores, before any of them is timed. Half of the remaining budget is left for timing."""

    kernels: Kernels

    def do(self, workshop: Workshop, budget: Budget, progress: Progress) -> Iterator[None]:
        workshop.end_search()
        progress.stage("Compiling", len(self.kernels))
        device, deadline = workshop.worker.device, budget.deadline(0.5)
        precompile(device, self.kernels, deadline, progress.advance, workshop.runner)
        yield from ()


class Timed(NamedTuple):
    samples: Sequence[float] | KernelFault
    setups: Setups


@dataclass(frozen=True)
class TimeKernels(Measure[Timed]):
    """Checks and times them in their order."""

    kernels: Kernels

    def do(self, workshop: Workshop, budget: Budget, progress: Progress) -> Iterator[Timed]:
        workshop.prepare([([kernel], None) for kernel in self.kernels], 1, budget, progress)
        for kernel in self.kernels:
            if budget.spent:
                return
            samples: Sequence[float] | KernelFault
            try:
                samples = workshop.worker.time(*kernel, SAMPLES_PER_TIMING)
            except KernelFault as fault:
                samples = fault
            yield Timed(samples, _setups(workshop.worker, [kernel]))


@dataclass(frozen=True)
class Rivals:
    """The two sides of a question."""

    kernels: Kernels

    def pairs(self, worker: Worker, count: int) -> Pairs:
        """Raises `KernelFault`."""
        (layer, before), (_, after) = self.kernels
        return worker.pairs(layer, before, after, count)


class Bout(NamedTuple):
    question: QuestionKey
    rivals: Rivals
    steps: int  # of pairs, at most


class Paired(NamedTuple):
    question: QuestionKey
    pairs: Pairs | KernelFault
    loads: int  # of both kernels; each gave an equal part of the pairs
    setups: Setups


@dataclass(frozen=True)
class TakePairs(Measure[Paired]):
    """One paired run for each bout, in processes that have served none of their questions."""

    bouts: Sequence[Bout]
    rounds: int  # that are likely to be needed, this one included

    def do(self, workshop: Workshop, budget: Budget, progress: Progress) -> Iterator[Paired]:
        workshop.prepare(
            [(bout.rivals.kernels, bout.question) for bout in self.bouts], self.rounds, budget, progress
        )
        failed: set[tuple[str, str]] = set()
        for question, rivals, steps in self.bouts:
            if budget.spent:
                return
            if failed.isdisjoint((layer.key, program.key) for layer, program in rivals.kernels):
                pairs: Pairs | KernelFault
                try:
                    pairs, loads = _sample(workshop, budget, rivals, steps)
                except KernelFault as fault:
                    pairs, loads = fault, 0
                    failed.update((layer.key, fault.program.key) for layer, _ in rivals.kernels)
                yield Paired(question, pairs, loads, _setups(workshop.worker, rivals.kernels))


def _sample(workshop: Workshop, budget: Budget, rivals: Rivals, steps: int) -> tuple[Pairs, int]:
    """The pairs of one process, and the number of loads that they come from.

    It takes few at first: a clear change needs no more, and another process tells more than another pair.
    """
    worker, started = workshop.worker, time.monotonic()
    pairs = [*rivals.pairs(worker, _PAIRS_PER_STEP)]
    reloads = workshop.runner.loads_vary and time.monotonic() - started < _SECONDS_FOR_A_LOAD
    end = (time.monotonic() if reloads else started) + steps * _SECONDS_PER_STEP
    for _ in range(steps - 1):
        if time.monotonic() > end or budget.spent:
            break
        for layer in dict.fromkeys(layer for layer, _ in rivals.kernels) if reloads else ():
            worker.unload(layer)
        pairs += rivals.pairs(worker, _PAIRS_PER_STEP)
    return pairs, len(pairs) // _PAIRS_PER_STEP if reloads else 1


def _setups(worker: Worker, kernels: Kernels) -> Setups:
    keys = ((layer.key, program.key) for layer, program in kernels)
    return {kernel: setup for kernel in keys if (setup := worker.setup(*kernel))}
