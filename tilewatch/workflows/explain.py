"""`tilewatch explain`: what the heuristics choose for one layer, and the kernel that follows."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from tilewatch.choice import Choice, Scope
from tilewatch.commit import WORKING_TREE, short
from tilewatch.config import config_from_key
from tilewatch.device.discovery import select_device
from tilewatch.device.faults import DeviceError
from tilewatch.errors import IllegalConfig, TilewatchError, suggestion
from tilewatch.hardware import DeviceInfo
from tilewatch.kernels.generate import plan_kernel
from tilewatch.kernels.legality import check_device
from tilewatch.kernels.plan import KernelPlan
from tilewatch.layer import Layer
from tilewatch.suites import BUILT_IN_SUITES
from tilewatch.target import STOCK_TARGETS, Target
from tilewatch.workflows.project import Project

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


@dataclass(frozen=True)
class Explanation:
    layer: Layer
    target: Target
    commit: str
    device: DeviceInfo | None
    choice: Choice
    plan: KernelPlan | None  # None without a legal config
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        choice = self.choice
        return {
            "layer": self.layer.name,
            "shape": self.layer.key,
            "target": self.target.name,
            "request": {"layer": self.layer.to_json(), "target": self.target.request(self.device)},
            "commit": None if self.commit == WORKING_TREE else self.commit,
            "device": self.device.name if self.device else None,
            "config": choice.to_json(),
            "rule": choice.rule,
            "why": choice.why,
            "unsupported": choice.unsupported,
            "problem": choice.problem,
            "launches": [asdict(launch) for launch in self.plan.launches] if self.plan else [],
            "source": self.plan.source if self.plan else None,
            "notes": self.notes,
        }


def explain(project: Project, name: str, revision: str | None) -> Explanation:
    commit = project.repository.resolve(revision) if revision else WORKING_TREE
    device = None
    with suppress(DeviceError):
        device = select_device(project.device_selector)
    scope = _scope_of(project, name, device)
    [layer], sheet = scope.layers, project.reader(device).read([commit], [scope])[commit][scope]
    if sheet.failure:
        raise TilewatchError(f"the heuristics do not run at {short(commit)}: {sheet.failure}")
    [choice], plan, notes = sheet.choices, None, []
    if not device:
        notes.append(
            "No OpenCL device was found: the target has stock properties, and the source is portable."
        )
    if choice.runnable:
        config = config_from_key(choice.runnable)
        planned_for = device or replace(_NO_DEVICE, kind="cpu" if scope.target.name == "cpu" else "gpu")
        plan = plan_kernel(layer, config, planned_for)
        try:
            if device:
                check_device(layer, config, device)
        except IllegalConfig as error:
            notes.append(f"This kernel is beyond {planned_for.name}: {error}")
    return Explanation(layer, scope.target, commit, device, choice, plan, notes)


def _scope_of(project: Project, name: str, device: DeviceInfo | None) -> Scope:
    """The first target that is timed on the layer; else the first target, with the layer of any suite."""
    scopes = project.timed_scopes(device)
    candidates = [(scope, layer) for scope in scopes for layer in scope.layers]
    if not project.overrides.suite:
        suites = [project.suite, *(entry.suite for entry in project.settings.targets if entry.suite)]
        candidates += [
            (scopes[0], layer) for suite in (*suites, *BUILT_IN_SUITES) for layer in project.layers(suite)
        ]
    for scope, layer in candidates:
        if name in (layer.name, layer.key):
            return replace(scope, layers=(layer,))
    known = {layer.name for _, layer in candidates}
    raise TilewatchError(f"no layer {name!r}; {suggestion(name, known)} (`tilewatch layers` lists them)")
