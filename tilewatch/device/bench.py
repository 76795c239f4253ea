"""Builds, checks and times kernels on one device. Runs in a child process; `Worker` is its front."""

import random
from dataclasses import replace

from tilewatch.config import Config
from tilewatch.device.driver import Driver
from tilewatch.device.workload import Workload
from tilewatch.hardware import DeviceInfo
from tilewatch.kernels.plan import KernelPlan, Launch
from tilewatch.layer import Layer

# Recent layers and kernels stay loaded up to this size, so that going back to one costs nothing.
_KEPT_BYTES = 256 << 20
_KEPT_LAYERS = 64
# PoCL compiles a kernel anew for a grid that is this wide along some axis.
_POCL_WIDE_GRID = 65535


class Bench:
    """Call `select` with a layer, `load` with each of its configs, then `time` or `pairs`."""

    def __init__(self, device: DeviceInfo) -> None:
        self._driver = Driver(device)
        self._kept_bytes = min(_KEPT_BYTES, device.memory_bytes // 8)
        self._workloads: dict[str, Workload] = {}  # least recently used first

    @property
    def _selected(self) -> Workload:
        return next(reversed(self._workloads.values()))

    def select(self, layer: Layer) -> None:
        """Also computes the reference, which is slow for a large layer and no kernel's fault."""
        self._open(layer).reference  # noqa: B018

    def _open(self, layer: Layer) -> Workload:
        workload = self._workloads.pop(layer.key, None)
        if workload is None:
            while len(self._workloads) >= _KEPT_LAYERS or (
                sum(kept.bytes for kept in self._workloads.values()) > self._kept_bytes
            ):
                del self._workloads[next(iter(self._workloads))]
            workload = Workload(self._driver, layer, self._kept_bytes)
        self._workloads[layer.key] = workload
        return workload

    def compile(self, layer: Layer, config: Config, plan: KernelPlan) -> None:
        """Fills the driver's cache. PoCL leaves half of the work to the first launch."""
        if self._driver.device.is_pocl:
            shrunk = replace(plan, launches=tuple(_shrink(launch) for launch in plan.launches))
            self._open(layer).bind(config, shrunk).run(1)
        else:
            self._driver.build(plan.source, plan.build_options)

    def load(self, config: Config, plan: KernelPlan) -> float:
        """Raises `Failure` unless the output is right. Returns the rough seconds of one use."""
        return self._selected.load(config, plan).seconds

    def time(self, config: Config, count: int) -> list[float]:
        kernel = self._selected.checked[config]
        return [kernel.sample(kernel.wants_lead_in) for _ in range(count)]

    def pairs(self, before: Config, after: Config, count: int) -> list[tuple[float, float]]:
        kernels = [self._selected.checked[config] for config in (before, after)]
        # Both sides or neither, or two kernels on either side of the bound would seem to differ.
        lead_in = any(kernel.wants_lead_in for kernel in kernels)
        pairs = []
        for _ in range(count):
            seconds = {side: kernels[side].sample(lead_in) for side in random.sample((0, 1), 2)}
            pairs.append((seconds[0], seconds[1]))
        return pairs


def _shrink(launch: Launch) -> Launch:
    """The fewest workgroups for which PoCL compiles the same code."""
    sizes = zip(launch.global_size, launch.local_size, strict=True)
    grid = (whole if whole >= _POCL_WIDE_GRID else group for whole, group in sizes)
    return replace(launch, global_size=tuple(grid))
