"""Loads a team's own kernels, and makes sure that they write only where they may. Runs in a child process."""

from dataclasses import replace

import numpy as np
import pyopencl as cl

from tilewatch.device.child import Failure
from tilewatch.device.opencl.driver import Driver
from tilewatch.device.opencl.launches import BoundKernel, run
from tilewatch.kernels.layouts import in_layout
from tilewatch.kernels.operands import Array, Operands, poisoned_output
from tilewatch.kernels.plan import TeamPlan
from tilewatch.workloads.layer import Layer

# On each side of the output: as much again, within these bounds. The smaller aligns a buffer on any device.
_LEAST_GUARD_BYTES, _MOST_GUARD_BYTES = 1 << 16, 1 << 24
_GUARD_FILL = 0xA5


class TeamLoader:
    """For one layer. Programs with the same layouts share their operands."""

    def __init__(self, driver: Driver, layer: Layer, operands: Operands) -> None:
        self._driver, self._layer, self._operands = driver, layer, operands
        self._uploaded: dict[tuple[str, str | None], cl.Buffer] = {}

    def load(self, plan: TeamPlan, shared_output: cl.Buffer) -> tuple[BoundKernel, Array, float]:
        """The kernel, bound to `shared_output` for timing, with the output and seconds of a guarded use."""
        driver, output = self._driver, poisoned_output(self._layer)
        stored = in_layout(self._layer, "output", output, plan.layouts.get("output"))
        guard = min(max(output.nbytes // _LEAST_GUARD_BYTES, 1) * _LEAST_GUARD_BYTES, _MOST_GUARD_BYTES)
        # A guard in front takes a sub-buffer, on which PoCL 7.1's remote client crashes.
        front = 0 if driver.device.is_remote else guard
        guarded = np.full(front + output.nbytes + guard, _GUARD_FILL, np.uint8)
        guarded[front:-guard] = output.ravel().view(np.uint8)
        whole = driver.upload(guarded)
        inner = whole.get_sub_region(front, output.nbytes) if front else whole

        memory = {name: self._upload(name, plan) for name in ("input", "weights")}
        memory |= {name: driver.upload(np.zeros(size, np.uint8)) for name, size in plan.scratch_bytes.items()}
        if plan.prepare:
            run(driver, [BoundKernel(driver, replace(plan, launches=plan.prepare), memory)])
        kernel = BoundKernel(driver, plan, memory | {"output": inner})
        (seconds,) = run(driver, [kernel])
        kernel.set_memory(memory | {"output": shared_output})

        cl.enqueue_copy(driver.queue, guarded, whole)
        for side, margin in (("before", guarded[:front][::-1]), ("past the end of", guarded[-guard:])):
            if (spoilt := margin != _GUARD_FILL).any():
                raise Failure(
                    f"it wrote outside the output buffer, {spoilt.argmax() // output.itemsize + 1} or more "
                    f"elements {side} it. Check the kernel's bounds against its grid"
                )
        for name in ("input", "weights"):
            expected = self._arranged(name, plan)
            found = np.empty_like(expected)
            cl.enqueue_copy(driver.queue, found, memory[name])
            if found.tobytes() != expected.tobytes():
                raise Failure(f"it overwrote its {name}; write to `output` or a scratch buffer instead")
        stored[...] = guarded[front:-guard].view(output.dtype).reshape(stored.shape)
        return kernel, output, seconds

    def _arranged(self, name: str, plan: TeamPlan) -> Array:
        array = getattr(self._operands, name)
        return np.ascontiguousarray(in_layout(self._layer, name, array, plan.layouts.get(name)))

    def _upload(self, name: str, plan: TeamPlan) -> cl.Buffer:
        key = (name, plan.layouts.get(name))
        if key not in self._uploaded:
            self._uploaded[key] = self._driver.upload(self._arranged(name, plan))
        return self._uploaded[key]
