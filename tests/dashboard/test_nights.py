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

    def run(*kinds):
        for kind in kinds or ["cpu"]:
            monkeypatch.setenv("TILEWATCH_MACHINE", kind)
            fake.info = replace(INFO, name=kind.upper(), kind=kind)
            result = lab("run", "--json")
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
