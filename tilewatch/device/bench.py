"""Checks and times programs on one device. Runs in a child process; `Worker` is its front."""

import math
import pkgutil
import random
import statistics
from collections.abc import Collection, Sequence

from tilewatch.device.child import Failure, WrongOutput
from tilewatch.device.jobs import Job
from tilewatch.device.runner import Backend, OpenLayer
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import WRONG_OUTPUT
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.operands import poisoned_output, random_operands
from tilewatch.workloads.reference import Reference

_SAMPLE_SECONDS = 1e-3
_SAMPLE_TIMER_TICKS = 200
_MAX_USES_PER_SAMPLE = 200
# A GPU repeats itself closely, and queueing a short launch takes longer than running it.
_MAX_GPU_USES_PER_SAMPLE = 32
# A longer kernel warms the device and its caches by itself.
_WARM_UP_BELOW_SECONDS = 10e-3
_TYPICAL_WITHIN = 0.05


class Sampler:
    """Turns launches of one layer's checked programs, known by their keys, into samples of seconds per use.

    A busy machine changes speed within a millisecond. So the kernels of a pair take turns launch by launch,
    not sample by sample. PoCL's threads are left unpinned: pinned ones wait for their core when it is taken.
    """

    def __init__(self, device: DeviceInfo, layer: OpenLayer) -> None:
        self._device, self._layer = device, layer
        self._tick = max(1, device.timer_resolution_ns) / 1e9
        self.rough_seconds: dict[str, float] = {}  # of one use, which decides how many make a sample

    def warm_up(self, program: str, first_seconds: float) -> None:
        rough = self.rough_seconds
        rough[program] = max(first_seconds, self._tick)
        if rough[program] < _WARM_UP_BELOW_SECONDS:
            for _ in range(2):
                rough[program] = min(rough[program], *self._sample([program]))

    def samples(self, programs: Sequence[str], count: int) -> list[tuple[float, ...]]:
        """`count` times, one sample of each program, taken together."""
        if max(self.rough_seconds[program] for program in programs) < _WARM_UP_BELOW_SECONDS:
            self._layer.time(programs)  # the device may have idled, or run another layer
        return [self._sample(programs) for _ in range(count)]

    def _sample(self, programs: Sequence[str]) -> tuple[float, ...]:
        rough = [self.rough_seconds[program] for program in programs]
        span = max(_SAMPLE_SECONDS, _SAMPLE_TIMER_TICKS * self._tick)
        if self._device.kind == "gpu":
            span = min(span, _MAX_GPU_USES_PER_SAMPLE * min(rough))
        order = schedule(rough, span, self._layer.most_turns)
        times: list[list[float]] = [[] for _ in programs]
        for side, seconds in zip(order, self._layer.time([programs[side] for side in order]), strict=True):
            times[side].append(seconds)
        return tuple(typical(side, self._tick) for side in times)


def schedule(rough_seconds: Sequence[float], span: float, most_turns: int) -> list[int]:
    """Indices of the kernels to run: turns in random order, until each has run for about `span`."""
    needed = [min(_MAX_USES_PER_SAMPLE, math.ceil(span / seconds)) for seconds in rough_seconds]
    turns = min(*needed, most_turns)
    # Kernels of like speed run equally often: `typical` leans a little lower for some counts than for others.
    per_turn = [uses // turns if uses >= 4 * turns else 1 for uses in needed]
    if most_turns == 1:
        # Each side is then one request, whose fixed cost must be spread over as many uses on every side.
        per_turn = [min(needed)] * len(needed)
    sides = range(len(needed))
    order = (side for _ in range(turns) for side in random.sample(sides, len(sides)))
    return [side for side in order for _ in range(per_turn[side])]


def typical(times: Sequence[float], tick: float) -> float:
    """The mean of the times near the median: it drops interrupted launches, yet is finer than one tick."""
    median = statistics.median_low(times)
    band = _TYPICAL_WITHIN * median + 2 * tick
    return max(tick, statistics.fmean(time for time in times if abs(time - median) <= band))


_KEPT_PROGRAMS_OF_LAYER = 32


class Workload:
    def __init__(self, backend: Backend, device: DeviceInfo, layer: Layer) -> None:
        operands = random_operands(layer)
        self.on_device = backend.open(layer, operands)
        self.sampler = Sampler(device, self.on_device)
        self._reference = Reference(layer, operands)
        self._checked = self.sampler.rough_seconds  # least recently used first
        self._last_right: Job | None = None

    @property
    def programs(self) -> int:
        return len(self._checked)

    def load(self, job: Job) -> float:
        """Raises `Failure` unless the output is right. Returns the rough seconds of one use."""
        key = job.program.key
        if key not in self._checked or not self.on_device.holds(key):
            mismatch, seconds = self._run(job)
            if mismatch and self._last_right and self._last_right != job and self._run(self._last_right)[0]:
                raise Failure("another program has spoilt the operands")
            if mismatch:
                raise WrongOutput(key, f"{WRONG_OUTPUT}: {mismatch}")
            self._last_right = job
            self.sampler.warm_up(key, seconds)
        self._checked[key] = self._checked.pop(key)
        return self._checked[key]

    def _run(self, job: Job) -> tuple[str | None, float]:
        """How the output of one use is wrong, if it is, and roughly its seconds."""
        output, seconds = self.on_device.load(job)
        mismatch = self._reference.mismatch(output, half_sums=job.program.half_sums)
        # PoCL reports no error when it fails to link a kernel, so this may be the machine's fault.
        if mismatch and output.tobytes() == poisoned_output(job.layer).tobytes():
            raise Failure(f"it wrote nothing, which is {WRONG_OUTPUT}: {mismatch}")
        return mismatch, seconds

    def make_room(self, wanted: Collection[str], kept_bytes: int) -> None:
        """Drops the oldest of the other programs while too much is loaded."""
        if all(key in self._checked for key in wanted):
            return
        for key in [key for key in self._checked if key not in wanted]:
            if len(self._checked) >= _KEPT_PROGRAMS_OF_LAYER or self.on_device.bytes > kept_bytes:
                self.on_device.drop(key)
                del self._checked[key]

    def close(self) -> None:
        for key in self._checked:
            self.on_device.drop(key)
        self._checked.clear()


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

    def select(self, layer: Layer, programs: Collection[str]) -> None:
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
