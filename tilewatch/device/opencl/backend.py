"""Loads a plan, makes sure that it writes only where it may, and times it. Runs in a child process."""

import math
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from tilewatch.device.child import Failure, WrongOutput
from tilewatch.device.jobs import Job
from tilewatch.device.opencl.driver import Driver, Memory
from tilewatch.device.opencl.launching import BoundKernel, Redirected, built, run
from tilewatch.device.opencl.timer import Timed, Timer
from tilewatch.device.runner import FirstUse
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import WRONG_OUTPUT, Cache, Setup
from tilewatch.workloads.arrays import ArraySpec
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.plan import Arrangement, Launch, Plan
from tilewatch.workloads.problem import Array, Operands, Outputs
from tilewatch.workloads.problem_files import operands_of
from tilewatch.workloads.reference import as_bytes, numpy_type, poisoned

# PoCL compiles a kernel anew for a grid that is this wide along some axis.
_POCL_WIDE_GRID = 65535
# On each side of the output: as much again, within these bounds. The smaller aligns a buffer on any device.
_LEAST_GUARD_BYTES, _MOST_GUARD_BYTES = 1 << 16, 1 << 24
_GUARD_FILL = 0xA5


class OpenCLBackend:
    def __init__(self, device: DeviceInfo) -> None:
        self.driver = Driver(device)
        self.timer = Timer(self.driver)
        self._compiling: LayerBuffers | None = None

    def open(self, layer: Layer, operands: Operands) -> "LayerBuffers":
        return LayerBuffers(self.driver, layer, operands, self.timer)

    def check_connection(self) -> None:
        self.driver.run_test_kernel()

    def compile(self, job: Job) -> float | None:
        """Fills the driver's cache. PoCL leaves half of the work to the first launch."""
        plan = job.plan
        self.driver.start_compiler()
        if not self.driver.device.is_pocl:
            started = time.perf_counter()
            built(self.driver, plan, (*plan.prepare, *plan.launches))
            return time.perf_counter() - started
        # There is a compiler on every core, so each keeps the buffers of one layer only.
        if not self._compiling or self._compiling.layer.key != job.layer.key:
            self._compiling = self.open(job.layer, operands_of(job.layer, job.problem))
        shrunk = replace(job, plan=replace(plan, launches=tuple(map(_shrink, plan.launches))))
        first = self._compiling.load(shrunk)
        self._compiling.drop(job.program.key)
        return first.setup.load_seconds


def _shrink(launch: Launch) -> Launch:
    """The fewest workgroups for which PoCL compiles the same code."""
    if not launch.local_size:
        return launch
    sizes = zip(launch.global_size, launch.local_size, strict=True)
    grid = (math.ceil(_POCL_WIDE_GRID / n) * n if whole >= _POCL_WIDE_GRID else n for whole, n in sizes)
    return replace(launch, global_size=tuple(grid))


@dataclass(frozen=True)
class _Uploaded:
    """An operand on the device. Its checksum saves arranging it again, or keeping a copy, for each check."""

    memory: Memory
    checksum: int


class _Loaded(NamedTuple):
    kernel: BoundKernel
    weights: Mapping[str, Memory]  # as its launches read them, with what `prepare` made of them
    operands: Mapping[str, _Uploaded]  # each leaves the device with the last program that reads it


class LayerBuffers:
    """The kernels of one layer share their buffers, so that a pair meets the same memory."""

    most_turns = sys.maxsize  # one queue holds them all

    def __init__(self, driver: Driver, layer: Layer, operands: Operands, timer: Timer | None = None) -> None:
        self._driver, self.layer, self._operands = driver, layer, operands
        self._timer = timer or Timer(driver)
        self._uploaded: WeakValueDictionary[Arrangement, _Uploaded] = WeakValueDictionary()
        self._outputs = {each.name: driver.upload(poisoned(each)) for each in layer.arrays.outputs}
        self.programs: dict[str, _Loaded] = {}

    @property
    def bytes(self) -> int:
        held = {memory for loaded in self.programs.values() for memory in loaded.kernel.memory.values()}
        return sum(memory.size for memory in held | {*self._outputs.values()})

    def holds(self, program: str) -> bool:
        return program in self.programs

    def load(self, job: Job) -> FirstUse:
        """The first use writes between guards. Those that are timed write to the shared output."""
        driver, plan = self._driver, cast(Plan, job.plan)
        buffers = {name: self._upload(each, driver.upload) for name, each in plan.buffers.items()}
        images = {name: self._upload(each, driver.upload_image) for name, each in plan.images.items()}
        memory = {name: operand.memory for name, operand in (buffers | images).items()}
        memory |= {name: driver.upload(np.zeros(size, np.uint8)) for name, size in plan.scratch_bytes.items()}
        guarded = {each.name: _GuardedOutput(driver, each) for each in self.layer.arrays.outputs}
        if not job.is_compiled():
            driver.start_compiler()
        launch_seconds = self._timer.empty_launch_seconds * len(plan.launches)

        started = time.perf_counter()
        prepare = [BoundKernel(driver, replace(plan, launches=plan.prepare), memory)] if plan.prepare else []
        kernel = BoundKernel(driver, plan, memory | self._outputs)
        seconds = run(
            driver, [*prepare, Redirected(kernel, {name: each.buffer for name, each in guarded.items()})]
        )
        load_seconds = max(0.0, time.perf_counter() - started - sum(seconds))

        written = {name: each.read(job.program.key) for name, each in guarded.items()}
        # PoCL reports no error when it fails to link a kernel, so this may be the machine's fault.
        if driver.device.is_pocl and all(each.is_untouched(written[name]) for name, each in guarded.items()):
            raise Failure(f"it wrote nothing, which is {WRONG_OUTPUT}")
        for name, operand in buffers.items():
            if zlib.crc32(driver.download(cast(cl.Buffer, operand.memory)).data) != operand.checksum:
                raise Failure(f"it overwrote its {name}; write to an output or a scratch buffer instead")
        weights = {name: memory[name] for name in plan.weight_arguments(self.layer)}
        self.programs[job.program.key] = _Loaded(kernel, weights, buffers | images)
        return FirstUse(self._in_own_layout(written, plan), seconds[-1], Setup(load_seconds, launch_seconds))

    def _upload(self, arrangement: Arrangement, send: Callable[[Array], Memory]) -> _Uploaded:
        if not (operand := self._uploaded.get(arrangement)):
            contents = np.ascontiguousarray(arrangement.contents(self.layer, self._operands))
            operand = self._uploaded[arrangement] = _Uploaded(
                send(contents), zlib.crc32(as_bytes(contents).data)
            )
        return operand

    def time(self, uses: Sequence[str], cache: Cache) -> list[float]:
        loaded = [self.programs[program] for program in uses]
        if cache == "warm":
            return run(self._driver, [each.kernel for each in loaded])
        return self._timer.time([Timed(each.kernel, each.weights) for each in loaded])

    def later_outputs(self, program: str, other: Callable[[], Operands | None]) -> Iterator[Outputs]:
        """The second use finds the outputs of the first, as a timed one does."""
        driver, kernel = self._driver, self.programs[program].kernel
        for output in self.layer.arrays.outputs:
            cl.enqueue_copy(driver.queue, self._outputs[output.name], as_bytes(poisoned(output)))
        yield self._outputs_of(kernel, {})
        if not (operands := other()):
            return
        sources = ((kernel.plan.buffers, driver.upload), (kernel.plan.images, driver.upload_image))
        inputs = {
            name: send(arrangement.contents(self.layer, operands))
            for arrangements, send in sources
            for name, arrangement in arrangements.items()
            if name == "input" or not self.layer.has_weights
        }
        yield self._outputs_of(kernel, inputs)

    def _outputs_of(self, kernel: BoundKernel, swapped: Mapping[str, Memory]) -> Outputs:
        run(self._driver, [Redirected(kernel, swapped)])
        written = {name: self._driver.download(buffer) for name, buffer in self._outputs.items()}
        return self._in_own_layout(written, kernel.plan)

    def _in_own_layout(self, written: Mapping[str, Array], plan: Plan) -> Outputs:
        """From the bytes that a kernel wrote."""
        outputs = {}
        for name, type_name, shape, _ in self.layer.arrays.outputs:
            axes = plan.output_axes.get(name, range(len(shape)))
            stored = written[name].view(numpy_type(type_name)).reshape([shape[axis] for axis in axes])
            outputs[name] = np.asarray(
                stored.transpose([axes.index(axis) for axis in sorted(axes)]), order="C"
            )
        return outputs

    def drop(self, program: str) -> None:
        del self.programs[program]


class _GuardedOutput:
    """A poisoned output, between bytes that no kernel may change."""

    def __init__(self, driver: Driver, output: ArraySpec) -> None:
        self._driver, self._output = driver, poisoned(output)
        size = self._output.nbytes
        guard = min(max(size // _LEAST_GUARD_BYTES, 1) * _LEAST_GUARD_BYTES, _MOST_GUARD_BYTES)
        # A guard in front takes a sub-buffer, on which PoCL 7.1's remote client crashes.
        self._start = 0 if driver.device.is_remote else guard
        contents = np.full(self._start + size + guard, _GUARD_FILL, np.uint8)
        contents[self._start : -guard] = as_bytes(self._output)
        self._whole = driver.upload(contents)
        self.buffer = self._whole.get_sub_region(self._start, size) if self._start else self._whole

    def read(self, program: str) -> Array:
        """As bytes. Raises `WrongOutput` if a guard was written to."""
        output, contents = self._output, self._driver.download(self._whole)
        front, written, back = np.split(contents, [self._start, self._start + output.nbytes])
        for side, guard in (("before", front[::-1]), ("past the end of", back)):
            if (spoilt := guard != _GUARD_FILL).any():
                raise WrongOutput(
                    program,
                    f"{WRONG_OUTPUT}: it wrote outside the output buffer, "
                    f"{spoilt.argmax() // output.itemsize + 1} or more elements {side} it. Check the "
                    "kernel's bounds against its grid",
                )
        return written

    def is_untouched(self, written: Array) -> bool:
        return np.array_equal(written, as_bytes(self._output))
