"""`tilewatch explain`: a layer's arrays, what the heuristics choose for it, and the kernel that follows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilewatch.device.faults import DeviceError
from tilewatch.model.commit import WORKING_TREE, short
from tilewatch.model.errors import IllegalProgram, TilewatchError
from tilewatch.model.hardware import STOCK_TARGETS, DeviceInfo, Target
from tilewatch.programs.choices import Choice
from tilewatch.tracking.one_layer import scope_of
from tilewatch.tracking.project import Project
from tilewatch.workloads.arrays import ArraySpec
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_layer import OpLayer
from tilewatch.workloads.plan import Plan
from tilewatch.workloads.problem import Bound
from tilewatch.workloads.problem_files import reference_of
from tilewatch.workloads.reference import Tolerance

_AMPLE = 1 << 40
_NO_DEVICE = DeviceInfo(
    name="",
    vendor="",
    platform="",
    driver="",
    kind="gpu",
    compute_units=1,
    vector_width=1,
    subgroup_size=32,
    max_workgroup_threads=STOCK_TARGETS["gpu"].max_workgroup_threads,
    shared_memory_bytes=_AMPLE,
    max_allocation_bytes=_AMPLE,
    memory_bytes=_AMPLE,
    max_image_width=_AMPLE,
    max_image_height=_AMPLE,
    native_half=False,
    int8_dot="none",
    timer_resolution_ns=1,
)


class LayerArray(NamedTuple):
    spec: ArraySpec
    role: str
    tolerance: Tolerance | Bound | None  # of an op function's output

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.spec.name,
            "role": self.role,
            "type": self.spec.type,
            "shape": list(self.spec.shape),
            "bytes": self.spec.bytes,
            "rtol": self.tolerance.rtol if self.tolerance else None,
            "atol": self.tolerance.atol if self.tolerance else None,
        }


@dataclass(frozen=True)
class Explanation:
    layer: Layer
    target: Target
    commit: str
    device: DeviceInfo | None
    choice: Choice
    plan: Plan | None  # None without a legal program for OpenCL
    notes: list[str]
    arrays: list[LayerArray]

    def to_json(self) -> dict[str, Any]:
        choice = self.choice
        return {
            "layer": self.layer.name,
            "shape": self.layer.shape,
            "target": self.target.name,
            "request": {"layer": self.layer.to_json(), "target": self.target.request(self.device)},
            "commit": None if self.commit == WORKING_TREE else self.commit,
            "device": self.device.name if self.device else None,
            "config": choice.to_json(),
            "rule": choice.rule,
            "why": choice.why,
            "unsupported": choice.unsupported,
            "problem": choice.problem,
            "launches": [launch.to_json() for launch in self.plan.launches] if self.plan else [],
            "source": self.plan.source if self.plan else None,
            "sources": dict(choice.program.sources) if choice.program else {},
            "notes": self.notes,
            "arrays": [each.to_json() for each in self.arrays],
            "operations": self.layer.operations or None,
            "bytes": self.layer.arrays.bytes,
        }


def explain(project: Project, name: str, revision: str | None) -> Explanation:
    commit = project.repository.resolve(revision) if revision else WORKING_TREE
    device = None
    with suppress(DeviceError):
        device = project.runner.select_device(project.device_selector)
    scope = project.with_problems(scope_of(project, name, device, commit))
    [layer], snapshot = scope.layers, project.reader(device).read([commit], [scope])[commit][scope]
    if snapshot.failure:
        raise TilewatchError(f"the heuristics do not run at {short(commit)}: {snapshot.failure}")
    [choice], plan, notes = snapshot.choices, None, []
    if not device:
        missing = "OpenCL device" if project.settings.uses_opencl else "device"
        notes.append(
            f"No {missing} was found: the target has stock properties, and a config's source is portable."
        )
    if choice.runnable and (program := choice.program):
        planned_for = device or replace(_NO_DEVICE, kind="cpu" if scope.target.name == "cpu" else "gpu")
        plan = program.plan(layer, planned_for)
        notes += program.notes(layer)
        try:
            if device:
                program.check_device(layer, device)
        except IllegalProgram as error:
            notes.append(f"This kernel is beyond {planned_for.name}: {error}")
    return Explanation(layer, scope.target, commit, device, choice, plan, notes, _arrays(project, layer))


def _arrays(project: Project, layer: Layer) -> list[LayerArray]:
    """A built-in op's tolerance is not worth computing the reference for."""
    arrays, roles = layer.arrays, layer.arrays.roles
    tolerances: Mapping[str, Tolerance | Bound] = {}
    if isinstance(layer, OpLayer) and layer.made and layer.is_call:
        # The defaults depend on the expected values, which never leave the team's process.
        tolerances = {bound.output: bound for bound in layer.made.bounds}
    elif isinstance(layer, OpLayer):
        reference = reference_of(layer, project.ops.saved(layer))
        tolerances = {each.name: reference.tolerance(each.name) for each in arrays.outputs}
    return [LayerArray(spec, roles[name], tolerances.get(name)) for name, spec in arrays.by_name.items()]
