"""Loads a plan, makes sure that it writes only where it may, and times it. Runs in a child process."""

import math
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast
from weakref import WeakValueDictionary

import numpy as np

from tilewatch.device.child import Failure, WrongOutput
from tilewatch.device.jobs import Job
from tilewatch.device.opencl.driver import Driver
from tilewatch.device.opencl.launching import BoundKernel, built, run
from tilewatch.device.opencl.memory import Guarded, Memory
from tilewatch.device.opencl.timer import Timed, Timer
from tilewatch.device.runner import FirstUse
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import WRONG_OUTPUT, Cache, Setup
from tilewatch.workloads.arrays import ArraySpec
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.plan import Arrangement, InOrder, Launch, Plan
from tilewatch.workloads.problem import Array, Operands, Outputs
from tilewatch.workloads.problem_files import operands_of
from tilewatch.workloads.reference import as_bytes, is_float, numpy_type, poisoned

# PoCL compiles a kernel anew for a grid that is this wide along some axis.
_POCL_WIDE_GRID = 65535


class OpenCLBackend:
    def __init__(self, device: DeviceInfo) -> None:
        self.driver = Driver(device)
        self.timer = Timer(self.driver)
        self._compiling: LayerBuffers | None = None

    def open(self, layer: Layer, operands: Operands) -> "LayerBuffers":
        return LayerBuffers(self.driver, layer, operands, self.timer)

    def prepare(self, *_: object) -> Iterator[int]:
        """It has no processes of its own."""
        return iter(())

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
    grid = (
        min(whole, whole % n + (math.ceil(_POCL_WIDE_GRID / n) * n if whole >= _POCL_WIDE_GRID else n))
        for whole, n in zip(launch.global_size, launch.local_size, strict=True)
    )
    return replace(launch, global_size=tuple(grid))


class _Operand(Memory):
    """Its checksum saves arranging it again, or keeping a copy, for each check."""

    def __init__(self, driver: Driver, array: Array) -> None:
        contents = as_bytes(array)
        super().__init__(driver, driver.upload(contents), contents.size)
        self._checksum = zlib.crc32(contents.data)

    def is_unchanged(self) -> bool:
        contents = self.read()
        return zlib.crc32(contents.data) == self._checksum and self.images_agree_with(contents)


class _Loaded(NamedTuple):
    kernel: BoundKernel
    weights: Mapping[str, Memory]  # as its launches read them, with what `prepare` made of them
    prepare: BoundKernel | None
    outputs: Mapping[str, Guarded]
    scratch: Mapping[str, Guarded]


class LayerBuffers:
    """The kernels of one layer share their operands and outputs, so that a pair meets the same memory."""

    most_turns = sys.maxsize  # one queue holds them all

    def __init__(self, driver: Driver, layer: Layer, operands: Operands, timer: Timer | None = None) -> None:
        self._driver, self.layer, self._operands = driver, layer, operands
        self._timer = timer or Timer(driver)
        # Each leaves the device with the last program that uses it.
        self._uploaded: WeakValueDictionary[Arrangement, _Operand] = WeakValueDictionary()
        self._outputs: WeakValueDictionary[tuple[str, bool], Guarded] = WeakValueDictionary()
        self.programs: dict[str, _Loaded] = {}

    @property
    def bytes(self) -> int:
        scratch = (memory for loaded in self.programs.values() for memory in loaded.scratch.values())
        return sum(each.bytes_held for each in (*self._uploaded.values(), *self._outputs.values(), *scratch))

    def holds(self, program: str) -> bool:
        return program in self.programs

    def load(self, job: Job) -> FirstUse:
        driver, plan = self._driver, cast(Plan, job.plan)
        operands = {name: self._upload(each) for name, each in plan.buffers.items()}
        originals = {name: self._upload(InOrder(name)) for name in self.layer.arrays.in_place}
        images = (image for launch in (*plan.prepare, *plan.launches) for image in launch.images)
        viewed = {image.buffer for image in images if not image.height}
        outputs = {
            each.name: self._output(each, viewed=each.name in viewed) for each in self.layer.arrays.outputs
        }
        scratch = {
            name: Guarded(driver, size, viewed=name in viewed) for name, size in plan.scratch_bytes.items()
        }
        memory = {**operands, **scratch, **outputs}
        self._start_afresh(outputs, scratch)
        if not job.is_compiled():
            driver.start_compiler()
        launch_seconds = self._timer.empty_launch_seconds * len(plan.launches)

        started = time.perf_counter()
        prepare = (
            BoundKernel(driver, replace(plan, prepare=(), launches=plan.prepare), memory)
            if plan.prepare
            else None
        )
        weights = {name: memory[name] for name in plan.weight_arguments(self.layer)}
        loaded = _Loaded(BoundKernel(driver, plan, memory, originals), weights, prepare, outputs, scratch)
        seconds = [*self._prepare(loaded), *run(driver, [loaded.kernel])]
        load_seconds = max(0.0, time.perf_counter() - started - sum(seconds))

        written = self._written(job.program.key, loaded)
        # PoCL reports no error when it fails to link a kernel, so this may be the machine's fault.
        if driver.device.is_pocl and self._is_untouched(written):
            raise Failure(f"it wrote nothing, which is {WRONG_OUTPUT}")
        for name, operand in operands.items():
            if not operand.is_unchanged():
                raise Failure(f"it overwrote its {name}; write to an output or a scratch buffer instead")
        self.programs[job.program.key] = loaded
        return FirstUse(self._in_own_layout(written, plan), seconds[-1], Setup(load_seconds, launch_seconds))

    def _upload(self, arrangement: Arrangement) -> _Operand:
        if not (operand := self._uploaded.get(arrangement)):
            contents = arrangement.contents(self.layer, self._operands)
            operand = self._uploaded[arrangement] = _Operand(self._driver, contents)
        return operand

    def _output(self, spec: ArraySpec, *, viewed: bool) -> Guarded:
        if not (output := self._outputs.get((spec.name, viewed))):
            output = Guarded(self._driver, spec.bytes, spec.element_bytes, viewed=viewed)
            self._outputs[spec.name, viewed] = output
        return output

    def _start_afresh(self, outputs: Mapping[str, Guarded], scratch: Mapping[str, Guarded]) -> None:
        for spec in self.layer.arrays.outputs:
            outputs[spec.name].reset(poisoned(spec))
        for memory in scratch.values():
            memory.reset(np.zeros(memory.size, np.uint8))

    def _prepare(self, loaded: _Loaded) -> list[float]:
        if not loaded.prepare:
            return []
        seconds = run(self._driver, [loaded.prepare])
        for memory in loaded.scratch.values():
            memory.refresh_images()
        return seconds

    def _is_untouched(self, written: Mapping[str, Array]) -> bool:
        return all(
            np.array_equal(written[each.name], as_bytes(self._operands.get(each.name, poisoned(each))))
            for each in self.layer.arrays.outputs
        )

    def time(self, uses: Sequence[str], cache: Cache) -> list[float]:
        loaded = [self.programs[program] for program in uses]
        if cache == "warm":
            return run(self._driver, [each.kernel for each in loaded])
        return self._timer.time(
            [Timed(each.kernel, each.weights, self.layer.reads_all_weights) for each in loaded]
        )

    def later_outputs(self, program: str, other: Callable[[], Operands | None]) -> Iterator[Outputs]:
        """The second use finds what one on different inputs left in the outputs and in scratch."""
        loaded = self.programs[program]
        self._start_afresh(loaded.outputs, {})
        yield self._outputs_of(program, loaded.kernel)
        if operands := other():
            yield self._outputs_of(program, self._on_inputs(loaded.kernel, operands))
        elif shifted := _shifted_inputs(self.layer, self._operands):
            # Nobody knows the outputs for these, so they go first, and the real ones are checked after them.
            self._start_afresh(loaded.outputs, loaded.scratch)
            self._prepare(loaded)
            run(self._driver, [self._on_inputs(loaded.kernel, {**self._operands, **shifted})])
            yield self._outputs_of(program, loaded.kernel)

    def _on_inputs(self, kernel: BoundKernel, operands: Operands) -> BoundKernel:
        inputs = {each.name for each in self.layer.arrays.inputs}
        arrangements = [*map(InOrder, kernel.originals)] + [
            # A bundled kernel's image of an activation has a name of its own.
            each
            for name, each in kernel.plan.buffers.items()
            if name in inputs or not self.layer.has_weights
        ]
        return kernel.on(
            {
                self._uploaded[each]: Memory.of(self._driver, each.contents(self.layer, operands))
                for each in arrangements
            }
        )

    def _outputs_of(self, program: str, kernel: BoundKernel) -> Outputs:
        run(self._driver, [kernel])
        return self._in_own_layout(self._written(program, self.programs[program]), kernel.plan)

    def _written(self, program: str, loaded: _Loaded) -> dict[str, Array]:
        """The outputs, as bytes. Raises `WrongOutput` if a guard was written to."""
        for name, memory in {**loaded.outputs, **loaded.scratch}.items():
            if place := memory.trespass():
                raise WrongOutput(
                    program,
                    f"{WRONG_OUTPUT}: it wrote outside the {name} buffer, {place}. Check the kernel's "
                    "bounds against its grid",
                )
        return {name: memory.read() for name, memory in loaded.outputs.items()}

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


def _shifted_inputs(layer: Layer, operands: Operands) -> Operands:
    """Each value one place on. Wider integers may be offsets or lengths, so they stay as they are."""
    inputs = {each.name: operands[each.name] for each in layer.arrays.inputs}
    return {
        name: np.roll(each, 1)
        for name, each in inputs.items()
        if is_float(each.dtype) or each.dtype == np.int8
    }
