from dataclasses import replace

import pytest

from dashboard.source import Source
from scripts.synthetic_records import synthetic_testbed
from tests.dashboard.pages import Page
from tests.records.no_room import no_room_to_write
from tilewatch import api
from tilewatch.store import served
from tilewatch.store.acceptances import read_decisions


def gate(root):
    return api.report(root).exit_status


def test_accepting_clears_the_gate_and_reopening_fails_it_again(story, tmp_path):
    page = Page("triage")
    page.accept(story.shrink, "<b>needed</b> for *fusion*")
    assert "Accepted: <b>needed</b> for *fusion*" in page.text
    assert gate(tmp_path) == 1
    page.accept(story.widen, "the GPU matters more")
    assert gate(tmp_path) == 0
    assert "3 findings accepted" in Page().said("success")

    page = Page("commit", commit=story.widen)
    page.widget("button", "reopen").click()
    assert "Accepted" not in page.refresh().text
    assert gate(tmp_path) == 1


def test_an_acceptance_can_be_for_one_device(story, records):
    page = Page("commit", commit=story.shrink)
    _, on_cpu, on_gpu = page.accept(story.shrink, "known", only="GPU").row("bert.up")
    assert ("accepted" in on_cpu, "accepted" in on_gpu) == (False, True)
    assert [e.device for e in read_decisions(records.folders.acceptances).accepted] == [
        "synthetic GPU @ synthetic"
    ]


def test_a_reason_is_required(story, records):
    assert "Give a reason" in Page("triage").accept(story.shrink, "  ").said("toast")
    assert not records.folders.acceptances.exists()


def statuses(root, commit):
    findings = api.report(root).findings
    return {(f.layer.name, f.device.split()[1]): f.status for f in findings if f.commit == commit}


@pytest.fixture
def strided(records):
    commit = records.commit("Shrink all", {"bert.up": 1, "bert.down": 1, "unet.add": 1})
    records.run(synthetic_testbed("cpu"))
    return commit


ONLY_ONE = {("bert.up", "CPU"): "accepted", ("bert.down", "CPU"): "open", ("unet.add", "CPU"): "open"}


def test_an_empty_pick_accepts_nothing(strided, records):
    assert "Pick the findings" in Page("triage").accept(strided, "why", only="no such layer").said("toast")
    assert not records.folders.acceptances.exists()


def test_a_second_click_accepts_no_more(strided, tmp_path):
    page = Page("commit", commit=strided).accept(strided, "known", only="bert.up")
    assert "1 finding accepted" in page.said("toast")
    page.widget("text_input", "why").input("known")
    page.widget("button", "submit").click()
    page.refresh()
    assert statuses(tmp_path, strided) == ONLY_ONE


def test_a_pick_that_a_colleague_accepted_first_is_named_and_left(strided, tmp_path, records):
    mine = Page("commit", commit=strided)
    Page("triage").accept(strided, "theirs", only="bert.up")
    assert "changed meanwhile: bert.up" in mine.accept(strided, "mine", only="bert.up").said("toast")
    assert statuses(tmp_path, strided) == ONLY_ONE
    assert [entry.why for entry in read_decisions(records.folders.acceptances).accepted] == ["theirs"]


def test_findings_that_arrive_after_the_form_was_drawn_stay_open(strided, tmp_path, records):
    page = Page("commit", commit=strided)
    records.run(synthetic_testbed("gpu"))
    assert "3 findings arrived meanwhile" in page.accept(strided, "known", only="bert.up").said("toast")
    assert statuses(tmp_path, strided) == ONLY_ONE | {(name, "GPU"): "open" for name, _ in ONLY_ONE}


def test_reopen_counts_what_its_card_lists(strided, records):
    records.run(synthetic_testbed("gpu"))
    page = Page("triage").accept(strided, "known")
    assert "6 findings: " in page.text
    page.widget("button", "reopen").click()
    assert "6 findings reopened" in page.refresh().said("toast")


def press(page, button):
    page.widget("button", button).click()
    return page.refresh()


def reopen_only(page, label):
    picker = page.widget("multiselect", "picked")
    ids = [finding.id for finding in Source.now().catalog().accepted if label in finding.device]
    picker.set_value(ids[:1])
    return press(page, "reopen some")


def picked(page):
    picker = page.widget("multiselect", "picks")
    return sorted(picker.options[index].split()[0] for index in picker.indices)


def test_what_is_reported_as_accepted_is_what_was_picked(strided, records):
    records.run(synthetic_testbed("gpu"))
    records.run(replace(synthetic_testbed("cpu"), machine="twin"))
    page = Page("commit", commit=strided)
    page.widget("checkbox", "everywhere").check()
    said = page.accept(strided, "known", only="CPU @ synthetic").said("toast")
    assert said.startswith("3 findings accepted. The same entries also cover ") and said.count("twin") == 3
    assert "6 findings: " in page.text


def test_one_device_of_an_entry_for_all_is_reopened_alone_and_undone(strided, tmp_path, records):
    records.run(replace(synthetic_testbed("cpu"), machine="twin"))
    page = Page("commit", commit=strided)
    page.widget("checkbox", "everywhere").check()
    page.accept(strided, "known")
    before = records.folders.acceptances.read_bytes()
    assert "1 finding reopened." in reopen_only(page, "twin").said("toast")
    [finding] = api.report(tmp_path).outcome.failing
    assert "twin" in finding.device and picked(page) == [finding.layer.name]
    assert "1 finding accepted again" in press(page, "undo").said("toast")
    assert records.folders.acceptances.read_bytes() == before


def test_the_form_picks_a_finding_that_was_reopened(strided):
    Page("triage").accept(strided, "known", only="bert.up")
    page = Page("triage")
    assert picked(page) == ["bert.down", "unet.add"]
    assert picked(press(page, "reopen")) == ["bert.down", "bert.up", "unet.add"]
    assert not page.said("warning")
    assert picked(press(page, "undo")) == ["bert.down", "unet.add"]


def test_an_unwritable_file_is_named_and_nothing_is_lost(strided, tmp_path, records):
    page, file = Page("triage").accept(strided, "known", only="bert.up"), records.folders.acceptances
    before = file.read_bytes()
    with no_room_to_write():
        accepting = page.accept(strided, "also known").said("toast")
        reopening = press(page, "reopen").said("toast")
    assert "Nothing was accepted: cannot write" in accepting and file.name in accepting
    assert "Nothing was reopened: cannot write" in reopening
    assert file.read_bytes() == before and "Undo" not in {button.label for button in page.app.button}
    assert statuses(tmp_path, strided) == ONLY_ONE
    assert page.widget("text_input", "why").value == "also known"


def test_a_damaged_file_of_acceptances_is_named(story, records):
    records.folders.acceptances.write_text("[[accepted")
    assert "tilewatch-accepted.toml" in Page().said("error")


@pytest.mark.parametrize(
    ("address", "allowed", "editable"),
    [
        ("127.0.0.1", "", True),
        ("::1", "", True),
        ("0.0.0.0", "", False),
        ("", "", False),
        ("0.0.0.0", "1", True),
    ],
)
def test_beyond_loopback_it_is_read_only_unless_told(
    story, listen_on, monkeypatch, address, allowed, editable
):
    Page("triage").accept(story.widen, "known")
    listen_on(address)
    monkeypatch.setenv(served.EDITS_VARIABLE, allowed)
    page = Page("triage")
    assert {button.label for button in page.app.button} == ({"Accept", "Reopen"} if editable else set())
    assert ("--allow-edits" in page.said("info")) != editable


def test_peoples_comments_outlive_accepting_and_reopening(strided, records):
    path = records.folders.acceptances
    path.write_text("# Ask Kim before you add to this.\n")
    page = Page("triage").accept(strided, "known")
    page.widget("button", "reopen").click()
    assert "3 findings reopened" in page.refresh().said("toast")
    assert "# Ask Kim before you add to this." in path.read_text()
