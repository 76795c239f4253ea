"""Times a call on the CPU, by the wall clock."""

import os
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path

from tilewatch.serving import evict_cpu_caches

# Each takes an eviction, which lasts far longer than a short call.
MOST_COLD_USES = 3
_QUIET_SECONDS, _MOST_SECONDS_TO_SETTLE = 0.0005, 0.5

evict_caches = evict_cpu_caches


def describe() -> dict[str, str]:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return {"name": model[1] if model else platform.machine(), "kind": "cpu", "driver": platform.system()}


def busy_seconds(use: Callable[[], object], before_use: Callable[[], None], uses: int) -> list[float]:
    seconds = []
    for _ in range(uses):
        before_use()
        started = time.perf_counter()
        use()
        seconds.append(time.perf_counter() - started)
    return seconds


def wait_until_quiet() -> None:
    """A thread pool may spin for a while after its work, on the cores that the other side is timed on."""
    end = time.monotonic() + _MOST_SECONDS_TO_SETTLE
    while _others_are_running() and time.monotonic() < end:
        time.sleep(_QUIET_SECONDS)


def _others_are_running() -> bool:
    """Of this process's threads. Only Linux tells."""
    for status in Path("/proc/self/task").glob("*/stat"):
        try:
            if (
                status.parent.name != str(os.getpid())
                and status.read_bytes().rpartition(b") ")[2][:1] == b"R"
            ):
                return True
        except OSError:  # the thread has ended
            continue
    return False
