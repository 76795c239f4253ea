"""From paired samples to a verdict, with intervals that stay valid however often one looks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from math import inf, lgamma, log, sqrt
from statistics import median
from typing import Literal

from tilewatch.measurement import Round

# The chance that any interval of one commit misses its true ratio.
COMMIT_ALPHA = 0.01

Outcome = Literal["regressed", "improved", "equivalent", "inconclusive"]


@dataclass(frozen=True, slots=True)
class Estimate:
    """A median time ratio, new over old. With too few pairs the interval is 0 to infinity."""

    ratio: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float] | None:
        return (self.low, self.high) if self.high < inf else None


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Outcome
    estimate: Estimate
    rounds: tuple[Round, ...]
    # The pairs show a change, but from one process only.
    needs_confirmation: bool

    @property
    def rig(self) -> str:
        return self.rounds[0].rig

    @property
    def before_seconds(self) -> float:
        return median([before for before, _ in self.rounds[-1].pairs])


@lru_cache(maxsize=4096)
def _excluded_per_side(pairs: int, alpha: float) -> int:
    """How many of the smallest values the true median is shown to reach.

    The number of values below the true median is binomial(n, 1/2). Its likelihood ratio under a uniform
    prior, 2^n / ((n + 1) C(n, k)), is a martingale, so by Ville's inequality it ever reaches 1 / alpha with
    probability alpha at most. This is Robbins's (1970) mixture method; it assumes no distribution of noise.
    """
    below = 0
    base = pairs * log(2) - lgamma(pairs + 2) + log(alpha)
    while 2 * below < pairs and base + lgamma(below + 1) + lgamma(pairs - below + 1) >= 0:
        below += 1
    return below


def fewest_pairs(alpha: float) -> int:
    """With fewer, no interval is bounded."""
    return next(pairs for pairs in count(1) if _excluded_per_side(pairs, alpha))


def estimate(pairs: Sequence[tuple[float, float]], alpha: float) -> Estimate:
    ratios = sorted([after / before for before, after in pairs])
    middle = sqrt(ratios[len(ratios) // 2] * ratios[(len(ratios) - 1) // 2])
    excluded = _excluded_per_side(len(ratios), alpha)
    return (
        Estimate(middle, ratios[excluded - 1], ratios[-excluded]) if excluded else Estimate(middle, 0.0, inf)
    )


def _side(shown: Estimate, threshold: float) -> Outcome:
    limit = 1 + threshold
    # No number of pairs separates a ratio at the threshold from it, so a narrow interval's median decides.
    narrow = shown.high <= shown.low * sqrt(limit)
    low, high = (shown.ratio, shown.ratio) if narrow else (shown.low, shown.high)
    if low > limit:
        return "regressed"
    if high < 1 / limit:
        return "improved"
    return "equivalent" if 1 / limit <= low and high <= limit else "inconclusive"


def _agrees(shown: Estimate, outcome: Outcome, threshold: float) -> bool:
    if outcome == "regressed":
        return shown.ratio > 1 + threshold and shown.low > 1
    return shown.ratio < 1 / (1 + threshold) and shown.high < 1


def judge(rounds: Sequence[Round], threshold: float) -> Judgement:
    """The verdict of all pairs together. A change counts only if two processes each show it."""
    alpha = min(taken.alpha for taken in rounds)
    pooled = estimate([pair for taken in rounds for pair in taken.pairs], alpha)
    outcome = _side(pooled, threshold)
    if outcome in ("regressed", "improved"):
        agreeing = [_agrees(estimate(taken.pairs, alpha), outcome, threshold) for taken in rounds]
        if sum(agreeing) < 2:
            return Judgement("inconclusive", pooled, tuple(rounds), needs_confirmation=agreeing[-1])
    return Judgement(outcome, pooled, tuple(rounds), needs_confirmation=False)
