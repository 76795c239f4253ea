"""`tilewatch diff`: the choices that differ between two revisions. Nothing is timed, and no op is run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewatch.analysis.changes import differing_columns
from tilewatch.commands.probe import Survey, survey
from tilewatch.device.faults import DeviceError
from tilewatch.history.repository import resolve_ends
from tilewatch.model.commit import Commit, short
from tilewatch.model.errors import TilewatchError
from tilewatch.model.hardware import DeviceInfo, Limits, Target
from tilewatch.model.progress import Progress
from tilewatch.model.settings import AUTO_TARGET
from tilewatch.programs import changed_fields, problem_with
from tilewatch.programs.choices import Choice, Scope
from tilewatch.tracking.history_reader import HistoryReader, told_apart
from tilewatch.tracking.project import Project
from tilewatch.workloads.layer import Layer


@dataclass(frozen=True)
class ChangedChoice:
    layer: Layer
    target: Target
    before: Choice
    after: Choice

    @property
    def fields(self) -> list[str]:
        before, after = self.before.program, self.after.program
        return changed_fields(before, after) if before and after else []

    @property
    def source_diff(self) -> str:
        before, after = self.before.program, self.after.program
        return after.diff_from(before) if before and after else ""

    def to_json(self) -> dict[str, Any]:
        return {
            "layer": self.layer.name,
            "target": self.target.name,
            "before": self.before.to_json(),
            "after": self.after.to_json(),
            "fields": self.fields,
            "source_diff": self.source_diff or None,
            "target_overrides": self.target.overrides,
            "why_before": self.before.why,
            "why_after": self.after.why,
            "problem": self.after.problem,
            "unsupported": self.after.unsupported,
        }


@dataclass(frozen=True)
class Diff:
    before: Commit
    after: Commit
    changes: list[ChangedChoice]
    targets: int
    notes: list[str]
    probe: Sequence[Survey] = ()


def diff(project: Project, first: str, second: str | None, probe_pool: int | None = None) -> Diff:
    ends = resolve_ends(project.repository, first, second)
    device = _device_if_any(project)
    notes = []
    if not device and project.settings.uses_opencl:
        notes.append("No OpenCL device was found: `cpu` and `gpu` are asked with stock properties.")
    # Checking every program takes longer than reading it, so only those that changed are checked.
    reader = HistoryReader(project, device, Progress(), project.reader(device, check=False, ends=ends))
    reader.decide_stand_ins_at(ends)
    configured = [_widened(project, scope, device) for scope in project.selected_scopes(device)]
    others = (
        []
        if project.overrides.targets
        else [_widened(project, s, device) for s in project.untimed_scopes(device)]
    )
    scopes = reader.known_scopes(configured, others, ends)
    readings = reader.choices.read(ends, scopes)
    scopes = [told_apart(scope, (readings[end][scope] for end in ends)) for scope in scopes]
    configured, readings = scopes[: len(configured)], reader.choices.read(ends, scopes)
    changes = []
    for scope in scopes:
        old, new = (readings[end][scope] for end in ends)
        for end, snapshot in zip(ends, (old, new), strict=True):
            if snapshot.failure:
                problem = (
                    f"the heuristics do not run at {short(end)} for {scope.target.key}: {snapshot.failure}"
                )
                if scope in configured:
                    raise TilewatchError(problem)
                notes.append(problem)
        if not old.failure and not new.failure:
            if (
                project.trees.has_calls
                and scope in configured
                and not (old.team_programs or new.team_programs)
            ):
                first_choice = new.choices[0]
                reason = first_choice.problem or first_choice.unsupported
                raise TilewatchError(f"no call works on either side: {reason}")
            limits = scope.target.limits(device)
            for column in differing_columns(old, new):
                layer = scope.shapes[column]
                before, after = (_checked(snapshot.choices[column], layer, limits) for snapshot in (old, new))
                changes.append(ChangedChoice(layer, scope.target, before, after))
    commits = reader.describe(ends)
    surveys = []
    if probe_pool is not None:
        # A share needs fewer layers than a search for cliffs does, and there are many untimed targets.
        surveys += survey(reader.choices, project.ops.signatures, configured, ends, probe_pool)
        untimed = scopes[len(configured) :]
        surveys += survey(reader.choices, project.ops.signatures, untimed, ends, -(-probe_pool // 8))
    return Diff(commits[ends[0]], commits[ends[1]], changes, len(scopes), notes, surveys)


def _checked(choice: Choice, layer: Layer, limits: Limits) -> Choice:
    return replace(choice, problem=problem_with(choice.program, layer, limits)) if choice.program else choice


def _device_if_any(project: Project) -> DeviceInfo | None:
    """A runner is asked only whether "auto" is `cpu` or `gpu`: its device has no properties."""
    named = project.overrides.targets or [entry.target.name for entry in project.settings.targets]
    if not project.settings.uses_opencl and AUTO_TARGET not in named:
        return None
    try:
        return project.runner.recall_device(project.device_selector)
    except DeviceError:
        return None


def _widened(project: Project, scope: Scope, device: DeviceInfo | None) -> Scope:
    """Choosing is cheap, so a target that is timed on a small suite is asked about the main one too.

    It is asked once, not twice as for timing, which keeps the command quick.
    """
    main = project.layers(project.suite, project.in_force(project.suite, scope.target, device))
    return replace(scope, layers=(*scope.layers, *main), timed=False)
