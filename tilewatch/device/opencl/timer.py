"""Times uses whose weights come from memory, as a network's do. Runs in a child process.

An x86 CPU flushes the weights out of its caches before each use. Any other device runs laps. A lap sweeps the
caches, warms code and inputs with an untimed use, and then gives each timed use a copy of the weights that
nothing has read since the sweep.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tilewatch.device.opencl.driver import Driver
from tilewatch.device.opencl.launching import BoundKernel, run
from tilewatch.device.opencl.memory import Memory
from tilewatch.model.hardware import DeviceInfo
from tilewatch.workloads.plan import Launch, Plan, Scalar

_SECTOR_BYTES = 32  # the least that a cache fetches
_FLUSH_BYTES_PER_THREAD = 1 << 20
_SWEEP_BYTES_PER_CPU_THREAD = 1 << 16
_SOURCE = Path(__file__).with_name("timer.cl").read_text("utf-8")
_OPTIONS = (f"-DSECTOR_BYTES={_SECTOR_BYTES}", f"-DFLUSH_BYTES_PER_THREAD={_FLUSH_BYTES_PER_THREAD}")
_SWEEPS_OF_CACHE = 5
_MOST_UNREPORTED_SWEEP_BYTES = {"cpu": 256 << 20, "gpu": _SWEEPS_OF_CACHE * (256 << 20)}
_MOST_USES_PER_LAP = 32
_EMPTY_USES = 31

Step = tuple[BoundKernel, bool]  # and whether it is timed


class Timed(NamedTuple):
    kernel: BoundKernel
    cold: Mapping[str, Memory]  # those of its arguments that must come from memory
    reads_all: bool = True  # of that memory

    @property
    def bytes_read(self) -> int:
        """Of the cold memory, at least."""
        return sum(memory.size for memory in self.cold.values()) if self.reads_all else 0

    @property
    def has_cold_2d_image(self) -> bool:
        """Only a buffer can be flushed, and a 2D image is none."""
        images = (image for launch in self.kernel.plan.launches for image in launch.images)
        return any(image.height and image.buffer in self.cold for image in images)


def sweep_bytes(device: DeviceInfo, reported_cache_bytes: int) -> int:
    """Drivers leave out the last cache: AMD's MI300 reports 4 MB of 256. Its size follows the memory's."""
    unreported = min(device.memory_bytes // 32, _MOST_UNREPORTED_SWEEP_BYTES[device.kind])
    wanted = max(_SWEEPS_OF_CACHE * reported_cache_bytes, unreported)
    size = min(wanted, device.memory_bytes // 8, device.max_allocation_bytes)
    return size - size % _SWEEP_BYTES_PER_CPU_THREAD


class Timer:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._sweep_bytes = sweep_bytes(driver.device, driver.queue.device.global_mem_cache_size)
        # Those of the last call only, since they take far more room than the weights.
        self._copies: dict[Memory, list[Memory]] = {}

    def time(self, uses: Sequence[Timed]) -> list[float]:
        """The seconds of each."""
        steps = [*self.steps(uses)]
        seconds = run(self._driver, [use for use, _ in steps])
        return [each for each, (_, timed) in zip(seconds, steps, strict=True) if timed]

    def steps(self, uses: Sequence[Timed]) -> Iterator[Step]:
        cold = {memory for use in uses for memory in use.cold.values()}
        if not any(use.has_cold_2d_image for use in uses) and self.can_flush:
            flushes = {memory: self._flush(memory) for memory in cold}
            for use in uses:
                yield from ((flushes[memory], False) for memory in use.cold.values())
                yield use.kernel, True
        elif cold and min(use.bytes_read for use in uses) < self._sweep_bytes:
            yield from self._laps(uses, cold)
        else:  # weights this large sweep the caches themselves
            yield from ((use.kernel, True) for use in uses)

    def _laps(self, uses: Sequence[Timed], cold: set[Memory]) -> Iterator[Step]:
        room = self._sweep_bytes // 4 // sum(memory.bytes_held for memory in cold)
        length = max(1, min(room, _MOST_USES_PER_LAP, len(uses)))
        self._copies = {memory: self._copies.get(memory, []) for memory in cold}
        for memory, copies in self._copies.items():
            copies += [memory.copy() for _ in range(length - len(copies))]
        for start in range(0, len(uses), length):
            lap = uses[start : start + length]
            yield self._sweep, False
            yield from ((kernel, False) for kernel in dict.fromkeys(use.kernel for use in lap))
            for index, use in enumerate(lap):
                yield use.kernel.on({memory: self._copies[memory][index] for memory in cold}), True

    @cached_property
    def can_flush(self) -> bool:
        return "flush" in self._driver.build(_SOURCE, _OPTIONS, few_built_ins=True).kernel_names.split(";")

    def _flush(self, memory: Memory) -> BoundKernel:
        threads = math.ceil(memory.size / _FLUSH_BYTES_PER_THREAD)
        launch = Launch("flush", (threads,), (1,), ("data", Scalar("i64", memory.size)))
        return self._own_kernel(launch, {"data": memory})

    @cached_property
    def _sweep(self) -> BoundKernel:
        # Each core has caches of its own, so a CPU gets enough workgroups for all of them.
        on_cpu = self._driver.device.kind == "cpu"
        each, workgroup = (_SWEEP_BYTES_PER_CPU_THREAD, (1,)) if on_cpu else (_SECTOR_BYTES, ())
        launch = Launch("sweep", (self._sweep_bytes // each,), workgroup, ("junk", Scalar("i64", each)))
        junk = Memory(self._driver, self._driver.zeros(self._sweep_bytes), self._sweep_bytes)
        return self._own_kernel(launch, {"junk": junk})

    @cached_property
    def empty(self) -> BoundKernel:
        """PoCL's remote client sends no arguments if all are zero."""
        return self._own_kernel(Launch("empty", (1,), (1,), (Scalar("i32", 1),)), {})

    @cached_property
    def empty_launch_seconds(self) -> float:
        return median(run(self._driver, [self.empty] * _EMPTY_USES))

    def _own_kernel(self, launch: Launch, memory: Mapping[str, Memory]) -> BoundKernel:
        return BoundKernel(self._driver, Plan(_SOURCE, (launch,), _OPTIONS, few_built_ins=True), memory)
