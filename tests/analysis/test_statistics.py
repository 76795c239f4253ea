import random
from math import comb, inf

import pytest

from tilewatch.analysis.statistics import estimate, judge
from tilewatch.measurement import Round


def pairs(ratio, count, noise=0.0, seed=0):
    draw = random.Random(seed)
    return tuple((1.0, ratio * draw.lognormvariate(0, noise)) for _ in range(count))


def verdict(*rounds):
    return judge([Round("rig", 0, "layer", "a", "b", 0.01, taken) for taken in rounds], 0.05).verdict


def test_interval_holds_however_often_it_is_looked_at():
    draw = random.Random(1)
    missed = 0
    for _ in range(400):
        # Bursts hit either side, with a heavy tail.
        sample = [(draw.paretovariate(2), draw.paretovariate(2)) for _ in range(120)]
        looks = [estimate(sample[:count], 0.1) for count in range(1, 121, 2)]
        missed += any(not look.low <= 1 <= look.high for look in looks)
    assert 0 < missed <= 0.1 * 400


@pytest.mark.parametrize(("count", "alpha"), [(11, 0.01), (40, 0.01), (200, 0.0001)])
def test_interval_is_the_order_statistics_that_the_mixture_allows(count, alpha):
    excluded = sum(2**count / ((count + 1) * comb(count, k)) >= 1 / alpha for k in range(count // 2))
    shown = estimate([(1, value) for value in range(1, count + 1)], alpha)
    assert (shown.low, shown.high) == (excluded, count + 1 - excluded)


def test_few_pairs_give_no_interval_and_more_layers_need_more_pairs():
    assert estimate(pairs(2, 10), 0.01).high == inf
    assert estimate(pairs(2, 11), 0.01).interval == (2, 2)
    assert estimate(pairs(2, 11), 0.01 / 100).interval is None


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [(1.1, "regressed"), (1.056, "regressed"), (1.044, "equivalent"), (1, "equivalent"), (0.9, "improved")],
)
def test_verdicts(ratio, expected):
    assert verdict(pairs(ratio, 200, 0.02), pairs(ratio, 200, 0.02, seed=1)) == expected


def test_a_change_needs_two_processes_that_agree():
    assert verdict(pairs(2, 100)) == "inconclusive"
    assert verdict(pairs(2, 100), pairs(1, 16)) == "inconclusive"
    assert verdict(pairs(2, 100), pairs(2, 16)) == "regressed"


def test_noise_is_never_taken_for_equivalence():
    assert verdict(pairs(1, 30, 0.3), pairs(1, 30, 0.3, seed=1)) == "inconclusive"
