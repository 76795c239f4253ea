"""One operation of a network: what a layer of a built-in op and one of any other op have in common."""

import json
from abc import abstractmethod
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from tilewatch.model.files import digest
from tilewatch.workloads.arrays import Arrays

# Starts the name of a layer that `--probe` generated.
PROBE_PREFIX = "probe:"
MAX_TEXT = 500
MAX_EXTENT = 2**31 - 1
# What an import says about a layer. Layer files and the records have them, and requests do not.
IMPORT_FIELDS = ("differs", "stand_in")


class Layer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: Annotated[str, Field(min_length=1, max_length=MAX_TEXT)]
    op: str
    network: Annotated[str, Field(max_length=MAX_TEXT)] = ""
    count: Annotated[int, Field(ge=1, le=MAX_EXTENT)] = 1
    # In place of the settings' own. It only judges, so no key, request or stored list of layers has it.
    threshold: Annotated[float, Field(gt=0)] | None = None
    # It has a series of its own: the heuristics tell it from others of its shape, or the timer does.
    apart: bool = False
    # How it differs from the node or the call that it was imported for. Reports say so.
    differs: Annotated[str, Field(max_length=MAX_TEXT)] = ""
    # The shapes to time in its place if the heuristics lack its op or a feature. See `stand_ins.py`.
    stand_in: Annotated[str, Field(max_length=MAX_TEXT)] = ""
    # The same, as earlier releases imported them. They go on only where they have a series.
    former_stand_in: str = ""
    # Of a layer that is timed in another's place. It has that one's name, as heuristics may answer by name.
    role: Literal["", "stand-in", "former shape"] = ""

    if TYPE_CHECKING:  # fields of a dense layer, which pydantic would not let hide a property

        @property
        def dtype(self) -> str: ...

        @property
        def activation_b(self) -> bool: ...

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """The protocol's form: flat, with the defaults filled in."""

    @cached_property
    @abstractmethod
    def shape(self) -> str:
        """The op and its fields in words. Records are keyed by it, so its spelling never changes."""

    @cached_property
    @abstractmethod
    def arrays(self) -> Arrays: ...

    @property
    @abstractmethod
    def operations(self) -> int:
        """Of one use. 0 if they are not known."""

    @property
    @abstractmethod
    def variant(self) -> str:
        """What the key leaves out, although a time or a check holds for only one value of it."""

    @cached_property
    def features(self) -> tuple[str, ...]:
        """What heuristics must say that they know before they are asked about it. Most layers use none."""
        return ()

    @cached_property
    def key(self) -> str:
        """Names its series and its measurements. Layers of one shape share them, unless one is kept apart."""
        return self.key_apart if self.apart else self.shared_key

    @property
    def shared_key(self) -> str:
        return self.shape

    @property
    def key_apart(self) -> str:
        """Two suites, or two sides of a gate, may give one name to layers that are timed differently."""
        return f"{self.shared_key} #{digest(self.name, *['activation_b'] * self.activation_b)[:8]}"

    @cached_property
    def json_text(self) -> str:
        return json.dumps(self.to_json())

    @cached_property
    def stored_text(self) -> str:
        """All that the records need of it, but for its threshold and whether it is kept apart."""
        return json.dumps(self.to_json() | self._texts(*IMPORT_FIELDS, "role"))

    def _texts(self, *fields: str) -> dict[str, str]:
        """Those that are not blank."""
        return {name: text for name in fields if (text := getattr(self, name))}

    @property
    def label(self) -> str:
        """What reports and pages call it."""
        return f"{self.name} ({self.role})" if self.role else self.name

    def to_row(self) -> dict[str, Any]:
        """A suite's form. A threshold is a percentage, since a fraction of 1 or more would be ambiguous."""
        threshold = {"threshold": f"{100 * self.threshold:g}%"} if self.threshold else {}
        return self.to_json() | threshold | self._texts(*IMPORT_FIELDS)

    def changed(self, **fields: Any) -> Self:
        """Not `model_copy`, which would carry the cached key along."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | fields)

    def differing(self, *phrases: str) -> Self:
        """With more to say in `differs`. A phrase reads like "its bias is left out"."""
        every = (part for phrase in (self.differs, *phrases) for part in phrase.split("; ") if part)
        return self.changed(differs="; ".join(dict.fromkeys(every))[:MAX_TEXT])

    def with_threshold(self, threshold: float | None) -> Self:
        return self if threshold == self.threshold else self.model_copy(update={"threshold": threshold})

    @property
    def is_made(self) -> bool:
        """Whether its arrays are known. Those of an op function are not, until it has run."""
        return bool(self.arrays.outputs)

    @property
    def is_call(self) -> bool:
        """Whether its op gives a Python call of its own, and so is run and checked in the team's process."""
        return False

    @property
    def has_weights(self) -> bool:
        """Only weights are cold, and only they may be packed beforehand. A call need not name its own."""
        return bool(self.arrays.weights) or self.is_call

    @property
    def reads_all_weights(self) -> bool:
        """Whether every use is known to. A mixture of experts, or a lookup, reads only some."""
        return False

    @property
    def shown_dtype(self) -> str:
        """As people read and write it. It is a pair such as u8s8 where an operand is unsigned."""
        return self.dtype

    @property
    def throughput_unit(self) -> str:
        return "GB/s" if not self.operations else "GOP/s" if self.dtype in ("i8", "u8") else "GFLOP/s"

    @property
    def moved_bytes(self) -> int:
        """0 if they are not known, as for a call that names none of its operands."""
        return 0 if self.is_call and not self.arrays.operands else self.arrays.bytes

    def throughput(self, seconds: float) -> float | None:
        return (self.operations or self.moved_bytes) / seconds / 1e9 or None


def strictest(layers: Iterable[Layer], plain: float) -> float:
    """Of their thresholds. A layer without one has the `plain` one."""
    return min(layer.threshold or plain for layer in layers)


def former_names(
    old: Collection[tuple[str, str]], new: Collection[tuple[str, str]]
) -> dict[tuple[str, str], str]:
    """Of names with their shapes: a new one is taken for one of that shape that is gone, in their order."""
    old_ones, new_ones = set(old), set(new)
    gone = [each for each in old if each not in new_ones]
    renamed = {}
    for name, shape in (each for each in new if each not in old_ones):
        if was := next((each for each in gone if each[1] == shape), None):
            gone.remove(was)
            renamed[name, shape] = was[0]
    return renamed
