"""Which params `tune` and `time` may set at a call's launch."""

from dataclasses import replace

import pytest

from tests.calls.made_up import call
from tilewatch.analysis.headroom import lead_of
from tilewatch.analysis.statistics import judge
from tilewatch.commands.tuning.grids import grid_for
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.measurements import PairedRun


def test_without_a_table_the_search_steps_to_the_neighbours_of_whole_numbers():
    own = {"BLOCK": 64, "GROUP": 3, "num_warps": 32, "other.num_stages": 1}
    grid = grid_for(call(**own, EVEN=True, MODE=0, ACT="relu", num_ctas=2), {"unrelated": [1]})
    steps = [[*(point.items() - own.items())] for point in grid.start("")]
    assert steps == [
        [("BLOCK", 32)],
        [("BLOCK", 128)],
        [("GROUP", 6)],
        [("num_warps", 16)],
        [("other.num_stages", 2)],
    ]
    assert own | {"BLOCK": 256} in grid.around({"BLOCK": 128})


def test_a_table_takes_the_place_of_the_neighbours_and_varies_no_library():
    grid = grid_for(call(BLOCK=64, num_warps=4), {"BLOCK": [8, 9], "triton": ["3.5"]})
    assert grid.start("") == [{"BLOCK": 8}, {"BLOCK": 9}]


@pytest.mark.parametrize(
    ("program", "why"),
    [(call(), "has no params, which are"), (call(candidates=["BM=1", "BM=2"]), r"autotuner picks \(BM\)")],
)
def test_a_call_with_no_params_says_so(program, why):
    with pytest.raises(IllegalProgram, match=why):
        grid_for(program, {})


@pytest.mark.parametrize(
    ("name", "why"), [("BM", "the autotuner picks BM"), ("triton", "is a library"), ("bk", "no param 'bk'")]
)
def test_only_a_param_can_be_set_by_hand(name, why):
    with pytest.raises(IllegalProgram, match=why):
        call(candidates=["BM=1", "BM=2"], BK=8).edited({name: 4}, None)


@pytest.mark.parametrize(
    ("ratio", "of_calls", "leads"), [(0.98, False, True), (0.98, True, False), (0.8, True, True)]
)
def test_a_call_s_winner_must_gain_what_compare_would_report(ratio, of_calls, leads):
    taken = PairedRun("", 0, "", "chosen", "rival", 0.01, ())
    runs = [replace(taken, pairs=((1, ratio + step * 1e-4),) * 8) for step in range(16)]
    for each in (runs, [*map(PairedRun.swapped, runs)]):
        lead = lead_of("rival", judge(each, 0.05), of_calls=of_calls)
        assert lead == (pytest.approx(ratio, abs=0.002) if leads else None)
