import pytest
from streamlit import config

from tests.dashboard.pages import Page
from tilewatch.records import location
from tilewatch.records.acceptances import read_acceptances
from tilewatch.workflows.report import recorded_report


def submit(page, commit, why):
    page.app.text_input(key=f"why {commit}").input(why)
    page.app.button(key=f"submit {commit}").click()
    return page.refresh()


def gate(root):
    return recorded_report(root, None, (), None, None).exit_status


def test_accepting_clears_the_gate_and_reopening_fails_it_again(story, tmp_path):
    page = Page("triage")
    submit(page, story.shrink, "<b>needed</b> for *fusion*")
    assert "Accepted: <b>needed</b> for *fusion*" in page.text
    assert gate(tmp_path) == 1
    submit(page, story.widen, "the GPU matters more")
    assert gate(tmp_path) == 0
    assert "3 findings accepted" in Page().said("success")

    page = Page("commit", commit=story.widen)
    page.app.button(key="reopen commit").click()
    assert "Accepted" not in page.refresh().text
    assert gate(tmp_path) == 1


def test_an_acceptance_can_be_for_one_device(story, records):
    page = Page("commit", commit=story.shrink)
    page.app.selectbox(key=f"on {story.shrink}").set_value("synthetic GPU @ synthetic")
    _, on_cpu, on_gpu = submit(page, story.shrink, "known").row("bert.up")
    assert ("accepted" in on_cpu, "accepted" in on_gpu) == (False, True)
    assert [e.device for e in read_acceptances(records.folders.acceptances)] == ["synthetic GPU @ synthetic"]


def test_a_reason_is_required(story, records):
    assert "Give a reason" in submit(Page("triage"), story.shrink, "  ").said("error")
    assert not records.folders.acceptances.exists()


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
    submit(Page("triage"), story.widen, "known")
    listen_on(address)
    monkeypatch.setenv(location.EDITS_VARIABLE, allowed)
    page = Page("triage")
    assert {button.label for button in page.app.button} == ({"Accept", "Reopen"} if editable else set())
    assert ("--allow-edits" in page.said("info")) != editable
