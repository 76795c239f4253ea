"""What counts as a cliff between two neighbouring sizes, and how one is confirmed."""

import random
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.statistics import Judgement
from tilewatch.analysis.verdicts import Question
from tilewatch.programs import Program
from tilewatch.tracking.pairing import Pairs, Sampling
from tilewatch.tracking.session import Session
from tilewatch.workloads.layer import Layer

SAMPLES = 3  # for one time of one size


class Side(NamedTuple):
    value: int
    layer: Layer
    seconds: float


@dataclass(frozen=True)
class Jump:
    """Two sizes, of which `slow` takes longer than the time of `fast` accounts for."""

    fast: Side
    slow: Side

    @classmethod
    def between(cls, first: Side, second: Side) -> "Jump":
        return max(cls(first, second), cls(second, first), key=lambda step: step.excess)

    @property
    def allowance(self) -> float:
        """More work may take longer in proportion. Less need not be quicker: a launch has a fixed cost."""
        return max(1, self.slow.layer.operations / self.fast.layer.operations)

    @property
    def excess(self) -> float:
        return self.slow.seconds / (self.fast.seconds * self.allowance)


class _Turns(Sampling):
    """Pairs two sizes. Each has buffers of its own, so they take turns sample by sample."""

    def __init__(self, session: Session, step: Jump, programs: tuple[Program, Program], size: float) -> None:
        super().__init__(session, Evidence(size), lambda shown: shown.decided or shown.rules_out_loss, False)
        self._step, self._kernels = step, [*zip((step.fast.layer, step.slow.layer), programs, strict=True)]

    def pairs(self, question: Question, count: int) -> Pairs:
        turns = ({side: self._seconds(side) for side in random.sample((0, 1), 2)} for _ in range(count))
        return [(turn[0] * self._step.allowance, turn[1]) for turn in turns]

    def _seconds(self, side: int) -> float:
        return median(self.session.worker.time(*self._kernels[side], SAMPLES))

    def unload(self, question: Question) -> None:
        for layer, _ in self._kernels:
            self.session.worker.unload(layer)


def confirm(
    session: Session, step: Jump, programs: tuple[Program, Program], size: float, alpha: float
) -> Judgement | None:
    """Judges the excess as a commit's change is judged. None if no pair could be taken.

    `programs` are those of the fast side and of the slow side.
    """
    turns, question = _Turns(session, step, programs, size), Question(step.slow.layer, "fast", "slow", alpha)
    turns.run([question])
    return turns.evidence.judgement(question.layer.key, question.before, question.after)
