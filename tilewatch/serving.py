"""Speaks the runner protocol, so that a runner in Python only has to load a program.

It needs nothing but NumPy, so it can be copied to a machine that has no tilewatch.
"""

import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# Runs a program once and waits for its end. Returns its output, or a tuple of them, for `np.asarray`.
Use = Callable[[], Any]
Load = Callable[..., Use]
Clock = Callable[[Any, int], float]

_LINE_BYTES = 64
_JUNK_INTEGER = 0x7B7B7B7B7B7B7B7B  # an unlikely value in any width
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
    size = max(3 * largest, _LEAST_JUNK_BYTES)
    if hasattr(os, "sysconf"):  # Windows lacks it
        size = min(size, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 16)
    return np.ones(size, np.uint8)


def _read(array: Any) -> None:
    array.reshape(-1).view(np.uint8)[::_LINE_BYTES].max()


def operands_in(request: dict[str, Any]) -> dict[str, Any]:
    paths = request.get("arrays") or {name: request[name] for name in ("input", "weights") if name in request}
    operands = {name: np.load(path) for name, path in paths.items()}
    for name, type_name in request.get("types", {}).items():
        if name in paths:
            operands[name] = operands[name].view(getattr(importlib.import_module("ml_dtypes"), type_name))
    return operands


def output_paths(request: dict[str, Any]) -> dict[str, str]:
    return dict(request.get("outputs") or {"output": request["output"]})


def _save(request: dict[str, Any], outputs: dict[str, Any]) -> None:
    for name, path in output_paths(request).items():
        array = outputs[name]
        is_plain = array.dtype.type.__module__ != "ml_dtypes"
        np.save(path, array if is_plain else array.view(f"u{array.itemsize}"))


class _Copy(NamedTuple):
    use: Use
    arrays: dict[str, Any]  # as `load` got them


class _Program:
    """With cold weights, each timed use has a copy of its own, which nothing has read since an eviction."""

    def __init__(self, load: Load, request: dict[str, Any]) -> None:
        self._load, self._request = load, request
        names = self._operands = operands_in(request)
        self._inputs = [name for name in names if name not in request.get("constant", ["weights"])]
        self._outputs = [*output_paths(request)]
        self._in_place = [name for name in self._outputs if name in names]
        self._copies: list[_Copy] = []
        self._all_copied = False
        _save(request, self._add_copy())

    def _new_copy(self) -> _Copy:
        arrays = {name: operand.copy() for name, operand in self._operands.items()}
        return _Copy(self._load(self._request["layer"], self._request["program"], *arrays.values()), arrays)

    def _add_copy(self) -> dict[str, Any]:
        outputs = self._run(copy := self._new_copy())
        self._copies.append(copy)
        return outputs

    def _run(self, copy: _Copy) -> dict[str, Any]:
        self._restore(copy, self._in_place)
        returned = copy.use()
        arrays = returned if isinstance(returned, tuple) else (returned,)
        if len(arrays) != len(self._outputs) or any(array is None for array in arrays):
            raise ValueError(f"the function that `load` gives must return {', '.join(self._outputs)}")
        return dict(zip(self._outputs, map(np.asarray, arrays), strict=True))

    def _restore(self, copy: _Copy, names: list[str]) -> None:
        for name in names:
            copy.arrays[name][...] = self._operands[name]

    def _time_one(self, copy: _Copy, clock: Clock) -> float:
        """Updated again and again, an array could run into infinities or slow denormals."""
        self._restore(copy, self._in_place)
        return clock(copy.use, 1)

    def warm_seconds(self, clock: Clock, uses: int) -> float:
        copy = self._copies[-1]
        if not self._in_place:
            return clock(copy.use, uses)
        return statistics.median(self._time_one(copy, clock) for _ in range(uses))

    def cold_seconds(self, clock: Clock, evict: Callable[[], object], uses: int) -> float:
        if not self._all_copied:
            self._add_copies()
        spare, *others = self._copies
        evict()
        if others:
            self._time_one(spare, wall_clock)  # brings the code back into the caches
        seconds = []
        for copy in others[-uses:] or self._copies:
            for name in self._inputs:
                _read(copy.arrays[name])  # in a network, the last layer has just written it
            seconds.append(self._time_one(copy, clock))
        return statistics.median(seconds)

    def _add_copies(self) -> None:
        self._all_copied, end = True, time.monotonic() + _SECONDS_FOR_COPIES
        most = min(_MOST_COPIES, _MOST_COPIED_BYTES // sum(each.nbytes for each in self._operands.values()))
        with suppress(Beyond):
            self._add_copy()
            while len(self._copies) < most and time.monotonic() < end:
                self._add_copy()

    def outputs_after_poison(self) -> dict[str, Any]:
        """If the program keeps its outputs from one use to the next, none of that may count."""
        kept = self._run(copy := self._copies[-1])
        views = [
            name
            for name, given in copy.arrays.items()
            if any(np.may_share_memory(given, x) for x in kept.values())
        ]
        if not {*self._in_place} <= {*views}:  # what it updates is out of reach, as on a GPU
            return self._run(self._new_copy())
        for output in kept.values():
            if output.flags.writeable:
                output[...] = np.array(np.nan if "float" in output.dtype.name else _JUNK_INTEGER).astype(
                    output.dtype
                )
        self._restore(copy, views)
        return self._run(copy)


def serve(
    device: Mapping[str, str],
    load: Load,
    clock: Clock = wall_clock,
    evict: Callable[[], object] | None = None,
) -> None:
    """Answers requests until the input ends.

    `device` has `name`, `kind` and `driver`. `load(layer, program, *arrays)` takes the inputs and then the
    weights, and returns a `Use`. `clock(use, uses)` gives the typical seconds of one among that many.
    `evict()` empties the device's caches, and waits for that. What they print goes to standard error.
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
            return {"seconds": loaded[body["id"]].warm_seconds(clock, body["uses"])}
        elif name == "check":
            _save(body, loaded[body["id"]].outputs_after_poison())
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
