import random
from math import comb, exp, inf, log, sqrt

import pytest

from tilewatch.analysis.statistics import estimate, judge, usual_spread
from tilewatch.model.measurements import PairedRun, Spread


def pairs(ratio, count, noise=0.0, seed=0):
    draw = random.Random(seed)
    return tuple((1.0, ratio * draw.lognormvariate(0, noise)) for _ in range(count))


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


def paired_runs(ratios, noise=0.002, layer="layer", alpha=0.01, **fields):
    taken = (pairs(ratio, 16, noise, seed) for seed, ratio in enumerate(ratios))
    return [PairedRun("rig", 0, layer, "a", "b", alpha, each, **fields) for each in taken]


def processes(ratios, noise=0.002, on_cpu=False, threshold=0.05, **fields):
    return judge(paired_runs(ratios, noise, on_cpu=on_cpu, **fields), threshold)


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [(1.1, "regressed"), (1.056, "regressed"), (1.044, "equivalent"), (1, "equivalent"), (0.9, "improved")],
)
def test_verdicts(ratio, expected):
    assert processes([ratio] * 16, 0.02).verdict == expected


def test_noise_is_never_taken_for_equivalence():
    assert processes([1] * 4, 0.3).verdict == "inconclusive"


def test_the_first_release_s_pairs_count_as_the_processes_that_they_were():
    for count, expected in ((2, "inconclusive"), (3, "regressed")):
        assert (
            processes([2] * count, sampling_version=1).verdict
            == processes([2] * count, sampling_version=2).verdict
            == expected
        )
    assert not processes([1, 1], sampling_version=1).rules_out_loss


@pytest.mark.parametrize(("alpha", "quantile"), [(0.01, 9.925), (0.001, 31.599)])
def test_the_interval_follows_the_error_rate(alpha, quantile):
    shown = processes([exp(3 + step) for step in (-0.01, 0, 0.01)], 0, alpha=alpha).estimate
    assert log(shown.high / shown.ratio) == pytest.approx(quantile * 0.01 / sqrt(3), rel=1e-3)


def test_a_doubt_that_is_only_about_a_gain_rules_out_a_loss():
    judgement = processes([0.961, 0.975, 0.989, 0.961, 0.989], 0)
    assert judgement.estimate.low < 1 / 1.05 and 1 <= judgement.estimate.high < 1.01
    assert (judgement.verdict, judgement.rules_out_loss) == ("inconclusive", True)


def test_three_processes_that_agree_by_luck_decide_nothing_on_a_device_that_varies():
    others = [taken for layer in "wxyz" for taken in paired_runs([1, 1.12, 1 / 1.12], layer=layer)]
    assert processes([1.12] * 3).verdict == "regressed"
    for ratio in (1.12, 1):
        assert processes([ratio] * 3, usual_spread=usual_spread(others)).verdict == "inconclusive"


@pytest.mark.parametrize("quiet_layers", [1, 3, 30])
def test_one_erratic_kernel_does_not_spoil_a_quiet_device(quiet_layers):
    others = [taken for layer in range(quiet_layers) for taken in paired_runs([1] * 3, layer=str(layer))]
    spread = usual_spread([*others, *paired_runs([0.7, 1.4] * 8, layer="erratic")])
    assert processes([1.03] * 5, threshold=0.02, usual_spread=spread).verdict == "regressed"


def test_a_quiet_device_does_not_vouch_for_an_erratic_kernel():
    assert processes([1.1, 1.2, 1.3], usual_spread=Spread(0.001, 6)).verdict == "inconclusive"


def test_the_loads_of_a_process_are_averaged():
    taken = PairedRun("rig", 0, "layer", "a", "b", 0.01, pairs(1, 16) + pairs(8, 8), loads=3)
    assert judge([taken], 0.05).estimate.ratio == pytest.approx(2)


@pytest.mark.parametrize("count", [3, 5, 6, 8, 12, 30])
def test_the_interval_covers_the_variation_between_processes(count):
    draw = random.Random(count)
    shown = [
        processes([1.3 * draw.lognormvariate(0, 0.03) for _ in range(count)]).estimate for _ in range(300)
    ]
    assert sum(not each.low <= 1.3 <= each.high for each in shown) <= 6
    if count > 3:
        assert sum(each.high / each.low < 1.25 for each in shown) >= 270


def test_no_verdict_rests_on_two_processes_or_falls_to_one():
    assert processes([2, 2]).verdict == processes([1, 1]).verdict == "inconclusive"
    assert processes([2, 2, 2]).verdict == processes([1, *[2] * 7]).verdict == "regressed"
    assert processes([2, *[1] * 7]).verdict == "equivalent"


def test_a_cpu_s_interval_holds_when_its_state_outlasts_a_process():
    def misses(on_cpu):
        draw = random.Random(0)
        states = ([draw.lognormvariate(0, 0.015)] * 3 for _ in range(200))
        shown = [processes([1.3 * state for state in each], 0.005, on_cpu).estimate for each in states]
        assert all(each.high / each.low < 1.25 for each in shown)
        return sum(not each.low <= 1.3 <= each.high for each in shown)

    assert misses(on_cpu=True) <= 4 < misses(on_cpu=False)


def test_one_slow_process_does_not_set_the_time_shown():
    taken = [PairedRun("rig", 0, "layer", "a", "b", 0.01, ((s, s),) * 16) for s in (1, 2, 9)]
    assert judge(taken, 0.05).before_seconds == 2


def test_many_processes_decide_a_loss_that_is_surely_half_the_threshold():
    assert processes([1.04, 1.13] * 5).verdict == "inconclusive"
    assert processes([1.04, 1.13] * 6).verdict == "regressed"
    assert processes([1.01, 1.11] * 6).verdict == "inconclusive"
