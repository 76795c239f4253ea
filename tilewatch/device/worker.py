"""Times kernels in a child process, and decides whose fault it is when that fails."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NoReturn, Self

from tilewatch.device.child import Exhausted, Failure, Refused, WrongOutput
from tilewatch.device.faults import BeyondDevice, BrokenKernel, DeviceError, reconnecting
from tilewatch.device.jobs import Job
from tilewatch.device.process import STARTUP_SECONDS, empty_kernel_cache, kernel_cache
from tilewatch.device.runner import Process, QuestionKey, Runner, Task
from tilewatch.device.selection import opencl_runner
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import Cache, Setup
from tilewatch.programs import Program
from tilewatch.workloads.layer import Layer

# Samples may take this many times longer than expected, on a busy machine, before they count as hung.
_SLOWDOWN_ALLOWED = 20
_SHORTEST_SAMPLE_SECONDS = 0.02

# Kernels that will be timed together, and the question that they will answer, if any.
Coming = tuple[Sequence[tuple[Layer, Program]], QuestionKey | None]


class Worker:
    """Methods raise `BrokenKernel` or `BeyondDevice`, and the worker stays usable; or `DeviceError`.

    Times are seconds per use of the layer, and are only given for a kernel whose output was checked.
    """

    def __init__(self, device: DeviceInfo, runner: Runner | None = None, cache: Cache = "cold") -> None:
        self.device, self.cache = device, cache
        self._runner = runner or opencl_runner()
        self._process: Process | None = None
        # By the keys of layer and program. Each was right on exact values, which is checked only once.
        self._setups: dict[tuple[str, str], Setup] = {}
        self._served: set[QuestionKey] = set()  # by the worker's own process
        self._has_spares = False  # runner processes that the kernels at hand do not need
        self._crowded_failures = 0  # those that came with spares, and went away without them

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restart()

    def restart(self) -> None:
        """The next call runs in a fresh process."""
        process, self._process, self._has_spares = self._process, None, False
        if process:
            process.close()

    def end_spares(self) -> bool:
        """Frees the memory of a runner's idle processes. Returns whether there were any."""
        if had_spares := self._has_spares:
            self.restart()
        return had_spares

    @property
    def most_processes(self) -> int | None:
        """Of a runner, at once. It halves whenever they seem to have taken memory that a program needed."""
        capacity = self._runner.capacity
        return max(2, capacity.processes >> self._crowded_failures) if capacity else None

    def prepare(self, coming: Sequence[Coming], rounds: int, on_waiting: Callable[[int], None]) -> None:
        """Until its next call, kernels run in processes that have served none of these questions.

        A runner's are ready when it returns, and those of the likely `rounds` too if any had to be started.
        `on_waiting` is told how many are not ready yet.
        """
        if not (capacity := self._runner.capacity):
            questions = {question for _, question in coming if question}
            if self._served & questions:
                self.restart()
                self._served.clear()
            self._served |= questions
        elif tasks := [task for each in coming if (task := self._task(*each)).jobs]:
            process = self._process = self._process or self._start()
            capacity = capacity._replace(processes=self.most_processes or 0)
            try:
                self._has_spares = capacity.processes > 2
                # Each request to a runner has a limit of its own.
                process.call("prepare", tasks, rounds, capacity, limit=None)
                while left := process.call("still_preparing", limit=None):
                    on_waiting(left)
            except BaseException as error:
                self.restart()  # after a failure, each kernel starts what it needs, and finds the cause
                if not isinstance(error, Failure):
                    raise

    def _task(self, kernels: Sequence[tuple[Layer, Program]], question: QuestionKey | None) -> Task:
        with suppress(BeyondDevice):
            return Task([self._runner.job(*kernel, self.device) for kernel in kernels], question)
        return Task([], question)

    def time(self, layer: Layer, program: Program, count: int) -> list[float]:
        return [seconds for (seconds,) in self.together(layer, [program], count)]

    def pairs(self, layer: Layer, before: Program, after: Program, count: int) -> list[tuple[float, float]]:
        """(before, after), timed in random order within each pair."""
        return [(old, new) for old, new in self.together(layer, [before, after], count)]

    def setup(self, layer: str, program: str) -> Setup | None:
        """What has been learnt from loading a kernel, given by its keys."""
        return self._setups.get((layer, program))

    def unload(self, layer: Layer) -> None:
        """The next call loads and checks that layer's programs again."""
        try:
            if self._process:
                self._process.call("drop", layer, limit=STARTUP_SECONDS)
        except Failure:
            self.restart()

    def together(self, layer: Layer, programs: Sequence[Program], count: int) -> list[tuple[float, ...]]:
        """`count` times, a sample of each program. They take turns, so they meet the same noise."""
        jobs = [self._runner.job(layer, program, self.device) for program in programs]
        samples = reconnecting(lambda: self._try_twice(jobs, count))
        self._runner.add_control(layer, programs[0])
        return samples

    def _try_twice(self, jobs: Sequence[Job], count: int) -> list[tuple[float, ...]]:
        failure = None
        crowded = self._has_spares
        for _ in range(2):
            try:
                self._process = self._process or self._start()
                samples = self._sample(self._process, jobs, count)
                self._crowded_failures += bool(failure and crowded)
                return samples
            except WrongOutput as wrong:
                self.restart()
                self._blame(next(job for job in jobs if job.program.key == wrong.program), wrong)
            except Failure as caught:
                failure = caught
                self.restart()
            except BeyondDevice:
                raise
            except BaseException:
                self.restart()  # an answer may still be on its way
                raise
            for job in jobs:
                self._try_alone(job, count)
        if isinstance(failure, Exhausted):
            raise BeyondDevice(jobs[-1].program, str(failure))
        if failure and self.device.is_remote:
            raise self._runner.unusable_device(self.device, failure)
        raise DeviceError(
            f"{self.device.name} failed twice on {jobs[0].layer.name}, but not after compiling afresh: "
            f"{failure}. Delete the kernel cache {kernel_cache()}; if that does not help, check the driver."
        )

    def _try_alone(self, job: Job, count: int) -> None:
        """Blames a kernel if it fails with nothing else in the process, and compiled afresh."""
        try:
            with empty_kernel_cache() as cache, closing(self._start(cache)) as process:
                try:
                    self._sample(process, [job], count)
                except Failure as failure:
                    if self.device.is_remote and not _is_connected(process):
                        raise self._runner.unusable_device(self.device, failure) from None
                    raise
        except Failure as failure:
            self._blame(job, failure)

    def _blame(self, job: Job, failure: Failure) -> NoReturn:
        """The program is at fault only if the device can run something else."""
        self._runner.check_device_works(self.device)
        if isinstance(failure, Exhausted):
            raise BeyondDevice(job.program, str(failure)) from None
        if not self._a_control_works(job):
            raise self._runner.unusable_device(self.device, failure) from None
        raise BrokenKernel(job.program, str(failure)) from None

    def _a_control_works(self, failed: Job) -> bool:
        controls = self._runner.controls(failed, self.device)
        for control in controls or ():
            with suppress(Failure, BeyondDevice), closing(self._start()) as process:
                self._sample(process, [control], 1)
                self._runner.add_control(control.layer, control.program)
                return True
        return controls is None

    def rehearse(self, layer: Layer, program: Program) -> float:
        """Loads, checks, times and drops a program once. It tells what went wrong, not whose fault it is."""
        job = self._runner.job(layer, program, self.device)
        try:
            with closing(self._runner.new_process()) as process:
                open_bench(process, self._runner, self.device)
                [(seconds,)] = self._sample(process, [job], 1)
                process.call("drop_all", limit=job.limit)
                return seconds
        except Failure as failure:
            raise BrokenKernel(program, str(failure)) from None

    def _sample(self, process: Process, jobs: Sequence[Job], count: int) -> list[tuple[float, ...]]:
        layer, keys = jobs[0].layer, [job.program.key for job in jobs]
        process.call("select", layer, keys, self.cache, jobs[0].problem, limit=None)
        seconds = sum(max(self._load(process, job), _SHORTEST_SAMPLE_SECONDS) for job in jobs)
        limit = jobs[0].limit + _SLOWDOWN_ALLOWED * count * seconds
        return [*process.call("sample", keys, count, limit=limit)]

    def _load(self, process: Process, job: Job) -> float:
        """Returns the rough seconds of one use."""
        kernel = job.layer.key, job.program.key
        known = self._setups.get(kernel)
        try:
            rough, setup = process.call("load", job, known is None, limit=job.limit)
        except Refused as refusal:
            if self._has_spares:
                raise  # it may fit once they are gone
            raise BeyondDevice(job.program, str(refusal)) from None
        if setup:
            # A runner's first load may include a start-up that is no program's doing.
            loads = job.mark_compiled(setup.load_seconds), known and known.load_seconds
            self._setups[kernel] = setup._replace(load_seconds=min(filter(None, loads), default=None))
        return float(rough)

    def _start(self, cache: Path | None = None) -> Process:
        process = self._runner.new_process(cache)
        try:
            open_bench(process, self._runner, self.device)
        except BaseException as error:
            process.close()
            if isinstance(error, Failure):
                raise self._runner.unusable_device(self.device, error) from None
            raise
        return process


def _is_connected(process: Process) -> bool:
    """A kernel that ends a remote session, or hangs it, cannot be told from a network that does."""
    with suppress(Failure):
        # Anything else is the late answer to a call that hung.
        return process.call("is_connected", limit=STARTUP_SECONDS) is True
    return False


def open_bench(process: Process, runner: Runner, device: DeviceInfo) -> None:
    process.call("tilewatch.device.bench:Bench", device, runner.backend, limit=STARTUP_SECONDS)
