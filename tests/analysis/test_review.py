"""The rules of the walk along a series, on histories in memory."""

import random

import pytest

from tests.analysis.histories import LAYERS, WRONG, accepting, history_of, key_of, measure, settled
from tilewatch.analysis.between import as_of
from tilewatch.analysis.review import review
from tilewatch.model.acceptance import Retirement
from tilewatch.programs.choices import Recheck


def losses(done):
    return sorted((int(f.commit), f.verdict, f.status) for f in done.findings if not f.harmless)


def baseline_of(done):
    return next(int(each.commit) for series, each in done.baselines.items() if series.layer == LAYERS[0].key)


@pytest.mark.parametrize(
    ("costs", "accepted", "expected", "baseline"),
    [
        ((100, WRONG, 200), None, [(1, "broken", "fixed"), (2, "regressed", "open")], 0),
        ((100, 200, 300), None, [(1, "regressed", "open"), (2, "regressed", "open")], 0),
        ((100, 103, 106), None, [(2, "regressed", "open")], 0),
        ((100, 103, 106, 109), None, [(3, "regressed", "open")], 0),
        ((100, 200, 104), None, [(1, "regressed", "fixed")], 0),
        ((100, 200, 104, 108), None, [(1, "regressed", "fixed"), (3, "regressed", "open")], 0),
        ((100, 97), None, [], 1),
        ((100, 200), 1, [(1, "regressed", "accepted")], 1),
        ((100, 200, 220), 2, [(1, "regressed", "open"), (2, "regressed", "accepted")], 0),
    ],
    ids=str,
)
def test_the_cases_in_the_manual(costs, accepted, expected, baseline):
    history = history_of(*costs)
    for finding in settled(history).findings:
        history = accepting(history, finding) if finding.commit == str(accepted) else history
    done = settled(history)
    assert (losses(done), baseline_of(done)) == (expected, baseline)


@pytest.mark.parametrize("seed", range(30))
def test_a_review_that_goes_on_from_an_earlier_one_equals_a_fresh_one(seed):
    draw, costs = random.Random(seed), (50, 100, 103, 106, 200, WRONG)
    history = history_of(*((draw.choice(costs), draw.choice(costs)) for _ in range(6)))
    history.timelines[0].vouched.difference_update(draw.sample(sorted(history.commits), 3))
    done = review(history)
    for _ in range(25):
        news, finding = draw.choice("ppppttarR"), draw.choice(done.findings or [None])
        if news == "p" and done.questions:
            question = draw.choice(done.questions)
            measure(history, question.layer, question.before, question.after)
        elif news == "t":
            measure(history, draw.choice(LAYERS), key_of(draw.choice(costs)))
        elif news == "a" and finding and finding.base:
            history = accepting(history, finding)
        elif news == "r" and finding and finding.base:
            recheck = Recheck(finding.series, finding.commit, finding.base, finding.after.identity)
            history.rechecks.setdefault(finding.series, []).append(recheck)
        elif news == "R":
            retirements = [] if history.retirements else [Retirement(why="gone", target="cpu")]
            history = history.with_decisions(history.acceptances, retirements)
        done = review(history, done)
        assert done == review(history)


def test_a_loss_has_the_same_reason_before_its_fix_as_it_had_then():
    def loss_of(*costs):
        history = history_of(*costs)
        history = accepting(history, next(f for f in settled(history).findings if f.commit == "1"))
        [first] = history.acceptances
        history = history.with_decisions([first, first.model_copy(update={"why": "later"})], ())
        return next(finding for finding in settled(history).findings if finding.commit == "1")

    fixed = loss_of(100, 200, 100)
    assert fixed.status == "fixed"
    assert as_of(fixed, {"0", "1"}).accepted_why == loss_of(100, 200).accepted_why == "intended"
