"""Open losses are ranked by what they still cost."""

import pytest

from tests.lab import costing


@pytest.mark.parametrize(
    ("costs", "left"),
    [
        ([1000, 200], [2]),
        ([1000, 200, 600], [2, 3]),
        ([400, 1600, 800], [4, 2]),
        ([200, 800, 150], [1.5]),
    ],
)
def test_each_open_loss_keeps_the_part_that_was_not_won_back(lab, costs, left):
    commits = [lab.choose(a=costing(cost)) for cost in costs]
    found = [f for f in lab("run", "--json").findings if (f["verdict"], f["status"]) == ("regressed", "open")]
    found.sort(key=lambda finding: commits.index(finding["commit"]))
    assert [finding["ratio_now"] for finding in found] == pytest.approx(left, rel=0.03)
