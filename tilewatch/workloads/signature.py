"""The fields that an op function takes from a suite's rows."""

from dataclasses import dataclass
from typing import Literal

# The columns that every row of a suite may have, whatever its op.
COMMON_FIELDS = ("name", "op", "network", "count", "threshold", "differs", "stand_in")

Value = bool | int | float | str | None


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Literal["int", "float", "bool", "str"]
    required: bool
    default: Value = None
    choices: tuple[Value, ...] = ()  # those of a Literal


@dataclass(frozen=True)
class Signature:
    """The fields of an op's rows."""

    op: str
    place: str  # its file and line
    parameters: tuple[Parameter, ...]
    fault: str = ""  # why no row can call it
