"""`compare` and `bisect`, on a fake clock."""

import shlex
from collections import Counter
from dataclasses import replace

import pytest

from tests.lab import FAST, HEURISTICS, SLOW, costing, tile

pytestmark = pytest.mark.usefixtures("fake")


def test_compare_times_the_working_tree_and_touches_nothing(lab):
    lab.edit(a=SLOW, b=costing(50))
    before = lab.git("status", "--porcelain")
    result = lab("compare", "HEAD", "--json")
    assert result.status == 1
    assert result.rows("commit", "layer", "verdict") == [(None, "a", "regressed"), (None, "b", "improved")]
    [network] = result.json["networks"]
    assert (network["seconds_lost"], network["seconds_won"]) == pytest.approx((2e-3, 1.5e-3), rel=0.02)
    assert (network["timed_layers"], network["time_ratio"]) == (3, pytest.approx(9.5 / 9, rel=0.01))
    assert lab.git("status", "--porcelain") == before


def test_three_dots_compare_from_the_merge_base(lab):
    lab.switch("--create", "topic")
    lab.commit()
    lab.switch("main")
    lab.choose(a=costing(50))
    assert lab("compare", "main...topic").status == 0
    assert lab("compare", "main", "topic").status == 1


def test_compare_counts_only_its_own_range(lab):
    lab.choose(a=SLOW, b=tile(0))
    assert lab("run").status == 1
    lab.commit()
    assert lab("compare", "HEAD~", "HEAD").status == 0


def test_the_reproducing_command_measures_the_finding_again(lab, fake):
    lab.choose(a=SLOW, b=SLOW)
    finding = lab("run", "--json").findings[0]
    fake.paired.clear()
    again = lab(*shlex.split(finding["reproduce"])[1:], "--json")
    assert again.rows("commit", "layer", "verdict") == [(finding["commit"], finding["layer"], "regressed")]
    assert {name for name, _, _ in fake.paired} == {finding["layer"]}


def test_git_bisect_skips_what_it_cannot_tell(lab):
    assert lab("compare", lab.first, "--git-bisect").status == 0
    assert lab("compare", "no-such-revision", "--git-bisect").status == 125
    lab.choose(a=SLOW)
    assert lab("compare", lab.first, "--git-bisect").status == 1
    assert lab("compare", lab.first, "--git-bisect", "--budget", "0").status == 125
    lab.choose(a=tile(0))
    assert (lab("compare", lab.first, "--git-bisect").status, lab("compare", lab.first).status) == (125, 1)


def test_a_newly_supported_layer_is_checked(lab, fake):
    fake.broken = {77}
    lab.git("switch", "--orphan", "fresh")
    lab.git("checkout", "main", "--", ".")
    base = lab.choose(a={"unsupported": "later"})
    lab.choose(a=costing(77))
    assert lab("compare", base, "HEAD", "--json").rows("verdict") == [("broken",)]


def test_compare_cannot_tell_without_a_base_that_works(lab):
    lab.git("switch", "--orphan", "fresh")
    empty = lab.commit()
    lab.switch("main")
    result = lab("compare", empty, "HEAD")
    assert result.status == 2
    assert "no earlier commit that works" in result.out


def test_bisect_finds_every_culprit(lab):
    first, second = lab.choose(a=SLOW), lab.choose(b=costing(130))
    hider = lab.choose(a=costing(60))
    lab.switch("--create", "side")
    inside = lab.choose(c=costing(130))
    lab.switch("main")
    lab.commit()
    merge = lab.merge("side", c=costing(130), b=SLOW)
    lab.commit()
    result = lab("bisect", lab.first, "HEAD", "--json")
    assert result.status == 1
    assert {(f["commit"], f["layer"], f["fixed_by"], f["merged_by"]) for f in result.findings} == {
        (first, "a", hider, None),
        (second, "b", None, None),
        (inside, "c", None, merge),
        (merge, "b", None, None),
    }
    assert lab("bisect", lab.first, "HEAD", "--layer", "c", "--json").rows("commit") == [(inside,)]
    assert lab("bisect", first, hider, "--json").rows("commit") == [(second,)]


def test_bisect_says_so_in_a_flat_range(lab):
    lab.commit(), lab.choose(a=costing(101))
    result = lab("bisect", lab.first, "HEAD")
    assert result.status == 0
    assert "Clean: nothing regressed" in result.out


def test_bisect_names_the_range_that_broken_commits_hide(lab):
    lab.write("heuristics/__main__.py", "syntax error")
    lab.commit(), lab.choose(a=SLOW)
    lab.write("heuristics/__main__.py", HEURISTICS)
    mended = lab.commit()
    title = f"{lab.first[:8]}..{mended[:8]} Somewhere in 3 commits, of which 2 did not run"
    assert title in lab("bisect", lab.first, "HEAD").out


def test_bisect_reuses_the_nightly_s_pairs(lab, fake):
    bad = lab.choose(a=SLOW)
    lab.choose(a=FAST)
    lab("run")
    fake.paired.clear()
    result = lab("bisect", lab.first, "HEAD", "--json")
    assert (result.status, result.rows("commit", "status"), fake.paired) == (0, [(bad, "fixed")], [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bisect", "HEAD", "HEAD~"], "older, good revision first"),
        (["compare", "nonsense"], "does not name one commit"),
        (["compare", "--", "--output=x"], "does not name one commit"),
        (["compare", "HEAD~..HEAD", "HEAD"], "already names both ends"),
        (["compare", "HEAD", "--layer", "aa"], "did you mean 'a'"),
        (["compare", "HEAD", "--threshold", "5"], "ambiguous"),
    ],
)
def test_bad_usage_is_explained(lab, arguments, message):
    lab.commit()
    result = lab(*arguments)
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize(("layers", "commits"), [(1, 8), (32, 1)])
def test_loads_that_settle_at_two_speeds_give_no_false_verdict(lab, fake, layers, commits):
    fake.info, fake.loads_vary = replace(fake.info, kind="gpu"), True
    fake.settle = lambda layer, config: fake.random.choice([1, 1.12])
    lab.layers({f"layer{k}": 32 + k for k in range(layers)})
    lab.commit()
    lab.table["*"] = costing(100)
    lab.choose()
    verdicts = Counter(
        f["verdict"] for _ in range(commits) for f in lab("compare", "HEAD^!", "--json").findings
    )
    assert verdicts.keys() <= {"equivalent", "inconclusive"}
    assert verdicts["equivalent"] > 0.5 * layers * commits


def test_a_doubt_that_is_only_about_a_gain_fails_nothing(lab, fake):
    lab.choose(a=costing(100))
    fake.bias = lambda config: (0.9, 0.955, 1.015)[fake.process % 3] if config.tile("m") == 100 else 1
    for command in (["compare", "HEAD^!"], ["run"], ["report"]):
        result = lab(*command, "--json")
        assert (result.status, result.rows("verdict")) == (0, [("inconclusive",)])
