"""The pairs that findings still wait for."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.statistics import COMMIT_ALPHA
from tilewatch.choices import Series
from tilewatch.layer import Layer


@dataclass(frozen=True, slots=True)
class Question:
    """Is `after` slower than `before`?"""

    layer: Layer
    before: str
    after: str
    alpha: float = COMMIT_ALPHA
    recency: int = 0  # of the newest commit that asks
    series: frozenset[Series] = frozenset()

    @property
    def key(self) -> tuple[str, ...]:
        return (self.layer.key, *sorted((self.before, self.after)))


def questions_about(
    history: DeviceHistory, series: Series, commit: str, configs: tuple[str, str], family: int = 1
) -> list[Question]:
    """One, or none if it cannot be answered or no longer matters. A `family` shares one error rate."""
    scope, recency = history.owners[series].scope, history.lineage.order.get(commit)
    if not scope.timed or recency is None or any(history.evidence.fault(series.layer, c) for c in configs):
        return []
    return [
        Question(scope.shape(series.layer), *configs, COMMIT_ALPHA / family, recency, frozenset([series]))
    ]


def merged(questions: Iterable[Question]) -> list[Question]:
    """One for every two programs, that of the newest commit first."""
    found: dict[tuple[str, ...], Question] = {}
    for new in questions:
        old = found.setdefault(new.key, new)
        if old is not new:
            alpha, recency = min(old.alpha, new.alpha), max(old.recency, new.recency)
            found[new.key] = replace(old, alpha=alpha, recency=recency, series=old.series | new.series)
    return sorted(found.values(), key=lambda question: -question.recency)
