"""What a device must pass before any program is blamed on it. Runs in a child process."""

import time
from collections.abc import Callable

import pyopencl as cl

from tilewatch.device.opencl.driver import ARGUMENT_INFO, TEST_KERNEL, Driver
from tilewatch.device.opencl.timer import Timer

_TIMER_STEPS = [1 << power for power in range(10, 31)]
_LONG_ENOUGH_SECONDS = 0.02
# A busy machine or a slow network only adds to the wall clock. Neither adds this much twice.
_CONCLUSIVE_SECONDS = 0.4
_TOLERATED_FACTOR = 2


class Checkup(Driver):
    def describes_arguments(self) -> bool:
        """Where a driver does not, pocld makes up a description with an empty type."""
        kernel = cl.Kernel(self.build(TEST_KERNEL, (ARGUMENT_INFO,)), "square")
        return bool(kernel.get_arg_info(0, cl.kernel_arg_info.TYPE_NAME))

    def run_timer_kernel(self) -> float:
        """Every program is loaded after it, so each would seem broken if it failed."""
        return Timer(self).empty_launch_seconds

    def timer_fault(self) -> str | None:
        return timer_fault(self._time_busy_kernel)

    def _time_busy_kernel(self, steps: int) -> tuple[float, float]:
        started = time.perf_counter()
        event = self.launch_busy_kernel(steps)
        event.wait()
        return time.perf_counter() - started, (event.profile.end - event.profile.start) / 1e9


def timer_fault(launch: Callable[[int], tuple[float, float]]) -> str | None:
    """Checks event times against the wall clock. Apple's drivers have given 1/42 of them, and zero.

    `launch` runs a kernel of so many steps, and gives its seconds by the wall clock and by its event.
    """
    overhead = min(launch(1)[0] for _ in range(2))  # the first launch may compile
    conclusive = 0
    for steps in _TIMER_STEPS:
        wall, reported = launch(steps)
        waited = wall - overhead
        agrees = waited / _TOLERATED_FACTOR <= reported <= wall * _TOLERATED_FACTOR
        if agrees and waited >= _LONG_ENOUGH_SECONDS:
            return None
        conclusive += waited >= _CONCLUSIVE_SECONDS
        if conclusive == 2:
            break
    return f"a kernel took {waited * 1e3:.4g} ms by the wall clock, but {reported * 1e3:.4g} ms by its event"
