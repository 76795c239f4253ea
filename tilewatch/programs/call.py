"""A team's Python call, known by what it launches."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

from tilewatch.programs.program import Outline, Program, Words
from tilewatch.programs.team import LAUNCH, SOURCE, TeamProgram, unified_diff
from tilewatch.workloads.layer import Layer

# The field that stands for an autotuner's list of configs.
CANDIDATES = "candidates"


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
    )

    @cached_property
    def key(self) -> str:
        return f"{self.kind}:{self.launch_digest}"

    def flat(self) -> dict[str, Any]:
        return {**self.definition["libraries"], **self.definition["params"]}

    def outline(self, layer: Layer) -> Outline:
        return Outline({name: self.definition[name] for name in ("launches", CANDIDATES)})

    def changes_from(self, before: Self) -> list[str]:
        """Grids and device code follow from params, candidates and sources, if one of those has changed."""
        if before == self:
            return []
        fields = [name for name in super().changes_from(before) if name not in (SOURCE, LAUNCH)]
        fields += [CANDIDATES] * self._differs(before, CANDIDATES)
        launch = not fields and (
            self._differs(before, "launches") or self.source_digest == before.source_digest
        )
        return [*fields, *[SOURCE] * (self.source_digest != before.source_digest), *[LAUNCH] * launch]

    def diff_from(self, before: Program) -> str:
        if not isinstance(before, type(self)):
            return ""
        fields = self.changes_from(before)
        listings = [
            name for name, field in ((CANDIDATES, CANDIDATES), ("launches", LAUNCH)) if field in fields
        ]
        old, new = (each._texts(listings, with_sources=SOURCE in fields) for each in (before, self))
        return unified_diff(old, new)

    def _differs(self, before: Self, listing: str) -> bool:
        return bool(self.definition[listing] != before.definition[listing])

    def _texts(self, listings: Sequence[str], *, with_sources: bool) -> dict[str, str]:
        return {name: "\n".join(self.definition[name]) for name in listings} | (
            self.sources if with_sources else {}
        )
