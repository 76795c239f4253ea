"""From `tilewatch run` on a fake clock to the pages, over several nights."""

from dataclasses import replace

import pytest

from tests.dashboard.pages import PAGES, Page
from tests.fake_runner import INFO
from tests.lab import SLOW, costing


@pytest.fixture
def night(lab, fake, monkeypatch):
    """Runs the nightly on each of these kinds of device, and gives the last one's result."""
    monkeypatch.chdir(lab.root)

    def run(*kinds, options=()):
        for kind in kinds or ["cpu"]:
            monkeypatch.setenv("TILEWATCH_MACHINE", kind)
            fake.info = replace(INFO, name=kind.upper(), kind=kind)
            result = lab("run", "--json", *options)
        return result

    return run


def test_a_failed_night_is_never_green_and_the_next_good_one_clears_it(lab, fake, night):
    night()
    assert "Clean" in Page().said("success")
    lab.choose(a=SLOW)
    fake.dead = "the driver hangs"
    assert night().status == 2
    page = Page()
    assert "Cannot tell" in page.said("warning")
    assert "the driver hangs" in page.said("warning")
    assert not page.app.success
    fake.dead = None
    assert night().status == 1
    said = page.refresh().said("error")
    assert "Not clean: 1 regressed in 1 commit; 1 new in the last run" in said
    assert "hangs" not in said


def test_a_second_night_on_two_devices(lab, night):
    lab.edit("cpu", a=SLOW)
    first = lab.choose("Slow both", target="gpu", a=SLOW)
    night("cpu", "gpu")
    second = lab.choose("Slow the GPU", target="gpu", b=costing(300))
    night("cpu")
    assert "1 change that no device has timed" in [
        e.label for e in Page("commit", commit=second).app.expander
    ]

    assert set(night("gpu").rows("target", "verdict")) == {("gpu", "regressed")}
    assert lab("report", "--json").rows("device", "target", "layer") == [
        ("CPU @ cpu", "cpu", "a"),
        ("GPU @ gpu", "gpu", "a"),
        ("GPU @ gpu", "gpu", "b"),
    ]
    page = Page()
    assert "Not clean: 3 regressed in 2 commits; 1 new in the last run" in page.said("error")
    assert "b on gpu is 3.0x slower" in page.said("error")
    assert "Slow the GPUnew in the last run" in page.text
    assert Page("commit", commit=second).row("b")[1] == "same choice"
    for page in [*map(Page, PAGES), Page("commit", commit=first)]:
        assert "not timed" not in page.text
        assert not any("timed" in each.label for each in page.app.expander)


def test_a_merge_shows_what_it_merged(lab, night):
    lab.switch("--create", "side")
    slow = lab.choose("Slow a down", a=costing(2200))
    lab.switch("main")
    lab.choose("Speed b up", b=costing(50))
    merge, docs = lab.merge("side", a=costing(2200)), lab.commit("Docs")
    night()
    page = Page("commit", commit=merge)
    assert not page.app.info
    [(commit, verdicts, _, time)] = filter(None, page.rows)
    assert (commit[:11], verdicts, time) == ("Slow a down", "▼ 1 regressed", "22.0x")
    assert f"./commit?commit={slow[:12]}" in page.links
    assert "changed no kernel" in Page("commit", commit=docs).said("info")
    assert "The record begins" in Page("commit", commit=lab.first).said("info")


def test_after_a_partial_repair_the_pages_give_what_is_lost_now(lab, fake, night):
    fake.noise = 0.0001
    old = lab.choose("Old loss", a=costing(5000))
    lab.choose("Repair most of it", a=costing(400))
    lab.choose("New loss", b=costing(1600))
    night()
    page = Page()
    assert "b on cpu is 16.0x slower" in page.said("error")
    new_card, old_card = page.text.partition("Throughput per network")[0].split("Old loss")
    assert "New loss" in new_card
    # Layer a is two of the network's nine uses.
    for fact in ("4.0x slower", "It was 50.0x slower at first", "net  +67%"):
        assert fact in old_card
    assert page.row("Old loss")[-1] == "50.0xnow 4.0x at worst"
    commit = Page("commit", commit=old)
    for each in (commit, Page("triage"), Page("layer", layer="a")):
        assert "time 4.0x now; 50.0x (" in each.text
    assert commit.row("net")[3:5] == ["11.9x", "+67%"]
    assert round(float(commit.csv("verdicts")[0]["ratio_now"]), 1) == 4


@pytest.mark.parametrize("costs", [(70, 70, 70), (104, 104, 108)], ids=["improved", "regressed"])
def test_what_a_search_leaves_as_a_range_reads_as_one(lab, night, costs):
    unread = []
    for subject, cost in zip(["Unread"] * 3 + ["Innocent"], [*costs, costs[-1]], strict=True):
        lab.write("heuristics/number", str(len(unread)))
        unread.append(lab.choose(subject, a=costing(cost)))
    last = unread.pop()
    night(options=["--search"])
    span = f"{lab.first[:8]}..{last[:8]}"
    pages = {name: Page(name, **{"from": lab.first}) for name in PAGES if name != "headroom"}
    pages["unread"] = Page("commit", commit=unread[-1])
    for name, page in pages.items():
        shown = str([page.text, page.said("error"), *page.elements, *page.marks("marker")])
        # There it is one end of the comparison.
        assert shown.count("Innocent") == (name == "compare"), name
        assert span in page.text or (name, costs[0]) == ("triage", 70), name
    assert not any("Innocent" in each for each in pages["commit"].app.selectbox(key="commit").options)
    assert "t@t" not in pages["commit"].text
    assert not any("number" in code.value for code in pages["commit"].app.code)
    row = pages["overview"].csv("commits")[0]
    assert (row["range"], row["subject"], row["author"]) == (span, "", "")
