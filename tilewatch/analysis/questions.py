"""The measurements that findings still wait for."""

from dataclasses import dataclass

from tilewatch.analysis.ledger import Ledger
from tilewatch.analysis.statistics import COMMIT_ALPHA, Judgement
from tilewatch.choice import Series
from tilewatch.finding import Finding
from tilewatch.layer import Layer


@dataclass(slots=True)
class Question:
    """Is `after` slower than `before`?"""

    layer: Layer
    before: str
    after: str
    alpha: float
    recency: int  # of the newest commit that asks
    series: set[Series]

    @property
    def key(self) -> tuple[str, ...]:
        return (self.layer.key, *sorted((self.before, self.after)))


class Questions:
    """Looks comparisons up, and notes those that have no answer yet."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._open: dict[tuple[str, ...], Question] = {}

    def answer(self, finding: Finding, before: str, after: str, family: int = 1) -> Judgement | None:
        """What is known of two configs of the finding's layer. `family` comparisons share one error rate."""
        judgement = self._ledger.evidence.judgement(finding.series.layer, before, after)
        if not judgement or judgement.verdict == "inconclusive":
            self.ask(finding, before, after, family)
        return judgement

    def ask(self, finding: Finding, before: str, after: str, family: int = 1) -> None:
        ledger = self._ledger
        recency = ledger.lineage.order.get(finding.commit)
        if not finding.layer or not finding.scope.timed or recency is None:
            return
        if any(ledger.evidence.fault(finding.layer.key, config) for config in (before, after)):
            return
        new = Question(finding.layer, before, after, COMMIT_ALPHA / family, recency, set())
        question = self._open.setdefault(new.key, new)
        question.alpha = min(question.alpha, new.alpha)
        question.recency = max(question.recency, recency)
        question.series.add(finding.series)

    def newest_first(self) -> list[Question]:
        return sorted(self._open.values(), key=lambda question: -question.recency)
