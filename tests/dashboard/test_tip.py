"""What the pages and the report say of the tip is true of the tip."""

from xml.etree import ElementTree

import pytest

from tests.dashboard.pages import Page
from tests.lab import costing
from tilewatch.analysis.wording import duration, figure


@pytest.fixture
def lab(lab, fake, monkeypatch):
    monkeypatch.chdir(lab.root)
    return lab


def line_end(page):
    return max(page.marks("level"), key=lambda mark: mark["position"])["value"]


def test_a_layer_has_one_time_at_the_tip_although_the_machine_drifts(lab, fake):
    lab.choose(a=costing(300))
    lab("run")
    lab("run")
    fake.drift = 1.74
    lab("run")
    report = lab("report", "--json").json
    rows = {row["layer"]: row for row in report["throughput"]}
    seconds, speed = rows["a"]["seconds"], rows["a"]["throughput"]
    assert seconds == pytest.approx(3e-3 * 1.74, rel=0.02)

    page = Page("layer", layer="a")
    assert f"At the tip{figure(speed)} GFLOP/s{duration(seconds)}" in page.text
    assert line_end(page) == pytest.approx(speed)
    assert page.marks("level")[0]["value"] == pytest.approx(3 * speed, rel=0.02)

    uses = {"a": 2, "b": 3, "c": 4}
    whole = sum(uses[name] * row["seconds"] for name, row in rows.items())
    network = sum(uses[name] * row["seconds"] * row["throughput"] for name, row in rows.items()) / whole
    page = Page()
    assert f"3 layers{figure(network)} GFLOP/s" in page.text
    assert line_end(page) == pytest.approx(network)

    assert [row["chosen_seconds"] for row in report["headroom"]] == [seconds]
    assert report["network_headroom"][0]["pass_seconds"] == pytest.approx(whole)
    page = Page("headroom")
    assert float(page.csv("headroom")[0]["chosen_seconds"]) == seconds
    [row] = page.csv("network-headroom")
    assert float(row["chosen_seconds"]) == pytest.approx(whole)
    assert float(row["best_seconds"]) == pytest.approx(9e-3 * 1.74, rel=0.02)
    cases = ElementTree.fromstring(lab("report", "--format", "junit").out).iter("testcase")
    assert f"{seconds:.9f}" in [case.get("time") for case in cases]


def test_current_is_the_tips_own_reply(lab):
    lab.replace("Reword", "heuristics/__main__.py", '"listed"', '"looked up"')
    lab("run")
    text = Page("layer").text
    assert "looked up" in text and "listed" not in text


@pytest.mark.parametrize(
    ("fault", "error"),
    [("heuristics", "JSONDecodeError"), ("crashing", "crashed (Aborted)"), ("broken", "wrong output")],
)
def test_the_layer_page_names_what_broke_the_tip(lab, fake, fault, error):
    lab("run")
    if fault == "heuristics":
        lab.write("heuristics/table.json", "{")
        culprit = lab.commit("Break it")
    else:
        getattr(fake, fault).add(50)
        culprit = lab.choose("Break it", a=costing(50))
    lab.commit("Carry on")
    lab("run")
    page = Page("layer", layer="a")
    assert "Broken since Break it" in page.text
    assert any(culprit[:12] in link for link in page.links)
    assert error in page.said("code")
    assert "At the tipno time" in page.text


def test_a_kernel_that_ran_before_and_fails_now_blames_no_commit(lab, fake):
    lab("run")
    fake.crashing.add("a")
    tip = lab.commit("Edit the docs")
    lab("run")
    page = Page("layer", layer="a")
    assert "At the tipno time" in page.text and "Broken since" not in page.text
    assert "It failed at the tip, Edit the docs" in page.text and "crashed" in page.said("code")
    assert line_end(page) and max(mark["position"] for mark in page.marks("level")) == 1
    assert any(tip[:12] in link for link in page.links)
    assert "2 of 3 layers" in Page().text


def test_compare_calls_nothing_fixed_whose_fix_comes_after_its_end(story):
    page = Page("compare", **{"from": story.widen, "to": story.slip})
    assert not page.of_class("settled")
    assert f"fixed later, by {story.fix[:8]}" in page.row("bert.down")[1]
    assert {row["status"] for row in page.csv("choices")} == {"open"}
    assert "regressed, fixed" in Page("compare", **{"from": story.widen, "to": story.fix}).row("Slip")[1]


def test_a_tag_that_moves_leaves_its_old_commit(lab):
    old = lab.choose("Old", a=costing(200))
    lab.git("tag", "v1")
    lab("run")
    lab.git("reset", "--hard", lab.first)
    new = lab.choose("New", a=costing(300))
    lab.git("tag", "--force", "v1")
    lab("run")

    def tagged():
        commits = lab("report", "--json").json["commits"]
        return [commit for commit in (old, new) if "v1" in commits[commit]["tags"]]

    (lab.root / ".git").rename(lab.root / "away")
    assert tagged() == [new]
    assert Page("commit", commit="v1").query()["commit"] == new[:12]
    (lab.root / "away").rename(lab.root / ".git")

    lab.git("tag", "--force", "--annotate", "--message", "Back", "v1", old)
    assert tagged() == [old]
    assert Page("commit", commit="v1").query()["commit"] == old[:12]
