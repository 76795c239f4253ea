"""`--search` asks few commits, and still names the culprits."""

import json
import subprocess

import pytest

from tests.lab import FAST, HEURISTICS, LAYERS, costing

LOGGING = """\
import os, pathlib
number = pathlib.Path(__file__).with_name("number").read_text()
with open(os.environ["ASKED"], "a") as log:
    print(number, file=log)
assert "fails" not in number
"""


@pytest.fixture
def history(lab, heuristics_here, tmp_path, monkeypatch):
    """Appends commits that all touch the heuristics. `costs` sets layer a's from a commit on."""
    log = tmp_path / "asked"
    monkeypatch.setenv("ASKED", str(log))
    lab.write("heuristics/__main__.py", LOGGING + HEURISTICS)
    lab.write("heuristics/number", "0")
    hashes = [lab.commit()]
    table = {"*": FAST}

    def grow(count, costs=None, failing=()):
        stream = []
        for number in range(len(hashes), len(hashes) + count):
            if number in (costs or {}):
                table[str(LAYERS["a"])] = costing(costs[number])
            files = {"number": f"{number}{' fails' * (number in failing)}", "table.json": json.dumps(table)}
            stream += ["commit refs/heads/main", f"committer t <t@t> {number} +0000", "data 1", "c"]
            stream += [f"from {hashes[-1]}"] * (number == len(hashes))
            for name, text in files.items():
                stream += [f"M 100644 inline heuristics/{name}", f"data {len(text)}", text]
        subprocess.run(
            ["git", "fast-import", "--quiet"], input="\n".join(stream).encode(), cwd=lab.root, check=True
        )
        hashes.extend(lab.git("rev-list", "--reverse", f"{hashes[-1]}..main").split())
        lab.git("reset", "--hard")
        return hashes

    def asked():
        numbers = {int(line.split()[0]) for line in log.read_text().splitlines()}
        log.write_text("")
        return numbers

    grow.asked = asked
    return grow


def regressions(result):
    return {f["commit"]: f for f in result.findings if f["verdict"] == "regressed" and f["status"] == "open"}


def test_two_culprits_among_a_thousand_commits(lab, history):
    hashes = history(1000, {137: 150, 862: 240})
    result = lab("bisect", hashes[0], "HEAD", "--search", "--json")
    asked = history.asked()
    assert result.status == 1
    assert {commit: f["unread"] for commit, f in regressions(result).items()} == {
        hashes[137]: [],
        hashes[862]: [],
    }
    assert len(asked) <= 24
    assert result.json["unread_commits"] == 1001 - len(asked)
    assert f"did not read {1001 - len(asked)} commits" in " ".join(result.json["notes"])
    assert f"Asking {hashes[137][:8]}; at most" in result.err


def test_a_range_without_a_loss_is_read_at_its_ends(lab, history):
    hashes = history(50, {20: 70})
    result = lab("bisect", hashes[0], "HEAD", "--search", "--json")
    assert (result.status, history.asked()) == (0, {0, 50})
    assert [(f["verdict"], len(f["unread"])) for f in result.json["other_changes"]] == [("improved", 49)]


def test_commits_that_fail_are_stepped_over(lab, history):
    hashes = history(64, {40: 150}, failing={32, 16, 48})
    result = lab("bisect", hashes[0], "HEAD", "--search", "--json")
    assert [*regressions(result)] == [hashes[40]]
    assert regressions(result)[hashes[40]]["base"] == hashes[39]


def test_a_culprit_that_failures_hide_is_a_range(lab, history):
    hashes = history(200, {100: 150}, failing=range(60, 140))
    result = lab("bisect", hashes[0], "HEAD", "--search", "--json")
    [finding] = regressions(result).values()
    assert finding["commits"] == hashes[60:141]
    assert [f["commit"] for f in result.findings if f["verdict"] == "broken"] == [hashes[60]]
    assert len(history.asked()) <= 25
    title = f"{hashes[59][:8]}..{hashes[140][:8]} Somewhere in 81 commits"
    assert title in lab("bisect", hashes[0], "HEAD", "--search").out


def test_no_format_names_the_last_of_the_unread_commits_for_a_gain(lab, history):
    hashes = history(50, {20: 70})
    lab.write("heuristics/number", "51")
    lab.git("tag", "--annotate", "--message=.", "innocent", last := lab.commit("innocent"))
    assert lab("run", "--search", f"{hashes[0]}..HEAD").status == 0
    for arguments in ([], ["--all"], [hashes[20]], ["--format=md"], ["--format=csv"], ["--format=junit"]):
        out = lab("report", *arguments).out
        assert f"{hashes[0][:8]}..{last[:8]}" in out and "innocent" not in out


def test_a_fix_among_unread_commits_is_a_range_too(lab, history):
    hashes = history(2, {2: 200})
    lab("run")
    history(30, {10: 100})
    result = lab("run", "--search")
    assert f"fixed in {hashes[2][:8]}..{hashes[-1][:8]}" in result.out


def test_small_steps_that_lose_together_are_a_range(lab, history):
    hashes = history(40, {10: 104, 30: 108})
    result = lab("bisect", hashes[0], "HEAD", "--search", "--json")
    [finding] = regressions(result).values()
    assert (result.status, finding["commits"]) == (1, hashes[1:])


def test_where_the_command_or_a_kernel_breaks_for_good(lab, fake, history):
    fake.broken = {50}
    hashes = history(60, {21: 50}, failing=range(47, 61))
    result = lab("bisect", hashes[0], "HEAD", "--search", "--json")
    assert result.rows("commit", "verdict", "unread") == sorted(
        [(hashes[21], "broken", []), (hashes[47], "broken", [])], key=str
    )


def test_the_culprit_on_a_merged_branch(lab, history):
    hashes = history(30, {11: 150})
    lab.git("switch", "--create", "trunk", hashes[0])
    lab.write("heuristics/other", "")
    lab.commit()
    lab.git("merge", "--no-ff", "--no-edit", "main")
    result = lab("bisect", hashes[0], "HEAD", "--search", "--json")
    assert [(f["commit"], f["unread"]) for f in regressions(result).values()] == [(hashes[11], [])]


def test_the_nightly_goes_on_from_its_records(lab, history, monkeypatch, tmp_path):
    hashes = history(100, {37: 150})
    first = lab("run", f"{hashes[0]}..", "--search", "--json")
    assert (first.status, [*regressions(first)]) == (1, [hashes[37]])
    assert len(history.asked()) <= 10

    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "another cache"))
    history(100, {170: 300})
    second = lab("run", f"{hashes[0]}..", "--search", "--json")
    assert regressions(second).keys() == {hashes[37], hashes[170]}
    assert len(history.asked()) <= 12
    assert lab("report", "--json").json["unread_commits"] == second.json["unread_commits"] > 175

    whole = lab("run", f"{hashes[0]}..{hashes[20]}", "--json")
    assert whole.json["unread_commits"] == second.json["unread_commits"] - 20
