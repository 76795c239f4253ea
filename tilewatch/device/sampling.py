"""Turns launches into samples of seconds per use. Runs in a child process.

A busy machine changes speed within a millisecond. So the kernels of a pair take turns launch by launch, not
sample by sample. PoCL's threads are left unpinned: pinned ones wait for their core whenever it is taken.
"""

import math
import random
import statistics
from collections.abc import Mapping, Sequence
from typing import cast

import pyopencl as cl

from tilewatch.device.child import Exhausted, Refused
from tilewatch.device.driver import Driver, Memory, claiming_resources
from tilewatch.kernels.plan import KernelPlan

_SAMPLE_SECONDS = 1e-3
_SAMPLE_TIMER_TICKS = 200
_MAX_USES_PER_SAMPLE = 200
# A GPU repeats itself closely, and queueing a short launch takes longer than running it.
_MAX_GPU_USES_PER_SAMPLE = 32
# A longer kernel warms the device and its caches by itself.
_WARM_UP_BELOW_SECONDS = 10e-3
_TYPICAL_WITHIN = 0.05


class BoundKernel:
    """A built plan with its arguments set. One use is all of its launches."""

    def __init__(self, driver: Driver, plan: KernelPlan, memory: Mapping[str, Memory]) -> None:
        self._queue = driver.queue
        self.plan = plan
        self.memory = memory  # OpenCL does not keep a kernel's arguments alive
        program = driver.build(plan.source, plan.build_options)
        self._launches = [(cl.Kernel(program, launch.kernel), launch) for launch in plan.launches]
        for kernel, launch in self._launches:
            for index, name in enumerate(launch.arguments):
                kernel.set_arg(index, memory[name])
        self.seconds = math.inf  # of one use, roughly

    def enqueue(self, after: cl.Event | None) -> list[cl.Event]:
        events = []
        for kernel, launch in self._launches:
            sizes = (launch.global_size, launch.local_size)
            try:
                with claiming_resources():
                    wait_for = [after] if after else None
                    events.append(cl.enqueue_nd_range_kernel(self._queue, kernel, *sizes, wait_for=wait_for))
            except Exhausted as error:
                # Not asked beforehand: NVIDIA launches larger workgroups than it states.
                limit = cl.kernel_work_group_info.WORK_GROUP_SIZE
                most = cast(int, kernel.get_work_group_info(limit, self._queue.device))
                if math.prod(launch.local_size) > most:
                    raise Refused(f"{error}; this kernel can have {most} threads in a workgroup") from None
                raise
        return events


def run(driver: Driver, uses: Sequence[BoundKernel]) -> list[float]:
    """The device's time for each use, without the gaps between launches."""
    # On a CPU, queueing would take a core from the launches that already run.
    gate = cl.UserEvent(driver.context) if driver.device.kind == "cpu" else None
    if not gate:
        driver.keep_busy(sum(len(use.plan.launches) for use in uses))
    try:
        events = [use.enqueue(None if index else gate) for index, use in enumerate(uses)]
    finally:
        if gate:
            gate.set_status(cl.command_execution_status.COMPLETE)
    events[-1][-1].wait()
    return [sum(event.profile.end - event.profile.start for event in use) / 1e9 for use in events]


def warm_up(driver: Driver, kernel: BoundKernel, first_seconds: float) -> None:
    """Also settles the kernel's rough time, which decides how many uses make a sample."""
    kernel.seconds = max(first_seconds, _tick(driver))
    if kernel.seconds < _WARM_UP_BELOW_SECONDS:
        for _ in range(2):
            kernel.seconds = min(kernel.seconds, *_sample(driver, [kernel]))


def take_samples(driver: Driver, kernels: Sequence[BoundKernel], count: int) -> list[tuple[float, ...]]:
    """`count` times, one sample of each kernel, taken together."""
    if max(kernel.seconds for kernel in kernels) < _WARM_UP_BELOW_SECONDS:
        run(driver, kernels)  # the device may have idled, or run another layer
    return [_sample(driver, kernels) for _ in range(count)]


def _sample(driver: Driver, kernels: Sequence[BoundKernel]) -> tuple[float, ...]:
    tick = _tick(driver)
    span = max(_SAMPLE_SECONDS, _SAMPLE_TIMER_TICKS * tick)
    if driver.device.kind == "gpu":
        span = min(span, _MAX_GPU_USES_PER_SAMPLE * min(kernel.seconds for kernel in kernels))
    order = schedule([kernel.seconds for kernel in kernels], span)
    times: list[list[float]] = [[] for _ in kernels]
    for side, seconds in zip(order, run(driver, [kernels[side] for side in order]), strict=True):
        times[side].append(seconds)
    return tuple(typical(side, tick) for side in times)


def schedule(rough_seconds: Sequence[float], span: float) -> list[int]:
    """Indices of the kernels to run: turns in random order, until each has run for about `span`."""
    needed = [min(_MAX_USES_PER_SAMPLE, math.ceil(span / seconds)) for seconds in rough_seconds]
    turns = min(needed)
    # Kernels of like speed run equally often: `typical` leans a little lower for some counts than for others.
    per_turn = [uses // turns if uses >= 4 * turns else 1 for uses in needed]
    sides = range(len(needed))
    order = (side for _ in range(turns) for side in random.sample(sides, len(sides)))
    return [side for side in order for _ in range(per_turn[side])]


def typical(times: Sequence[float], tick: float) -> float:
    """The mean of the times near the median: it drops interrupted launches, yet is finer than one tick."""
    median = statistics.median_low(times)
    band = _TYPICAL_WITHIN * median + 2 * tick
    return max(tick, statistics.fmean(time for time in times if abs(time - median) <= band))


def _tick(driver: Driver) -> float:
    return max(1, driver.device.timer_resolution_ns) / 1e9
