"""Takes pairs until each question has a verdict or the time ends."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import log, sqrt
from statistics import median

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.review import Review, review
from tilewatch.analysis.statistics import FEWEST_PROCESSES, MANY_PROCESSES, SMALL_CHANGE, Judgement, Threshold
from tilewatch.analysis.verdicts import Question
from tilewatch.crew.measures import Bout, Kernels, Paired, Rivals, TakePairs
from tilewatch.device.faults import KernelFault
from tilewatch.device.runner import QuestionKey
from tilewatch.model.measurements import PairedRun, Setup, Spread
from tilewatch.tracking.checking import bases_of_wrong_output
from tilewatch.tracking.rechecking import Edge, Rechecker
from tilewatch.tracking.session import Kernel, Session, rounded

# A batch is confirmed before the next begins, so that a budget leaves verdicts and not half-verdicts.
_QUESTIONS_PER_BATCH = 32
# A change that looks harmless gets more, since it only has to outlast the noise to be cleared.
_PROCESSES_PER_ATTEMPT, _PROCESSES_IF_HARMLESS = 16, 32
# A verdict with a wider interval than this gets more processes, up to that many. A large change
# is known well enough once its interval spans half of it, in log time.
_WIDE, _PROCESSES_IF_WIDE = 1.2, 8
# For each process that a question has had, the next one may take one more step.
_FEWEST_STEPS, _MOST_STEPS = 2, 8
# Some devices settle at one of a few speeds in each process. Three processes can agree on such a step by
# luck, so a small change needs more of them.
_PROCESSES_IF_SMALL = 5
# Where sampling tends to stop. A runner's processes are started together, up to the next of these.
_LIKELY_ENDS = (
    FEWEST_PROCESSES,
    _PROCESSES_IF_SMALL,
    _PROCESSES_IF_WIDE,
    MANY_PROCESSES,
    _PROCESSES_PER_ATTEMPT,
    _PROCESSES_IF_HARMLESS,
)
# With a budget, what is still unclear after everything else gets this many more attempts.
_FURTHER_ATTEMPTS = 10


class Pairer:
    """Answers a history's questions, and those that the answers raise, each once."""

    def __init__(
        self,
        session: Session,
        history: DeviceHistory,
        rechecker: Rechecker,
        wanted: Callable[[Question], bool] = lambda _: True,
    ) -> None:
        self._session, self._history, self._rechecker, self._wanted = session, history, rechecker, wanted
        self._attempted: set[tuple[str, ...]] = set()
        self._checked: set[Kernel] = set()
        self._review: Review | None = None

    def review(self) -> Review:
        """Of all that is known by now."""
        self._review = review(self._history, self._review)
        return self._review

    def settle(self) -> None:
        """Takes pairs while the budget lasts. Whoever they would blame is asked again in any case."""
        while True:
            done, budget = self.review(), self._session.budget
            questions = [q for q in done.questions if q.key not in self._attempted and self._wanted(q)]
            if questions and not budget.spent:
                answer(self._session, self._history.evidence, questions)
                self._attempted.update(() if budget.spent else (question.key for question in questions))
                continue
            bases = [k for k in bases_of_wrong_output(self._history, done.findings) if k not in self._checked]
            if bases and not budget.spent:
                self._session.time_kernels(self._history.evidence, bases)
                self._checked.update(() if budget.spent else bases)
                continue
            edges = (Edge(f.series, f.commit, f.base or "") for f in done.findings if f.awaits_recheck)
            if not self._rechecker.recheck(self._history, edges):
                return

    def use_remaining_budget(self) -> None:
        for _ in range(_FURTHER_ATTEMPTS if self._session.budget.to_be_used_up else 0):
            self._attempted.clear()
            self.settle()
            if not self._attempted:
                return


def answer(session: Session, evidence: Evidence, questions: Sequence[Question]) -> None:
    questions = [question for question in questions if session.can_pose(evidence, question.layer)]
    sampling = Sampling(session, evidence)

    def pair(batch: Sequence[Question]) -> None:
        sampling.run(session.grouped(batch, lambda question: (question.layer, question.after)))

    session.in_batches("Pairing changes", questions, sampling.kernels, pair, _QUESTIONS_PER_BATCH)


def sides_of(question: Question) -> tuple[str, str]:
    return question.before, question.after


def _is_enough(judgement: Judgement) -> bool:
    shown, processes = judgement.estimate, len(judgement.paired_runs)
    wide = shown.high > shown.low * max(_WIDE, sqrt(shown.ratio), sqrt(1 / shown.ratio))
    small = judgement.verdict != "equivalent" and abs(log(shown.ratio)) < log(SMALL_CHANGE)
    return judgement.settled and processes >= (_PROCESSES_IF_WIDE if wide else _PROCESSES_IF_SMALL * small)


def _steps_after(earlier: Sequence[PairedRun]) -> int:
    """A large change lacks only the fewest processes that a verdict needs, and not more pairs from each."""
    ratios = (median(new / old for old, new in taken.pairs) for taken in earlier)
    is_clear = len(earlier) < FEWEST_PROCESSES and all(abs(log(each)) > log(SMALL_CHANGE) for each in ratios)
    return _FEWEST_STEPS if is_clear else min(_FEWEST_STEPS + len(earlier), _MOST_STEPS)


@dataclass
class Sampling:
    """The one loop that takes pairs: a few for each open question, and then the same in a fresh process."""

    session: Session
    evidence: Evidence
    is_enough: Callable[[Judgement], bool] = _is_enough
    stores: bool = True  # or else the pairs go only to `evidence`
    likely_ends: Sequence[int] = _LIKELY_ENDS
    faults: dict[QuestionKey, KernelFault] = field(default_factory=dict)

    def run(self, questions: Sequence[Question]) -> None:
        """For one batch of `Session.in_batches`."""
        for processes in range(1, _PROCESSES_IF_HARMLESS + 1):
            if not questions:
                return
            end = min((each for each in self.likely_ends if each >= processes), default=processes)
            still_open = self._round([*filter(self._may_try, questions)], end - processes + 1)
            if processes >= _PROCESSES_PER_ATTEMPT:
                still_open = [*filter(self._looks_harmless, still_open)]
            self.session.progress.advance(len(questions) - len(still_open))
            questions = [] if self.session.budget.spent else still_open

    def kernels(self, question: Question) -> Kernels:
        return [(question.layer, self.session.program(key)) for key in sides_of(question)]

    def rivals(self, question: Question) -> Rivals:
        return Rivals(self.kernels(question))

    def _judgements(self, question: Question) -> list[Judgement]:
        """On this testbed, one for each of its thresholds."""
        kernels = self.session.testbed.id, question.layer.key, question.before, question.after
        thresholds = question.thresholds or [Threshold(self.evidence.threshold)]
        return [found for each in thresholds if (found := self.evidence.judgement_on(*kernels, each))]

    def _looks_harmless(self, question: Question) -> bool:
        return any(
            each.estimate.ratio <= 1 + each.threshold and not self.is_enough(each)
            for each in self._judgements(question)
        )

    def _may_try(self, question: Question) -> bool:
        return all(self.session.may_try(self.evidence, question.layer, key) for key in sides_of(question))

    def _round(self, questions: Sequence[Question], likely_rounds: int) -> list[Question]:
        """Samples in one more process. Returns those that are still open."""
        waiting, spread = {question.key: question for question in questions}, self.session.usual_spread()
        bouts = [Bout(key, self.rivals(each), self._steps(each)) for key, each in waiting.items()]
        for paired in self.session.measure(TakePairs(bouts, likely_rounds)):
            if self._closes(waiting[paired.question], paired, spread):
                del waiting[paired.question]
        return [*filter(self._may_try, waiting.values())]

    def _steps(self, question: Question) -> int:
        earlier = self.evidence.paired_runs(question.layer.key, *sides_of(question))
        return _steps_after([taken for taken in earlier if taken.testbed == self.session.testbed.id])

    def _closes(self, question: Question, paired: Paired, spread: Spread | None) -> bool:
        session, evidence, layer = self.session, self.evidence, question.layer
        testbed, programs = session.testbed, sides_of(question)
        session.setups |= paired.setups
        if isinstance(paired.pairs, KernelFault):
            self.faults[question.key] = paired.pairs
            if self.stores:
                session.record_fault(evidence, layer, paired.pairs)
            return True
        before, after = (paired.setups.get((layer.key, key), Setup()) for key in programs)
        taken = PairedRun(
            testbed.id,
            time.time(),
            layer.key,
            *programs,
            question.alpha,
            tuple((rounded(old), rounded(new)) for old, new in paired.pairs),
            sampling_version=2,
            on_cpu=testbed.device.kind == "cpu",
            loads=paired.loads,
            usual_spread=spread,
            picks=(before.picks, after.picks),
        )
        if self.stores:
            session.record(evidence, layer, taken)
        else:
            evidence.add(taken)
        return all(map(self.is_enough, self._judgements(question)))
