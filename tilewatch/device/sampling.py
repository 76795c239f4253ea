"""Turns launches into samples of seconds per use. Runs in a child process."""

import math
import statistics
from collections.abc import Mapping

import pyopencl as cl

from tilewatch.device.driver import Driver, Memory, claiming_resources
from tilewatch.kernels.plan import KernelPlan

_SAMPLE_SECONDS = 1e-3
_SAMPLE_TIMER_TICKS = 200
_MAX_USES = 200
# Above this, what the previous kernel left in the caches no longer shows.
_LEAD_IN_BELOW_SECONDS = 10e-3


class BoundKernel:
    """A built plan with its arguments set. One use is all of its launches."""

    def __init__(self, driver: Driver, plan: KernelPlan, memory: Mapping[str, Memory]) -> None:
        self._driver = driver
        self.plan = plan
        self.memory = memory  # OpenCL does not keep a kernel's arguments alive
        program = driver.build(plan.source, plan.build_options)
        self._launches = [(cl.Kernel(program, launch.kernel), launch) for launch in plan.launches]
        for kernel, launch in self._launches:
            for index, name in enumerate(launch.arguments):
                kernel.set_arg(index, memory[name])
        self.seconds = math.inf  # of one use, roughly
        self._uses_per_sample = 1

    def run(self, uses: int) -> list[float]:
        """Device time of each use, without the gaps between launches."""
        queue = self._driver.queue
        # On a CPU, queueing would take a core from the launches that already run.
        gate = cl.UserEvent(self._driver.context) if self._driver.device.kind == "cpu" else None
        wait_for = [gate] if gate else None
        events = []
        with claiming_resources():
            for kernel, launch in self._launches * uses:
                sizes = (launch.global_size, launch.local_size)
                events.append(cl.enqueue_nd_range_kernel(queue, kernel, *sizes, wait_for=wait_for))
                wait_for = None
        if gate:
            gate.set_status(cl.command_execution_status.COMPLETE)
        events[-1].wait()
        ticks = [event.profile.end - event.profile.start for event in events]
        step = len(self._launches)
        return [sum(ticks[first : first + step]) / 1e9 for first in range(0, len(ticks), step)]

    def warm_up(self, first_seconds: float) -> None:
        """Settles how many uses make a sample."""
        self._expect(first_seconds)
        if self.wants_lead_in:
            for _ in range(2):
                self._expect(min(self.seconds, self.sample(lead_in=True)))

    def _expect(self, seconds: float) -> None:
        tick = max(1, self._driver.device.timer_resolution_ns) / 1e9
        self.seconds = max(seconds, tick)
        wanted = max(_SAMPLE_SECONDS, _SAMPLE_TIMER_TICKS * tick)
        self._uses_per_sample = min(_MAX_USES, math.ceil(wanted / self.seconds))

    @property
    def wants_lead_in(self) -> bool:
        return self.seconds < _LEAD_IN_BELOW_SECONDS

    def sample(self, lead_in: bool) -> float:
        """A lead-in is an untimed use that wakes the device and fills its caches."""
        return statistics.fmean(self.run(lead_in + self._uses_per_sample)[lead_in:])
