"""Each command that a page prints is run, and does what the page says."""

import shutil

import pytest

from tests.dashboard.pages import Page
from tests.lab import SLOW, costing


@pytest.fixture(autouse=True)
def _in_the_repository(lab, fake, monkeypatch, _own_folder):
    monkeypatch.chdir(lab.root)


def run_all(lab, commands):
    for arguments in commands:
        result = lab(*arguments)
        assert result.status in (0, 1), result.err


@pytest.mark.parametrize("place", ["newer", "older", "on a branch"])
def test_compare_measures_what_is_missing_on_a_device_that_lacks_an_end(lab, monkeypatch, place):
    lab.choose(a=costing(130))
    middle = lab.choose(b=costing(110))
    lab.choose(a=costing(170))
    lab.switch("--create", "side", middle)
    side = lab.choose(a=costing(150))
    lab.switch("main")
    tip = lab.choose(a=SLOW)
    monkeypatch.setenv("TILEWATCH_MACHINE", "whole")
    lab("run", "side")
    lab("run")
    monkeypatch.setenv("TILEWATCH_MACHINE", "partial")
    lab("run", {"newer": middle, "older": "HEAD^!", "on a branch": "HEAD"}[place])
    failing = {(f["commit"], f["layer"]) for f in lab("report", "--json").findings if f["status"] == "open"}

    ends = {"from": lab.first, "to": side if place == "on a branch" else tip, "device": "Fake @ partial"}
    page = Page("compare", **ends)
    assert "Measure what is missing" in page.text
    run_all(lab, page.commands()[0])
    assert "Measure what is missing" not in page.refresh().text
    assert "regressed" in page.row("a")[1]
    assert not page.said("warning")
    assert failing <= {
        (f["commit"], f["layer"]) for f in lab("report", "--json").findings if f["status"] == "open"
    }
    run_all(lab, page.commands()[1])


def test_a_commit_that_no_run_judged_is_judged_by_its_command(lab):
    slow = lab.choose(a=SLOW)
    lab.choose(b=SLOW)
    lab("run", "HEAD^!")
    page = Page("commit", commit=slow)
    assert "No run has judged" in page.said("warning")
    run_all(lab, page.commands()[0])
    assert "regressed" in page.refresh().row("a")[1]
    [again] = page.commands()[0]
    assert lab(*again, "--json").rows("layer", "verdict") == [("a", "regressed")]


def test_headrooms_command_tunes_its_device(lab, monkeypatch):
    monkeypatch.setattr("tilewatch.device.precompile.CompilePool.compile", lambda *_: None)
    lab("run")
    page = Page("headroom")
    [[command]] = page.commands()
    assert "--device=Fake" in command
    run_all(lab, [[*command, "--layer=a", "--budget=3s"]])
    assert "Not tuned with today's code: 2 layers" in page.refresh().text


def test_a_read_only_page_gives_the_command_that_accepts(lab, monkeypatch):
    lab.choose(a=SLOW)
    lab("run")
    monkeypatch.setattr("dashboard.shell.edits_allowed", lambda: False)
    run_all(lab, Page("triage").commands()[0])
    assert lab("report").status == 0


def test_the_empty_page_sets_up_a_repository_that_never_was(lab):
    (lab.root / "tilewatch.toml").unlink()
    shutil.rmtree(lab.root / "heuristics")
    lab.commit()
    page = Page()
    init, run, _ = page.commands()
    run_all(lab, init)
    lab.commit()
    assert page.refresh().commands()[0] == run
    result = lab(*run[0], "--layer=bert_f16.scores")
    assert result.status in (0, 1), result.out
    assert "series timed" in page.refresh().text
