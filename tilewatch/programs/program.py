"""What every kind of program answers, so that nothing else needs to know which kind it has."""

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tilewatch.model.hardware import DeviceInfo, Limits
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.plan import Launch, Plan

if TYPE_CHECKING:
    from tilewatch.programs.choices import Choice, Chooser
    from tilewatch.programs.team import Origin

Values = Mapping[str, Any]  # of fields, by their names in `Program.flat`


class Words(NamedTuple):
    """How reports speak of a kind."""

    noun: str
    fields: str  # heads a table of them
    spelling: str  # introduces `Program.spelling`
    source: str  # says where it comes from
    # They introduce `Choice.why`: as a title, and in a sentence.
    reason: str = "The rule's reason"
    speaker: str = "The heuristics say"


class Outline(NamedTuple):
    """What a reply itself says of how it runs."""

    facts: Mapping[str, object]
    prepare: Sequence[Launch] = ()
    launches: Sequence[Launch] = ()
    listings: Mapping[str, Sequence[str]] = MappingProxyType({})  # lines of text, by their title


class Program(Hashable, Protocol):
    """What the heuristics chose for a layer. Methods raise `IllegalProgram`, which names the field."""

    @property
    def kind(self) -> str: ...

    @property
    def key(self) -> str:
        """Equal for two programs that run the same. Measurements are stored under it."""

    def flat(self) -> dict[str, Any]:
        """Its fields by name. Changes and causes are told in these."""

    # Running it.

    @property
    def origin(self) -> "Origin | None":
        """Where it runs, if a team's runner runs it."""

    @property
    def half_sums(self) -> bool:
        """Whether it may add up f16 in f16."""

    def check(self, layer: Layer, limits: Limits) -> None:
        """Whether it is legal for a target."""

    def check_device(self, layer: Layer, device: DeviceInfo) -> None:
        """Whether it fits the measuring device."""

    def plan(self, layer: Layer, device: DeviceInfo) -> Plan | None:
        """Its OpenCL source and launches, if it has any."""

    # Comparing and varying it.

    def changes_from(self, before: Any) -> list[str]:
        """The fields in which it differs from a program of its kind."""

    def diff_from(self, before: "Program") -> str:
        """In unified form. Empty unless both came with code, and that differs."""

    def values_in(self, before: "Program", fields: Sequence[str]) -> dict[str, Any]:
        """What these fields were before, as far as `varied` can put them back."""

    def varied(self, changes: Sequence[Values], chooser: "Chooser") -> Sequence["Choice"]:
        """For each change, the program with those fields set, or why there is none."""

    def edited(self, written: Values, chooser: "Chooser") -> "Choice":
        """Like `varied`, for what a user wrote. Raises if that is malformed."""

    def carried_over(self, chooser: "Chooser") -> "Choice":
        """The same choice for the chooser's layer, which is another one."""

    # Showing it.

    @property
    def words(self) -> Words: ...

    @property
    def sources(self) -> Mapping[str, str]:
        """The texts that came with it, by file name."""

    @property
    def spelling(self) -> str:
        """Its reply as JSON text, without what is left at its default."""

    def stated_fields(self) -> dict[str, Any]:
        """The fields that do not merely have their default."""

    def outline(self, layer: Layer) -> Outline | None:
        """None if how it runs is left to tilewatch."""

    def notes(self, layer: Layer) -> list[str]:
        """What its reply does not tell of how it runs on this layer."""

    def to_json(self) -> dict[str, Any]: ...


class Space(Protocol):
    """The programs among which `tune` searches."""

    def starting_points(self, layer: Layer, device: DeviceInfo, /) -> Sequence[Program]: ...

    def neighbours(self, layer: Layer, program: Any, device: DeviceInfo, /) -> Sequence[Program]: ...
