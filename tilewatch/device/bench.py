"""Checks and times programs on one device. Runs in a child process; `Worker` is its front."""

import math
import pkgutil
import random
import statistics
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tilewatch.device.child import Failure, WrongOutput
from tilewatch.device.jobs import Job
from tilewatch.device.runner import Backend, Capacity, OpenLayer, Task
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import WRONG_OUTPUT, Cache, Setup
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.problem import Outputs
from tilewatch.workloads.problem_files import reference_of
from tilewatch.workloads.reference import Reference

_SAMPLE_SECONDS = 1e-3
_SAMPLE_TIMER_TICKS = 200
_MAX_USES_PER_SAMPLE = 200
# A GPU repeats itself closely, and queueing a short launch takes longer than running it.
_MAX_GPU_USES_PER_SAMPLE = 32
# A CPU flushes all weights and restores all inputs in place for each use, however few of them it touches.
_MAX_UNTIMED_BYTES_PER_SAMPLE = 1 << 30
# A longer kernel warms the device and its caches by itself.
_WARM_UP_BELOW_SECONDS = 10e-3
_TYPICAL_WITHIN = 0.05
# Samples of few uses are queued together, so that they share the cost of emptying the caches.
_USES_PER_QUEUE = 64


class Sampler:
    """Turns launches of one layer's checked programs, known by their keys, into samples of seconds per use.

    A busy machine changes speed within a millisecond. So the kernels of a pair take turns launch by launch,
    not sample by sample. PoCL's threads are left unpinned: pinned ones wait for their core when it is taken.
    """

    def __init__(self, device: DeviceInfo, layer: OpenLayer, cache: Cache, untimed_bytes: int) -> None:
        self._layer, self._cache = layer, cache
        on_cpu = _MAX_UNTIMED_BYTES_PER_SAMPLE / max(1, untimed_bytes)
        self._most_uses = _MAX_GPU_USES_PER_SAMPLE if device.kind == "gpu" else on_cpu
        self._tick = max(1, device.timer_resolution_ns) / 1e9
        self.rough_seconds: dict[str, float] = {}  # of one use, which decides how many make a sample

    def warm_up(self, program: str, first_seconds: float | None) -> None:
        rough = self.rough_seconds
        rough[program] = max(first_seconds or self._layer.time([program], "warm")[0], self._tick)
        if rough[program] < _WARM_UP_BELOW_SECONDS:
            for _ in range(2):
                rough[program] = min(rough[program], *self._samples([program], 1, "warm")[0])

    def samples(self, programs: Sequence[str], count: int) -> list[tuple[float, ...]]:
        """`count` times, one sample of each program, taken together."""
        if max(self.rough_seconds[program] for program in programs) < _WARM_UP_BELOW_SECONDS:
            self._layer.time(programs, "warm")  # the device may have idled, or run another layer
        return self._samples(programs, count, self._cache)

    def _samples(self, programs: Sequence[str], count: int, cache: Cache) -> list[tuple[float, ...]]:
        rough = [self.rough_seconds[program] for program in programs]
        span = min(max(_SAMPLE_SECONDS, _SAMPLE_TIMER_TICKS * self._tick), self._most_uses * min(rough))
        orders = [schedule(rough, span, self._layer.most_turns) for _ in range(count)]
        together = max(1, min(_USES_PER_QUEUE // len(orders[0]), self._layer.most_turns))
        times: list[list[list[float]]] = [[[] for _ in programs] for _ in orders]  # by sample and side
        for first in range(0, count, together):
            uses = [
                (sample, side) for sample in range(count)[first : first + together] for side in orders[sample]
            ]
            seconds = self._layer.time([programs[side] for _, side in uses], cache)
            for (sample, side), each in zip(uses, seconds, strict=True):
                times[sample][side].append(each)
        return [tuple(typical(side, self._tick) for side in sample) for sample in times]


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
_LATER = ("the first use was right, but in a later one ", "in a later use, on other input values, ")


class Workload:
    """One layer's programs. No time leaves it without a check of the output before, and another after."""

    def __init__(
        self, backend: Backend, device: DeviceInfo, layer: Layer, cache: Cache, real: Reference
    ) -> None:
        self._backend, self._layer, self._real = backend, layer, real
        self.on_device = backend.open(layer, self._real.operands)
        arrays = layer.arrays
        untimed = sum(each.bytes for each in arrays.operands if each in (*arrays.weights, *arrays.outputs))
        self._sampler = Sampler(device, self.on_device, cache if layer.has_weights else "warm", untimed)
        self._checked: dict[str, Job] = {}  # least recently used first

    @cached_property
    def _exact(self) -> Reference | None:
        return self._real.exact()

    @cached_property
    def _other(self) -> Reference | None:
        return self._real.with_other_inputs()

    @property
    def programs(self) -> int:
        return len(self._checked)

    def load(self, job: Job, *, exact_too: bool) -> tuple[float, Setup | None]:
        """Raises `Failure` unless the output is right. Returns the rough seconds of one use, and any news."""
        key, setup = job.program.key, None
        if not self._checked.pop(key, None) or not self.on_device.holds(key):
            outputs, seconds, setup = self.on_device.load(job)
            self._require(job, self._real, outputs)
            self._sampler.warm_up(key, seconds)
        if exact_too and self._exact:
            apart = self._backend.open(self._layer, self._exact.operands)
            self._require(job, self._exact, apart.load(job).outputs)
            apart.drop(key)
        self._checked[key] = job
        return self._sampler.rough_seconds[key], setup

    def samples(self, programs: Sequence[str], count: int) -> list[tuple[float, ...]]:
        samples = self._sampler.samples(programs, count)
        for key in dict.fromkeys(programs):
            later = self.on_device.later_outputs(key, lambda: self._other.operands if self._other else None)
            for index, outputs in enumerate(later):
                reference = self._other if index and self._other else self._real
                self._require(self._checked[key], reference, outputs, _LATER[index])
        return samples

    def _require(self, job: Job, reference: Reference, outputs: Outputs, when: str = "") -> None:
        if mismatch := reference.mismatch(outputs, half_sums=job.program.half_sums):
            other = next((each for each in reversed(self._checked.values()) if each is not job), None)
            if other and not self._is_still_right(other):
                raise Failure("another program has spoilt the operands")
            raise WrongOutput(job.program.key, f"{WRONG_OUTPUT}: {when}{mismatch}")

    def _is_still_right(self, job: Job) -> bool:
        with suppress(WrongOutput):
            return not self._real.mismatch(self.on_device.load(job).outputs, half_sums=job.program.half_sums)
        return False

    def make_room(self, wanted: Collection[str], kept_bytes: int) -> None:
        """Drops the oldest of the other programs while too much is loaded."""
        if all(key in self._checked for key in wanted):
            return
        for key in [key for key in self._checked if key not in wanted]:
            if len(self._checked) >= _KEPT_PROGRAMS_OF_LAYER or self.on_device.bytes > kept_bytes:
                self.on_device.drop(key)
                del self._checked[key]

    def close(self) -> None:
        while self._checked:
            self.on_device.drop(self._checked.popitem()[0])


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
        self._workloads: dict[tuple[str, str], Workload] = {}  # least recently used first
        self._preparing: Iterator[int] = iter(())

    def prepare(self, tasks: Sequence[Task], rounds: int, capacity: Capacity) -> None:
        """Call `still_preparing` until it gives 0. Operands and references stay."""
        if any(task.question for task in tasks):
            for workload in self._workloads.values():
                workload.close()  # a process that is set aside should hold no programs
        self._preparing = self._backend.prepare(tasks, rounds, capacity)

    def still_preparing(self) -> int:
        """How many of the backend's processes are not ready. From the second call on, it waits for one."""
        return next(self._preparing, 0)

    @property
    def _selected(self) -> Workload:
        return next(reversed(self._workloads.values()))

    def select(
        self, layer: Layer, programs: Collection[str], cache: Cache, problem: Path | None = None
    ) -> None:
        """Also computes the reference, which is slow for a large layer and no program's fault."""
        workload = self._workloads.pop(_identity(layer), None)
        while self._keeps_too_much():
            self._workloads.pop(next(iter(self._workloads))).close()
        self._workloads[_identity(layer)] = workload or Workload(
            self._backend, self._device, layer, cache, reference_of(layer, problem)
        )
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

    def compile(self, job: Job) -> float | None:
        return self._backend.compile(job)

    def load(self, job: Job, exact_too: bool) -> tuple[float, Setup | None]:
        return self._selected.load(job, exact_too=exact_too)

    def sample(self, programs: Sequence[str], count: int) -> list[tuple[float, ...]]:
        """`count` times, the seconds per use of each program."""
        return self._selected.samples(programs, count)

    def drop(self, layer: Layer) -> None:
        """Unloads the layer's programs, and keeps its operands and reference."""
        if workload := self._workloads.get(_identity(layer)):
            workload.close()

    def drop_all(self) -> None:
        while self._workloads:
            self._workloads.popitem()[1].close()


def _identity(layer: Layer) -> tuple[str, str]:
    return layer.key, layer.variant
