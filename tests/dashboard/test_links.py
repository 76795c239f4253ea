"""A link shows tomorrow what it shows today, or says why not."""

import pytest

from scripts.synthetic_records import synthetic_testbed
from tests.dashboard.pages import Page
from tests.lab import SLOW


def test_the_default_finding_is_in_the_url_and_outlives_its_acceptance(story):
    page = Page("commit")
    link, label = page.query(), page.app.selectbox(key="finding").options[0]
    assert link["commit"] == story.shrink[:12]
    page.accept(story.shrink, "known", only=label.split(" · ")[2])
    picker = Page("commit", **link).app.selectbox(key="finding")
    assert picker.options[picker.index] == label != picker.options[0]


def test_the_row_of_a_linked_finding_is_marked(records):
    records.commit("Shrink two", {"bert.up": 2, "unet.add": 4})
    records.run(synthetic_testbed("cpu"))
    page = Page.at(Page().of_class("cell")[1]["href"])
    rows = [
        element for element in page.elements if element.get("class") == "marked" or "data-title" in element
    ]
    assert [element.get("class") for element in rows[:3]] == ["long", "long", "marked"]


@pytest.mark.parametrize(
    ("name", "parameter"),
    [
        ("commit", "finding"),
        ("overview", "on"),
        ("overview", "rule"),
        ("overview", "last"),
        *(("layer", parameter) for parameter in ("layer", "on", "rule", "kernel")),
    ],
)
def test_an_unknown_value_is_named(story, name, parameter):
    said = Page(name, **{parameter: "gone"}).said("warning")
    assert f"The link names {parameter}=gone, which is not on record" in said


def test_a_hidden_value_is_named(story):
    link = Page("commit", commit=story.widen).query()
    assert "which the filters hide" in Page("commit", **link, target="gpu").said("warning")
    assert "The filters hide 1 regressed" in Page("commit", **link, network="bert").text
    assert "which the filters hide" in Page("layer", layer="unet.add", network="bert").said("warning")


@pytest.mark.parametrize(
    ("name", "link", "filters", "shown"),
    [
        (
            "layer",
            {"layer": "bert.up", "rule": "cpu"},
            {"target": "gpu"},
            {"layer": "bert.up", "rule": "gpu"},
        ),
        ("layer", {"layer": "bert.up"}, {"network": "unet"}, {"layer": "unet.add"}),
        ("overview", {"rule": "cpu"}, {"target": "gpu"}, {}),
        ("commit", {}, {"target": "gpu"}, {}),
        ("commit", {}, {"network": "unet"}, {}),
    ],
)
def test_the_visitors_own_filter_is_no_fault_of_a_link(story, name, link, filters, shown):
    page = Page(name, **link)
    for parameter, value in filters.items():
        page.app.multiselect(key=parameter).select(value)
    assert not page.refresh().said("warning")
    assert page.query().items() >= shown.items()
    assert not Page(name, **page.query()).said("warning")


def test_a_picked_layer_brings_its_own_target(lab, fake, monkeypatch):
    lab.layers({"b": 96}, "other.csv")
    lab.write(
        "tilewatch.toml", 'suite = "layers.csv"\ntargets = ["cpu", {name = "mali", suite = "other.csv"}]'
    )
    lab.commit()
    lab("run")
    monkeypatch.chdir(lab.root)
    page = Page("layer", layer="b", rule="mali")
    page.app.selectbox(key="layer").select("a")
    assert not page.refresh().said("warning")
    assert page.query()["rule"] == "cpu"
    assert "rule=mali, which is not on record here" in Page("layer", layer="a", rule="mali").said("warning")


def test_clearing_the_filters_keeps_the_finding(story):
    page = Page("commit", network="unet", target="gpu")
    cleared = Page.at(f"./commit{page.links[0]}")
    assert cleared.query() == {"commit": story.widen[:12], "finding": page.query()["finding"]}
    assert Page("commit", commit=story.widen).query() != cleared.query()


def test_a_loss_and_its_fix_link_to_each_other(records):
    slip = records.commit("Slip", {"bert.down": 4, "unet.add": 1})
    fix = records.commit("Undo one slip, and make another", {"bert.down": 8, "bert.up": 2})
    records.run(synthetic_testbed("cpu"))
    page = Page("commit", commit=slip, dtype="i8")
    page = Page("commit", commit=slip, finding=page.query()["finding"])
    for commit, words in ((fix, "improved"), (slip, "regressed")):
        page = Page.at(next(link for link in page.links if commit[:12] in link))
        picker = page.app.selectbox(key="finding")
        assert picker.options[picker.index].startswith("bert.down")
        assert picker.options[picker.index].endswith(words)


def test_a_commit_is_found_by_whatever_people_call_it(lab, fake, monkeypatch):
    tagged = lab.choose("Simplify strided convolutions", a=SLOW)
    lab.git("tag", "v1.0")
    lab.git("branch", "release/1")
    tip = lab.choose("Simplify the rest", b=SLOW)
    lab("run")
    monkeypatch.chdir(lab.root)
    names = {
        " v1.0 ": tagged,
        "release/1": tagged,
        "HEAD": tip,
        "HEAD~1": tagged,
        "Strided": tagged,
        "main": tip,
    }
    for text, commit in names.items():
        assert Page("commit", commit=text).query()["commit"] == commit[:12]
    assert Page("compare", **{"from": "strided", "to": "HEAD"}).row("b")
    page = Page("commit", commit="simplify")
    assert "2 commits match" in page.said("warning")
    assert sorted(page.links) == sorted(f"?commit={commit[:12]}" for commit in (tagged, tip))
    lab.commit("Not run yet")
    assert "which is not on record" in Page("commit", commit="HEAD").said("warning")
