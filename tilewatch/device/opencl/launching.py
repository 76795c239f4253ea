"""Builds a plan, sets its arguments and launches it. Runs in a child process."""

import copy
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, cast

import numpy as np
import pyopencl as cl

from tilewatch.device.child import Exhausted, Failure, Refused
from tilewatch.device.opencl import pocld
from tilewatch.device.opencl.abilities import require_abilities, require_language
from tilewatch.device.opencl.driver import Driver, claiming_resources
from tilewatch.device.opencl.memory import Memory
from tilewatch.model.errors import suggestion
from tilewatch.workloads.plan import Build, Image, Launch, Plan, Scalar

_HANDLE_BYTES = np.dtype(np.intp).itemsize  # of a buffer, as an argument


class _Launcher:
    """One launch. It takes the arguments that are set when it is queued."""

    def __init__(self, driver: Driver, launch: Launch, program: cl.Program) -> None:
        self._queue, self.launch = driver.queue, launch
        self._kernel = _kernel_for(driver, launch, program)
        self._set: dict[int, Any] = {}  # OpenCL does not keep a kernel's arguments alive
        self._bind(
            {
                index: argument and _value(argument)
                for index, argument in enumerate(launch.arguments)
                if not isinstance(argument, str | Image)
            }
        )

    def _bind(self, values: Mapping[int, Any]) -> None:
        for index, value in values.items():
            if index not in self._set or self._set[index] is not value:
                try:
                    with claiming_resources():
                        self._kernel.set_arg(index, value)
                except cl.Error as error:
                    raise Failure(
                        f"{self.launch.kernel} does not take args.{index} in that type: {error}"
                    ) from None
                self._set[index] = value

    def enqueue(self, memory: Mapping[int, Any], after: cl.Event | None) -> cl.Event:
        self._bind(memory)
        sizes = (self.launch.global_size, self.launch.local_size or None)
        try:
            with claiming_resources():
                wait_for = [after] if after else None
                return cl.enqueue_nd_range_kernel(self._queue, self._kernel, *sizes, wait_for=wait_for)
        except Exhausted as error:
            # Not asked beforehand: NVIDIA launches larger workgroups than it states.
            limit = cl.kernel_work_group_info.WORK_GROUP_SIZE
            most = cast(int, self._kernel.get_work_group_info(limit, self._queue.device))
            if math.prod(self.launch.local_size) > most:
                raise Refused(f"{error}; this kernel can have {most} threads in a workgroup") from None
            raise


class BoundKernel:
    """A built plan with its memory. One use is all of its launches, with the untimed copies around them.

    Each use first gives the memory that `originals` names the contents that it has there.
    """

    def __init__(
        self,
        driver: Driver,
        plan: Plan,
        memory: Mapping[str, Memory],
        originals: Mapping[str, Memory] | None = None,
    ) -> None:
        self.plan = plan
        with claiming_resources():
            programs = built(driver, plan, plan.launches)
            self._launchers = [
                _Launcher(driver, each, programs[plan.build_of(each)]) for each in plan.launches
            ]
        # By launch, the 2D images over what may change. Each is copied from its buffer, and then back.
        self._in_step = [
            {each for each in launch.images if each.height and each.buffer not in plan.constants}
            for launch in plan.launches
        ]
        self._take(memory, originals or {})

    def _take(self, memory: Mapping[str, Memory], originals: Mapping[str, Memory]) -> None:
        """Images are made now, so that no queue waits for them."""
        self.memory, self.originals = memory, originals
        self._arguments = [
            {
                index: memory[each].buffer if isinstance(each, str) else memory[each.buffer].image(each)
                for index, each in enumerate(launch.arguments)
                if isinstance(each, str | Image)
            }
            for launch in self.plan.launches
        ]

    def on(self, swapped: Mapping[Memory, Memory]) -> Self:
        """The same kernel, with some of its memory swapped."""
        twin = copy.copy(self)
        roles = self.memory, self.originals
        twin._take(*({name: swapped.get(each, each) for name, each in role.items()} for role in roles))
        return twin

    @property
    def commands(self) -> int:
        """That one use queues."""
        return len(self.originals) + sum(1 + 2 * len(images) for images in self._in_step)

    def enqueue(self, after: cl.Event | None) -> list[cl.Event]:
        """Returns the events of the launches alone."""
        for name, original in self.originals.items():
            self.memory[name].copy_from(original)
        events = []
        for launcher, arguments, images in zip(self._launchers, self._arguments, self._in_step, strict=True):
            for image in images:
                self.memory[image.buffer].copy_to_image(image)
            events.append(launcher.enqueue(arguments, after))
            for image in images:
                self.memory[image.buffer].copy_from_image(image)
        return events


def built(driver: Driver, plan: Plan, launches: Sequence[Launch]) -> dict[Build, cl.Program]:
    for launch in launches:
        require_abilities(driver, launch)
    programs = {}
    for build in dict.fromkeys(map(plan.build_of, launches)):
        try:
            programs[build] = driver.build(*build, few_built_ins=plan.few_built_ins)
        except Failure:
            require_language(driver, build.options)
            raise
    return programs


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
    if driver.device.is_remote:
        required = pocld.required_workgroup(kernel)
    if any(required) and list(required) != [*launch.local_size, 1, 1, 1][:3]:
        raise Failure(f"{launch.kernel} requires the workgroup {list(required)}; give that as `local`")
    return kernel


def _value(scalar: Scalar) -> Any:
    if scalar.type == "local":
        return cl.LocalMemory(cast(int, scalar.value))
    elements = np.array(scalar.value, f"{scalar.type[0]}{int(scalar.type[1:]) // 8}", ndmin=1)
    # A vector of three takes the room of four.
    return np.pad(elements, (0, int(len(elements) == 3))).tobytes()


def run(driver: Driver, uses: Sequence[BoundKernel]) -> list[float]:
    """The device's time for each use, without the gaps between launches."""
    # On a CPU, queueing would take a core from the launches that already run.
    gate = cl.UserEvent(driver.context) if driver.device.kind == "cpu" else None
    if not gate:
        driver.keep_busy(sum(use.commands for use in uses))
    try:
        events = [use.enqueue(None if index else gate) for index, use in enumerate(uses)]
    finally:
        if gate:
            gate.set_status(cl.command_execution_status.COMPLETE)
    events[-1][-1].wait()
    if driver.device.is_remote:
        for use, of_use in zip(uses, events, strict=True):
            for launch, event in zip(use.plan.launches, of_use, strict=True):
                if pocld.was_refused(event):
                    raise _refusal(driver, use.plan.build_of(launch), launch)
    return [sum(event.profile.end - event.profile.start for event in use) / 1e9 for use in events]


def _refusal(driver: Driver, build: Build, launch: Launch) -> Failure:
    """pocld gives no reason. An argument's size is the one slip that has not been ruled out before."""
    with suppress(Failure):
        for index, (wanted, size) in pocld.value_parameters(driver, build, launch.kernel).items():
            given = launch.arguments[index]
            if size != (len(_value(given)) if isinstance(given, Scalar) else _HANDLE_BYTES):
                return Failure(
                    f"{launch.kernel} does not take args.{index} in that type: its {wanted} has {size} bytes"
                )
    advice = "" if launch.local_size else ". PoCL chose its workgroup, so give it a `local`"
    return Exhausted(
        f"the device refused to launch {launch.kernel}, as it does when it lacks the threads, registers or "
        f"memory. pocld does not pass on the reason{advice}"
    )
