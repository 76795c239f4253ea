"""The axis of a sweep: its values, the layer at each, and those that are worth timing first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Self

from tilewatch.model.errors import TilewatchError, suggestion
from tilewatch.workloads.dense.layer import OPTIONAL_FIELDS, REQUIRED_FIELDS
from tilewatch.workloads.fields import layer_of
from tilewatch.workloads.layer import Layer

_MOST_VALUES = 10_000
_NUMBER = r"(\d{1,10})"


@dataclass(frozen=True)
class Axis:
    fields: tuple[str, ...]  # all take the same value
    values: Sequence[int]

    @classmethod
    def of(cls, text: str) -> Self:
        """From `m=1:512`, `m=8:512:8`, `m=1,2,4` or `height,width=7:56`. Both ends count."""
        names, _, given = "".join(text.split()).partition("=")
        values: Sequence[int] = ()
        if span := re.fullmatch(rf"{_NUMBER}:{_NUMBER}(?::{_NUMBER})?", given):
            first, last, step = int(span[1]), int(span[2]), int(span[3] or 1)
            values = range(first, last + 1, step) if step else ()
        elif re.fullmatch(rf"{_NUMBER}(,{_NUMBER})*", given):
            values = sorted({*map(int, given.split(","))})
        if not names or len(values) < 2:
            raise TilewatchError(
                f"--vary {text[:80]!r} does not give a field two or more rising values; "
                "write it like m=1:512, m=8:512:8 or m=1,16,256"
            )
        if len(values) > _MOST_VALUES:
            step = 1 << ((values[-1] - values[0]) // _MOST_VALUES).bit_length()
            raise TilewatchError(
                f"--vary gives {len(values):,} values, and the limit is {_MOST_VALUES:,}; "
                f"add a step, as in {names[:80]}={values[0]}:{values[-1]}:{step}"
            )
        return cls(tuple(names.lower().split(",")), values)

    @property
    def name(self) -> str:
        return ",".join(self.fields)

    def layers(self, layer: Layer) -> tuple[dict[int, Layer], list[str]]:
        """The layer at each value, and a note on the values that give none."""
        fields = ("batch", *REQUIRED_FIELDS[layer.op], *OPTIONAL_FIELDS[layer.op])
        sizes = [field for field in fields if type(getattr(layer, field)) is int]
        if unknown := [field for field in self.fields if field not in sizes]:
            raise TilewatchError(
                f"--vary: {layer.op} has no size {unknown[0][:80]!r}; {suggestion(unknown[0], sizes)}"
            )
        layers: dict[int, Layer] = {}
        refused, shapes = [], set()
        for value in self.values:
            label = f"{self.name}={value}"
            try:
                varied = layer_of(
                    layer.to_json()
                    | dict.fromkeys(self.fields, value)
                    | {"name": f"{layer.name[:200]} at {label[-200:]}"}
                )
            except ValueError as error:
                refused.append(f"at {label}, {error}")
                continue
            if varied.key not in shapes:  # a stride_height of 0 stands for `stride`
                layers[value] = varied
                shapes.add(varied.key)
        if len(layers) < 2:
            raise TilewatchError(
                f"--vary gives fewer than two layers{''.join(f': {why}' for why in refused[:1])}"
            )
        return layers, [
            f"Left out {len(refused):,} of the values, which give no layer: {why}." for why in refused[:1]
        ]


def worth_timing(values: Sequence[int], changes: Sequence[int], most: int) -> list[int]:
    """The ends, both sides of the changes in the order given, powers of two, and an even spread.

    `changes` holds the values whose choice differs from that of the value before. They get up to half.
    """
    place = {value: index for index, value in enumerate(values)}
    sides = [side for value in changes for side in (values[place[value] - 1], value)]
    # One past a power of two, a size first needs another tile.
    powers = [
        side
        for value in reversed(values)
        if value.bit_count() == 1
        for side in values[place[value] : place[value] + 2]
    ]
    mixed = (value for both in zip_longest(powers, _spread(values)) for value in both if value is not None)
    first = [*dict.fromkeys(sides)][: most // 4 * 2]
    return sorted([*dict.fromkeys(chain((values[0], values[-1]), first, mixed))][:most])


def _spread(values: Sequence[int]) -> Iterator[int]:
    """Every value: the middle, then the quarters, and so on. Of those nearby, the roundest comes first."""
    parts = [values]
    for part in parts:
        if part:
            middle = range(len(part) // 3, len(part) - len(part) // 3)
            index = max(middle, key=lambda index: part[index] & -part[index])
            yield part[index]
            parts += [part[:index], part[index + 1 :]]
