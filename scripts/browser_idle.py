"""Lets a page finish drawing, for the browser tests and the scripts."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playwright.sync_api import Page

# Chromium may never report an idle moment, and `evaluate` has no time limit of its own.
_IDLE = """new Promise(done => {
    requestAnimationFrame(() => requestIdleCallback(done));
    setTimeout(done, 2000);
})"""
_SETTLED = """() => document.querySelector("[data-test-script-state=notRunning]")
    && document.querySelector("[data-testid=stMain] .tw")
    && !document.querySelector("[data-testid=stSkeleton], [data-stale=true]")
    && [...document.querySelectorAll(".stVegaLiteChart")].every(chart => chart.querySelector(".marks"))"""


def settle(page: "Page") -> None:
    page.wait_for_function(_SETTLED, timeout=90_000)


def wait_until_idle(page: "Page") -> None:
    page.evaluate(_IDLE)
