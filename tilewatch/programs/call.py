"""A team's Python call, known by what it launches."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from tilewatch.model.errors import IllegalProgram, suggestion
from tilewatch.programs.program import Outline, Program, Values, Words
from tilewatch.programs.team import LAUNCH, SOURCE, TeamProgram
from tilewatch.workloads.layer import Layer

if TYPE_CHECKING:
    from tilewatch.programs.choices import Choice, Chooser

# The field that stands for an autotuner's list of configs.
CANDIDATES = "candidates"
PICKS_NOTE = "The autotuner picks anew in each process; `tilewatch time` and findings show its picks."

_NO_PARAMS = "the call has no params, which are the constexpr values and options of a Triton launch"


class CallProgram(TeamProgram):
    """`launch_digest` covers all that runs. `source_digest` only tells whether the source is worth showing.

    The definition has `params`, `libraries` (versions by name), `launches` and `candidates` (lines of text),
    and `overrides` (by kernel, the params that are set at its launch).
    """

    kind = "call"
    words = Words(
        noun="a call",
        fields="Param",
        spelling="Call:",
        source="The source of what the call launches or loads.",
        reason="The call",
        speaker="The call",
    )

    @cached_property
    def key(self) -> str:
        return f"{self.kind}:{self.launch_digest}"

    @property
    def params(self) -> dict[str, Any]:
        """Those of any kernel but the first start with its name. None of them differs between candidates."""
        return dict(self.definition["params"])

    @property
    def libraries(self) -> dict[str, str]:
        return dict(self.definition["libraries"])

    @property
    def launches(self) -> list[str]:
        return [*self.definition["launches"]]

    @property
    def grid_sizes(self) -> dict[tuple[int, str, int], int]:
        """By the launch's number, its kernel and the axis."""
        grids = (re.match(r"(\w+)\[(\d+), (\d+), (\d+)\]", line) for line in self.launches)
        return {
            (number, grid[1], axis): int(size)
            for number, grid in enumerate(filter(None, grids))
            for axis, size in enumerate(grid.groups()[1:])
        }

    def candidates(self, without: Collection[str] = ()) -> dict[str, list[str]]:
        """By kernel, as in `BM=64, num_warps=4`, less the params that are named."""
        found: dict[str, list[str]] = {}
        for kernel, settings in self._candidates:
            kept = [each for each in settings if self._full_name(kernel, each) not in without]
            found[kernel] = [*dict.fromkeys([*found.get(kernel, ()), ", ".join(kept)])]
        return found

    @cached_property
    def autotuned(self) -> list[str]:
        """The names that would be params, if the candidates agreed on them."""
        names = (self._full_name(kernel, each) for kernel, settings in self._candidates for each in settings)
        return [name for name in dict.fromkeys(names) if name not in self.params]

    @cached_property
    def _candidates(self) -> list[tuple[str, list[str]]]:
        lines = (line.partition(": ") for line in self.definition[CANDIDATES])
        return [(kernel, re.split(r", (?=\w+=)", settings)) for kernel, _, settings in lines if settings]

    def _full_name(self, kernel: str, setting: str) -> str:
        name, firsts = setting.partition("=")[0], self.launches[:1]
        is_first = name in self.params or any(line.startswith(f"{kernel}[") for line in firsts)
        return name if is_first and f"{kernel}.{name}" not in self.params else f"{kernel}.{name}"

    def flat(self) -> dict[str, Any]:
        return self.params | self.libraries

    def outline(self, layer: Layer) -> Outline:
        return Outline({}, listings={name: self.definition[name] for name in ("launches", CANDIDATES)})

    def notes(self, layer: Layer) -> list[str]:
        return [PICKS_NOTE] if self._candidates else []

    def changes_from(self, before: Self) -> list[str]:
        """Grids and device code follow from params, candidates and sources, if one of those has changed."""
        if before == self:
            return []
        # A param that was autotuned, and now has one value in all candidates, is part of their change.
        narrowed = {self._full_name(k, each) for k, settings in self._candidates for each in settings}
        left_out = {SOURCE, LAUNCH, *narrowed.intersection(before.autotuned)}
        fields = [name for name in super().changes_from(before) if name not in left_out]
        fixed = self.params.keys() & before.params.keys()
        fields += [CANDIDATES] * (self.candidates(fixed) != before.candidates(fixed))
        is_edited = self.source_digest != before.source_digest
        removed = before.params.keys() - self.params.keys()
        launch = removed.issuperset(fields) and (self.launches != before.launches or not is_edited)
        return [*fields, *[SOURCE] * is_edited, *[LAUNCH] * launch]

    def values_in(self, before: Program, fields: Sequence[str]) -> dict[str, Any]:
        return super().values_in(before, [name for name in fields if name in self.params])

    def varied(self, changes: Sequence[Values], chooser: "Chooser") -> Sequence["Choice"]:
        return chooser.ask([{**self.params, **values} for values in changes])

    def edited(self, written: Values, chooser: "Chooser") -> "Choice":
        if (name := min(written.keys() - self.params.keys(), default=None)) is None:
            return self.varied([written], chooser)[0]
        if name in self.autotuned:
            raise IllegalProgram(f"the autotuner picks {name}; edit its candidates, and run `compare HEAD`")
        if name in self.libraries:
            raise IllegalProgram(f"{name} is a library; edit its pin, and run `compare HEAD`")
        if not self.params:
            raise IllegalProgram(self.why_no_params)
        raise IllegalProgram(f"the call has no param {name!r}; {suggestion(name, self.params)}")

    def carried_over(self, chooser: "Chooser") -> "Choice":
        return self.varied([{}], chooser)[0]

    @property
    def why_no_params(self) -> str:
        """For a call that has none to vary."""
        if self.autotuned:
            return f"the call has no params but those that its autotuner picks ({', '.join(self.autotuned)})"
        return _NO_PARAMS
