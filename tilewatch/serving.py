"""Speaks the runner protocol, so that a runner in Python only has to load a program.

It needs nothing but NumPy, so it can be copied to a machine that has no tilewatch.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

# Runs a program once and waits for its end. Returns its output, as anything that `np.asarray` takes.
Use = Callable[[], Any]
Load = Callable[[dict[str, Any], dict[str, Any], Any, Any], Use]
Clock = Callable[[Any, int], float]

_LINE_BYTES = 64
_LEAST_JUNK_BYTES = 128 << 20
# For cold weights a program is loaded at least twice, and more often within these limits.
_MOST_COPIES, _MOST_COPIED_BYTES, _SECONDS_FOR_COPIES = 16, 32 << 20, 0.1


class Beyond(Exception):
    """Raise it from `load` if the device is too small for the program."""


def wall_clock(use: Use, uses: int) -> float:
    seconds = []
    for _ in range(uses):
        started = time.perf_counter()
        use()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def evict_cpu_caches() -> None:
    _read(_junk())


@cache
def _junk() -> Any:
    """Several times the largest cache. Linux does not list them all, such as the last one of a phone."""
    listed = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    largest = max((int(each.read_text().strip("K\n")) << 10 for each in listed), default=0)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return np.ones(min(max(3 * largest, _LEAST_JUNK_BYTES), memory // 16), np.uint8)


def _read(array: Any) -> None:
    array.ravel()[:: _LINE_BYTES // array.itemsize].max()


class _Program:
    """With cold weights, each timed use has a copy of its own, which nothing has read since an eviction."""

    def __init__(self, load: Load, request: dict[str, Any]) -> None:
        self._load, self._request = load, request
        self._operands = np.load(request["input"]), np.load(request["weights"])
        self._copies: list[tuple[Use, Any]] = []  # each with its input
        self._all_copied = False
        np.save(request["output"], np.asarray(self._add_copy()))

    def _add_copy(self) -> Any:
        first, second = (operand.copy() for operand in self._operands)
        use = self._load(self._request["layer"], self._request["program"], first, second)
        output = use()
        self._copies.append((use, first))
        return output

    @property
    def use(self) -> Use:
        return self._copies[-1][0]

    def cold_seconds(self, clock: Clock, evict: Callable[[], object], uses: int) -> float:
        if not self._all_copied:
            self._add_copies()
        (spare, _), *others = self._copies
        evict()
        if others:
            spare()  # brings the code back into the caches
        seconds = []
        for use, first in others[-uses:] or self._copies:
            _read(first)  # in a network, the last layer has just written it
            seconds.append(clock(use, 1))
        return statistics.median(seconds)

    def _add_copies(self) -> None:
        self._all_copied, end = True, time.monotonic() + _SECONDS_FOR_COPIES
        most = min(_MOST_COPIES, _MOST_COPIED_BYTES // sum(operand.nbytes for operand in self._operands))
        with suppress(Beyond):
            self._add_copy()
            while len(self._copies) < most and time.monotonic() < end:
                self._add_copy()

    def output_after_poison(self) -> Any:
        """If the program keeps its output from one use to the next, none of that may count."""
        kept = np.asarray(self.use())
        if kept.flags.writeable:
            kept[...] = np.nan if kept.dtype.kind == "f" else np.iinfo(kept.dtype).max
        return np.asarray(self.use())


def serve(
    device: Mapping[str, str],
    load: Load,
    clock: Clock = wall_clock,
    evict: Callable[[], object] | None = None,
) -> None:
    """Answers requests until the input ends.

    `device` has `name`, `kind` and `driver`. `load(layer, program, input, weights)` returns a `Use`, and
    `clock(use, uses)` the typical seconds of one among that many. `evict()` empties the device's caches, and
    waits for that. What they print goes to standard error.
    """
    sys.stdout.flush()
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # A clock of the runner's own may repeat a use, and all but the first would be warm.
    if not evict and device.get("kind") == "cpu" and clock is wall_clock:
        evict = evict_cpu_caches
    features = ["check", *["cold"] * bool(evict), *["device_clock"] * (clock is not wall_clock)]
    loaded: dict[int, _Program] = {}

    def answer(name: str, body: dict[str, Any]) -> dict[str, Any]:
        if name == "load":
            loaded[body["id"]] = _Program(load, body)
        elif name == "time" and evict and body.get("cache") == "cold":
            return {"seconds": loaded[body["id"]].cold_seconds(clock, evict, body["uses"])}
        elif name == "time":
            return {"seconds": clock(loaded[body["id"]].use, body["uses"])}
        elif name == "check":
            np.save(body["output"], loaded[body["id"]].output_after_poison())
        elif name == "drop":
            del loaded[body["id"]]
        return {"device": dict(device), "features": features} if name == "describe" else {}

    for line in sys.stdin:
        [(name, body)] = json.loads(line).items()
        try:
            reply = answer(name, body)
        except Beyond as reason:
            reply = {"beyond": str(reason)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)
