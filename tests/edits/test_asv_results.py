"""What a run writes for asv after an edit to the ops file."""

import pytest

from tests.asv_tool import cells
from tests.edits import changes


def milliseconds(team, commit):
    return [cell.result and round(cell.result * 1000, 1) for cell in cells(team.root, commit).values()]


@pytest.mark.parametrize("other_arrays", [False, True])
def test_a_commit_that_fails_a_later_op_keeps_its_time(team, other_arrays):
    team("run")
    team.change(*(changes.RENAME if other_arrays else changes.ADD_ONE))
    if other_arrays:
        team.change(*changes.RENAME_IN_KERNEL)
    follows = team.set_params("Follow the op", bias=0 if other_arrays else 1, cost=80)
    breaks = team.set_params("Break it", gain=2)
    assert team("run").status == 1
    assert [milliseconds(team, commit) for commit in (team.first, follows, breaks)] == [[1.0], [0.8], [None]]
