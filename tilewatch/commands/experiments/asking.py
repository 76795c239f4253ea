"""The programs that an experiment times: the heuristics' own choices, and those that a user writes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

from tilewatch.analysis.wording import target_label
from tilewatch.model.commit import WORKING_TREE, short
from tilewatch.model.errors import IllegalProgram, TilewatchError
from tilewatch.model.measurements import Testbed
from tilewatch.programs import ConfigProgram, Program
from tilewatch.programs.choices import Choice, Chooser, Scope
from tilewatch.tracking.one_layer import scope_of
from tilewatch.tracking.project import Project
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.work import Work

Fields = str | Mapping[str, Any]  # an object, or its JSON text
_LONGEST_JSON = 10_000


@dataclass(frozen=True)
class Written:
    """A whole `config`, or `params` that replace some of what the heuristics chose."""

    option: Literal["config", "params"]
    fields: Mapping[str, Any]

    @classmethod
    def each_of(
        cls, option: Literal["config", "params"], given: Fields | Sequence[Fields] | None
    ) -> list[Self]:
        listed = [given] if isinstance(given, str | Mapping) else given or ()
        return [cls._of(option, fields) for fields in listed]

    @classmethod
    def _of(cls, option: Literal["config", "params"], given: Fields) -> Self:
        text = given if isinstance(given, str) else json.dumps(dict(given))
        if len(text) > _LONGEST_JSON:
            raise TilewatchError(f"--{option} has over {_LONGEST_JSON:,} characters; give one choice in each")
        try:
            fields = json.loads(text)
            json.dumps(fields, allow_nan=False)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            example = '"thread_tile.m": 4' if option == "params" else '"workgroup": [8, 8, 1], ...'
            raise TilewatchError(
                f"--{option} {text[:80]!r} is not a JSON object; write it like --{option} '{{{example}}}'"
            )
        return cls(option, fields)

    def __str__(self) -> str:
        return f"--{self.option} {json.dumps(self.fields)[:200]}"


class Experiment:
    """One layer, target and revision, on one device."""

    def __init__(self, project: Project, name: str, revision: str | None, testbed: Testbed) -> None:
        self._project, self.testbed, self.device = project, testbed, testbed.device
        self.commit = project.repository.resolve(revision) if revision else WORKING_TREE
        self._scope: Scope = scope_of(project, name, self.device, self.commit)
        [self.layer], self.target = self._scope.layers, self._scope.target
        self._reader = project.reader(self.device)
        self.costly = self._reader.is_costly()

    def __str__(self) -> str:
        target = target_label(self.target, self.proxy)
        return f"{self.layer.name} on {target}, at {short(self.commit)}, on {self.device.name}"

    @property
    def proxy(self) -> bool:
        return self.target.is_proxy_on(self.device)

    def make_problem(self) -> None:
        """Runs the layer's op. A sweep does without, since it times other sizes."""
        self.layer = self._project.ops.made(self.layer)

    def to_json(self) -> dict[str, Any]:
        return {
            "layer": self.layer.name,
            "shape": self.layer.shape,
            "target": self.target.name,
            "proxy": self.proxy,
            "commit": None if self.commit == WORKING_TREE else self.commit,
            "device": self.device.name,
            "unit": self.layer.throughput_unit,
            "limited_by_memory": Work.of(self.layer).limited_by_memory,
        }

    def choices(self, layers: Sequence[Layer]) -> Sequence[Choice]:
        """For layers of distinct shapes."""
        scope = replace(self._scope, layers=tuple(layers), timed=False)
        snapshot = self._reader.read([self.commit], [scope])[self.commit][scope]
        if snapshot.failure:
            raise TilewatchError(f"the heuristics do not run at {short(self.commit)}: {snapshot.failure}")
        self.costly = self.costly or self._reader.is_costly([snapshot])
        return snapshot.choices

    def written(self, layer: Layer, chosen: Choice, written: Written) -> Choice:
        """Malformed JSON is an error. What the target or the heuristics refuse is a choice with a reason."""
        chooser = self._chooser(layer)
        try:
            if written.option == "config":
                return chooser.take(self._config(layer, written.fields))
            if chosen.program:
                return chosen.program.edited(written.fields, chooser)
            return chooser.ask([written.fields])[0]
        except IllegalProgram as error:
            raise TilewatchError(f"{written}: {error}") from None

    def borrowed(self, layer: Layer, neighbour: Choice) -> Choice:
        """What was chosen for another layer, for this one."""
        if not neighbour.program or not neighbour.program.flat():
            return Choice(unsupported="it has no params")
        return neighbour.program.carried_over(self._chooser(layer))

    def _chooser(self, layer: Layer) -> Chooser:
        ask = partial(self._project.ask_with_params, self.commit, self.target, self.device, layer)
        return Chooser(layer, self.target.limits(self.device), ask)

    def _config(self, layer: Layer, fields: Mapping[str, Any]) -> Program:
        if not self._project.settings.uses_opencl:
            raise IllegalProgram("a config is for the bundled kernels, and here only yours run; use --params")
        if not isinstance(layer, DenseLayer):
            raise IllegalProgram(f"no kernel is generated for {layer.op}; use --params")
        if not {"workgroup", "thread_tile"} <= fields.keys():
            raise IllegalProgram(
                "a whole config has workgroup and thread_tile; to change a few fields of the rule's choice, "
                "use --params"
            )
        return ConfigProgram.parse(dict(fields), layer)
