"""Times kernels in a child process, and decides whose fault it is when that fails."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from tilewatch.config import Config
from tilewatch.device.child import Exhausted, Failure, Refused
from tilewatch.device.diagnosis import check_device_works, empty_kernel_cache, unusable_device
from tilewatch.device.faults import BeyondDevice, BrokenKernel, DeviceError
from tilewatch.device.jobs import BENCH, Job, Planner, plan_job
from tilewatch.device.process import STARTUP_SECONDS, DriverProcess, kernel_cache
from tilewatch.device.spares import take_process
from tilewatch.hardware import DeviceInfo
from tilewatch.kernels.generate import plan_kernel
from tilewatch.layer import Layer

# Samples may take this many times longer than expected, on a busy machine, before they count as hung.
_SLOWDOWN_ALLOWED = 20
_SHORTEST_SAMPLE_SECONDS = 0.02


class Worker:
    """Methods raise `BrokenKernel` or `BeyondDevice`, and the worker stays usable; or `DeviceError`.

    Times are seconds per use of the layer, and are only given for a kernel whose output was checked.
    """

    def __init__(self, device: DeviceInfo, planner: Planner = plan_kernel) -> None:
        self.device = device
        self._planner = planner
        self._process: DriverProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restart()

    def restart(self) -> None:
        """The next call runs in a fresh process."""
        process, self._process = self._process, None
        if process:
            process.close()

    def time(self, layer: Layer, config: Config, count: int) -> list[float]:
        return [seconds for (seconds,) in self.together(layer, [config], count)]

    def pairs(self, layer: Layer, before: Config, after: Config, count: int) -> list[tuple[float, float]]:
        """(before, after), timed in random order within each pair."""
        return [(old, new) for old, new in self.together(layer, [before, after], count)]

    def together(self, layer: Layer, configs: Sequence[Config], count: int) -> list[tuple[float, ...]]:
        """`count` times, a sample of each config. They take turns, so they meet the same noise."""
        jobs = [self._job(layer, config) for config in configs]
        return list(self._attempt(lambda process, jobs: _sample(process, jobs, count), jobs))

    def compile(self, layer: Layer, config: Config) -> None:
        self._attempt(lambda process, jobs: compile_job(process, *jobs), [self._job(layer, config)])

    def _job(self, layer: Layer, config: Config) -> Job:
        return plan_job(layer, config, self.device, self._planner)

    def _attempt(self, work: Callable[[DriverProcess, Sequence[Job]], Any], jobs: Sequence[Job]) -> Any:
        failure = None
        for _ in range(2):
            try:
                self._process = self._process or self._start()
                return work(self._process, jobs)
            except Failure as caught:
                failure = caught
                self.restart()
            except BeyondDevice:
                raise
            except BaseException:
                self.restart()  # an answer may still be on its way
                raise
            for job in jobs:
                self._try_alone(work, job)
        if isinstance(failure, Exhausted):
            raise BeyondDevice(jobs[-1].config, str(failure))
        raise DeviceError(
            f"{self.device.name} failed twice on {jobs[0].layer.name}, but not after compiling afresh: "
            f"{failure}. Delete the kernel cache {kernel_cache()}; if that does not help, check the driver."
        )

    def _try_alone(self, work: Callable[[DriverProcess, Sequence[Job]], Any], job: Job) -> None:
        """Blames a kernel only if it fails with nothing else in the process, while a test kernel works."""
        try:
            with empty_kernel_cache() as cache, self._start(cache) as process:
                work(process, [job])
        except Failure as failure:
            check_device_works(self.device)
            fault = BeyondDevice if isinstance(failure, Exhausted) else BrokenKernel
            raise fault(job.config, str(failure)) from None

    def _start(self, cache: Path | None = None) -> DriverProcess:
        process = DriverProcess(cache) if cache else take_process()
        try:
            process.call(BENCH, self.device, limit=STARTUP_SECONDS)
        except BaseException as error:
            process.close()
            if isinstance(error, Failure):
                raise unusable_device(self.device, error) from None
            raise
        return process


def compile_job(process: DriverProcess, job: Job) -> None:
    process.call("compile", job.layer, job.config, job.plan, limit=job.limit)
    job.mark_compiled()


def _sample(process: DriverProcess, jobs: Sequence[Job], count: int) -> Any:
    process.call("select", jobs[0].layer, [job.config for job in jobs], limit=None)
    seconds = 0.0
    for job in jobs:
        try:
            rough = process.call("load", job.config, job.plan, limit=job.limit)
        except Refused as refusal:
            raise BeyondDevice(job.config, str(refusal)) from None
        seconds += max(rough, _SHORTEST_SAMPLE_SECONDS)
        job.mark_compiled()
    limit = jobs[0].limit + _SLOWDOWN_ALLOWED * count * seconds
    return process.call("sample", [job.config for job in jobs], count, limit=limit)
