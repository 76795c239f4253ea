"""What the heuristics answered: for one layer, for one commit, and along a history."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from tilewatch.config import config_from_key
from tilewatch.files import digest
from tilewatch.layer import Layer
from tilewatch.target import Target


class Series(NamedTuple):
    """On one device, what a verdict is about: a target's key and a layer's key."""

    target: str
    layer: str


@dataclass(frozen=True)
class Choice:
    config: str | None = None  # a `Config.key`
    rule: str = ""
    why: str = ""
    unsupported: str | None = None
    problem: str | None = None  # why the config is malformed or illegal for its target
    malformed: str | None = None  # the JSON text that stood in place of a config

    @cached_property
    def id(self) -> str:
        return digest(self.config, self.rule, self.why, self.unsupported, self.problem, self.malformed)

    @property
    def identity(self) -> str:
        """Equal for two choices that run the same kernel or fail alike; the wording plays no part."""
        return self.config or self.malformed or "unsupported"

    @property
    def runnable(self) -> str | None:
        """The config's key if it is legal for its target."""
        return None if self.problem else self.config

    def to_json(self) -> Any:
        if self.config:
            return config_from_key(self.config).to_json()
        return json.loads(self.malformed, parse_constant=str) if self.malformed else None


@dataclass(frozen=True, eq=False)
class Sheet:
    """One commit's choices for a scope, in the order of its shapes, or else why there are none."""

    choices: tuple[Choice, ...] = ()
    failure: str | None = None
    absent: bool = False  # the tracked paths do not exist

    @cached_property
    def id(self) -> str:
        return digest([choice.id for choice in self.choices], self.failure, self.absent)


@dataclass(frozen=True, eq=False)
class Scope:
    """A target and the layers that it is asked about."""

    target: Target
    suite: str
    layers: tuple[Layer, ...]
    timed: bool

    @cached_property
    def shapes(self) -> tuple[Layer, ...]:
        """The first layer of each shape; the others share its series."""
        first: dict[str, Layer] = {}
        for layer in self.layers:
            first.setdefault(layer.key, layer)
        return tuple(first.values())

    @cached_property
    def series(self) -> tuple[Series, ...]:
        return tuple(Series(self.target.key, layer.key) for layer in self.shapes)

    @cached_property
    def columns(self) -> dict[str, int]:
        """Where each layer key stands in a sheet."""
        return {layer.key: column for column, layer in enumerate(self.shapes)}

    @cached_property
    def layers_id(self) -> str:
        return digest([layer.json_text for layer in self.layers])

    @property
    def key(self) -> tuple[str, str]:
        return self.target.key, self.layers_id


@dataclass(eq=False)
class Track:
    """A scope's sheets along a history. A commit that is not `visited` is only there as a baseline."""

    scope: Scope
    sheets: dict[str, Sheet] = field(default_factory=dict)
    visited: set[str] = field(default_factory=set)
    # The commits that any run was to time. Their verdicts stand when a later one leaves this target out.
    timed: set[str] = field(default_factory=set)

    def choice(self, commit: str, layer_key: str) -> Choice | None:
        sheet = self.sheets.get(commit)
        return sheet.choices[self.scope.columns[layer_key]] if sheet and not sheet.failure else None
