"""How the changes of a call, its autotuner's picks and its conditions are told."""

from dataclasses import replace

import pytest

from tests.analysis.histories import TESTBED
from tests.calls.made_up import call, launch
from tests.fake_runner import INFO
from tilewatch.analysis.conditions import Reading, cache_note, overhead_notes
from tilewatch.analysis.field_wording import field_changes
from tilewatch.analysis.picks import pick_lines, picks_in, tallied
from tilewatch.model.measurements import PairedRun, Setup

SUM = "aten::sum[[8, 4]] reduce_kernel [{}, 1, 1]"
CHANGES = {
    "BLOCK_M 128 → 64; num_warps 4 → 8": (
        call(BLOCK_M=128, num_warps=4),
        call([launch(grid=16)], BLOCK_M=64, num_warps=8),
    ),
    "triton 3.6.0 → 3.7.0": (call(), call(libraries={"triton": "3.7.0"})),
    "torch absent → 2.11; triton 3.6.0 → absent": (call(), call(libraries={"torch": "2.11"})),
    "SCALE None → 2": (call(SCALE=None), call(SCALE=2)),
    "source edited": (call(), call(source="def mm(): ...")),
    "launch: mm grid [8, 1, 1] → [4, 1, 1], n 512 → 256": (call(), call([launch(4, 256)])),
    "launch: mm launches 1 → 3": (call(), call([f"{launch()}, 3 times"])),
    "launch: added aten::sum": (call(), call([launch(), SUM.format(1)])),
    "launch: added fused, removed mm": (call(), call([launch(kernel="fused")])),
    "launch: mm n 512 → 9, and also aten::sum": (
        call([launch(), SUM.format(1)]),
        call([launch(n=9), SUM.format(2)]),
    ),
    "launch: other code, with the same grids and arguments": (call(), call(code="other")),
    "candidates: added (BM=16), removed (BM=64)": (
        call(candidates=["BM=32, BK=8", "BM=64, BK=8"], BK=8),
        call(candidates=["BM=16, BK=8", "BM=32, BK=8"], BK=8),
    ),
    "candidates: removed (BM=64, BN=1), (BM=128, BN=1) and 1 more": (
        call(candidates=["BM=32, BN=1", "BM=32, BN=2", "BM=64, BN=1", "BM=128, BN=1", "BM=256, BN=1"]),
        call(candidates=["BM=32, BN=1", "BM=32, BN=2"], BM=32),
    ),
    "candidates: in another order": (call(candidates=["BM=1", "BM=2"]), call(candidates=["BM=2", "BM=1"])),
    "BK 8 → 16": (
        call(candidates=["BM=32, BK=8", "BM=64, BK=8"], BK=8),
        call(candidates=["BM=32, BK=16", "BM=64, BK=16"], BK=16),
    ),
    "BM autotuned → 32; candidates: removed (BM=32), (BM=64)": (
        call(candidates=["BM=32", "BM=64"]),
        call(BM=32),
    ),
}


@pytest.mark.parametrize("told", CHANGES)
def test_a_change_is_told_in_a_few_words(told):
    assert "; ".join(field_changes(*CHANGES[told])) == told


def test_picks_are_counted_for_each_side_whichever_way_round_it_was_paired():
    def taken(old, new):
        return PairedRun("", 0, "", "old", "new", 0.01, (), picks=((("mm", old),), (("mm", new),)))

    runs = [taken("BM=1", "BM=4"), taken("BM=2", "BM=4").swapped(), taken("BM=2", "BM=4")]
    assert pick_lines(tallied(picks_in(runs, "old"))) == ["mm (BM=2) in 2 of 3 processes, (BM=1) in 1"]
    assert pick_lines(tallied(picks_in(runs, "new"))) == ["mm (BM=4) in 3 of 3 processes"]


@pytest.mark.parametrize(
    ("kind", "seconds", "starts"),
    [
        ("cpu", 19e-6, ["A loss may hide behind the wall clock, as Python's"]),
        ("cpu", 21e-6, []),
        ("gpu", 21e-6, ["Timed by the wall clock, as the call starts no work on the GPU"]),
    ],
)
def test_the_notes_on_a_call_s_clock_speak_of_no_runner(kind, seconds, starts):
    testbed = replace(TESTBED, device=replace(INFO, kind=kind), times_calls=True)
    notes = overhead_notes([Reading("a", seconds, testbed, Setup(wall_clock=True))])
    assert len(notes) == len(starts) and all(map(str.startswith, notes, starts))
    assert "emptied" in cache_note(testbed, "cold") and "nothing was evicted" in cache_note(testbed, "warm")
