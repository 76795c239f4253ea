"""Times the dashboard in headless Chromium on synthetic records, at two lengths of history.

The records are made up (see synthetic_records.py); the times are real. Exits with 1 if a target is missed.
Linux only, since memory and CPU time come from /proc. Needs the `dev` extra and `chromium` on the path.
"""

import argparse
import os
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Locator, Page, sync_playwright

from scripts.browser_idle import wait_until_idle
from scripts.dashboard_server import running_dashboard
from scripts.synthetic_records import SyntheticRecords, synthetic_testbed
from tilewatch.workloads.dense.layer import DenseLayer

_LAYERS, _NETWORKS, _COMMITS_A_NIGHT = 150, 6, 10
_CHANGING_COMMITS, _LAYERS_A_CHANGE = 0.1, 10
_FIRST_PAGE_SECONDS, _CLICK_SECONDS, _MEGABYTES = 3, 1, 1000
_GROWTH = 10


def write_records(root: Path, commits: int) -> None:
    """Both devices run every night, and time every layer at the tip."""
    layers = [
        DenseLayer(
            name=f"net{at % _NETWORKS}.layer{at}",
            network=f"net{at % _NETWORKS}",
            op="matmul",
            dtype="f32",
            m=64 + 8 * at,
            n=256,
            k=256,
        )
        for at in range(_LAYERS)
    ]
    records, chance = SyntheticRecords(root, layers), random.Random(0)
    for number in range(1, commits + 1):
        changed = chance.sample(layers, _LAYERS_A_CHANGE) if chance.random() < _CHANGING_COMMITS else []
        records.commit(f"Synthetic commit {number}", {layer.name: chance.randint(3, 14) for layer in changed})
        if number % _COMMITS_A_NIGHT == 0:
            at = time.time() - 86400 * (commits - number) / _COMMITS_A_NIGHT
            for testbed in (synthetic_testbed("cpu"), synthetic_testbed("gpu")):
                records.run(testbed, at=at, tuned=number == commits)


class Stopwatch:
    def __init__(self, page: Page, server: int, is_shown: str) -> None:
        """`is_shown` is a function in JavaScript, of a text that the page should have."""
        self.page, self._server, self._is_shown = page, Path(f"/proc/{server}"), is_shown
        self.seconds: dict[str, float] = {}

    def time(self, name: str, action: Callable[[], object], shown: str) -> None:
        """From the action until the page has `shown`."""
        cpu, start = self._cpu_seconds(), time.perf_counter()
        action()
        self.page.wait_for_function(self._is_shown, arg=shown, polling=20, timeout=1_800_000)
        self.seconds[name] = time.perf_counter() - start
        cpu = self._cpu_seconds() - cpu
        print(f"  {name:14} {self.seconds[name]:5.2f} s   server CPU {cpu:5.2f} s", flush=True)
        wait_until_idle(self.page)

    def _cpu_seconds(self) -> float:
        user, system = (self._server / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        return int((self._server / "status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


# The script has ended, and the charts are drawn.
_SHOWN = """text => document.querySelector("[data-test-script-state=notRunning]")
    && document.querySelector("[data-testid=stMain]").textContent.includes(text)
    && [...document.querySelectorAll("[data-testid=stVegaLiteChart]")]
        .every(chart => chart.querySelector(".marks"))"""


def journey(watch: Stopwatch, address: str) -> None:
    page = watch.page

    def click(target: Locator) -> Callable[[], object]:
        """Finding the place is slow, and is no work of the dashboard, so it comes before the clock."""
        target.scroll_into_view_if_needed()
        box = target.bounding_box()
        assert box
        return lambda: page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def follow(name: str) -> Callable[[], object]:
        return click(page.locator(f"[data-testid=stSidebar] a:has-text('{name}')"))

    watch.time("first page", lambda: page.goto(address), "Commits that changed a choice")
    watch.time("open a commit", click(page.locator(".card h3 a").first), "Source diff")
    page.get_by_label("Why is this intended?").fill("synthetic")
    watch.time("accept", lambda: page.keyboard.press("Enter"), "Accepted:")
    watch.time("layer", follow("Layer"), "The OpenCL C")
    watch.time("raw times", click(page.get_by_text("Raw times")), "raw time of one run")
    watch.time("compare", follow("Compare"), "Commits in between")
    watch.time("headroom", follow("Headroom"), "To get there")
    watch.time("triage", follow("Triage"), "Newest first, whatever")
    watch.time("overview", follow("Overview"), "Commits that changed a choice")
    page.get_by_label("Network", exact=True).click()
    watch.time("filter", click(page.get_by_role("option", name="net3")), "The filters hide")


def measure(commits: int) -> tuple[float, float, float]:
    """Seconds to the first page, seconds of the slowest click, and the server's peak megabytes."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_records(Path(folder), commits)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*.json")) / 1e6
        print(f"{commits:,} synthetic commits, {_LAYERS} layers, 2 devices: {size:.0f} MB of records")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        start = time.perf_counter()
        with running_dashboard(Path(folder)) as (address, server):
            print(f"  {'server start':14} {time.perf_counter() - start:5.2f} s")
            watch = Stopwatch(page, server, _SHOWN)
            journey(watch, address)
            return watch.seconds.pop("first page"), max(watch.seconds.values()), watch.peak_megabytes()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=2000)
    commits = parser.parse_args().commits
    small, large = measure(commits), measure(commits * _GROWTH)
    names = ("first page, s", "slowest click, s", "peak memory, MB")
    limits = (_FIRST_PAGE_SECONDS, _CLICK_SECONDS, _MEGABYTES)
    missed = False
    for name, limit, first, second in zip(names, limits, small, large, strict=True):
        met = first < limit and second <= _GROWTH * first
        missed |= not met
        growth = f"{second:.2f} at {_GROWTH}x the commits ({second / first:.1f}x)"
        print(f"{name}: {first:.2f} (target {limit}); {growth}: {'met' if met else 'MISSED'}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
