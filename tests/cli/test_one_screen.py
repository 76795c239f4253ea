"""The report that is read in ten seconds, and the commands that it leads to."""

import re
import shlex
from dataclasses import replace

import pytest

from tests.fake_runner import INFO
from tests.lab import FAST, SLOW, costing
from tilewatch.cli import document

pytestmark = pytest.mark.usefixtures("heuristics_here")


def follow(lab, out):
    """Runs the first command that the report advises."""
    return lab(*shlex.split(re.search(r"next: tilewatch (.*)", out)[1]))


def named(out):
    return re.findall(r"^[0-9a-f]{8}", out, re.MULTILINE)


def test_it_gives_the_outcome_and_then_each_commit_by_what_it_costs_now(lab):
    repaired = lab.choose("Halve the tiles", a=costing(15000))
    lab.choose(a=costing(210))
    new = lab.choose("Drop the tiles", b=costing(1600))
    out = lab("run").out
    lines = [re.sub(r"(\.\d)x", "x", line) for line in out.splitlines()]
    assert lines[0] == f"Not clean: 2 regressed, in {new[:8]}, {repaired[:8]}"
    assert lines[2] == f"{new[:8]} (heuristics 1.0) Drop the tiles (t@t)"
    assert re.fullmatch(r"  1[56]x slower: b on cpu", lines[3])
    assert lines[4].startswith("    thread_tile.m 4 → 1600")
    assert re.fullmatch(r"  2x slower: a on cpu; at first 1[45]\dx", lines[8])
    details = follow(lab, out)
    assert details.status == 1 and named(details.out) == [new[:8]]
    assert "tilewatch compare" in details.out and "Throughput at the tip" not in details.out
    assert {commit[:8] for commit in (new, repaired)} < {*named(lab("report", "--all").out)}


def test_many_commits_on_two_devices_fit_and_none_that_is_open_is_left_out(lab, fake, monkeypatch):
    names = [f"mobilenetv2_batch8.matmul_112_32to{k}" for k in (64, 96, 128)]
    lab.layers(dict(zip(names, (64, 96, 128), strict=True)))
    bad = [
        lab.choose("Choose smaller tiles", **dict.fromkeys("abc", costing(100 * 2**step)))
        for step in range(1, 9)
    ]
    for machine in ("first", "second"):
        monkeypatch.setenv("TILEWATCH_MACHINE", machine)
        fake.info = replace(INFO, name=f"The {machine} vendor's device")
        lab("run")
    for width in (80, 120, 200):
        monkeypatch.setattr(document, "_WIDTH_IN_A_PIPE", width)
        lines = (out := lab("report").out).splitlines()
        assert len(lines) <= 50 and max(map(len, lines)) <= width
        assert sorted(named(out)) == sorted(commit[:8] for commit in bad)


def test_bisect_shows_losses_and_no_diff(lab):
    lab.choose(c=costing(50))
    mild, gone, worst = lab.choose(a=costing(130)), lab.choose(c=SLOW), lab.choose(b=SLOW)
    lab.choose(c=costing(50))
    out = lab("bisect", lab.first, "HEAD").out
    assert named(out) == [commit[:8] for commit in (worst, mild, gone)] and "@@" not in out
    assert "2 other commits" in out
    assert named(follow(lab, out).out) == [worst[:8]]
    assert "fixed by" in lab("report", gone).out


def test_after_only_compare_and_bisect_the_report_lists_what_they_found(lab):
    first, between = lab.choose(a=costing(300)), lab.commit()
    lab("bisect", lab.first, "HEAD")
    lab.choose(b=SLOW)
    tip = lab.commit("Innocent")
    lab("compare", between, "HEAD")
    result = lab("report")
    assert result.status == 2 and "no nightly is on record" in result.out
    assert named(result.out) == [first[:8], between[:8]]
    assert f"{between[:8]}..{tip[:8]}" in result.out and "Innocent" not in result.out
    assert [finding["commit"] for finding in lab("report", "--json").json["raised"]] == [tip, first]
    lab("run")
    assert lab("report", "--json").json["raised"] == []


def test_a_clean_nightly_stays_clean_beside_what_a_gate_found(lab):
    lab("run")
    lab.switch("--create", "request")
    bad = lab.choose(a=SLOW)
    lab("compare", "main...HEAD")
    result = lab("report")
    assert result.status == 0 and "not judged by a nightly" in result.out and named(result.out) == [bad[:8]]


def test_the_next_command_keeps_the_threshold(lab):
    lab.choose(a=costing(104))
    assert lab("run").status == 0
    assert "regressed" in follow(lab, lab("report", "--threshold=1%").out).out.split("\n", 1)[1]


def test_a_commit_is_named_as_git_names_it_and_a_merge_shows_what_it_brought(lab):
    lab.switch("--create", "side")
    bad = lab.choose(a=SLOW)
    lab.switch("main")
    lab.choose(b=FAST)
    lab.merge("side", a=SLOW)
    lab.git("tag", "v2")
    lab("run")
    for name in (bad[:6].upper(), "side", "v2", "HEAD", "HEAD^2"):
        assert named(lab("report", name).out) == [bad[:8]]
    assert "has no finding on record" in lab("report", "HEAD^").out
    unknown = lab.commit()
    assert f"`tilewatch compare {unknown[:8]}^!` measures it" in lab("report", "HEAD").err
    assert (done := lab("report", "nothing")).status == 2 and "no commit 'nothing'" in done.err
