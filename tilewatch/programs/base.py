"""What every kind of reply provides."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol

from tilewatch.kernels.plan import Plan
from tilewatch.model.hardware import DeviceInfo, Limits
from tilewatch.workloads.layer import Layer


class Program(Hashable, Protocol):
    """What the heuristics chose for a layer, in a form that a runner can load."""

    @property
    def key(self) -> str:
        """Equal for two programs that run the same. Measurements are stored under it."""

    def flat(self) -> dict[str, Any]:
        """Its fields by name. Changes and causes are told in these."""

    def to_json(self) -> dict[str, Any]:
        """As reports show it."""


# Asks the heuristics for the program with exactly these params. Raises `IllegalProgram` if they give none.
Ask = Callable[[Mapping[str, Any]], Program]


class Kind(Protocol):
    """Each also has a `parse` for its reply. Methods raise `IllegalProgram`, which names the field."""

    def check(self, layer: Layer, program: Any, limits: Limits, /) -> None:
        """Whether it is legal for a target."""

    def vary(self, layer: Layer, program: Any, values: Mapping[str, Any], ask: Ask) -> Program:
        """The program with these fields set."""

    def stated_fields(self, program: Any) -> dict[str, Any]:
        """The fields that do not merely have their default."""

    def check_device(self, layer: Layer, program: Any, device: DeviceInfo, /) -> None:
        """Whether it fits the measuring device."""

    def plan(self, layer: Layer, program: Any, device: DeviceInfo, /) -> Plan | None:
        """Its OpenCL source and launches, if it has any."""


class Space(Protocol):
    """The programs among which `tune` searches."""

    def starting_points(self, layer: Layer, device: DeviceInfo, /) -> Sequence[Program]: ...

    def neighbours(self, layer: Layer, program: Any, device: DeviceInfo, /) -> Sequence[Program]: ...
