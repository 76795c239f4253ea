"""The values that a search tries for a team's params."""

import random
from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from tilewatch.model.errors import IllegalProgram
from tilewatch.model.settings import SETTINGS_FILE
from tilewatch.programs import CallProgram, Program
from tilewatch.programs.program import Values

# A grid of up to this many points is tried whole. A larger one starts from a sample.
_WHOLE_GRID, _SAMPLE = 64, 24
# Triton's options. One that has no use on the device, or no sensible neighbour, is left alone.
_OPTIONS = {"num_warps": (1, 2, 4, 8, 16, 32), "num_stages": range(1, 9), "num_ctas": (), "maxnreg": ()}
_DOUBLINGS = 4


class Grid:
    """The values under `[tune]`."""

    name = "the values under [tune]"

    def __init__(self, values: Mapping[str, Sequence[Any]]) -> None:
        self.values = values

    def start(self, seed: str) -> list[Values]:
        if prod(map(len, self.values.values())) <= _WHOLE_GRID:
            return [dict(zip(self.values, point, strict=True)) for point in product(*self.values.values())]
        draw = random.Random(seed)
        return [{name: draw.choice(values) for name, values in self.values.items()} for _ in range(_SAMPLE)]

    def place_of(self, program: Program) -> Values:
        """Those of its params that lie on the grid."""
        return {name: value for name, value in program.flat().items() if value in self.values.get(name, ())}

    def around(self, here: Values) -> list[Values]:
        return [{**here, name: value} for name, values in self.values.items() for value in values]


class NearbyGrid(Grid):
    """Around a call's own whole numbers. Any may be a size of the problem, so it takes one step at a time."""

    name = "the values next to its params"

    def __init__(self, call: CallProgram) -> None:
        super().__init__({name: near for name, value in call.params.items() if (near := _near(name, value))})
        self._origin = self.place_of(call)

    def start(self, seed: str) -> list[Values]:
        return self.around(self._origin)

    def around(self, here: Values) -> list[Values]:
        here = {**self._origin, **here}
        return [
            {**here, name: value}
            for name, values in self.values.items()
            for index, value in enumerate(values)
            if abs(index - values.index(here[name])) == 1
        ]


def _near(name: str, value: object) -> list[int]:
    """In order, with the value itself. Empty for what is no size."""
    if type(value) is not int or value < 1:
        return []
    steps = [2**step for step in range(1, _DOUBLINGS + 1)]
    sizes = [*(value * each for each in steps), *(value // each for each in steps if not value % each)]
    others = _OPTIONS.get(name.rpartition(".")[2], sizes)
    return sorted({value, *others}) if others else []


def grid_for(chosen: Program, declared: Mapping[str, Sequence[Any]]) -> Grid:
    """Raises `IllegalProgram`, with the fix, if there is nothing to search."""
    params = chosen.params if isinstance(chosen, CallProgram) else chosen.flat()
    if values := {name: values for name, values in declared.items() if name in params}:
        return Grid(values)
    if isinstance(chosen, CallProgram):
        if not params:
            raise IllegalProgram(chosen.why_no_params)
        if (nearby := NearbyGrid(chosen)).values:
            return nearby
    names = ", ".join(params) or "it has none"
    raise IllegalProgram(f"list the values to try for its params ({names}) under [tune] in {SETTINGS_FILE}")
