"""A team's own kernels and runner, and a history that `--search` read only in part."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from tests.dashboard.pages import PAGES, Page
from tests.lab import SLOW, costing

CHOOSER = """\
import json, sys

for line in sys.stdin:
    params = json.loads(line).get("params") or {0}
    print(json.dumps({{"program": {{"params": params, "spec": params, "files": ["heuristics/product.py"]}}}}))
"""
# Its clock is fake: a program takes `cost` milliseconds.
RUNNER = """\
from tilewatch.serving import serve

def load(layer, program, a, b):
    use = lambda: a @ b
    use.seconds = program["spec"]["cost"] / 1000
    return use

serve({"name": "Board", "kind": "gpu", "driver": "1"}, load, lambda use, _: use.seconds)
"""


def edit(lab, name, old, new):
    text = (lab.root / name).read_text()
    assert old in text
    lab.write(name, text.replace(old, new))


def test_two_real_runs_of_a_teams_own_kernel_while_a_page_is_open(lab, monkeypatch):
    """On OpenCL. The slowdown is several-fold, far above any noise."""
    (lab.root / "tilewatch.toml").unlink()
    lab("init", "--kernels")
    lab.write("kernels/layers.csv", "name,op,dtype,m,n,k\nprojection,matmul,f32,128,256,256")
    # The starter replaces the first commit, whose kernel is faster on some processors and slower on others.
    lab.git("add", "--all")
    lab.git("commit", "--amend", "--no-edit")
    assert lab.spawn("run").status == 0
    monkeypatch.chdir(lab.root)
    overview = Page()
    assert "Clean" in overview.said("success")

    edit(lab, "kernels/gemm.cl", "float sums[", "volatile float sums[")
    edit(lab, "kernels/choose.py", "4, 8, 16", "4, 1, 16")
    commit = lab.commit("Keep the sums in memory")
    with ThreadPoolExecutor() as pool:
        run, clean = pool.submit(lab.spawn, "run"), []
        while not run.done():
            assert "could not be read" not in overview.refresh().said("warning") + overview.said("error")
            clean.append(bool(overview.app.success))
            time.sleep(0.5)
    assert run.result().status == 1
    assert clean == sorted(clean, reverse=True)
    assert "1 regressed in 1 commit; 1 new in the last run" in overview.refresh().said("error")

    page = Page("commit", commit=commit)
    assert page.row("TN")[1:3] == ["8", "1"]
    assert "gemm(input, weights, output, i32 128, i32 256, i32 256)" in page.text
    assert "256 by 32 by 1 threads, in groups of 16 by 1 by 1" in page.text
    assert "+    volatile float sums[" in next(c.value for c in page.app.code if c.language == "diff")
    page = Page("layer")
    [source] = page.app.code
    assert (source.language, source.value.partition("(")[0]) == ("c", "__kernel void gemm")
    assert "// C = A x B" in Page("layer", whole="1").said("code")


def test_a_runners_device_is_labelled_and_the_guilty_param_marked(lab, monkeypatch, worker_here):
    command = json.dumps(["{python}", "-c", RUNNER])
    lab.write("tilewatch.toml", f'suite = "layers.csv"\n[runner]\ncommand = {command}')
    lab.layers({"a": 64})
    lab.write("heuristics/product.py", "def product(a, b): ...")
    for params in ({"cost": 1, "order": "mn"}, {"cost": 2, "order": "nm"}):
        lab.write("heuristics/__main__.py", CHOOSER.format(params))
        commit = lab.commit()
    result = lab("run", "HEAD^!")
    assert result.status == 1, result.out + result.err
    monkeypatch.chdir(lab.root)
    page = Page("commit", commit=commit)
    assert "most to blame" in page.row("cost")[3]
    assert "most to blame" not in page.row("order")[3]
    assert [(code.language, code.value) for code in Page("layer").app.code] == [
        ("python", "def product(a, b): ...")
    ]
    for name in PAGES:
        assert "Timed by the project's own runner" in Page(name).text


def test_a_commit_that_the_search_passed_over_says_so_and_can_be_read(lab, fake, monkeypatch):
    commits = []
    for number in range(12):
        lab.write("heuristics/number", str(number))
        commits.append(lab.choose(a=SLOW) if number == 10 else lab.commit())
    lab("run", "--search")
    monkeypatch.chdir(lab.root)
    assert "not read by the search" in Page().text
    page = Page("commit", commit=commits[1])
    assert "The search did not read this commit" in page.said("warning")
    lab(*page.commands()[0][0])
    assert "changed no kernel" in page.refresh().said("info")


def test_a_loss_among_unread_commits_is_labelled_as_a_range(lab, fake, monkeypatch):
    costs = {2: 104, 9: 108}
    for number in range(12):
        lab.write("heuristics/number", str(number))
        lab.choose(a=costing(costs[number])) if number in costs else lab.commit()
    assert lab("run", "--search").status == 1
    monkeypatch.chdir(lab.root)
    overview = Page()
    assert "12 commits, of which the search did not read 10" in overview.text
    assert "slower since somewhere in" in overview.said("error")
    assert "range" in Page("commit").row("a")[1]
