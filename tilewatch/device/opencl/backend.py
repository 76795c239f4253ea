"""Loads and times OpenCL kernels. Runs in a child process."""

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyopencl as cl

from tilewatch.device.jobs import Job
from tilewatch.device.opencl.driver import Driver, Memory
from tilewatch.device.opencl.launches import BoundKernel, run
from tilewatch.device.opencl.team_kernels import TeamLoader
from tilewatch.kernels.operands import (
    Array,
    Operands,
    arrange_weights,
    poisoned_output,
    random_operands,
    weights_texels,
)
from tilewatch.kernels.plan import KernelPlan, Launch, TeamLaunch, TeamPlan
from tilewatch.kernels.tiling import round_up
from tilewatch.model.hardware import DeviceInfo
from tilewatch.workloads.layer import Layer

# PoCL compiles a kernel anew for a grid that is this wide along some axis.
_POCL_WIDE_GRID = 65535


class OpenCLBackend:
    def __init__(self, device: DeviceInfo) -> None:
        self.driver = Driver(device)
        self._compiling: LayerBuffers | None = None

    def open(self, layer: Layer, operands: Operands) -> "LayerBuffers":
        return LayerBuffers(self.driver, layer, operands)

    def check_connection(self) -> None:
        self.driver.run_test_kernel()

    def compile(self, job: Job) -> None:
        """Fills the driver's cache. PoCL leaves half of the work to the first launch."""
        if not self.driver.device.is_pocl:
            own = isinstance(job.plan, TeamPlan)
            for build in (*job.plan.prepare, *job.plan.launches) if own else [job.plan]:
                self.driver.build(build.source, build.build_options, bundled=not own)
            return
        # There is a compiler on every core, so each keeps the buffers of one layer only.
        if not self._compiling or self._compiling.layer.key != job.layer.key:
            self._compiling = self.open(job.layer, random_operands(job.layer))
        shrunk = replace(job.plan, launches=tuple(map(_shrink, job.plan.launches)))
        if isinstance(shrunk, TeamPlan):
            self._compiling.load(replace(job, plan=shrunk))
            self._compiling.drop(job.program.key)
        else:
            run(self.driver, [self._compiling.bind(replace(job, plan=shrunk))])


class LayerBuffers:
    """The kernels of one layer share their buffers, so that a pair meets the same memory."""

    most_turns = sys.maxsize  # one queue holds them all

    def __init__(self, driver: Driver, layer: Layer, operands: Operands) -> None:
        self._driver, self.layer, self._operands = driver, layer, operands
        self._poison = poisoned_output(layer)
        self._input = driver.upload(operands.input)
        self._output = driver.upload(self._poison)
        self._team = TeamLoader(driver, layer, operands)
        self._kernels: dict[str, BoundKernel] = {}

    @property
    def bytes(self) -> int:
        held = {memory for kernel in self._kernels.values() for memory in kernel.memory.values()}
        return sum(memory.size for memory in held | {self._input, self._output})

    def holds(self, program: str) -> bool:
        return program in self._kernels

    def load(self, job: Job) -> tuple[Array, float]:
        if isinstance(job.plan, TeamPlan):
            self._kernels[job.program.key], output, seconds = self._team.load(job.plan, self._output)
            return output, seconds
        kernel = self.bind(job)
        self._driver.upload(self._poison, self._output)
        (seconds,) = run(self._driver, [kernel])
        output = np.empty_like(self._poison)
        cl.enqueue_copy(self._driver.queue, output, self._output)
        self._kernels[job.program.key] = kernel
        return output, seconds

    def time(self, uses: Sequence[str]) -> list[float]:
        return run(self._driver, [self._kernels[program] for program in uses])

    def drop(self, program: str) -> None:
        del self._kernels[program]

    def bind(self, job: Job) -> BoundKernel:
        names = {name for launch in job.plan.launches for name in launch.arguments}
        return BoundKernel(self._driver, job.plan, {name: self._argument(name, job) for name in names})

    def _argument(self, name: str, job: Job) -> Memory:
        plan, config = job.plan, job.program
        if name in ("input", "output"):
            return self._input if name == "input" else self._output
        if name in plan.scratch_bytes:
            return self._driver.allocate(plan.scratch_bytes[name])
        for other in self._kernels.values():
            alike = (
                isinstance(other.plan, KernelPlan)
                and other.plan.weights_arrangement == plan.weights_arrangement
            )
            if alike and name in other.memory:
                return other.memory[name]
        if name == "weights_image":
            return self._driver.upload_image(weights_texels(self.layer, config, self._operands.weights))
        return self._driver.upload(arrange_weights(self.layer, config, self._operands.weights))


def _shrink(launch: Launch | TeamLaunch) -> Launch | TeamLaunch:
    """The fewest workgroups for which PoCL compiles the same code."""
    if not launch.local_size:
        return launch
    sizes = zip(launch.global_size, launch.local_size, strict=True)
    grid = (round_up(_POCL_WIDE_GRID, group) if whole >= _POCL_WIDE_GRID else group for whole, group in sizes)
    return replace(launch, global_size=tuple(grid))
