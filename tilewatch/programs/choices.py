"""What the heuristics answered: for one layer, for one commit, and along a history."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from tilewatch.model.errors import IllegalProgram
from tilewatch.model.files import digest
from tilewatch.model.hardware import Limits, Target
from tilewatch.programs import ConfigProgram, Program, TeamProgram, problem_with
from tilewatch.programs.program import Values
from tilewatch.workloads.layer import Layer


class Series(NamedTuple):
    """On one device, what a verdict is about: a target's key and a layer's key."""

    target: str
    layer: str


# Stands for a series where the heuristics command failed as a whole.
THE_COMMAND = Series("", "")
# The `why` of a call that did not get as far as its launches. Nobody chose to leave that layer out.
UNRECORDED = "what it launches is not known"


@dataclass(frozen=True)
class Choice:
    program_key: str | None = None
    rule: str = ""
    why: str = ""
    unsupported: str | None = None
    problem: str | None = None  # why the program is malformed or illegal for its target
    malformed: str | None = None  # the JSON text that stood in place of a program
    team_program: TeamProgram | None = None  # what the key stands for; a config's key is the config itself

    @classmethod
    def of(cls, program: Program, problem: str | None, rule: str = "", why: str = "") -> "Choice":
        own = program if isinstance(program, TeamProgram) else None
        return cls(program.key, rule, why, problem=problem, team_program=own)

    @cached_property
    def id(self) -> str:
        own = [self.team_program.id] if self.team_program else []
        return digest(
            self.program_key, self.rule, self.why, self.unsupported, self.problem, self.malformed, *own
        )

    @property
    def identity(self) -> str:
        """Equal for two choices that run the same kernel or fail alike; the wording plays no part."""
        return self.program_key or self.malformed or "unsupported"

    @property
    def runnable(self) -> str | None:
        """The program's key if it is legal for its target."""
        return None if self.problem else self.program_key

    @property
    def program(self) -> Program | None:
        return self.team_program or (ConfigProgram.from_key(self.program_key) if self.program_key else None)

    def is_rekeyed(self, earlier: "Choice") -> bool:
        """Whether it is the same reply under a new key, as when more has come to count for a runner."""
        old, new = earlier.team_program, self.team_program
        return bool(
            old
            and new
            and old.key != new.key
            and (old.definition, old.sources) == (new.definition, new.sources)
        )

    def to_json(self) -> Any:
        if program := self.program:
            return program.to_json()
        return json.loads(self.malformed, parse_constant=str) if self.malformed else None


@dataclass(frozen=True)
class Chooser:
    """Gives choices that the heuristics did not make by themselves, for one layer and target."""

    layer: Layer
    limits: Limits
    # The team's command's choice for each set of params.
    ask: Callable[[Sequence[Values]], Sequence[Choice]]

    def take(self, program: Program) -> Choice:
        return Choice.of(program, problem_with(program, self.layer, self.limits))

    def refuse(self, error: IllegalProgram) -> Choice:
        return Choice(problem=str(error))


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One commit's choices for a scope, in the order of its shapes, or else why there are none."""

    choices: tuple[Choice, ...] = ()
    failure: str | None = None
    absent: bool = False  # the commit is not at fault: the tracked paths do not exist, or it is `unread`
    unread: bool = False
    # By column, if the layers of that shape got different choices: each one's identity. It is not stored.
    disputed: Mapping[int, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def id(self) -> str:
        return digest([choice.id for choice in self.choices], self.failure, self.absent)

    @cached_property
    def identities(self) -> list[str]:
        return [choice.identity for choice in self.choices]

    @cached_property
    def team_programs(self) -> list[TeamProgram]:
        return [choice.team_program for choice in self.choices if choice.team_program]


UNREAD = Snapshot(failure="the search did not read this commit", absent=True, unread=True)


@dataclass(frozen=True, eq=False)
class Scope:
    """A target and the layers that it is asked about."""

    target: Target
    suite: str
    layers: tuple[Layer, ...]
    timed: bool

    @cached_property
    def layers_by_shape(self) -> dict[str, list[Layer]]:
        groups: dict[str, list[Layer]] = {}
        for layer in self.layers:
            groups.setdefault(layer.key, []).append(layer)
        return groups

    @cached_property
    def shapes(self) -> tuple[Layer, ...]:
        """The first layer of each shape; the others share its series."""
        return tuple(layers[0] for layers in self.layers_by_shape.values())

    def shape(self, key: str) -> Layer:
        return self.shapes[self.columns[key]]

    @cached_property
    def asked(self) -> tuple[Layer, ...]:
        """The heuristics are asked about every layer, since they may answer by its name."""
        return tuple({layer.json_text: layer for layer in self.layers}.values())

    @cached_property
    def apart(self) -> tuple[str, ...]:
        """The keys of the layers that do not share their shape's series."""
        return tuple(sorted({layer.key for layer in self.layers if layer.apart}))

    def with_apart(self, keys: Collection[str]) -> "Scope":
        """The same object, if none of its other layers has one of these as its `key_apart`."""
        moving = [bool(keys) and not x.apart and x.key_apart in keys for x in self.layers]
        layers = (x.changed(apart=True) if moves else x for x, moves in zip(self.layers, moving, strict=True))
        return replace(self, layers=tuple(layers)) if any(moving) else self

    @cached_property
    def series(self) -> tuple[Series, ...]:
        return tuple(Series(self.target.key, layer.key) for layer in self.shapes)

    @cached_property
    def columns(self) -> dict[str, int]:
        """Where each layer key stands in a snapshot."""
        return {layer.key: column for column, layer in enumerate(self.shapes)}

    @cached_property
    def layers_id(self) -> str:
        return digest([layer.stored_text for layer in self.layers])

    @property
    def key(self) -> tuple[str, str]:
        return self.target.key, digest(self.layers_id, self.apart) if self.apart else self.layers_id


def variants_in(scopes: Iterable[Scope]) -> dict[str, str]:
    """By each key that a layer has, or would have if it were kept apart."""
    layers = (layer for scope in scopes for layer in scope.layers)
    return {key: layer.variant for layer in layers for key in (layer.key, layer.key_apart)}


@dataclass(eq=False)
class Timeline:
    """A scope's snapshots along a history. A commit that is not `covered` is there for comparison only."""

    scope: Scope
    snapshots: dict[str, Snapshot] = field(default_factory=dict)
    covered: set[str] = field(default_factory=set)
    # The commits that any run was to time. Their verdicts stand when a later one leaves this target out.
    timed: set[str] = field(default_factory=set)
    # Those whose findings need no recheck, since an earlier release or stock asv recorded them.
    vouched: set[str] = field(default_factory=set)

    def choice(self, commit: str, layer_key: str) -> Choice | None:
        snapshot = self.snapshots.get(commit)
        return snapshot.choices[self.scope.columns[layer_key]] if snapshot and not snapshot.failure else None


@dataclass(frozen=True)
class Recheck:
    """What came of asking a commit and its base again, several times and in one run, about one series."""

    series: Series
    commit: str
    base: str  # empty if it has none
    after: str  # the identity of the commit's choice on record
    doubt: str = ""  # why the commit cannot be blamed
    unstable: tuple[str, ...] = ()  # those of the two that gave different replies to one request
    # If the base now has another choice than the one on record: both of them.
    recorded: Choice | None = None
    today: Choice | None = None
