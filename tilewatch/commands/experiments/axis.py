"""The axis of a sweep: its values, and those that are worth timing first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Self

from tilewatch.model.errors import TilewatchError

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
        return cls(tuple(names.split(",")), values)

    @property
    def name(self) -> str:
        return ",".join(self.fields)


def by_worth(values: Sequence[int], changes: Sequence[int], most: int) -> list[int]:
    """All values in turn: the ends, both sides of the changes, powers of two, and an even spread.

    `changes` holds the values whose choice differs from that of the value before. In the order given, they
    get up to half of the first `most` places.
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
    mixed = (value for both in zip_longest(powers, spread(values)) for value in both if value is not None)
    first = [*dict.fromkeys(sides)][: most // 4 * 2]
    return [*dict.fromkeys(chain((values[0], values[-1]), first, mixed))]


def spread(values: Sequence[int]) -> Iterator[int]:
    """Every value: the middle, then the quarters, and so on. Of those nearby, the roundest comes first."""
    parts = [values]
    for part in parts:
        if part:
            middle = range(len(part) // 3, len(part) - len(part) // 3)
            index = max(middle, key=lambda index: part[index] & -part[index])
            yield part[index]
            parts += [part[:index], part[index + 1 :]]
