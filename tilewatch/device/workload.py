"""One layer on the device, with the buffers that all its configs share. Runs in a child process."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pyopencl as cl

from tilewatch.config import Config
from tilewatch.device.child import Failure
from tilewatch.device.driver import Driver, Memory
from tilewatch.device.sampling import BoundKernel, run, warm_up
from tilewatch.kernels.operands import arrange_weights, poisoned_output, random_operands, weights_texels
from tilewatch.kernels.plan import KernelPlan
from tilewatch.kernels.reference import Reference
from tilewatch.layer import Layer

_KEPT_KERNELS = 32


class Workload:
    def __init__(self, driver: Driver, layer: Layer, kept_bytes: int) -> None:
        self._driver, self._layer, self._kept_bytes = driver, layer, kept_bytes
        self._operands = random_operands(layer)
        self._poison = poisoned_output(layer)
        self._input = driver.upload(self._operands.input)
        self._output = driver.upload(self._poison)
        self.checked: dict[Config, BoundKernel] = {}  # least recently used first

    @cached_property
    def reference(self) -> Reference:
        return Reference(self._layer, self._operands)

    @property
    def bytes(self) -> int:
        """Held on the device."""
        held = {memory for kernel in self.checked.values() for memory in kernel.memory.values()}
        return sum(memory.size for memory in held | {self._input, self._output})

    def make_room(self, wanted: Collection[Config]) -> None:
        """Drops the oldest of the other kernels while too much is loaded."""
        if all(config in self.checked for config in wanted):
            return
        for config in [config for config in self.checked if config not in wanted]:
            if len(self.checked) >= _KEPT_KERNELS or self.bytes > self._kept_bytes:
                del self.checked[config]

    def load(self, config: Config, plan: KernelPlan) -> BoundKernel:
        """Built, checked and warm."""
        kernel = self.checked.pop(config, None)
        if kernel is None:
            kernel = self.bind(config, plan)
            warm_up(self._driver, kernel, self._check(config, kernel))
        self.checked[config] = kernel
        return kernel

    def bind(self, config: Config, plan: KernelPlan) -> BoundKernel:
        names = {name for launch in plan.launches for name in launch.arguments}
        return BoundKernel(self._driver, plan, {name: self._argument(name, config, plan) for name in names})

    def _argument(self, name: str, config: Config, plan: KernelPlan) -> Memory:
        if name in ("input", "output"):
            return self._input if name == "input" else self._output
        if name in plan.scratch_bytes:
            return self._driver.allocate(plan.scratch_bytes[name])
        for other in self.checked.values():
            if other.plan.weights_arrangement == plan.weights_arrangement and name in other.memory:
                return other.memory[name]
        if name == "weights_image":
            return self._driver.upload_image(weights_texels(self._layer, config, self._operands.weights))
        return self._driver.upload(arrange_weights(self._layer, config, self._operands.weights))

    def _check(self, config: Config, kernel: BoundKernel) -> float:
        """Returns the seconds that the checked use took."""
        self._driver.upload(self._poison, self._output)
        (seconds,) = run(self._driver, [kernel])
        output = np.empty_like(self._poison)
        cl.enqueue_copy(self._driver.queue, output, self._output)
        if mismatch := self.reference.mismatch(output, config):
            raise Failure(f"wrong output: {mismatch}")
        return seconds
