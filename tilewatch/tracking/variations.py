"""A team's programs for params that its heuristics did not choose."""

from collections.abc import Iterable, Sequence

from tilewatch.model.files import canonical_json
from tilewatch.model.hardware import DeviceInfo, Target
from tilewatch.programs import Program
from tilewatch.programs.choices import Choice
from tilewatch.programs.program import Values
from tilewatch.tracking.project import Project
from tilewatch.workloads.layer import Layer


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

    def ask(self, wanted: Iterable[Values]) -> list[Choice]:
        """The command's choice for each set of params."""
        spelt = [(canonical_json(params), params) for params in wanted]
        if new := {text: params for text, params in spelt if text not in self._choices}:
            answers = self._project.ask_with_params(*self._request, [*new.values()])
            self._choices.update(zip(new, answers, strict=True))
        choices = [self._choices[text] for text, _ in spelt]
        for choice in choices:
            self.refusal = self.refusal or choice.problem or choice.unsupported or ""
        self.programs |= {program.key: program for program in legal_programs(choices)}
        return choices


def legal_programs(choices: Sequence[Choice]) -> list[Program]:
    """Once each."""
    return [*{each.runnable: each.program for each in choices if each.runnable and each.program}.values()]
