"""Builds a plan, sets its arguments and launches it. Runs in a child process."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import pyopencl as cl

from tilewatch.device.child import Exhausted, Failure, Refused
from tilewatch.device.opencl.driver import Driver, Memory, claiming_resources
from tilewatch.model.errors import suggestion
from tilewatch.workloads.plan import Build, Launch, Plan, Scalar


class Use(Protocol):
    @property
    def plan(self) -> Plan: ...

    def enqueue(self, after: cl.Event | None) -> list[cl.Event]: ...


class BoundKernel:
    """A built plan with its arguments set. One use is all of its launches."""

    def __init__(self, driver: Driver, plan: Plan, memory: Mapping[str, Memory]) -> None:
        self._queue = driver.queue
        self.plan = plan
        with claiming_resources():
            programs = built(driver, plan, plan.launches)
            self._launches = [
                (_kernel_for(driver, launch, programs[plan.build_of(launch)]), launch)
                for launch in plan.launches
            ]
        self.memory = memory  # OpenCL does not keep a kernel's arguments alive
        self._bind(memory, scalars=True)

    def _bind(self, memory: Mapping[str, Memory], *, scalars: bool = False) -> None:
        for kernel, launch in self._launches:
            for index, argument in enumerate(launch.arguments):
                if argument in memory or scalars:
                    try:
                        value = memory[argument] if isinstance(argument, str) else _value(argument)
                        with claiming_resources():
                            kernel.set_arg(index, value)
                    except cl.Error as error:
                        raise Failure(
                            f"{launch.kernel} does not take args.{index} in that type: {error}"
                        ) from None

    def redirected(self, swapped: Mapping[str, Memory], after: cl.Event | None) -> list[cl.Event]:
        """Queues one use on other memory. A launch takes the arguments that are set when it is queued."""
        self._bind(swapped)
        events = self.enqueue(after)
        self._bind({name: self.memory[name] for name in swapped})
        return events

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


class Redirected(NamedTuple):
    """One use of a kernel, with some of its memory swapped."""

    kernel: BoundKernel
    swapped: Mapping[str, Memory]

    @property
    def plan(self) -> Plan:
        return self.kernel.plan

    def enqueue(self, after: cl.Event | None) -> list[cl.Event]:
        return self.kernel.redirected(self.swapped, after)


def built(driver: Driver, plan: Plan, launches: Sequence[Launch]) -> dict[Build, cl.Program]:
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


def run(driver: Driver, uses: Sequence[Use]) -> list[float]:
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
