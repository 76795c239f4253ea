"""The real asv, on OpenCL."""

import json
import math
import re
import shutil
from pathlib import Path

import pytest

from tests.asv_tool import asv, cells
from tests.lab import SLOW, Lab, tile
from tilewatch.device.lock import device_lock
from tilewatch.device.opencl.discovery import select_device

CHECKOUT = Path(__file__).parents[2]
A, B, C = (f"cpu: matmul f32 1x m128 n128 k{k}" for k in (64, 96, 128))
SETTINGS = 'device = "cpu"\n'


def with_asv(lab):
    shutil.copytree(CHECKOUT / "benchmarks", lab.root / "benchmarks")
    shutil.copy(CHECKOUT / "asv.conf.json", lab.root)
    lab.write(".git/info/exclude", "benchmarks/\nasv.conf.json\n")
    return lab


@pytest.fixture
def lab(tmp_path):
    return with_asv(Lab(tmp_path / "repo", SETTINGS))


def test_each_commit_is_measured_with_its_own_heuristics(lab):
    lab.git("rm", "-r", "heuristics")
    without = lab.commit("No package")
    lab.git("revert", "--no-commit", without)
    good = lab.commit("The package is back")
    odd = lab.choose(a={"unsupported": "no rule"}, b=tile(0))
    lab.git("rm", "heuristics/__main__.py")
    no_entry = lab.commit("Only the installed copy has a __main__")
    lab.write("heuristics/__main__.py", "raise SystemExit('the working tree was used')")

    done = asv(lab.root, "run", "main", "--record-samples", "--show-stderr")

    assert done.returncode == 2, done.stdout
    assert "the working tree was used" not in done.stdout
    assert f"Skipping {without[:8]}: heuristics does not exist at this commit" in done.stdout
    assert all(math.isnan(cell.result) for cell in cells(lab.root, without).values())
    assert [len(cell.samples) for cell in cells(lab.root, good).values()] == [11, 11, 11]
    assert cells(lab.root, good)[A].samples != cells(lab.root, lab.first)[A].samples
    mixed = cells(lab.root, odd)
    assert (mixed[A].skipped, mixed[B].result, mixed[C].result > 0) == (True, None, True)
    assert "thread_tile.m" in done.stdout
    assert [cell.result for cell in cells(lab.root, no_entry).values()] == [None] * 3


def test_a_config_beyond_the_device_is_skipped(tmp_path):
    lab = with_asv(Lab(tmp_path / "repo", SETTINGS + 'targets = ["ours"]\n'))
    commit = lab.choose(a=tile(1, 1) | {"workgroup": [128, 128, 1]})
    assert asv(lab.root, "run", "HEAD^!").returncode == 0
    assert [cell.skipped for cell in cells(lab.root, commit).values()].count(True) == 1


def test_a_step_is_suspected_until_a_run_judges_it(lab):
    base = lab.commit("Nothing")
    lab.switch("--create", "side")
    culprit = lab.choose(a=SLOW)
    lab.switch("main")
    lab.merge("side", a=SLOW)
    tip = lab.commit("Nothing")
    machines = {"version": 1, "bench-7": {"machine": "bench-7", "os": "Plan 9"}}
    (lab.root.parent / ".asv-machine.json").write_text(json.dumps(machines))

    found = asv(lab.root, "continuous", base, tip, "--bench", "k64", "--factor", "1.5")
    assert (found.returncode, "PERFORMANCE DECREASED" in found.stdout) == (1, True), found.stdout
    report = lab.spawn("report", "--json")
    assert (report.status, report.rows("commit", "verdict")) == (2, [(culprit, "suspected")])

    judged = lab.spawn("run", "--json")
    assert (judged.status, judged.rows("commit", "verdict")) == (1, [(culprit, "regressed")])
    assert judged.findings[0]["device"].endswith("@ bench-7")
    assert f"{A!r}" in asv(lab.root, "compare", base, tip).stdout
    assert asv(lab.root, "publish").returncode == 0
    index = json.loads((lab.root / ".asv/html/index.json").read_text())
    assert len(index["graph_param_list"]) == 1


def test_the_two_tools_keep_each_others_cells(tmp_path):
    lab = with_asv(Lab(tmp_path / "repo", SETTINGS + 'machine = "lab/1"\n'))
    lab.layers({"a": 64, "d": 32, "e": 160}, "other.csv")
    assert lab.spawn("run").status == 0
    before = cells(lab.root, lab.first)

    done = asv(lab.root, "run", "--bench", "k64|k32", TILEWATCH_SUITE="other.csv")
    assert (done.returncode, "failed" in done.stdout) == (0, False), done.stdout
    after, d = cells(lab.root, lab.first), A.replace("k64", "k32")
    assert (after[B], after[C]) == (before[B], before[C])
    assert after[A] != before[A] and after[d].result > 0
    assert after[A.replace("k64", "k160")].skipped
    listed = json.loads((lab.root / ".asv/results/benchmarks.json").read_text())
    assert listed["layers.track_time"]["params"] == [sorted(map(repr, (A, B, C, d)))]

    assert lab.spawn("run").status == 0
    assert cells(lab.root, lab.first)[d] == after[d]


def test_rounds_are_fresh_and_a_truncated_file_is_redone(lab):
    assert asv(lab.root, "run").returncode == 0
    [path] = (lab.root / ".asv/results").glob("*/*-tilewatch-*.json")
    path.write_bytes(path.read_bytes()[:100])
    done = asv(lab.root, "run", "--record-samples", "--attribute", "rounds=2")
    assert (done.returncode, "set aside" in done.stdout) == (0, True)
    samples = cells(lab.root, lab.first)[A].samples
    assert len(samples) == 22 and samples[:11] != samples[11:]


def test_find_names_the_culprit(lab):
    """It is the tip: asv takes no pairs, so the noise of a later slow commit could outdo the step."""
    lab.choose("A step on record, in a case that is not asked about", b=SLOW)
    lab.commit("Nothing")
    culprit = lab.choose(a=SLOW)
    assert asv(lab.root, "run", "main", "--bench", "k96").returncode == 0
    done = asv(lab.root, "find", "main", "k64", "--launch-method", "forkserver")
    assert f"Greatest regression found: {culprit[:8]}" in done.stdout, done.stdout
    assert set(re.findall(r"k96 +(\S+)", done.stdout)) == {"n/a"}


def test_problems_end_with_a_message(lab):
    with device_lock(select_device("cpu"), wait_seconds=120):
        busy = asv(lab.root, "run")
    wrong = asv(lab.root, "run", TILEWATCH_SUITE="smok")
    assert (busy.returncode, "another run is using the device" in busy.stdout) == (2, True)
    assert (wrong.returncode, "did you mean 'smoke'" in wrong.stdout) == (2, True)
    assert "Traceback" not in busy.stdout + wrong.stdout
