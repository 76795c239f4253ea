"""The main journey, through `tilewatch dashboard` and a real browser."""

import csv
import shutil

import pytest

from scripts.dashboard_server import running_dashboard
from scripts.synthetic_records import synthetic_rig
from tilewatch.records.acceptances import read_acceptances

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(
    not CHROMIUM, reason="Chromium is not installed; on Debian: apt install chromium"
)

SUBJECT = "=1+1 <b>Shrink</b> *all* :smile: $x$ -> www.example.invalid"


@pytest.fixture
def page(story, records, tmp_path):
    records.commit(SUBJECT, {"bert.down": 1})
    records.run(synthetic_rig("cpu"))
    # The user's own packages must not stand in for the dashboard's.
    (tmp_path / "dashboard").mkdir()
    (tmp_path / "dashboard" / "__init__.py").write_text("raise SystemExit")
    playwright.expect.set_options(timeout=45_000)
    with running_dashboard(tmp_path) as (address, _), playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        page, outside = browser.new_page(viewport={"width": 1366, "height": 768}), []

        def refuse(route):
            outside.append(route.request.url)
            route.abort()

        page.route(lambda url: not url.startswith(address), refuse)
        page.goto(address)
        yield page
        assert not outside


def test_overview_commit_accept_and_reload(page, records):
    expect = playwright.expect
    banner, title = page.get_by_test_id("stAlert"), page.get_by_role("heading", level=1)
    expect(banner).to_contain_text("Not clean: 4 regressed")
    assert SUBJECT in banner.inner_text().replace("\u2060", "")
    expect(page.locator(".stVegaLiteChart .marks")).to_have_count(3)
    expect(page.get_by_text("Deploy")).to_have_count(0)
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").last.click()
    with download.value.path().open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["subject"] == f"'{SUBJECT}"

    page.evaluate("window.sameLoad = true")
    page.get_by_role("link", name=SUBJECT).first.click()
    expect(title).to_have_text(SUBJECT)
    assert page.evaluate("window.sameLoad")
    page.get_by_label("Why is this intended?").fill("Needed for <i>fusion</i>")
    page.get_by_role("button", name="Accept").click()
    expect(page.get_by_text("regressed, accepted").first).to_be_visible()
    assert [entry.why for entry in read_acceptances(records.folders.acceptances)] == [
        "Needed for <i>fusion</i>"
    ]

    page.reload()
    expect(title).to_have_text(SUBJECT)
    expect(page.get_by_text("Accepted: Needed for <i>fusion</i>").first).to_be_visible()

    page.get_by_role("link", name="Overview").click()
    expect(banner).to_contain_text("Not clean: 3 regressed")
    page.get_by_test_id("stSidebar").get_by_role("link", name="Layer").click()
    expect(title).to_have_text("bert.up")
    assert "layer=bert.up" in page.url
    page.go_back()
    expect(banner).to_contain_text("Not clean: 3 regressed")

    records.commit("Last night's", {"unet.add": 1})
    records.run(synthetic_rig("cpu"))
    expect(banner).to_contain_text("1 new in the last run")
