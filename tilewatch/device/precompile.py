"""Fills the driver's cache on all cores, so that no compiler runs while kernels are timed."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock
from typing import Self

from tilewatch.device.child import Failure
from tilewatch.device.faults import BeyondDevice
from tilewatch.device.jobs import Job
from tilewatch.device.runner import Process, Runner
from tilewatch.device.selection import opencl_runner
from tilewatch.device.worker import open_bench
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.machine import usable_cores
from tilewatch.model.progress import result_of
from tilewatch.programs import Program
from tilewatch.workloads.layer import Layer

_MAX_COMPILERS = 32
# Each compiler holds a context on the device.
_DEVICE_BYTES_PER_COMPILER = 1 << 30


def most_compilers(device: DeviceInfo) -> int:
    return max(1, min(usable_cores(), _MAX_COMPILERS, device.memory_bytes // _DEVICE_BYTES_PER_COMPILER))


def compile_job(process: Process, job: Job) -> None:
    job.mark_compiled(process.call("compile", job, limit=job.limit))


class _Compiler:
    """One lazily started process, used by one thread at a time and stopped from any."""

    def __init__(self, runner: Runner, device: DeviceInfo) -> None:
        self._runner, self._device = runner, device
        self._process: Process | None = None
        self._stopped = False
        self._changing = Lock()

    def compile(self, job: Job) -> None:
        with self._changing:
            if self._stopped:
                return
            is_new = self._process is None
            process = self._process = self._process or self._runner.new_process()
        try:
            if is_new:
                open_bench(process, self._runner, self._device)
            compile_job(process, job)
        except Failure:
            self.close()  # the worker that times this kernel finds the cause

    def stop(self) -> None:
        with self._changing:
            self._stopped = True
            if self._process:
                self._process.kill()

    def close(self) -> None:
        with self._changing:
            if self._process:
                self._process.close()
            self._process = None


class CompilePool:
    """Keeps its processes, idle, between calls of `compile`."""

    def __init__(self, device: DeviceInfo, runner: Runner | None = None) -> None:
        self._device, self._runner = device, runner or opencl_runner()
        self.size = most_compilers(device)
        self._compilers: list[_Compiler] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for compiler in self._compilers:
            compiler.close()
        self._compilers = []

    def compile(
        self,
        kernels: Sequence[tuple[Layer, Program]],
        deadline: float | None = None,
        on_done: Callable[[], None] | None = None,
    ) -> None:
        """Ignores faults. Nothing is compiling once it returns, at the `time.monotonic()` deadline or before.

        `on_done` is called, in this thread, for each kernel that was dealt with, cached ones included.
        """
        report = on_done or (lambda: None)
        jobs: dict[str, Job] = {}
        for layer, program in kernels:
            if deadline is not None and time.monotonic() >= deadline:
                return
            with suppress(BeyondDevice):
                job = self._runner.job(layer, program, self._device)
                if job.digest not in jobs and not job.is_compiled():
                    jobs[job.digest] = job
                    continue
            report()
        if jobs:
            with suppress(TimeoutError):
                self._compile_all(list(jobs.values()), deadline, report)

    def _compile_all(self, jobs: list[Job], deadline: float | None, report: Callable[[], None]) -> None:
        while len(self._compilers) < min(self.size, len(jobs)):
            self._compilers.append(_Compiler(self._runner, self._device))
        idle: SimpleQueue[_Compiler] = SimpleQueue()
        for compiler in self._compilers:
            idle.put(compiler)

        def compile_one(job: Job) -> None:
            compiler = idle.get()
            try:
                compiler.compile(job)
            finally:
                idle.put(compiler)

        with ThreadPoolExecutor(len(self._compilers)) as threads:
            try:
                for future in [threads.submit(compile_one, job) for job in jobs]:
                    result_of(future, deadline)
                    report()
            except BaseException:
                for compiler in self._compilers:
                    compiler.stop()
                threads.shutdown(cancel_futures=True)
                self.__exit__()
                raise


def precompile(
    device: DeviceInfo,
    kernels: Sequence[tuple[Layer, Program]],
    deadline: float | None = None,
    on_done: Callable[[], None] | None = None,
    runner: Runner | None = None,
) -> None:
    """One batch; see `CompilePool.compile`."""
    with CompilePool(device, runner) as pool:
        pool.compile(kernels, deadline, on_done)
