"""Which file the pages write, and what a visitor does who may not write it."""

import shutil

import pytest

from tests.dashboard.pages import Page
from tests.lab import SLOW, Lab
from tilewatch.store import served

FILE = "tilewatch-accepted.toml"


@pytest.fixture
def bad(lab, fake):
    commit = lab.choose(a=SLOW)
    lab("run")
    return commit


def serve_a_copy(lab, monkeypatch, copy, started_in):
    shutil.copytree(lab.root / ".asv", copy / ".asv")
    monkeypatch.setenv(served.RESULTS_VARIABLE, str(copy))
    monkeypatch.setenv(served.ROOT_VARIABLE, str(started_in))


@pytest.mark.parametrize("copy", ["elsewhere", "inside the clone", "on the results branch"])
def test_copied_records_are_accepted_in_the_repository(lab, bad, tmp_path, monkeypatch, copy):
    inside = copy == "inside the clone"
    folder = (lab.root if inside else tmp_path) / "copy"
    if copy == "on the results branch":
        results = lab.git("commit-tree", "-m", "Results", lab.git("hash-object", "-wt", "tree", "/dev/null"))
        lab.git("worktree", "add", "--detach", str(folder), results)
    serve_a_copy(lab, monkeypatch, folder, tmp_path if inside else lab.root / "heuristics")
    assert f"kept in {lab.root / FILE}; commit it" in Page("commit", commit=bad).text
    Page("triage").accept(bad, "known")
    assert lab("run").status == 0 and not (folder / FILE).exists()


def test_another_projects_repository_is_left_alone(lab, bad, tmp_path, monkeypatch):
    other = Lab(tmp_path / "other", "# Another project")
    serve_a_copy(lab, monkeypatch, tmp_path / "copy", other.root)
    page = Page("triage").accept(bad, "known")
    assert f"kept in {tmp_path / 'copy' / FILE}, which no repository reads" in page.text
    assert "No repository reads" in page.said("toast")
    assert (tmp_path / "copy" / FILE).exists() and not (other.root / FILE).exists()


@pytest.mark.parametrize("name", ["triage", "commit"])
def test_a_read_only_page_offers_no_edit_but_a_command_that_works(lab, bad, monkeypatch, listen_on, name):
    monkeypatch.chdir(lab.root)
    listen_on("0.0.0.0")
    page = Page(name)
    assert not page.app.button and str(lab.root) not in page.text
    [command] = [line for block in page.commands() for line in block if line[0] == "accept"]
    assert (lab(*command).status, lab("run").status) == (0, 0)
    assert "Accepted: REASON" in page.refresh().text and not page.app.button
