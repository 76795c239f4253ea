"""Records that were cut short, lost or written by a newer release, and nights with little to do."""

import errno
import itertools
import json
import shutil
from pathlib import Path

import pytest

from tests.lab import FAST, SLOW, costing
from tilewatch.store.evidence_files import StoreWriter, read_store
from tilewatch.store.schema import FORMAT

pytestmark = pytest.mark.usefixtures("fake")

ROW = ("commit", "layer", "verdict", "status", "cause")


@pytest.fixture
def evidence(lab):
    return lab.root / ".asv/evidence"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def result_files(lab):
    return sorted(lab.root.glob(".asv/results/*/*-tilewatch-*.json"))


def test_a_disk_that_fills_at_any_write_loses_nothing(lab, evidence, monkeypatch):
    """Nothing more is written after the failure, so this is also what a kill leaves."""
    lab.layers({"a": 64})
    lab.choose(a=SLOW)
    expected = lab("run", "--json").rows(*ROW)
    replace = Path.replace
    for room in itertools.count():
        shutil.rmtree(lab.root / ".asv")
        writes = itertools.count()

        def fill(path, to, room=room, writes=writes):
            if lab.root in to.parents and next(writes) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return replace(path, to)

        with monkeypatch.context() as full:
            full.setattr(Path, "replace", fill)
            cut = lab("run")
        if cut.status == 1:
            break
        assert cut.status == 2 and "No space left" in cut.err and "run again" in cut.err
        kept, _ = read_store(evidence)
        assert lab("report").status != 0
        assert lab("run", "--json").rows(*ROW) == expected
        stored, _ = read_store(evidence)
        assert set(stored.paired_runs) >= set(kept.paired_runs) and len(stored.paired_runs) == 3
        assert len(result_files(lab)) == 2 and not list(lab.root.glob(".asv/**/*.partial"))
    assert room > 10


def test_any_one_evidence_file_may_be_cut_short(lab, evidence, monkeypatch, tmp_path):
    monkeypatch.setattr(StoreWriter, "__exit__", lambda *_: None)  # a file for each piece, as after a kill
    lab.layers({"a": 64})
    lab.choose(a=costing(50))
    lab("run")
    lab.choose(a=SLOW)
    expected = lab("run", "--json").rows(*ROW)
    whole = shutil.copytree(evidence, tmp_path / "whole")
    for name in sorted(path.name for path in whole.iterdir()):
        shutil.rmtree(evidence)
        shutil.copytree(whole, evidence)
        (evidence / name).write_bytes((whole / name).read_bytes()[:-9])
        report = lab("report", "--all")
        assert report.status != 0 and name in report.out
        result = lab("run", "--json")
        assert (result.status, result.rows(*ROW)) == (1, expected)
        assert f"{name}, which is damaged (cut short)" in result.err


@pytest.mark.parametrize("pattern", ["*/*-tilewatch-*.json", "*/machine.json", "benchmarks.json"])
def test_a_truncated_asv_file_is_set_aside_and_redone(lab, pattern):
    lab.choose(a=costing(50))
    lab("run")
    paths = list(lab.root.glob(f".asv/results/{pattern}"))
    for path in paths:
        path.write_bytes(path.read_bytes()[:30])
    result = lab("run")
    assert result.status == 0 and result.err.count("set aside") == len(paths) > 0
    assert all(json.loads(path.read_text()) for path in paths)


@pytest.mark.parametrize(
    "content", [{"format": FORMAT + 1}, {"format": FORMAT + 1, "rounds": "another shape"}]
)
def test_a_newer_store_is_refused_and_left_alone(lab, evidence, content):
    lab.choose(a=SLOW)
    lab("run")
    (evidence / "newer.json").write_text(json.dumps(content))
    before = contents(lab.root / ".asv")
    for command in (["run"], ["report"], ["compare", "HEAD^!"], ["accept", "HEAD", "--why=x"]):
        result = lab(*command)
        assert result.status == 2 and "Upgrade tilewatch" in result.err
    assert contents(lab.root / ".asv") == before


def test_a_night_without_new_commits_succeeds(lab):
    lab("run")
    result = lab("run", "--json")
    assert (result.status, result.findings, result.json["coverage"][0]["timed_in_last_run"]) == (0, [], 3)


def no_time(lab, fake, monkeypatch):
    return ["--budget=0"], "the budget ended first"


def no_kernel_fits(lab, fake, monkeypatch):
    fake.beyond.add(4)
    return [], "too many threads"


def a_dead_device(lab, fake, monkeypatch):
    fake.dead = "it fell off the bus"
    return [], "it fell off the bus"


@pytest.mark.parametrize("night", [no_time, no_kernel_fits, a_dead_device])
def test_a_night_that_measures_nothing_cannot_tell(lab, fake, monkeypatch, night):
    assert lab("run").status == 0
    options, message = night(lab, fake, monkeypatch)
    result = lab("run", *options)
    assert result.status == 2 and message in result.out + result.err


def test_heuristics_that_support_nothing_cannot_tell(lab):
    lab.table = {"*": {"unsupported": "not yet"}}
    lab.edit()
    lab.git("commit", "--all", "--amend", "--no-edit")
    result = lab("run")
    assert result.status == 2 and "not yet" in result.out


def test_a_host_whose_name_changes_keeps_one_history(lab, fake, monkeypatch):
    bad = lab.choose(a=SLOW)
    for night in range(3):
        monkeypatch.setattr("platform.node", lambda night=night: f"runner-{night}")
        fake.paired.clear()
        result = lab("run", "--json")
        assert result.rows("commit", "device", "status") == [(bad, "Fake @ runner-0", "open")]
        assert bool(fake.paired) != bool(night) == ("TILEWATCH_MACHINE" in result.err)
    lab.choose(a=FAST)
    assert lab("run").status == lab("report").status == 0
    assert [path.name for path in lab.root.glob(".asv/results/*/")] == ["runner-0"]
