"""A team's programs for params that its heuristics did not choose."""

from collections.abc import Iterable, Mapping
from typing import Any

from tilewatch.model.errors import IllegalProgram
from tilewatch.model.files import canonical_json
from tilewatch.model.hardware import DeviceInfo, Target
from tilewatch.programs import Program
from tilewatch.programs.choices import Choice
from tilewatch.tracking.project import Project
from tilewatch.workloads.layer import Layer

Params = Mapping[str, Any]


class Variations:
    """For one commit, target and layer. The command may be costly, so it is asked in batches, and once."""

    def __init__(
        self, project: Project, commit: str, target: Target, device: DeviceInfo, layer: Layer
    ) -> None:
        self._project, self._request = project, (commit, target, device, layer)
        self._choices: dict[str, Choice] = {}
        self.programs: dict[str, Program] = {}  # by key, the legal ones so far
        self.refusal = ""  # the first reason that the command gave for having none

    def __len__(self) -> int:
        return len(self._choices)

    def of(self, wanted: Iterable[Params]) -> list[Program]:
        """The distinct legal programs that these params give."""
        spelt = {canonical_json(params): params for params in wanted}
        if new := {text: params for text, params in spelt.items() if text not in self._choices}:
            choices = self._project.ask_with_params(*self._request, [*new.values()])
            self._choices.update(zip(new, choices, strict=True))
        found = {}
        for choice in (self._choices[text] for text in spelt):
            if choice.runnable and choice.program:
                found[choice.runnable] = choice.program
            self.refusal = self.refusal or choice.problem or choice.unsupported or ""
        self.programs |= found
        return [*found.values()]

    def one(self, params: Params) -> Program:
        if not (found := self.of([params])):
            raise IllegalProgram(self.refusal)
        return found[0]
