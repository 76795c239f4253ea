"""Loads a plan, makes sure that it writes only where it may, and times it. Runs in a child process."""

import math
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from tilewatch.device.child import Exhausted, Failure, Refused
from tilewatch.device.jobs import Job
from tilewatch.device.opencl.driver import Driver, Memory, claiming_resources
from tilewatch.model.errors import suggestion
from tilewatch.model.hardware import DeviceInfo
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.layouts import InLayout, in_layout
from tilewatch.workloads.operands import Array, Operands, poisoned_output, random_operands
from tilewatch.workloads.plan import Arrangement, Build, Launch, Plan, Scalar

# PoCL compiles a kernel anew for a grid that is this wide along some axis.
_POCL_WIDE_GRID = 65535
# On each side of the output: as much again, within these bounds. The smaller aligns a buffer on any device.
_LEAST_GUARD_BYTES, _MOST_GUARD_BYTES = 1 << 16, 1 << 24
_GUARD_FILL = 0xA5


class OpenCLBackend:
    def __init__(self, device: DeviceInfo) -> None:
        self._driver = Driver(device)
        self._compiling: LayerBuffers | None = None

    def open(self, layer: Layer, operands: Operands) -> "LayerBuffers":
        return LayerBuffers(self._driver, layer, operands)

    def check_connection(self) -> None:
        self._driver.run_test_kernel()

    def compile(self, job: Job) -> None:
        """Fills the driver's cache. PoCL leaves half of the work to the first launch."""
        plan = job.plan
        if not self._driver.device.is_pocl:
            _built(self._driver, plan, (*plan.prepare, *plan.launches))
            return
        # There is a compiler on every core, so each keeps the buffers of one layer only.
        if not self._compiling or self._compiling.layer.key != job.layer.key:
            self._compiling = self.open(job.layer, random_operands(job.layer))
        self._compiling.load(replace(job, plan=replace(plan, launches=tuple(map(_shrink, plan.launches)))))
        self._compiling.drop(job.program.key)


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


class LayerBuffers:
    """The kernels of one layer share their buffers, so that a pair meets the same memory."""

    most_turns = sys.maxsize  # one queue holds them all

    def __init__(self, driver: Driver, layer: Layer, operands: Operands) -> None:
        self._driver, self.layer, self._operands = driver, layer, operands
        self._uploaded: WeakValueDictionary[Arrangement, _Uploaded] = WeakValueDictionary()
        self._input = self._upload(InLayout("input"), driver.upload)
        self._output = driver.upload(poisoned_output(layer))
        self.kernels: dict[str, BoundKernel] = {}
        # By program. An operand leaves the device with the last program that reads it.
        self._reads: dict[str, Mapping[str, _Uploaded]] = {}

    @property
    def bytes(self) -> int:
        held = {memory for kernel in self.kernels.values() for memory in kernel.memory.values()}
        return sum(memory.size for memory in held | {self._input.memory, self._output})

    def holds(self, program: str) -> bool:
        return program in self.kernels

    def load(self, job: Job) -> tuple[Array, float]:
        """The first use writes between guards. Those that are timed write to the shared output."""
        driver, plan = self._driver, cast(Plan, job.plan)
        buffers = {name: self._upload(each, driver.upload) for name, each in plan.buffers.items()}
        images = {name: self._upload(each, driver.upload_image) for name, each in plan.images.items()}
        memory = {name: operand.memory for name, operand in (buffers | images).items()}
        memory |= {name: driver.upload(np.zeros(size, np.uint8)) for name, size in plan.scratch_bytes.items()}
        if plan.prepare:
            run(driver, [BoundKernel(driver, replace(plan, launches=plan.prepare), memory)])

        guarded = _GuardedOutput(driver, self.layer)
        kernel = BoundKernel(driver, plan, memory | {"output": guarded.buffer})
        (seconds,) = run(driver, [kernel])
        kernel.set_memory(memory | {"output": self._output})
        output = guarded.read(plan.output_layout)
        for name, operand in buffers.items():
            if zlib.crc32(driver.download(cast(cl.Buffer, operand.memory)).data) != operand.checksum:
                raise Failure(f"it overwrote its {name}; write to `output` or a scratch buffer instead")
        self.kernels[job.program.key], self._reads[job.program.key] = kernel, buffers | images
        return output, seconds

    def _upload(self, arrangement: Arrangement, send: Callable[[Array], Memory]) -> _Uploaded:
        if not (operand := self._uploaded.get(arrangement)):
            contents = np.ascontiguousarray(arrangement.contents(self.layer, self._operands))
            operand = self._uploaded[arrangement] = _Uploaded(send(contents), zlib.crc32(contents.data))
        return operand

    def time(self, uses: Sequence[str]) -> list[float]:
        return run(self._driver, [self.kernels[program] for program in uses])

    def drop(self, program: str) -> None:
        del self.kernels[program], self._reads[program]


class _GuardedOutput:
    """A poisoned output, between bytes that no kernel may change."""

    def __init__(self, driver: Driver, layer: Layer) -> None:
        self._driver, self._layer, self._output = driver, layer, poisoned_output(layer)
        size = self._output.nbytes
        guard = min(max(size // _LEAST_GUARD_BYTES, 1) * _LEAST_GUARD_BYTES, _MOST_GUARD_BYTES)
        # A guard in front takes a sub-buffer, on which PoCL 7.1's remote client crashes.
        self._start = 0 if driver.device.is_remote else guard
        contents = np.full(self._start + size + guard, _GUARD_FILL, np.uint8)
        contents[self._start : -guard] = self._output.ravel().view(np.uint8)
        self._whole = driver.upload(contents)
        self.buffer = self._whole.get_sub_region(self._start, size) if self._start else self._whole

    def read(self, layout: str | None) -> Array:
        """In the layer's own layout. Raises `Failure` if a guard was written to."""
        output, contents = self._output, self._driver.download(self._whole)
        front, written, back = np.split(contents, [self._start, self._start + output.nbytes])
        for side, guard in (("before", front[::-1]), ("past the end of", back)):
            if (spoilt := guard != _GUARD_FILL).any():
                raise Failure(
                    f"it wrote outside the output buffer, {spoilt.argmax() // output.itemsize + 1} or more "
                    f"elements {side} it. Check the kernel's bounds against its grid"
                )
        stored = in_layout(self._layer, "output", output, layout)
        stored[...] = written.view(output.dtype).reshape(stored.shape)
        return output


class BoundKernel:
    """A built plan with its arguments set. One use is all of its launches."""

    def __init__(self, driver: Driver, plan: Plan, memory: Mapping[str, Memory]) -> None:
        self._queue = driver.queue
        self.plan = plan
        with claiming_resources():
            programs = _built(driver, plan, plan.launches)
            self._launches = [
                (_kernel_for(driver, launch, programs[plan.build_of(launch)]), launch)
                for launch in plan.launches
            ]
        self.set_memory(memory)

    def set_memory(self, memory: Mapping[str, Memory]) -> None:
        self.memory = memory  # OpenCL does not keep a kernel's arguments alive
        for kernel, launch in self._launches:
            for index, argument in enumerate(launch.arguments):
                try:
                    value = memory[argument] if isinstance(argument, str) else _value(argument)
                    with claiming_resources():
                        kernel.set_arg(index, value)
                except cl.Error as error:
                    raise Failure(
                        f"{launch.kernel} does not take args.{index} in that type: {error}"
                    ) from None

    def enqueue(self, after: cl.Event | None) -> list[cl.Event]:
        events = []
        for kernel, launch in self._launches:
            sizes = (launch.global_size, launch.local_size or None)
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


def _built(driver: Driver, plan: Plan, launches: Sequence[Launch]) -> dict[Build, cl.Program]:
    builds = dict.fromkeys(map(plan.build_of, launches))
    return {build: driver.build(*build, few_built_ins=plan.few_built_ins) for build in builds}


def _kernel_for(driver: Driver, launch: Launch, program: cl.Program) -> cl.Kernel:
    """Drivers answer these slips with a bare code, or with the one for a device that is too small."""
    if launch.kernel not in (names := program.kernel_names.split(";")):
        raise Failure(f"the source has no kernel {launch.kernel!r}; {suggestion(launch.kernel, names)}")
    kernel = cl.Kernel(program, launch.kernel)
    if kernel.num_args != len(launch.arguments):
        raise Failure(
            f"{launch.kernel} takes {kernel.num_args} arguments, but args has {len(launch.arguments)}"
        )
    asked = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
    required = cast(list[int], kernel.get_work_group_info(asked, driver.queue.device))
    if any(required) and list(required) != [*launch.local_size, 1, 1, 1][:3]:
        raise Failure(f"{launch.kernel} requires the workgroup {list(required)}; give that as `local`")
    return kernel


def _value(scalar: Scalar) -> Any:
    if scalar.type == "local":
        return cl.LocalMemory(int(scalar.value))
    dtype = {"i32": "int32", "u32": "uint32", "i64": "int64", "f32": "float32"}[scalar.type]
    return np.dtype(dtype).type(scalar.value)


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
