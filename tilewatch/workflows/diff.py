"""`tilewatch diff`: the choices that differ between two revisions. Nothing is timed."""

from dataclasses import dataclass, replace
from typing import Any

from tilewatch.analysis.changes import differing_columns
from tilewatch.choice import Choice, Scope
from tilewatch.commit import Commit, short
from tilewatch.config import changed_fields, config_from_key
from tilewatch.device.discovery import recall_device
from tilewatch.device.faults import DeviceError
from tilewatch.errors import TilewatchError
from tilewatch.hardware import DeviceInfo, Limits
from tilewatch.history.protocol import problem_with
from tilewatch.kernels.legality import check_config
from tilewatch.layer import Layer
from tilewatch.target import Target
from tilewatch.workflows.progress import Progress
from tilewatch.workflows.project import Project
from tilewatch.workflows.revisions import resolve_ends
from tilewatch.workflows.survey import Survey


@dataclass(frozen=True)
class ChangedChoice:
    layer: Layer
    target: Target
    before: Choice
    after: Choice

    @property
    def fields(self) -> list[str]:
        if not (self.before.config and self.after.config):
            return []
        return changed_fields(config_from_key(self.before.config), config_from_key(self.after.config))

    def to_json(self) -> dict[str, Any]:
        return {
            "layer": self.layer.name,
            "target": self.target.name,
            "before": self.before.to_json(),
            "after": self.after.to_json(),
            "fields": self.fields,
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


def diff(project: Project, first: str, second: str | None) -> Diff:
    ends = resolve_ends(project.repository, first, second)
    device = _device_if_any(project)
    notes = [] if device else ["No OpenCL device was found: `cpu` and `gpu` are asked with stock properties."]
    # Checking every config takes longer than reading it, so only those that changed are checked.
    survey = Survey(project, device, Progress(), project.reader(device, check=lambda *_: None))
    survey.reader.command.expect(len(ends))
    configured = [_widened(project, scope) for scope in project.timed_scopes(device)]
    others = (
        [] if project.overrides.targets else [_widened(project, s) for s in project.untimed_scopes(device)]
    )
    scopes = survey.known_scopes(configured, others, ends)
    readings = survey.reader.read(ends, scopes)
    changes = []
    for scope in scopes:
        old, new = (readings[end][scope] for end in ends)
        for end, sheet in zip(ends, (old, new), strict=True):
            if sheet.failure:
                problem = f"the heuristics do not run at {short(end)} for {scope.target.key}: {sheet.failure}"
                if scope in configured:
                    raise TilewatchError(problem)
                notes.append(problem)
        if not old.failure and not new.failure:
            limits = scope.target.limits(device)
            for column in differing_columns(old, new):
                layer = scope.shapes[column]
                before, after = (_checked(sheet.choices[column], layer, limits) for sheet in (old, new))
                changes.append(ChangedChoice(layer, scope.target, before, after))
    commits = survey.describe(ends)
    return Diff(commits[ends[0]], commits[ends[1]], changes, len(scopes), notes)


def _checked(choice: Choice, layer: Layer, limits: Limits) -> Choice:
    if not choice.config:
        return choice
    return replace(choice, problem=problem_with(config_from_key(choice.config), layer, limits, check_config))


def _device_if_any(project: Project) -> DeviceInfo | None:
    try:
        return recall_device(project.device_selector)
    except DeviceError:
        return None


def _widened(project: Project, scope: Scope) -> Scope:
    """Choosing is cheap, so a target that is timed on a small suite is asked about the main one too.

    It is asked once, not twice as for timing, which keeps the command quick.
    """
    return replace(scope, layers=(*scope.layers, *project.layers(project.suite)), timed=False)
