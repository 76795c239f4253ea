"""A program that is ready for a backend: its plan, its time limit, and whether it is compiled."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tilewatch.device.faults import BeyondDevice
from tilewatch.device.process import kernel_cache
from tilewatch.model.errors import StaleProblem, TilewatchError
from tilewatch.model.files import write_atomically
from tilewatch.model.hardware import DeviceInfo
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.plan import Plan

Planner = Callable[[Layer, Any, DeviceInfo], Plan]
# Gives `Job.problem`. Raises `StaleProblem`.
Saved = Callable[[Layer], Path]

_BUILD_SECONDS = 180.0
# About one GPU thread that waits for memory at every step.
_SLOWEST_OPERATIONS_PER_SECOND = 1e7
_MAX_LIMIT_SECONDS = 86400.0


@dataclass(frozen=True)
class Job:
    layer: Layer
    program: Any
    plan: Any  # what the runner's backend loads
    # Names what the driver compiles, and then its sources alone, which other layers may share.
    digest: str
    code: str = ""
    problem: Path | None = None  # the folder in which the layer's is saved

    @property
    def limit(self) -> float:
        """Seconds to build the kernel and run it once, after which it counts as hung."""
        allowed = (
            _BUILD_SECONDS
            + (self.layer.operations or self.layer.arrays.bytes) / _SLOWEST_OPERATIONS_PER_SECOND
        )
        return min(limit_from_environment() or allowed, _MAX_LIMIT_SECONDS)

    @property
    def _marker(self) -> Path:
        """Inside the driver's cache, so that deleting one deletes the other."""
        return kernel_cache() / "compiled" / self.digest

    def is_compiled(self) -> bool:
        return self._marker.exists()

    def mark_compiled(self, seconds: float | None) -> float | None:
        """Given how long it took to load now, returns how long its code took to compile, if that is known."""
        kept, longest = self._marker.with_name(f"{self.code}.seconds"), None
        with suppress(OSError, ValueError):
            longest = float(kept.read_text())
        with suppress(OSError):  # it only saves time
            self._marker.parent.mkdir(exist_ok=True)
            # Any but the first load of some code comes from the driver's cache.
            if seconds and seconds > (longest or 0) and not self.is_compiled():
                longest = seconds
                write_atomically(kept, str(seconds).encode())
            self._marker.touch()
        return longest


def with_problem(job: Job, saved: Saved | None) -> Job:
    try:
        return replace(job, problem=saved(job.layer)) if saved else job
    except StaleProblem as error:
        raise BeyondDevice(job.program, str(error)) from None


def limit_from_environment() -> float | None:
    text = os.environ.get("TILEWATCH_KERNEL_TIMEOUT")
    if not text:
        return None
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise TilewatchError(f"TILEWATCH_KERNEL_TIMEOUT is {text!r}; set it to a positive number of seconds")
