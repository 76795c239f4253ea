"""Writes the two images of the docs from a demo folder: python -m scripts.screenshots DEMO

It needs Playwright and Chromium.
"""

import argparse
import shutil
from pathlib import Path

from playwright.sync_api import Locator, Page, sync_playwright

from scripts.browser_idle import settle, wait_until_idle
from scripts.dashboard_server import running_dashboard

# Streamlit scrolls inside the window, so the window must hold all that is shown.
_WIDTH, _HEIGHT, _MARGIN = 1440, 6000, 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "images")
    arguments = parser.parse_args()
    with running_dashboard(arguments.demo) as (address, _), sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser")
        )
        page = browser.new_page(viewport={"width": _WIDTH, "height": _HEIGHT})
        page.goto(address)
        bottom = _edges(page, page.locator(".legend").first)[2]
        _save(page, arguments.out / "overview.png", 0, 0, bottom + _MARGIN / 2)

        page.emulate_media(color_scheme="dark")
        page.goto(f"{address}/commit")
        bottom = _edges(page, page.get_by_role("heading", name="Measure it again"))[1]
        top = _edges(page, page.get_by_role("heading", name="One finding in detail"))[1]
        left = _edges(page, page.get_by_test_id("stMain"))[0]
        _save(page, arguments.out / "commit.png", left, top - _MARGIN, bottom - _MARGIN)


def _edges(page: Page, part: Locator) -> tuple[float, float, float]:
    """Its left, top and bottom, once the page is drawn."""
    part.wait_for(timeout=90_000)
    settle(page)
    wait_until_idle(page)
    box = part.bounding_box()
    assert box
    return box["x"], box["y"], box["y"] + box["height"]


def _save(page: Page, path: Path, left: float, top: float, bottom: float) -> None:
    page.screenshot(path=path, clip={"x": left, "y": top, "width": _WIDTH - left, "height": bottom - top})
    print(path)


if __name__ == "__main__":
    main()
