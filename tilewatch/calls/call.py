"""A problem's call: how it is checked and timed."""

import statistics
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tilewatch.calls import cpu, cuda, tensors
from tilewatch.calls.launches import Launches
from tilewatch.calls.tensors import Tensor
from tilewatch.serving import output_paths
from tilewatch.workloads.op_functions import BadProblem
from tilewatch.workloads.problem import Bound, Problem


class Call:
    def __init__(self, problem: Problem, launches: Launches) -> None:
        self.problem, self.launches = problem, launches
        # An expected output may share its memory with something that the call writes.
        self.expected = {name: tensors.copy_of(each) for name, each in problem.outputs.items()}
        self._originals = {name: tensors.copy_of(each) for name, each in problem.inputs.items()}

    def use(self) -> dict[str, Tensor]:
        assert self.problem.call
        with self.launches.intercepted():
            returned = self.problem.call()
        outputs = returned if isinstance(returned, tuple | list) else (returned,)
        if len(outputs) != len(self.expected) or any(each is None for each in outputs):
            raise BadProblem(f"has a call that must return {', '.join(self.expected)}, and nothing else")
        return dict(zip(self.expected, map(tensors.plain, outputs), strict=True))

    def warm_up(self) -> None:
        """The first use compiles and tunes. It also shows which inputs the call overwrites."""
        self.use()
        cuda.wait()
        self._overwritten = self._changed_inputs()
        self.restore()

    def _changed_inputs(self) -> list[str]:
        inputs = self.problem.inputs
        return [name for name, was in self._originals.items() if not tensors.are_equal(inputs[name], was)]

    def restore(self, names: Sequence[str] | None = None) -> None:
        for name in self._overwritten if names is None else names:
            self.problem.inputs[name][...] = self._originals[name]

    def checked_outputs(self) -> dict[str, Tensor]:
        """The use before is poisoned, since an allocator hands its memory out again, right values and all."""
        self.restore()
        earlier = self.use()
        cuda.wait()
        while earlier:
            tensors.poison(earlier.popitem()[1])
        self.restore(self._changed_inputs())
        cuda.wait()
        outputs = self.use()
        cuda.wait()
        return outputs

    def mismatch(self, bounds: Sequence[Bound]) -> str | None:
        outputs = self.checked_outputs()
        faults = (tensors.mismatch(outputs[each.output], self.expected[each.output], each) for each in bounds)
        return next(filter(None, faults), None)

    def save_outputs(self, request: dict[str, Any]) -> None:
        outputs = self.checked_outputs()
        for name, path in output_paths(request).items():
            np.save(path, tensors.for_file(outputs[name]))

    @cached_property
    def uses_gpu(self) -> bool:
        return cuda.is_in_use() and any(cuda.busy_seconds(self.use, self.restore, 1))

    def seconds(self, uses: int, cold: bool) -> float:
        """Of a typical use. Restoring and evicting are not timed."""
        device = cuda if self.uses_gpu else cpu

        def before_use() -> None:
            # Updated again and again, an input could run into infinities or slow denormals.
            self.restore()
            if cold:
                device.evict_caches()
                for tensor in self.problem.inputs.values():
                    tensors.read(tensor)  # in a network, the last layer has just written it

        uses = min(uses, cpu.MOST_COLD_USES) if cold and device is cpu else uses
        return float(statistics.median(device.busy_seconds(self.use, before_use, uses)))
