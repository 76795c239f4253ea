"""Clones that were made with --filter, and so fetch the files of other commits when they need them."""

import pytest

from tests.faults.clones import clone
from tests.lab import SLOW, Lab
from tilewatch.history.export import TrackedPaths
from tilewatch.history.repository import Repository
from tilewatch.store.asv.nearby_git import NearbyGit


def partial_clone(lab, kind, answered=99):
    """With what counts the requests to its remote, which fails after it has `answered` that many."""
    lab.git("config", "uploadpack.allowFilter", "true")
    partial = clone(lab, f"partial{answered}", f"--filter={kind}")
    (log := partial.root / ".git/requests").touch()
    serve = f"echo >> {log}; [ $(wc -l < {log}) -le {answered} ] && git upload-pack"
    partial.git("config", "remote.origin.uploadpack", serve)
    return partial, lambda: len(log.read_text())


def commit_many_files(lab, number):
    for name in ("heuristics/a.py", "heuristics/deep/b.py", "heuristics/__init__.py", "weights.bin"):
        lab.write(name, f"__version__ = '{number}'  # {name}\n")
    lab.write(".gitattributes", f"# {number}\n")
    lab.write("tilewatch.toml", f'suite = "layers.csv"  # {number}\n')
    return lab.commit()


@pytest.mark.parametrize(("kind", "most"), [("blob:none", 5), ("tree:0", 7)])
def test_a_run_fetches_in_a_few_requests_and_only_what_it_reads(lab, fake, kind, most):
    commits = [commit_many_files(lab, number) for number in range(8)]
    culprit = lab.choose(a=SLOW)
    commit_many_files(lab, 8)
    partial, requests = partial_clone(lab, kind)
    assert partial("run", "--json").rows("commit", "verdict") == [(culprit, "regressed")]
    assert 0 < requests() <= most
    missing = partial.git("rev-list", "--objects", "--missing=print", "HEAD")
    assert f"?{lab.git('rev-parse', f'{commits[0]}:weights.bin')}" in missing


@pytest.mark.parametrize("paths", [["."], ["heuristics/deep", "weights.bin"]])
def test_an_export_takes_one_request(lab, tmp_path, paths):
    old, _ = (commit_many_files(lab, number) for number in range(2))
    partial, requests = partial_clone(lab, "blob:none")
    (folder := tmp_path / "tree").mkdir()
    TrackedPaths(Repository(partial.root), paths).export(old, folder)
    assert "'0'" in (folder / "heuristics/deep/b.py").read_text()
    assert requests() == 1


def move_the_heuristics(lab):
    """Older commits are then read by their own settings, where a failure to export counts as theirs."""
    lab.git("mv", "heuristics", "moved")
    moved = '[heuristics]\npaths = ["moved"]\ncommand = ["{python}", "-m", "moved"]\n'
    lab.write("tilewatch.toml", f'suite = "layers.csv"\n{moved}')
    lab.commit()


def test_a_submodule_that_cannot_fetch_blames_no_commit(lab, fake, tmp_path):
    inner = Lab(tmp_path / "inner")
    inner.choose(a=SLOW)
    partial, _ = partial_clone(inner, "blob:none", answered=0)
    partial.root.rename(lab.root / "library")
    lab.git("update-index", "--add", "--cacheinfo", f"160000,{inner.first},library")
    lab.write("tilewatch.toml", 'suite = "layers.csv"\n[heuristics]\npaths = ["heuristics", "library"]\n')
    lab.git("commit", "--message=Pin", "tilewatch.toml", "--include")
    move_the_heuristics(lab)
    result = lab("run")
    assert result.status == 2 and "library is a partial clone" in result.err


@pytest.mark.parametrize("command", [["run"], ["compare", "HEAD~2", "HEAD"]])
def test_a_remote_that_fails_at_any_point_blames_no_commit(lab, fake, command):
    lab.write("tilewatch-accepted.toml", "# none yet\n")
    lab.commit()
    lab.write("tilewatch-accepted.toml", "# still none\n")
    lab.write("heuristics/__init__.py", "")
    move_the_heuristics(lab)
    lab.commit()
    for answered in range(9):
        partial, requests = partial_clone(lab, "blob:none", answered)
        result = partial(*command)
        if requests() <= answered:
            break
        assert (result.status, result.out) == (2, "")
        assert "is a partial clone, and cannot fetch" in result.err
    assert answered > 1
    assert result.status == 0


def test_the_dashboard_and_report_never_ask_the_remote(lab):
    lab.git("tag", "v1")
    partial, requests = partial_clone(lab, "blob:none")
    nearby = NearbyGit(partial.root, partial.root / ".asv/results")
    assert nearby.tags(["1" * 40, lab.first]) == {"v1": lab.first}
    assert requests() == 0
