"""Checks and times programs on one device. Runs in a child process; `Worker` is its front."""

import pkgutil
from collections.abc import Collection, Sequence

from tilewatch.device.workload import Workload
from tilewatch.hardware import DeviceInfo
from tilewatch.layer import Layer
from tilewatch.runners.base import Backend
from tilewatch.runners.jobs import Job

# Recent layers and programs stay loaded up to this size, so that going back to one costs nothing.
_KEPT_BYTES = 256 << 20
_KEPT_LAYERS = 64
# Over all layers. PoCL holds more than a megabyte for each built program.
_KEPT_PROGRAMS = 192


class Bench:
    """Call `select` with a layer, `load` with each of its jobs, then `sample` with their programs' keys."""

    def __init__(self, device: DeviceInfo, backend: str) -> None:
        self._device = device
        self._backend: Backend = pkgutil.resolve_name(backend)(device)
        self._kept_bytes = min(_KEPT_BYTES, device.memory_bytes // 8)
        self._workloads: dict[str, Workload] = {}  # least recently used first

    @property
    def _selected(self) -> Workload:
        return next(reversed(self._workloads.values()))

    def select(self, layer: Layer, programs: Collection[str] = ()) -> None:
        """Also computes the reference, which is slow for a large layer and no program's fault."""
        workload = self._workloads.pop(layer.key, None)
        while self._keeps_too_much():
            self._workloads.pop(next(iter(self._workloads))).close()
        self._workloads[layer.key] = workload or Workload(self._backend, self._device, layer)
        self._selected.make_room(programs, self._kept_bytes)

    def _keeps_too_much(self) -> bool:
        kept = self._workloads.values()
        return (
            len(kept) >= _KEPT_LAYERS
            or sum(workload.programs for workload in kept) > _KEPT_PROGRAMS
            or sum(workload.on_device.bytes for workload in kept) > self._kept_bytes
        )

    def is_connected(self) -> bool:
        self._backend.check_connection()
        return True

    def compile(self, job: Job) -> None:
        self._backend.compile(job)

    def load(self, job: Job) -> float:
        return self._selected.load(job)

    def sample(self, programs: Sequence[str], count: int) -> list[tuple[float, ...]]:
        """`count` times, the seconds per use of each program."""
        return self._selected.sampler.samples(programs, count)

    def drop(self, layer: Layer) -> None:
        """Unloads the layer's programs, and keeps its operands and reference."""
        if workload := self._workloads.get(layer.key):
            workload.close()

    def drop_all(self) -> None:
        while self._workloads:
            self._workloads.popitem()[1].close()
