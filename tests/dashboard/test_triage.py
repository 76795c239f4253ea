import errno
import os

import pytest
from streamlit import config

from scripts.synthetic_records import synthetic_testbed
from tests.dashboard.pages import Page
from tilewatch.commands.report import recorded_report
from tilewatch.store import served
from tilewatch.store.acceptances import read_decisions


def gate(root):
    return recorded_report(root, None, (), None, None).exit_status


def test_accepting_clears_the_gate_and_reopening_fails_it_again(story, tmp_path):
    page = Page("triage")
    page.accept(story.shrink, "<b>needed</b> for *fusion*")
    assert "Accepted: <b>needed</b> for *fusion*" in page.text
    assert gate(tmp_path) == 1
    page.accept(story.widen, "the GPU matters more")
    assert gate(tmp_path) == 0
    assert "3 findings accepted" in Page().said("success")

    page = Page("commit", commit=story.widen)
    page.app.button(key="reopen commit").click()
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
    findings = recorded_report(root, None, (), None, None).findings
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


def test_an_unwritable_file_is_named_and_nothing_is_lost(strided, tmp_path, records, monkeypatch):
    page = Page("triage").accept(strided, "known", only="bert.up")
    before = records.folders.acceptances.read_bytes()

    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    # File modes would not stop a test that runs as root.
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", refuse)
        said = page.accept(strided, "also known").said("toast")
    assert all(
        words in said for words in ("Nothing was accepted", "tilewatch-accepted.toml", "Permission denied")
    )
    assert records.folders.acceptances.read_bytes() == before
    assert statuses(tmp_path, strided) == ONLY_ONE
    assert page.widget("text_input", "why").value == "also known"


def test_a_damaged_file_of_acceptances_is_named(story, records):
    records.folders.acceptances.write_text("[[accepted")
    assert "tilewatch-accepted.toml" in Page().said("error")


@pytest.fixture
def listen_on():
    """Only sets the option that the pages read; nothing listens."""
    before = config.get_option("server.address")
    yield lambda address: config.set_option("server.address", address)
    config.set_option("server.address", before)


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
