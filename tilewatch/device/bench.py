"""Builds, checks and times kernels on one device. Runs in a child process; `Worker` is its front."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tilewatch.config import Config
from tilewatch.device.driver import Driver
from tilewatch.device.sampling import run, take_samples
from tilewatch.device.workload import Workload
from tilewatch.hardware import DeviceInfo
from tilewatch.kernels.plan import KernelPlan, Launch
from tilewatch.kernels.tiling import round_up
from tilewatch.layer import Layer

# Recent layers and kernels stay loaded up to this size, so that going back to one costs nothing.
_KEPT_BYTES = 256 << 20
_KEPT_LAYERS = 64
# PoCL compiles a kernel anew for a grid that is this wide along some axis.
_POCL_WIDE_GRID = 65535


class Bench:
    """Call `select` with a layer, `load` with each of its configs, then `sample`."""

    def __init__(self, device: DeviceInfo) -> None:
        self._driver = Driver(device)
        self._kept_bytes = min(_KEPT_BYTES, device.memory_bytes // 8)
        self._workloads: dict[str, Workload] = {}  # least recently used first

    @property
    def _selected(self) -> Workload:
        return next(reversed(self._workloads.values()))

    def select(self, layer: Layer, configs: Collection[Config] = ()) -> None:
        """Also computes the reference, which is slow for a large layer and no kernel's fault."""
        workload = self._open(layer)
        workload.make_room(configs)
        workload.reference  # noqa: B018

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
            # There is a compiler on every core, so each keeps the buffers of one layer only.
            self._workloads = {layer.key: self._open(layer)}
            run(self._driver, [self._selected.bind(config, shrunk)])
        else:
            self._driver.build(plan.source, plan.build_options)

    def load(self, config: Config, plan: KernelPlan) -> float:
        """Raises `Failure` unless the output is right. Returns the rough seconds of one use."""
        return self._selected.load(config, plan).seconds

    def sample(self, configs: Sequence[Config], count: int) -> list[tuple[float, ...]]:
        """`count` times, the seconds per use of each config."""
        return take_samples(self._driver, [self._selected.checked[config] for config in configs], count)


def _shrink(launch: Launch) -> Launch:
    """The fewest workgroups for which PoCL compiles the same code."""
    sizes = zip(launch.global_size, launch.local_size, strict=True)
    grid = (round_up(_POCL_WIDE_GRID, group) if whole >= _POCL_WIDE_GRID else group for whole, group in sizes)
    return replace(launch, global_size=tuple(grid))
