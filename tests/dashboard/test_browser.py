"""Journeys and screens, through `tilewatch dashboard` and a real browser."""

import contextlib
import csv
import shutil
import time
from urllib.parse import urlencode

import pytest

from scripts.browser_idle import settle
from scripts.dashboard_server import running_dashboard
from scripts.synthetic_records import synthetic_testbed
from tests.dashboard.mixed_ops import MARKUP
from tests.dashboard.screens import faults, write_crowded_records
from tests.records.test_asv_browse import record
from tilewatch.model.acceptance import Acceptance
from tilewatch.store.acceptances import accept, read_decisions
from tilewatch.store.folders import Folders

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(
    not CHROMIUM, reason="Chromium is not installed; on Debian: apt install chromium"
)

SUBJECT = "=1+1 <b>Shrink</b> *all* :smile: $x$ -> www.example.invalid"
LAST_WORDS = {
    "Overview": "Commits that changed a choice",
    "Commit": "Findings to accept",
    "Layer": "before the entry point",
    "Compare": "Commits in between",
    "Headroom": "Layers listed",
    "Triage": "Acceptances are kept",
}


@pytest.fixture(scope="module")
def browser():
    playwright.expect.set_options(timeout=45_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@contextlib.contextmanager
def visit(browser, address, width=1366, theme="light"):
    """A tab that may load nothing from another host."""
    size, outside = {"width": width, "height": 768}, []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    with browser.new_context(base_url=address, viewport=size, color_scheme=theme) as context:
        context.set_default_timeout(90_000)
        context.route(lambda url: not url.startswith(address), refuse)
        page = context.new_page()
        page.goto("/")
        yield page
    assert not outside


@pytest.fixture
def page(browser, story, records, tmp_path):
    records.commit(SUBJECT, {"bert.down": 1})
    records.run(synthetic_testbed("cpu"))
    # The user's own packages must not stand in for the dashboard's.
    (tmp_path / "dashboard").mkdir()
    (tmp_path / "dashboard" / "__init__.py").write_text("raise SystemExit")
    with running_dashboard(tmp_path) as (address, _), visit(browser, address) as page:
        yield page


# This spelling of 127.0.0.1 does not count as loopback, and yet opens no port to the network.
ELSEWHERE = "--host=127.1"


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """The address of a dashboard with `--allow-edits`, and its folder."""
    root = tmp_path_factory.mktemp("crowded")
    write_crowded_records(root)
    with running_dashboard(root, ELSEWHERE, "--allow-edits") as (address, _):
        yield address, root


def faults_by_width(page):
    found = {}
    for width in (1280, 820, 390):
        page.set_viewport_size({"width": width, "height": 768})
        found[width] = faults(page)
    page.set_viewport_size({"width": 1280, "height": 768})
    return {width: each for width, each in found.items() if each}


def test_overview_commit_accept_and_reload(page, records):
    expect = playwright.expect
    banner, title = page.get_by_test_id("stAlert"), page.get_by_role("heading", level=1)
    expect(banner).to_contain_text("Not clean: 4 regressed")
    assert SUBJECT in banner.inner_text().replace("\u2060", "")
    expect(page.locator(".stVegaLiteChart .marks")).to_have_count(2)
    expect(page.locator(".heat .cell")).to_have_count(5)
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
    assert [entry.why for entry in read_decisions(records.folders.acceptances).accepted] == [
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
    records.run(synthetic_testbed("cpu"))
    expect(banner).to_contain_text("1 new in the last run")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_page_reads_well_on_every_screen(browser, crowded, theme):
    with visit(browser, crowded[0], theme=theme) as page:
        for name, words in LAST_WORDS.items():
            page.get_by_test_id("stPageLink").get_by_role("link", name=name).click()
            playwright.expect(page.get_by_text(words).first).to_be_attached()
            settle(page)
            assert not faults_by_width(page), name


def test_a_link_opens_at_its_finding_on_a_phone(browser, crowded):
    with visit(browser, crowded[0], width=390) as page:
        page.goto("/overview")
        settle(page)
        assert not page.get_by_text("not found").count()
        page.goto(page.locator(".heat .cell[title*=strided]").nth(1).get_attribute("href"))
        settle(page)
        playwright.expect(page.get_by_role("heading", name="One finding in detail")).to_be_in_viewport()
        playwright.expect(page.locator("tr.marked")).to_have_count(1)
        page.get_by_label("Finding", exact=True).click()
        playwright.expect(page.get_by_role("option")).to_have_count(6)
        assert not faults(page)


def test_a_double_click_accepts_only_the_pick(browser, crowded):
    address, root = crowded
    with visit(browser, address) as page:
        page.locator(".card h3 a").first.click()
        picks = page.get_by_role("button", name="Remove mobilenet")
        for left in (5, 4, 3, 2):
            playwright.expect(picks).to_have_count(left)
            picks.last.click()
        page.get_by_label("Why is this intended?").fill("known")
        page.get_by_role("button", name="Accept").dblclick(delay=60)
        playwright.expect(page.get_by_text("1 finding: ")).to_be_visible()
        settle(page)
        assert len(read_decisions(Folders.of_project(root).acceptances).accepted) == 1


def test_a_slow_double_click_makes_one_edit(browser, records, tmp_path):
    records.run(synthetic_testbed("cpu"))
    file, rest = records.folders.acceptances, dict.fromkeys(("target", "before", "after"), "")
    accept(file, [Acceptance(why="known", commit=digit * 40, shape=digit, **rest) for digit in "123"])
    before = file.read_bytes()
    with running_dashboard(tmp_path) as (address, _), visit(browser, address) as page:
        page.get_by_role("link", name="Triage").click()
        # Each click puts the same button of the next card, or of the edit before, under the pointer.
        for name, left in [("Reopen", 2), ("Reopen", 1), ("Undo", 2), ("Undo", 3)]:
            page.get_by_role("button", name=name).first.hover()
            # Stamped, so that a slow machine does not make two clicks of them.
            devtools, now = page.context.new_cdp_session(page), time.time()
            box = page.get_by_role("button", name=name).first.bounding_box()
            spot = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
            for delay in (0, 0.5):
                for kind in ("mousePressed", "mouseReleased"):
                    click = {"type": kind, "button": "left", "clickCount": 1, "timestamp": now + delay}
                    devtools.send("Input.dispatchMouseEvent", click | spot)
                page.wait_for_timeout(250)
                playwright.expect(page.get_by_text("Accepted: known")).to_have_count(left)
                settle(page)
            page.mouse.move(0, 0)
            assert len(read_decisions(file).accepted) == left
    assert file.read_bytes() == before


def test_beyond_loopback_nothing_can_be_accepted(browser, story, tmp_path):
    with running_dashboard(tmp_path, ELSEWHERE) as (address, _), visit(browser, address) as page:
        page.get_by_role("link", name="Triage").click()
        playwright.expect(page.get_by_text("Read-only, because")).to_be_visible()
        playwright.expect(page.get_by_text("--why REASON").first).to_be_visible()
        settle(page)
        assert not page.get_by_role("button", name="Accept").count()


def test_a_plain_asv_folder_reads_well_on_every_screen(browser, tmp_path):
    for day in range(12):
        record(
            tmp_path / "results",
            day,
            [1.0 + (day >= 6)],
            name="suite.LongClassName.time_a_long_benchmark_name",
        )
    with running_dashboard(tmp_path, "--results=results") as (address, _), visit(browser, address) as page:
        playwright.expect(page.get_by_text("still stand")).to_be_visible()
        settle(page)
        assert not faults_by_width(page)


def test_a_teams_op_reads_well_on_every_screen(browser, mixed):
    with running_dashboard(mixed.root.parent / "copy") as (address, _), visit(browser, address) as page:
        for name in ("layer", "commit"):
            page.goto(f"/{name}?{urlencode({'dtype': MARKUP})}")
            playwright.expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
            settle(page)
            assert not page.locator("img[src=x]").count()
            assert not faults_by_width(page), name
