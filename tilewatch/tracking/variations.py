"""A team's programs for params that its heuristics did not choose."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from tilewatch.history.clone import LostTree
from tilewatch.history.command import CommandFailure
from tilewatch.model.files import canonical_json
from tilewatch.model.hardware import DeviceInfo, Target
from tilewatch.model.progress import Progress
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
        self._project, self._device = project, device
        self.commit, self.target, self.layer = commit, target, layer
        self.choices: dict[str, Choice] = {}  # by the spelling of their params
        self.expected: dict[str, Values] = {}
        self.programs: dict[str, Program] = {}  # by key, the legal ones so far
        self.refusal = ""  # the first reason that the command gave for having none

    def __len__(self) -> int:
        return len(self.choices)

    def expect(self, wanted: Iterable[Values]) -> list[Choice]:
        """Stands in for `ask`, and only notes the params for `ask_expected`."""
        self.expected |= {canonical_json(params): params for params in wanted}
        return []

    def ask(self, wanted: Iterable[Values]) -> list[Choice]:
        """The command's choice for each set of params."""
        spelt = [(canonical_json(params), params) for params in wanted]
        if new := {text: params for text, params in spelt if text not in self.choices}:
            request = self.commit, self.target, self._device, self.layer
            answers = self._project.ask_with_params(*request, [*new.values()])
            self.choices.update(zip(new, answers, strict=True))
        choices = [self.choices[text] for text, _ in spelt]
        for choice in choices:
            self.refusal = self.refusal or choice.problem or choice.unsupported or ""
        self.programs |= {program.key: program for program in legal_programs(choices)}
        return choices


def ask_expected(
    project: Project, device: DeviceInfo, layers: Iterable[Variations], progress: Progress
) -> None:
    """In one process for each commit. If that fails, each of its layers is left to ask for itself."""
    by_commit: dict[str, list[tuple[Variations, str]]] = defaultdict(list)
    for each in layers:
        for text in each.expected:
            by_commit[each.commit].append((each, text))

    def ask(commit: str) -> None:
        wanted = [(each.target, each.layer, each.expected[text]) for each, text in by_commit[commit]]
        with suppress(LostTree, CommandFailure):
            choices = project.ask_together(commit, device, wanted)
            for (each, text), choice in zip(by_commit[commit], choices, strict=True):
                each.choices[text] = choice

    progress.stage("Asking commits with their params put back", len(by_commit))
    for _ in project.crew.in_parallel([partial(ask, commit) for commit in by_commit]):
        progress.advance()


def legal_programs(choices: Sequence[Choice]) -> list[Program]:
    """Once each."""
    return [*{each.runnable: each.program for each in choices if each.runnable and each.program}.values()]
