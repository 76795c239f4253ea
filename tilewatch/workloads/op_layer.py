"""A layer whose op is a function: one of a team's own, or one that is shipped."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from tilewatch.model.files import digest
from tilewatch.workloads.arrays import SHORT_TYPES, Arrays
from tilewatch.workloads.layer import IMPORT_FIELDS, Layer
from tilewatch.workloads.problem import Bound
from tilewatch.workloads.signature import Parameter, Signature, Value


@dataclass(frozen=True)
class Signatures:
    """Calling it gives them by op. That may take a process, which most suites can do without."""

    load: Callable[[], Mapping[str, Signature]] = dict
    may_shadow: bool = False  # a team's functions are among them, and one may have a built-in op's name
    are_all: bool = True

    def __call__(self) -> Mapping[str, Signature]:
        return self.load()

    @classmethod
    def on_record(cls, layers: Iterable[Layer]) -> "Signatures":
        """As far as these layers, the newest first, show them. None of the ops' code runs."""
        by_op = defaultdict(list)
        for layer in layers:
            if isinstance(layer, OpLayer):
                by_op[layer.op].append(layer)
        known = {op: Signature(op, "as on record", _parameters_of(each)) for op, each in by_op.items()}
        return cls(known.copy, may_shadow=True, are_all=False)


NO_OPS = Signatures()
# The feature of heuristics that reply `unsupported` to an op which they do not know.
ANY_OP = "any_op"


class Made(NamedTuple):
    """What the records keep of a problem, so that they can be read without the ops file."""

    arrays: Arrays
    values: str  # a digest of all arrays' contents; for a call, of the code that makes them
    bounds: tuple[Bound, ...]
    operations: int
    is_call: bool = False  # each process makes the problem for itself, so none is saved


class OpLayer(Layer):
    """It can be asked about at once. It has arrays, and can be timed, only once its problem is `made`."""

    fields: tuple[tuple[str, Value], ...]  # the function's arguments
    stated: tuple[str, ...]  # those that its row gives, unless it gives the default
    made: Made | None = None

    activation_b: ClassVar[bool] = False

    def to_json(self) -> dict[str, Any]:
        common = {"name": self.name, "op": self.op, "network": self.network, "count": self.count}
        return common | dict(self.fields)

    def to_row(self) -> dict[str, Any]:
        defaults = dict(self.fields).keys() - self.stated
        return {name: value for name, value in super().to_row().items() if name not in defaults}

    @cached_property
    def stored_text(self) -> str:
        blank = {*IMPORT_FIELDS} - self._texts(*IMPORT_FIELDS).keys()
        return self.model_dump_json(exclude={"threshold", "apart", "former_stand_in", "role", *blank})

    @cached_property
    def shape(self) -> str:
        """Defaults are left out, so that a new parameter renames nothing, even once it has a column."""
        stated = sorted((name, value) for name, value in self.fields if name in self.stated)
        return " ".join([self.op, *(f"{name}={_word(value)}" for name, value in stated)])

    @cached_property
    def features(self) -> tuple[str, ...]:
        """Whoever writes a row of an op knows that the heuristics have it. An import does not."""
        return (ANY_OP,) if self.stand_in else ()

    @property
    def call(self) -> str:
        """Equal for layers that get the same problem."""
        return json.dumps([self.op, sorted(self.fields)])

    @property
    def shared_key(self) -> str:
        """Other names, shapes or types of the arrays start another series."""
        return f"{self.shape} @{digest([*map(sorted, self.arrays)])[:6]}" if self.made else self.shape

    @cached_property
    def arrays(self) -> Arrays:
        return self.made.arrays if self.made else Arrays()

    @property
    def operations(self) -> int:
        return self.made.operations if self.made else 0

    @property
    def is_call(self) -> bool:
        return bool(self.made and self.made.is_call)

    @cached_property
    def variant(self) -> str:
        """A default counts too, since the heuristics and a runner are told of it."""
        return digest(self.call, self.made.values, sorted(map(repr, self.made.bounds))) if self.made else ""

    @property
    def dtype(self) -> str:
        """Its field of that name, or else the type of its first array."""
        first = next((each.type for role in self.arrays for each in role if each.type.isidentifier()), "")
        return str(dict(self.fields).get("dtype") or SHORT_TYPES.get(first, first))


def _parameters_of(layers: Sequence[OpLayer]) -> tuple[Parameter, ...]:
    seen: dict[str, list[Value]] = defaultdict(list)
    defaults: dict[str, Value] = {}
    for layer in layers:
        for name, value in layer.fields:
            # What a newer layer states is no longer the default.
            if name not in layer.stated and name not in defaults:
                defaults[name] = None if value in seen[name] else value
            seen[name] += [] if value is None else [value]
    types: dict[str, Any] = {name: type(seen[name][0]).__name__ if seen[name] else "str" for name in seen}
    words = {name: [each for each in seen[name] if isinstance(each, str)] for name in seen}
    return tuple(
        Parameter(name, types[name], False, defaults.get(name), (*dict.fromkeys(words[name]),))
        if types[name] == "str"
        else Parameter(name, types[name], False, defaults.get(name))
        for name in seen
    )


def _word(value: Value) -> str:
    plain = isinstance(value, str) and re.fullmatch(r"[\w.+-]+", value)
    return str(value) if plain else json.dumps(value, ensure_ascii=False)
