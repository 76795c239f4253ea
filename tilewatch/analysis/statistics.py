"""From paired samples to a verdict, with intervals that cover the variation between processes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import exp, inf, lgamma, log, sqrt
from statistics import fmean, median, median_low
from typing import Literal, NamedTuple

from tilewatch.model.measurements import PairedRun, Spread

# The chance that an interval misses its true ratio. The changes that one commit is said to make share it.
COMMIT_ALPHA = 0.01
FEWEST_PROCESSES = 3
# From this many on, more processes narrow an interval only slowly.
MANY_PROCESSES = 12
# Of this many processes, the highest and the lowest count as no more extreme than their neighbours.
_PROCESSES_PER_OUTLIER = 8
# A device's usual spread is worth this many processes at most, so that a kernel's own can outweigh it.
_MOST_USUAL_WEIGHT = 6
# The largest change that a device is taken to make by itself, as by settling at another speed.
SMALL_CHANGE = 1.3
# A kernel that varies this many times as much as is usual on its device is judged by its own spread.
_ERRATIC = 2
# A CPU is shared, and stays in one state for seconds, so a few processes in a row often understate how much
# they vary. Their spread is pooled with that of two more, assumed to be this many times that of single pairs.
_ASSUMED_PROCESSES, _ASSUMED_OVER_PAIRS, _MOST_ASSUMED_SPREAD = 2, 6, 0.04
_QUARTILES_APART = 1.35  # in standard deviations of a normal distribution

Ruling = Literal["regressed", "improved", "equivalent", "inconclusive"]


class Threshold(NamedTuple):
    """What a change to one series must pass to count."""

    share: float  # of its time
    least_loss: float = 0.0  # seconds in each use

    def at(self, seconds: float) -> float:
        """As a share of that time."""
        return max(self.share, self.least_loss / seconds)


@dataclass(frozen=True, slots=True)
class Estimate:
    """A median time ratio, new over old. With too few pairs the interval is 0 to infinity."""

    ratio: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float] | None:
        return (self.low, self.high) if self.high < inf else None

    def times(self, other: "Estimate") -> "Estimate":
        return Estimate(self.ratio * other.ratio, self.low * other.low, self.high * other.high)


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Ruling
    estimate: Estimate
    paired_runs: tuple[PairedRun, ...]
    rules_out_loss: bool  # even an undecided one may, if its doubt is only about a gain
    threshold: float  # that it was held to, as a share of the time

    @property
    def decided(self) -> bool:
        return self.verdict != "inconclusive"

    @property
    def settled(self) -> bool:
        """Whether more pairs would be wasted."""
        return self.decided or (self.rules_out_loss and len(self.paired_runs) >= MANY_PROCESSES)

    @property
    def too_noisy(self) -> bool:
        """Whether it is undecided although many processes have taken pairs."""
        return len(self.paired_runs) >= MANY_PROCESSES and not self.decided and bool(self.estimate.interval)

    @property
    def testbed(self) -> str:
        return self.paired_runs[0].testbed

    @property
    def cards(self) -> list[str]:
        """Those of a cluster on which its pairs were taken."""
        return sorted({taken.card for taken in self.paired_runs} - {""})

    @property
    def before_seconds(self) -> float:
        return _seconds(self.paired_runs, 0)


def _seconds(paired_runs: Sequence[PairedRun], side: int) -> float:
    """Each process counts once, as in the ratio."""
    return median([median([pair[side] for pair in taken.pairs]) for taken in paired_runs])


def judge(paired_runs: Sequence[PairedRun], threshold: float, least_loss: float = 0.0) -> Judgement:
    """The verdict of all the processes that paired two kernels."""
    if least_loss:
        # Of the faster one's time, so that a gain counts exactly if its revert would.
        threshold = Threshold(threshold, least_loss).at(min(_seconds(paired_runs, side) for side in (0, 1)))
    alpha, last_word = min(taken.alpha for taken in paired_runs), len(paired_runs) >= MANY_PROCESSES
    shown = _between_processes(paired_runs, alpha)
    verdict = _side(shown, threshold, last_word=last_word)
    if verdict == "inconclusive" and alpha < COMMIT_ALPHA:
        # One false flag among a commit's layers is too many, so flags share the error rate. A commit is
        # clean only if every layer is, so each layer may be cleared at the whole rate.
        alone = _between_processes(paired_runs, COMMIT_ALPHA)
        if _side(alone, threshold, last_word=last_word) == "equivalent":
            shown, verdict = alone, "equivalent"
        elif alone.high <= 1 + threshold:
            shown = alone
    harmless = verdict in ("improved", "equivalent") or shown.high <= 1 + threshold
    return Judgement(verdict, shown, tuple(paired_runs), harmless, threshold)


def _side(shown: Estimate, threshold: float, *, last_word: bool) -> Ruling:
    limit = 1 + threshold
    # No number of pairs separates a ratio at the threshold from it, so a narrow interval's middle decides.
    narrow = shown.high <= shown.low * sqrt(limit)
    if last_word:
        # A wider interval that starts as high as such a narrow one is no less of a loss, and so for a gain.
        loss = shown.ratio > limit and shown.low > sqrt(limit)
        gain = shown.ratio < 1 / limit and shown.high < 1 / sqrt(limit)
        narrow = shown.high <= shown.low * limit or loss or gain
    low, high = (shown.ratio, shown.ratio) if narrow else (shown.low, shown.high)
    if low > limit:
        return "regressed"
    if high < 1 / limit:
        return "improved"
    return "equivalent" if 1 / limit <= low and high <= limit else "inconclusive"


def _between_processes(paired_runs: Sequence[PairedRun], alpha: float) -> Estimate:
    """Each process counts once, since its pairs share their memory and the machine's mood.

    This is the trimmed t interval (Tukey and McLaughlin, 1963). A few processes can agree by luck, so their
    spread is pooled with what is expected of the device, and the interval holds that of all the pairs.
    """
    values = sorted(map(_log_ratio, paired_runs))
    trimmed = len(values) // _PROCESSES_PER_OUTLIER
    kept = values[trimmed : len(values) - trimmed]
    if len(kept) < FEWEST_PROCESSES:
        return Estimate(exp(fmean(kept)), 0.0, inf)
    squares, freedom = _squares([*kept, *[kept[0], kept[-1]] * trimmed]), len(kept) - 1
    priors = [*_priors(paired_runs, sqrt(squares / freedom))] or [Spread(0, 0)]
    reach = max(
        _t_quantile(freedom + weight, alpha)
        * sqrt((squares + weight * deviation**2) / (len(kept) * (freedom + weight)))
        for deviation, weight in priors
    )
    middle, pooled = fmean(kept), estimate([pair for taken in paired_runs for pair in taken.pairs], alpha)
    return Estimate(exp(middle), min(exp(middle - reach), pooled.low), max(exp(middle + reach), pooled.high))


def _priors(paired_runs: Sequence[PairedRun], own_deviation: float) -> Iterator[Spread]:
    last = paired_runs[-1]
    if last.usual_spread and own_deviation <= _ERRATIC * last.usual_spread.deviation:
        yield last.usual_spread
    if last.on_cpu:
        of_pairs = median(_robust_deviation(_logs(taken)) for taken in paired_runs)
        yield Spread(min(_ASSUMED_OVER_PAIRS * of_pairs, _MOST_ASSUMED_SPREAD), _ASSUMED_PROCESSES)


def usual_spread(paired_runs: Iterable[PairedRun]) -> Spread | None:
    """Of one testbed's comparisons: the upper quartile of its layers, and never the most erratic of them."""
    values: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for taken in paired_runs:
        values[taken.layer, taken.before, taken.after].append(_log_ratio(taken))
    by_layer: dict[str, list[float]] = defaultdict(list)
    for (layer, _, _), each in values.items():
        # Kernels that are far apart stress other parts of a device, so their ratio varies more than most.
        if len(each) > 1 and abs(fmean(each)) < log(SMALL_CHANGE):
            by_layer[layer].append(sqrt(_squares(each) / (len(each) - 1)))
    # One of the comparisons may be the very one that is to be judged, which must not count twice.
    weight = min(sum(map(len, by_layer.values())) - 1, _MOST_USUAL_WEIGHT)
    if weight < 1:
        return None
    deviations = sorted(map(median_low, by_layer.values()))
    return Spread(round(deviations[min(3 * len(deviations) // 4, len(deviations) - 2)], 5), weight)


def _log_ratio(taken: PairedRun) -> float:
    """Of one process: the mean over its loads of each one's median."""
    logs, size = _logs(taken), len(taken.pairs) // taken.loads
    return fmean([median(logs[start : start + size]) for start in range(0, len(logs), size)])


def _logs(taken: PairedRun) -> list[float]:
    return [log(after / before) for before, after in taken.pairs]


def _squares(values: Sequence[float]) -> float:
    centre = fmean(values)
    return sum((value - centre) ** 2 for value in values)


def _robust_deviation(values: Sequence[float]) -> float:
    ordered, quarter = sorted(values), len(values) // 4
    return (ordered[-1 - quarter] - ordered[quarter]) / _QUARTILES_APART


@lru_cache(maxsize=4096)
def _t_quantile(freedom: int, alpha: float) -> float:
    from scipy.special import stdtrit  # slow to import, and most commands judge nothing

    return float(stdtrit(freedom, 1 - alpha / 2))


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


def estimate(pairs: Sequence[tuple[float, float]], alpha: float) -> Estimate:
    """The median ratio of these pairs, whichever processes they came from."""
    ratios = sorted([after / before for before, after in pairs])
    middle = sqrt(ratios[len(ratios) // 2] * ratios[(len(ratios) - 1) // 2])
    excluded = _excluded_per_side(len(ratios), alpha)
    return (
        Estimate(middle, ratios[excluded - 1], ratios[-excluded]) if excluded else Estimate(middle, 0.0, inf)
    )
