"""Calls whose work on a GPU is seen, from records that are written here."""

import pytest

from tilewatch.calls.cuda import Work, covered, work_in
from tilewatch.device.python.identity import Export, reply_for

LAUNCH = {
    "kernel": "scale",
    "params": {"BLOCK": 128, "num_warps": 4},
    "grid": [8, 1, 1],
    "arguments": {"x": "float16", "n": 1024},
    "code": "a1",
    "sources": {"scale": "def scale(x, n):\n    x * 2\n"},
}
FILL = ["aten::fill_", [[8]], "void fill_kernel", [[1, 1, 1], [128, 1, 1]]]


def step(**changed):
    return {"launches": [LAUNCH | changed], "device_name": "scale", "candidates": []}


def tuned(*codes):
    return step() | {"launches": [LAUNCH | {"code": each} for each in codes], "candidates": [*codes]}


RECORD = {
    "steps": [step()],
    "params": LAUNCH["params"],
    "overrides": {},
    "streams": [0],
    "library_work": [],
    "is_seen": True,
    "wrong": None,
    "files": ["kern.py"],
    "fields": [],
    "ran_a_program": False,
    "versions": {"triton": "3.6.0", "torch": "2.11.0"},
}
NEWER_TORCH = {"versions": RECORD["versions"] | {"torch": "2.12.0"}}


@pytest.fixture
def digest(tmp_path):
    export = Export(tmp_path, set(), None, {})
    return lambda changed: reply_for(RECORD | changed, export, [])["call"]["launch_digest"]


@pytest.mark.parametrize(
    "changed",
    [
        {"steps": [step(kernel="other", sources={"other": "def other(y, m):\n    y * 2\n"})]},
        {"steps": [step(arguments={"y": "float16", "m": 1024})]},
        {"steps": [step(params={"BLOCK": 128, "num_warps": 4, "UNUSED": 1})]},
        {"files": ["kern.py", "more.py"], "ran_a_program": True},
        NEWER_TORCH,
    ],
)
def test_what_leaves_the_work_alone_is_no_change(digest, changed):
    assert digest(changed) == digest({})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"steps": [step(code="b2")]}),
        ({}, {"steps": [step(grid=[4, 2, 1])]}),
        ({}, {"steps": [step(arguments={"x": "float16", "n": 512})]}),
        ({}, {"steps": [step(params=LAUNCH["params"] | {"launch_pdl": True})]}),
        ({}, {"steps": [step(), step()]}),
        ({}, {"library_work": [FILL]}),
        ({}, {"wrong": "8 of 8 outputs are wrong"}),
        ({}, {"versions": RECORD["versions"] | {"triton": "3.7.0"}}),
        ({"streams": [0, 0]}, {"streams": [0, 1]}),
        ({"library_work": [FILL]}, {"library_work": [FILL]} | NEWER_TORCH),
        ({"steps": [tuned("a1", "b2")]}, {"steps": [tuned("a1", "c3")]}),
    ],
)
def test_other_work_is_a_change(digest, before, after):
    assert digest(before) != digest(after)


@pytest.mark.parametrize(
    ("spans", "length"),
    [([], 0), ([(20, 25), (1, 3)], 7), ([(0, 10), (5, 12)], 12), ([(0, 10), (2, 3), (8, 11)], 11)],
)
def test_gaps_do_not_count_and_overlaps_count_once(spans, length):
    assert covered(spans) == length


def test_work_is_in_the_order_of_queueing_with_its_op_and_without_tilewatch_s_own():
    def event(kind, name, **about):
        return {"cat": kind, "name": name, "args": {key.replace("_", " "): x for key, x in about.items()}}

    trace = [
        {"name": "process_name"},
        event("gpu_memset", "Memset", stream=7, correlation=3, bytes=64),
        event("kernel", "spin_kernel", stream=13, correlation=1),
        event("kernel", "gemm", stream=21, correlation=2, grid=[4, 1, 1], block=[128, 1, 1], External_id=5),
        event("cpu_op", "aten::mm", External_id=5, Input_Dims=[[8, 8], [8, 8]]),
    ]
    assert work_in(trace, {7, 21}) == [
        Work("gemm", 0, [[4, 1, 1], [128, 1, 1]], "aten::mm", [[8, 8], [8, 8]], True),
        Work("Memset", 1, 64, "", None, False),
    ]
