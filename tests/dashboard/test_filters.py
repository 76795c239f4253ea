"""A filter hides, and says that it does. It never changes a fact."""

import time

import pytest

from scripts.synthetic_records import synthetic_testbed
from tests.dashboard.pages import PAGES, Page

CPU, GPU = synthetic_testbed("cpu"), synthetic_testbed("gpu")


def test_filters_narrow_the_page_and_stay_in_links(story):
    page = Page()
    page.app.multiselect(key="dtype").select("i8")
    assert page.refresh().query()["dtype"] == "i8"
    assert "The filters hide 3 open findings" in page.said("error")
    assert "Shrink the tile" not in page.text
    clear, *links = page.links
    assert "dtype" not in clear
    assert links and all("&dtype=i8" in link for link in links)


@pytest.mark.parametrize(
    ("query", "hidden"),
    [
        ({"device": GPU.device_label}, 2),
        ({"target": "cpu"}, 1),
        ({"network": "unet"}, 2),
        ({"op": "matmul"}, 1),
    ],
)
def test_the_banner_is_the_same_under_each_filter(story, query, hidden):
    whole, filtered = Page().said("error"), Page(**query).said("error")
    assert filtered.startswith(whole)
    assert f"The filters hide {hidden} open finding" in filtered


@pytest.mark.parametrize("name", PAGES)
def test_every_page_names_its_filters(story, name):
    assert "Showing only target gpu; op fft (not on record)" in Page(name, target="gpu", op="fft").text


@pytest.mark.parametrize(
    ("name", "spelling", "word"),
    [
        ("dtype", "int8", "i8"),
        ("dtype", "FP16", "f16"),
        ("dtype", "float32", "f32"),
        ("op", "gemm", "matmul"),
    ],
)
def test_a_filter_takes_the_usual_spellings(story, name, spelling, word):
    page = Page("triage", **{name: spelling})
    assert page.app.multiselect(key=name).value == [word]
    assert f"Showing only {name} {word}." in page.text
    assert "i8 (int8, s8)" in page.app.multiselect(key="dtype").options


def test_hidden_news_is_still_news(story, records):
    records.commit("Last night's", {"bert.down": 1})
    records.run(CPU)
    said = Page(network="unet").said("error")
    assert "1 new in the last run" in said
    assert "The filters hide 3 open findings below, 1 new" in said


def test_a_hidden_late_device_is_still_late(records):
    records.run(CPU)
    records.run(GPU, at=time.time() - 3 * 86400)
    page = Page(device=CPU.device_label)
    assert "the nightly is late" in page.said("warning")
    assert not page.app.success


@pytest.mark.parametrize("name", ["commit", "compare"])
def test_a_hidden_change_is_not_the_same_choice(story, name):
    page = Page(name, commit=story.widen, target="gpu", **{"from": "v1", "to": story.widen})
    _, on_cpu, on_gpu = page.row("unet.add")
    assert on_cpu == "hidden by the filters"
    assert "improved" in on_gpu
    assert "The filters hide 1 regressed" in page.text


def test_a_commit_lists_only_the_networks_that_the_filters_select(records):
    commit = records.commit("Shrink two", {"bert.up": 2, "unet.add": 2})
    records.run(CPU)
    whole, filtered = Page("commit", commit=commit), Page("commit", commit=commit, op="matmul")
    assert filtered.csv("networks") == [row for row in whole.csv("networks") if row["network"] == "bert"]
    assert "The filters hide 1 of 2" in filtered.text


def test_a_network_keeps_all_its_layers(story):
    def levels(page):
        return [row["value"] for row in page.marks("level")]

    assert levels(Page(on=CPU.device_label, dtype="i8")) == levels(Page(on=CPU.device_label, network="bert"))
    whole, filtered = (Page("headroom", **query).csv("network-headroom") for query in ({}, {"dtype": "i8"}))
    assert filtered == [row for row in whole if row["network"] == "bert"]
