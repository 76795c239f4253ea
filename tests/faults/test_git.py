"""Repositories in the states that users have."""

import os
import subprocess

import pytest

from tests.faults.clones import at, clone
from tests.lab import FAST, SLOW, Lab, costing

pytestmark = pytest.mark.usefixtures("fake")

ROW = ("commit", "layer", "verdict", "status")


def assert_blames(lab, bad):
    for arguments in (["run"], ["report"], ["bisect", lab.first, "HEAD"], ["compare", f"{bad}^!"]):
        result = lab(*arguments, "--json")
        assert (result.status, result.rows(*ROW)) == (1, [(bad, "a", "regressed", "open")]), result.err
    assert [change["layer"] for change in lab("diff", lab.first, bad, "--json").json["changes"]] == ["a"]


def detached(lab, _):
    lab.git("switch", "--detach")
    lab.git("branch", "--delete", "main")
    return lab


def no_main_branch(lab, _):
    lab.git("branch", "--move", "trunk")
    return lab


def linked_worktree(lab, _):
    lab.git("worktree", "add", "--detach", "../linked")
    lab.choose(a=FAST)
    return at(lab, lab.root.parent / "linked")


def subfolder(lab, _):
    return at(lab, lab.root / "heuristics")


def spaces_and_accents(lab, _):
    return at(lab, lab.root.rename(lab.root.parent / "my répo 模型 $HOME [x]"))


def not_utf8_folder(lab, _):
    return at(lab, lab.root.rename(lab.root.parent / os.fsdecode(b"caf\xe9")))


def variables_of_another_repository_s_hook(lab, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(Lab(lab.root.parent / "other").root / ".git"))
    return lab


def variables_of_its_own_hook(lab, monkeypatch):
    monkeypatch.setenv("GIT_DIR", ".git")
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")
    return subfolder(lab, monkeypatch)


def unusual_preferences(lab, _):
    for setting in (
        "color.ui=always",
        "diff.external=false",
        "log.mailmap=true",
        "i18n.logOutputEncoding=UTF-16",
    ):
        lab.git("config", *setting.split("="))
    return lab


def files_named_as_revisions(lab, _):
    for name in ("HEAD", "main", lab.first, lab.git("rev-parse", "HEAD^")):
        lab.write(name, "")
    return lab


@pytest.mark.parametrize(
    "state",
    [
        detached,
        no_main_branch,
        linked_worktree,
        subfolder,
        spaces_and_accents,
        not_utf8_folder,
        variables_of_another_repository_s_hook,
        variables_of_its_own_hook,
        unusual_preferences,
        files_named_as_revisions,
    ],
)
def test_the_same_commit_is_blamed_with(lab, monkeypatch, state):
    bad = lab.choose(a=SLOW)
    lab.commit("Docs")
    assert_blames(state(lab, monkeypatch), bad)


def test_sha256(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    lab = Lab(tmp_path / "repo")
    bad = lab.choose(a=SLOW)
    assert len(bad) == 64
    assert_blames(lab, bad)


@pytest.mark.parametrize(
    "paths",
    [
        '["."]',
        '["./heuristics/", "né ici/[x] *", "absent"]',
        '["heuristics/__init__.py", "heuristics/__main__.py", "heuristics/table.json"]',
    ],
)
def test_tracked_paths(tmp_path, paths):
    lab = Lab(tmp_path / "repo", f"[heuristics]\npaths = {paths}")
    lab.write("né ici/[x] */notes é.txt", "")
    assert_blames(lab, lab.choose(a=SLOW))
    lab.edit(b=SLOW)
    assert lab("compare", "HEAD", "--json").rows(*ROW) == [(None, "b", "regressed", "open")]


def test_a_dirty_tree_is_neither_recorded_nor_touched(lab):
    lab.edit(a=SLOW)
    lab.git("add", "--all")
    lab.write("heuristics/__main__.py", "1 / 0")
    before = lab.git("status", "--porcelain"), (lab.root / ".git/index").read_bytes()
    result = lab("run", "--json")
    assert (result.status, result.findings) == (0, [])
    assert (lab.root / ".git/index").read_bytes() == before[1]
    assert lab.git("status", "--porcelain") == before[0]


def test_a_force_push_moves_the_finding_and_measures_nothing_twice(lab, fake):
    old = lab.choose(a=SLOW)
    lab("run")
    lab.git("commit", "--amend", "--message", "Reworded")
    lab.git("reflog", "expire", "--expire=now", "--all")
    lab.git("gc", "--prune=now")
    fake.paired.clear()
    result = lab("run", "--json")
    assert result.status == 1
    assert dict(result.rows("commit", "status")) == {old: "obsolete", lab.git("rev-parse", "HEAD"): "open"}
    assert not fake.paired
    assert lab("report", "--all").status == 1


def test_a_shallow_clone_says_so_and_deepening_it_finds_the_rest(lab):
    old, new = lab.choose(a=SLOW), lab.choose(b=SLOW)
    shallow = clone(lab, "shallow", "--depth=2")
    result = shallow("run", "--json")
    assert (result.status, result.rows("commit")) == (1, [(new,)])
    assert "git fetch --unshallow" in result.err
    for command in ("compare", "bisect", "diff"):
        result = shallow(command, lab.first, "HEAD")
        assert result.status == 2 and "git fetch --unshallow" in result.err
    shallow.git("fetch", "--unshallow")
    assert set(shallow("run", "--json").rows("commit")) == {(old,), (new,)}


def test_a_shallow_clone_that_lacks_the_record_s_commits_closes_no_finding(lab):
    bad = lab.choose(a=SLOW)
    lab("run")
    lab.commit("Docs")
    shallow = clone(lab, "shallow", "--depth=1")
    (lab.root / ".asv").rename(shallow.root / ".asv")
    result = shallow("run")
    assert result.status == 2 and "git fetch --unshallow" in result.err
    assert shallow("report", "--json").rows(*ROW) == [(bad, "a", "regressed", "open")]


def test_a_shallow_clone_that_reaches_the_record_goes_on_from_it(lab):
    old = lab.choose(a=SLOW)
    lab("run")
    new = lab.choose(b=SLOW)
    shallow = clone(lab, "shallow", "--depth=2")
    (lab.root / ".asv").rename(shallow.root / ".asv")
    expected = {(old, "a", "regressed", "open"), (new, "b", "regressed", "open")}
    assert set(shallow("run", "--json").rows(*ROW)) == expected
    shallow.layers({"a": 64, "b": 96, "d": 160})  # so every commit is read again
    assert set(shallow("run", "--json").rows(*ROW)) == expected


def test_an_octopus_merge_blames_each_branch_once(lab):
    culprits = set()
    for name in "ab":
        lab.switch("--create", name, "main")
        culprits.add((lab.choose(**{name: SLOW}), name))
    lab.switch("main")
    lab.commit("Docs")
    lab.git("merge", "--no-commit", "--strategy=ours", "a", "b")
    merge = lab.choose(a=SLOW, b=SLOW)
    result = lab("run", "--json")
    assert set(result.rows("commit", "layer")) == culprits
    assert result.rows("merged_by", "status") == [(merge, "open")] * 2


@pytest.mark.parametrize("heuristics_first", [True, False])
def test_an_unrelated_history_is_merged_without_a_finding(lab, heuristics_first):
    bad = lab.choose(a=SLOW)
    lab.git("switch", "--orphan", "website")
    lab.write("index.html", "")
    lab.commit("A website")
    if heuristics_first:
        lab.git("switch", "main")
    lab.git("merge", "--no-edit", "--allow-unrelated-histories", "website" if heuristics_first else "main")
    result = lab("run", "--json")
    assert (result.status, result.rows(*ROW)) == (1, [(bad, "a", "regressed", "open")])


def test_annotated_tags_name_commits_and_are_shown(lab):
    lab.git("tag", "--annotate", "v1", "--message", "One")
    lab.git("tag", "a-tree", "HEAD^{tree}")
    bad = lab.choose(a=SLOW)
    lab.git("tag", "--annotate", "v2", "--message", "Two")
    assert f"{bad[:8]} (heuristics 1.0, v2)" in lab("run", "v1..v2").out
    assert lab("compare", "v1", "v2", "--json").rows("commit") == [(bad,)]


@pytest.mark.parametrize(
    ("header", "message", "shown"),
    [
        (b"author Ren\xe9 <r@r> 1700000000 +0000\n", b"Caf\xe9 \xff\x1b[2J\x0b\x1c", "Caf� �"),
        (b"author <> 0 +0000\n", b"", "1 regressed"),
        (b"author T <t@t> 99999999999999 +0000\n", b"From the future", "From the future"),
    ],
    ids=["not UTF-8", "empty", "date"],
)
def test_odd_commit_details(lab, header, message, shown):
    lab.choose(a=SLOW)
    start = f"tree {lab.git('rev-parse', 'HEAD^{tree}')}\nparent {lab.first}\n".encode()
    raw = start + header + b"committer T <t@t> 1700000000 +0000\n\n" + message
    write = ["git", "hash-object", "--literally", "-t", "commit", "-w", "--stdin"]
    bad = subprocess.check_output(write, input=raw, cwd=lab.root).decode().strip()
    lab.git("update-ref", "HEAD", bad)
    result = lab("run")
    assert result.status == 1 and shown in result.out and "\x1b" not in result.out
    assert lab("report", "--json").rows("commit") == [(bad,)]


def test_comparing_with_a_descendant_measures_the_way_back(lab):
    for base in (lab.choose(a=costing(50)), lab.choose(a={"workgroup": 0})):
        result = lab("compare", base, lab.first, "--json")
        assert (result.status, result.rows(*ROW)) == (1, [(lab.first, "a", "regressed", "open")])


@pytest.mark.parametrize("revision", ["--output=made", "-p", "a\nHEAD", "HEAD:heuristics", "\udcff", ""])
def test_a_revision_is_never_an_option_or_a_traceback(lab, revision):
    for command in (
        ["run", "--"],
        ["diff", "--"],
        ["compare", "--"],
        ["bisect", "--", "HEAD"],
        ["accept", "--why=x", "--"],
    ):
        result = lab(*command, revision)
        assert result.status == 2 and "does not name one commit" in result.err, (command, result.err)
    assert lab.git("status", "--porcelain") == ""


def test_a_branch_whose_name_starts_with_a_dash(lab):
    lab.git("update-ref", "refs/heads/-old", "HEAD")
    bad = lab.choose(a=SLOW)
    assert lab("bisect", "--json", "--", "-old", "HEAD").rows("commit") == [(bad,)]


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (["--version"], "not in a git repository"),
        (["init"], "no commits yet"),
        (["init", "--bare"], "bare repository"),
    ],
)
def test_no_history_to_run_on(lab, tmp_path, create, message):
    empty = at(lab, tmp_path / "empty")
    empty.root.mkdir()
    empty.git(*create)
    result = empty("run")
    assert result.status == 2 and message in result.err


def test_without_git(lab, tmp_path):
    result = lab.spawn("diff", "HEAD", env={"PATH": str(tmp_path)})
    assert result.status == 2 and "Install git" in result.err and "Traceback" not in result.err
