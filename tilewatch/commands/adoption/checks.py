"""What the parts of `tilewatch doctor` share."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import Literal

from tilewatch.workloads.layer import Layer
from tilewatch.workloads.signature import COMMON_FIELDS

# A problem stops a run or makes it fail; a warning does not.
Status = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class Check:
    subject: str
    status: Status
    detail: str


def by_kind(layers: Iterable[Layer]) -> list[list[Layer]]:
    """The layers of each op and dtype, in the order given."""
    kinds: dict[tuple[str, str], list[Layer]] = {}
    for layer in layers:
        kinds.setdefault((layer.op, layer.shown_dtype), []).append(layer)
    return [*kinds.values()]


def size_of(layer: Layer) -> int:
    """Until its op has run, only its fields hint at its cost."""
    fields = (value for name, value in layer.to_json().items() if name not in COMMON_FIELDS)
    return layer.operations or prod(value for value in fields if isinstance(value, int) and value > 0)
