"""The commands and pages, on an op with its own call and on one that implements `matmul`."""

import pytest

import tilewatch
from tests.calls.team import OPS, SLOW_SUMS, CallLab
from tests.dashboard.pages import PAGES, Page

MATMUL = "\n\ndef matmul(layer, a, b):\n    from kern.mm import mm\n\n    return lambda: mm(a, b)\n"
MARKUP = "# <b>slow</b> ```\n"


@pytest.fixture(scope="module")
def slowed(tmp_path_factory):
    files = {
        "ops.py": OPS.replace("call=", "rtol=0.01, call=") + MATMUL,
        "src/kern/mm.py": "def mm(a, b):\n    return a @ b\n",
        "layers.csv": "name,op,rows,width,dtype,m,n,k\nsums,row_sums,8,16,,,,\nmm,matmul,,,f32,8,8,8\n",
    }
    lab = CallLab(tmp_path_factory.mktemp("calls") / "repo", files)
    lab.slow = lab.change("Slow", {"src/kern/sums.py": MARKUP + SLOW_SUMS})
    assert lab("run").status == 1
    return lab


def test_a_finding_shows_the_edit_once_and_its_one_field_is_the_cause(slowed):
    assert slowed("report", "--all").out.count("+    time.sleep") == 1
    [finding] = slowed("report", "--json").findings
    assert (finding["cause"], finding["cause_measured"], finding["picked_after"]) == (["source"], True, [])
    assert "+    time.sleep" in finding["source_diff"]


def test_explain_shows_the_source_and_the_stated_tolerance(slowed):
    shown = slowed("explain", "sums").out
    assert "time.sleep(0.004)" in shown and "rtol 0.01, atol by default" in shown and "Params: none" in shown
    assert "a @ b" in tilewatch.explain(slowed.root, "mm").to_json()["sources"]["src/kern/mm.py"]


def test_tune_says_that_there_are_no_params(slowed):
    done = slowed("tune", "--json")
    assert done.status == 2
    assert [row["reason"].partition(",")[0] for row in done.json["untuned"]] == ["the call has no params"] * 2


def test_bisect_names_the_commit_and_an_acceptance_clears_it(slowed, tmp_path):
    lab = slowed.copy(tmp_path / "copy")
    found = tilewatch.bisect(lab.root, lab.first, "HEAD")
    assert [(each.commit, each.verdict) for each in found.findings] == [(lab.slow, "regressed")]
    assert lab("accept", "HEAD", "--why", "Intended").status == 0
    assert lab("report").status == 0


def test_a_sweep_times_an_implemented_op_at_each_size(slowed):
    done = slowed("sweep", "mm", "--vary", "m=7,8", "--cliff", "10000%", "--json")
    assert [(point["value"], point["seconds"] > 0) for point in done.json["points"]] == [(7, True), (8, True)]


def test_the_pages_show_python_as_text(slowed, monkeypatch):
    monkeypatch.chdir(slowed.root)
    pages = {name: Page(name, layer="sums", commit=slowed.slow) for name in PAGES}
    assert [(code.language, code.value) for code in pages["layer"].app.code] == [
        ("python", (MARKUP + SLOW_SUMS).strip())
    ]
    assert "Calls were timed cold" in pages["commit"].text and "The call before" in pages["commit"].text
    assert not any("runner" in page.text or "heuristics" in page.text for page in pages.values())


TRITON_OPS = """\
import os

os.environ["TRITON_INTERPRET"] = "1"
import torch
import tilewatch


def doubled(size: int) -> tilewatch.Problem:
    from kern.double import double

    x = torch.randn(size)
    return tilewatch.Problem(inputs={"x": x}, outputs={"y": x * 2}, call=lambda: double(x))
"""
# In the interpreter, the time goes with the number of programs.
KERNEL = """\
import random

import torch
import triton
import triton.language as tl


def at_random(kernel, quantiles):
    return [random.SystemRandom().random()] * 3


@triton.autotune([triton.Config({{"SPARE": each}}) for each in {spares}], key=[], do_bench=at_random)
@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr, SPARE: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n) * 2, at < n)


def double(x):
    y = torch.empty_like(x)
    twice[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x), BLOCK={block})
    return y
"""


@pytest.mark.installs_projects
def test_picks_that_differ_between_processes_are_shown_and_break_nothing(tmp_path, torch_python, monkeypatch):
    files = {
        "ops.py": TRITON_OPS,
        "layers.csv": "name,op,size\ndouble,doubled,512\n",
        "src/kern/double.py": KERNEL.format(spares=(1, 2, 3), block=512),
    }
    lab = CallLab(tmp_path / "repo", files, interpreter=torch_python)
    slow = lab.change("Slow", {"src/kern/double.py": KERNEL.format(spares=(4, 5, 6), block=8)})
    [finding] = lab("compare", "HEAD^", "HEAD", "--json").findings
    assert (finding["verdict"], finding["cause"][0]) == ("regressed", "BLOCK")
    for side, spares in (("before", "123"), ("after", "456")):
        picked = finding[f"picked_{side}"]
        assert all(each["candidate"].removeprefix("SPARE=")[0] in spares for each in picked)
        assert sum(each["processes"] for each in picked) == picked[0]["out_of"] >= 3
    monkeypatch.chdir(lab.root)
    page = Page("commit", commit=slow)
    assert f"twice: {picked[0]['candidate']}" in page.text and len(page.of_class("own")) == 8
    [timed] = lab("time", "double", "--json").json["choices"]
    assert [(each["kernel"], each["out_of"]) for each in timed["picked"]] == [("twice", 1)]
