"""Takes pairs until each question has a verdict or the time ends."""

import time
from collections.abc import Callable, Sequence

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.ledger import Ledger
from tilewatch.analysis.questions import Question
from tilewatch.analysis.review import review
from tilewatch.analysis.statistics import fewest_pairs, judge
from tilewatch.config import config_from_key
from tilewatch.device.faults import KernelFault
from tilewatch.measurement import Round
from tilewatch.workflows.station import Station, rounded

# A batch is confirmed before the next begins, so that a budget leaves verdicts and not half-verdicts.
_QUESTIONS_PER_BATCH = 32
_PROCESSES_PER_ATTEMPT = 6
_ROUND_SECONDS = 2.0
_MOST_PAIRS = 400
# With a budget, what is still unclear after everything else gets this many more attempts.
_FURTHER_ATTEMPTS = 10


class Pairer:
    """Answers a ledger's questions, and those that the answers raise, each once."""

    def __init__(
        self, station: Station, ledger: Ledger, wanted: Callable[[Question], bool] | None = None
    ) -> None:
        self._station = station
        self._ledger = ledger
        self._wanted = wanted or (lambda _: True)
        self._attempted: set[tuple[str, ...]] = set()

    def settle(self) -> None:
        while not self._station.budget.spent:
            asked = review(self._ledger).questions
            questions = [q for q in asked if q.key not in self._attempted and self._wanted(q)]
            if not questions:
                return
            answer(self._station, self._ledger.evidence, questions)
            if not self._station.budget.spent:
                self._attempted.update(question.key for question in questions)

    def use_remaining_budget(self) -> None:
        for _ in range(_FURTHER_ATTEMPTS if self._station.budget.to_be_used_up else 0):
            self._attempted.clear()
            self.settle()
            if not self._attempted:
                return


def answer(station: Station, evidence: Evidence, questions: Sequence[Question]) -> None:
    for start in range(0, len(questions), _QUESTIONS_PER_BATCH):
        batch = list(questions[start : start + _QUESTIONS_PER_BATCH])
        kernels = {
            (q.layer.key, key): (q.layer, config_from_key(key)) for q in batch for key in (q.before, q.after)
        }
        station.compile(list(kernels.values()))
        station.progress.stage(
            f"Pairing changes {start + 1} to {start + len(batch)} of {len(questions)}", len(batch)
        )
        # A layer's questions stay together, since its buffers and reference are made once.
        layers = list(dict.fromkeys(question.layer.key for question in batch))
        batch.sort(key=lambda question: layers.index(question.layer.key))
        for _ in range(_PROCESSES_PER_ATTEMPT):
            batch = [question for question in batch if not _take_round(station, evidence, question)]
            if not batch:
                break
            if station.budget.spent:
                return
            station.worker.restart()


def _take_round(station: Station, evidence: Evidence, question: Question) -> bool:
    """Samples in the current process. Returns whether the question is closed."""
    layer, rig = question.layer, station.rig.id
    configs = (question.before, question.after)
    earlier = [taken for taken in evidence.rounds(layer.key, *configs) if taken.rig == rig]
    closed = any(evidence.fault(layer.key, config) for config in configs)
    pairs: list[tuple[float, float]] = []
    taken = None
    fewest = fewest_pairs(question.alpha)
    started = time.monotonic()
    while not closed and not station.budget.spent:
        try:
            count = max(len(pairs) // 4, 4) if pairs else fewest
            new = station.worker.pairs(layer, config_from_key(configs[0]), config_from_key(configs[1]), count)
        except KernelFault as fault:
            station.record_fault(evidence, layer, fault)
            closed, taken = True, None
            break
        pairs += [(rounded(before), rounded(after)) for before, after in new]
        taken = Round(rig, time.time(), layer.key, *configs, question.alpha, tuple(pairs))
        judgement = judge([*earlier, taken], evidence.threshold)
        closed = judgement.verdict != "inconclusive"
        overdue = time.monotonic() - started > _ROUND_SECONDS and len(pairs) >= 2 * fewest
        if judgement.needs_confirmation or overdue or len(pairs) >= _MOST_PAIRS:
            break
    if taken:
        station.record(evidence, taken)
    if closed:
        station.progress.advance()
    return closed
