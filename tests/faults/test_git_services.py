"""Git's filters, remotes and rarer ways to name a commit."""

import os
import shutil

import pytest

from tests.faults.clones import clone
from tests.lab import SLOW
from tests.tools import need
from tilewatch.history.export import TrackedPaths
from tilewatch.history.repository import Repository

pytestmark = pytest.mark.usefixtures("fake")


@pytest.fixture
def lfs(lab):
    """The table moves to Git LFS, and then regresses."""
    need("git-lfs")
    lab.git("lfs", "install", "--local")
    lab.git("lfs", "track", "heuristics/table.json")
    lab.git("add", "--renormalize", ".")
    lab.commit("Move the table to LFS")
    lab.choose(a=SLOW)
    assert "git-lfs" in lab.git("show", "HEAD:heuristics/table.json")
    return lab


def test_a_table_in_git_lfs_is_read_at_every_commit(lfs):
    copy = clone(lfs, "copy", "--no-checkout")
    copy.git("lfs", "install", "--local")
    copy.git("reset", "--hard")
    result = copy("run", "--json")
    assert result.rows("commit", "verdict") == [(lfs.git("rev-parse", "HEAD"), "regressed")]
    assert copy.git("status", "--porcelain") == ""


@pytest.mark.parametrize("cause", ["skipped", "lost"])
def test_a_table_that_git_lfs_does_not_deliver_blames_no_commit(lfs, monkeypatch, cause):
    if cause == "skipped":
        monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    else:
        shutil.rmtree(lfs.root / ".git/lfs/objects")
    for command in ("doctor", "run"):
        result = lfs(command, "--json")
        assert result.status == 2 and "table.json" in result.out and "`git lfs " in result.out
    assert not lfs("report", "--json").json.get("findings")


def test_an_export_obeys_the_commit_s_own_attributes_and_leaves_the_repository_alone(lab, tmp_path):
    for setting in ("filter.up.smudge=tr a-z A-Z", "core.splitIndex=true", "core.autocrlf=true"):
        lab.git("config", *setting.split("="))
    name = 'heuristics/é "q"\n.txt'
    lab.write(name, "text\n")
    (lab.root / "heuristics/link").symlink_to("table.json")
    plain = lab.commit()
    lab.write(".gitattributes", "*.txt filter=up")
    filtered = lab.commit()
    before = {path: path.stat().st_mtime_ns for path in lab.root.rglob("*")}
    for commit, content in ((plain, b"text\n"), (filtered, b"TEXT\n")):
        (folder := tmp_path / commit).mkdir()
        TrackedPaths(Repository(lab.root), ["heuristics"]).export(commit, folder)
        assert (folder / name).read_bytes() == content and (folder / "heuristics/link").is_symlink()
        assert [path.name for path in folder.iterdir()] == ["heuristics"]
    assert {path: path.stat().st_mtime_ns for path in lab.root.rglob("*")} == before


@pytest.mark.parametrize(
    ("remote", "pages"),
    [
        ("https://me:token@github.com/o/r.git", "https://github.com/o/r/commit/"),
        ("https://gitlab.example.com:8443/a/b/r/", "https://gitlab.example.com:8443/a/b/r/-/commit/"),
        ("http://gitlab.lan/o/r", "http://gitlab.lan/o/r/-/commit/"),
        ("ssh://git@gitlab.example.com:2222/o/r.git", "https://gitlab.example.com/o/r/-/commit/"),
        ("ssh://git@ssh.github.com:443/o/r.git", "https://github.com/o/r/commit/"),
        ("git@github.com:2024/r.git", "https://github.com/2024/r/commit/"),
        ("git@github-work:o/r.git", "https://github.com/o/r/commit/"),
        ("work:o/r.git", "https://github.com/o/r/commit/"),
        ("git@github.com-unknown:o/r.git", None),
        ("https://example.com/github/r.git", None),
        ("/srv/github.com/r.git", None),
    ],
)
def test_commit_links(lab, tmp_path, monkeypatch, remote, pages):
    ssh = tmp_path / "ssh"
    ssh.write_text('#!/bin/sh\ncase $4 in *work) echo hostname github.com;; *) echo "hostname $4";; esac')
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    lab.git("remote", "add", "origin", remote)
    lab.git("remote", "set-url", "--push", "origin", "https://github.com/my/fork.git")
    assert Repository(lab.root).commit_url_prefix() == pages


def test_a_commit_is_found_by_its_message(lab):
    bad = lab.choose("Shrink the tiles", a=SLOW)
    lab.commit("Docs")
    for revisions in ([":/Start", ":/Shrink the"], [":/Shrink^!"]):
        assert lab("compare", *revisions, "--json").rows("commit") == [(bad,)]


def test_a_tag_of_a_tag_names_its_commit(lab):
    for name, target in (("rc", "HEAD"), ("signed", "rc"), ("v\N{NO-BREAK SPACE}1", "signed")):
        lab.git("tag", "--annotate", "--message=Release", name, target)
    assert Repository(lab.root).tags() == {lab.first: ("rc", "signed", "v\N{NO-BREAK SPACE}1")}
