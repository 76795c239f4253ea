from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.kernels.preprocessor import GPU
from tilewatch.device.bench import Sampler, schedule, typical


@pytest.mark.parametrize(
    ("milliseconds", "uses"),
    [([0.1], [10]), ([5, 7], [1, 1]), ([0.99, 1.01], [1, 1]), ([0.01, 0.5], [100, 2]), ([1e-6], [200])],
)
def test_a_sample_spans_enough_uses_and_like_kernels_get_as_many(milliseconds, uses):
    assert Counter(schedule(milliseconds, 1, most_turns=1000)) == dict(enumerate(uses))


@pytest.mark.parametrize("milliseconds", [[0.328, 0.338], [0.249, 0.251], [0.01, 0.2], [0.3, 0.3, 0.34]])
def test_sides_that_take_one_turn_get_the_same_number_of_uses(milliseconds):
    assert len(set(Counter(schedule(milliseconds, 1, most_turns=1)).values())) == 1


def test_sides_take_turns_in_random_order():
    order = schedule([0.005, 0.005], 1, most_turns=1000)
    assert set(zip(order[::2], order[1::2], strict=True)) == {(0, 1), (1, 0)}


@pytest.mark.parametrize(("mebibytes", "uses"), [(1, 200), (128, 8), (2048, 1)])
def test_a_short_kernel_on_large_weights_is_not_flushed_for_minutes(mebibytes, uses):
    asked = []
    layer = SimpleNamespace(most_turns=1000, time=lambda uses, _: asked.append(uses) or [2**-20] * len(uses))
    sampler = Sampler(replace(GPU, kind="cpu"), layer, "cold", mebibytes << 20)
    sampler.warm_up("lookup", None)
    sampler.samples(["lookup"], 1)
    assert len(asked[-1]) == uses


def test_a_sample_drops_interruptions_and_is_finer_than_the_timer():
    assert typical([14, 14, 14, 15, 900], tick=1) == 14.25


def test_a_sample_is_never_zero():
    assert typical([0, 0], tick=1) == 1
