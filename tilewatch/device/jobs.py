"""A kernel as the parent process sees it: its plan, its time limit, and whether it is compiled."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import lru_cache
from pathlib import Path

from tilewatch.config import Config
from tilewatch.device.faults import BeyondDevice
from tilewatch.device.process import kernel_cache
from tilewatch.errors import IllegalConfig, TilewatchError
from tilewatch.files import digest
from tilewatch.hardware import DeviceInfo
from tilewatch.kernels.generate import plan_kernel
from tilewatch.kernels.legality import check_device
from tilewatch.kernels.plan import KernelPlan
from tilewatch.layer import Layer

Planner = Callable[[Layer, Config, DeviceInfo], KernelPlan]

BENCH = "tilewatch.device.bench:Bench"
_BUILD_SECONDS = 180.0
# About one GPU thread that waits for memory at every step.
_SLOWEST_OPERATIONS_PER_SECOND = 1e7
_MAX_LIMIT_SECONDS = 86400.0


@dataclass(frozen=True)
class Job:
    layer: Layer
    config: Config
    plan: KernelPlan
    # Names what the driver compiles.
    digest: str

    @property
    def limit(self) -> float:
        """Seconds to build the kernel and run it once, after which it counts as hung."""
        allowed = _BUILD_SECONDS + self.layer.operations / _SLOWEST_OPERATIONS_PER_SECOND
        return min(_limit_from_environment() or allowed, _MAX_LIMIT_SECONDS)

    @property
    def _marker(self) -> Path:
        """Inside the driver's cache, so that deleting one deletes the other."""
        return kernel_cache() / "compiled" / self.digest

    def is_compiled(self) -> bool:
        return self._marker.exists()

    def mark_compiled(self) -> None:
        with suppress(OSError):  # it only saves time
            self._marker.parent.mkdir(exist_ok=True)
            self._marker.touch()


@lru_cache(maxsize=256)
def plan_job(layer: Layer, config: Config, device: DeviceInfo, planner: Planner = plan_kernel) -> Job:
    """Raises `BeyondDevice` before anything is allocated."""
    try:
        check_device(layer, config, device)
        plan = planner(layer, config, device)
    except IllegalConfig as error:
        raise BeyondDevice(config, str(error)) from None
    return Job(layer, config, plan, digest(astuple(plan), device.name, device.driver))


def _limit_from_environment() -> float | None:
    text = os.environ.get("TILEWATCH_KERNEL_TIMEOUT")
    if not text:
        return None
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise TilewatchError(f"TILEWATCH_KERNEL_TIMEOUT is {text!r}; set it to a positive number of seconds")
