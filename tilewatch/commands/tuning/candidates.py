"""What a search may try for one layer, and the built-in rules' choices from which it starts."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from tilewatch.commands.tuning.grids import grid_for
from tilewatch.history.command import HeuristicsCommand
from tilewatch.history.imports import ImportGuard
from tilewatch.history.protocol import ReplyParser, requests_for
from tilewatch.history.trees import scratch_folder
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.files import bundled
from tilewatch.model.hardware import STOCK_TARGETS, DeviceInfo, Target
from tilewatch.model.settings import HeuristicsSettings
from tilewatch.programs import Program
from tilewatch.programs.choices import Scope
from tilewatch.programs.config import ConfigSpace
from tilewatch.programs.program import Space, Values
from tilewatch.tracking.variations import Variations, legal_programs
from tilewatch.workloads.layer import Layer


class Candidates(Protocol):
    @property
    def space(self) -> Space: ...

    @property
    def seeds(self) -> Sequence[str]:
        """The keys of what the built-in rules choose, the device's own first."""

    def legal(self, key: str) -> Program | None:
        """The program of a key from the records, if it is among these."""


class Configs:
    space = ConfigSpace()

    def __init__(self, layer: Layer, device: DeviceInfo, rule_keys: Sequence[str]) -> None:
        self._layer, self._device, self.seeds = layer, device, rule_keys

    def legal(self, key: str) -> Program | None:
        program = self.space.program_of(key)
        return program and _if_it_fits(self._layer, program, self._device)


class TeamPrograms:
    """Only what the working tree gives counts: a trial of an earlier kernel says nothing about today's."""

    seeds = ()

    def __init__(
        self,
        layer: Layer,
        device: DeviceInfo,
        chosen: Program,
        declared: Mapping[str, Sequence[Any]],
        variations: Variations,
        earlier: Iterable[Program],
    ) -> None:
        """Raises `IllegalProgram`, with the fix, if there is nothing to search."""
        self._layer, self._device, self._chosen, self._variations = layer, device, chosen, variations
        self._grid = grid = grid_for(chosen, declared)
        self._start = self._programs([*grid.start(layer.key), *map(grid.place_of, earlier)])
        if all(program.key == chosen.key for program in self._start):
            why = variations.refusal or "they change nothing that runs"
            raise IllegalProgram(f"{grid.name} give no other program: {why}")

    @property
    def space(self) -> Space:
        return self

    def legal(self, key: str) -> Program | None:
        program = self._chosen if key == self._chosen.key else self._variations.programs.get(key)
        return program and _if_it_fits(self._layer, program, self._device)

    def starting_points(self, layer: Layer, device: DeviceInfo) -> Sequence[Program]:
        return self._start

    def neighbours(self, layer: Layer, program: Program, device: DeviceInfo) -> Sequence[Program]:
        return self._programs(self._grid.around(self._grid.place_of(program)))

    def _programs(self, changes: Iterable[Values]) -> list[Program]:
        choices = self._variations.ask({**self._chosen.flat(), **change} for change in changes)
        return [program for program in legal_programs(choices) if self.legal(program.key)]


def _if_it_fits(layer: Layer, program: Program, device: DeviceInfo) -> Program | None:
    try:
        program.check(layer, device.limits)
        program.check_device(layer, device)
    except IllegalProgram:
        return None
    return program


def built_in_choices(layers: Sequence[Layer], device: DeviceInfo) -> dict[str, list[str]]:
    """Config keys by layer key, the rule for this kind of device first. Some may be beyond the device."""
    names = sorted(STOCK_TARGETS, key=lambda name: name != device.kind)
    scopes = [Scope(Target(name), "", tuple(layers), timed=False) for name in names]
    with scratch_folder() as scratch:
        tree = scratch / "tree"
        shutil.copytree(bundled("heuristics"), tree / "heuristics")
        requests = [request for scope in scopes for request in requests_for(scope, device)]
        replies = HeuristicsCommand(HeuristicsSettings(), ImportGuard(tree, ["heuristics"])).ask(
            tree, requests
        )
    parser = ReplyParser()
    choices: dict[str, list[str]] = {layer.key: [] for layer in layers}
    for layer, reply in zip((layer for scope in scopes for layer in scope.asked), replies, strict=True):
        if key := parser.parse(reply, layer, device.limits).runnable:
            choices[layer.key].append(key)
    return choices
