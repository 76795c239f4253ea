"""Turns launches into samples of seconds per use. Runs in a child process.

A busy machine changes speed within a millisecond. So the kernels of a pair take turns launch by launch, not
sample by sample. PoCL's threads are left unpinned: pinned ones wait for their core whenever it is taken.
"""

import math
import random
import statistics
from collections.abc import Sequence

from tilewatch.hardware import DeviceInfo
from tilewatch.runners.base import OpenLayer

_SAMPLE_SECONDS = 1e-3
_SAMPLE_TIMER_TICKS = 200
_MAX_USES_PER_SAMPLE = 200
# A GPU repeats itself closely, and queueing a short launch takes longer than running it.
_MAX_GPU_USES_PER_SAMPLE = 32
# A longer kernel warms the device and its caches by itself.
_WARM_UP_BELOW_SECONDS = 10e-3
_TYPICAL_WITHIN = 0.05


class Sampler:
    """Times the checked programs of one layer, which it knows by their keys."""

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


def schedule(
    rough_seconds: Sequence[float], span: float, most_turns: int = _MAX_USES_PER_SAMPLE
) -> list[int]:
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
