"""What git knows about the range that a gate judges."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from tilewatch.model.acceptance import Acceptance
from tilewatch.model.commit import WORKING_TREE, short
from tilewatch.model.errors import TilewatchError
from tilewatch.programs.choices import Scope, Series
from tilewatch.store.acceptances import parse_decisions
from tilewatch.tracking.history_reader import HistoryReader
from tilewatch.tracking.project import Project

# A longer range is no pull request, and will not be rebased.
_MOST_PATCHES = 250


class Span:
    def __init__(self, project: Project, reader: HistoryReader, base: str, end: str) -> None:
        self._project, self._reader, self._repository = project, reader, project.repository
        self.base, self.end = base, end
        self._head = self._repository.resolve("HEAD") if end == WORKING_TREE else end
        self._own = self._repository.ancestry(self._head, [base])
        self.diverged = base != self._head and not any(base in parents for parents in self._own.values())

    @property
    def label(self) -> str | None:
        """Unless it is one commit, or the working tree."""
        if self.end == WORKING_TREE or self._own.get(self.end, ())[:1] == (self.base,):
            return None
        return f"{short(self.base)}..{short(self.end)}"

    def divergence_note(self, first: str, second: str | None) -> str:
        base, _, end = first.partition("..")
        base, end = base or "HEAD", second or end or "HEAD"
        return (
            f"{base} is not an ancestor of {end}, so a loss may be a gain of {base} that {end} lacks. "
            f"`tilewatch compare {base}...{end}` judges only the changes of {end}."
        )

    @cached_property
    def patch_ids(self) -> tuple[str, ...]:
        """Of the change as a whole, and then of each of its commits."""
        if self.end == WORKING_TREE or not self._own:
            return ()
        start = self.base
        if self.diverged:
            with suppress(TilewatchError):  # they share no ancestor
                start = self._repository.merge_base(self.base, self.end)
        steps = [(parents[0], commit) for commit, parents in reversed(self._own.items()) if len(parents) == 1]
        whole, *each = self._reader.patch_ids(
            [(start, self.end), *(steps if len(steps) <= _MOST_PATCHES else ())]
        )
        return (whole, *filter(None, each)) if whole else ()

    def spent(self, acceptances: Sequence[Acceptance]) -> tuple[str, ...]:
        """The commits of the acceptances that had landed at the base: it holds them, or their entry."""
        waiting = [entry for entry in acceptances if entry.base and entry.commit not in self._own]
        if not waiting:
            return ()
        landed = set(self._repository.ancestry(self.base))
        text = self._repository.file_at(self.base, self._project.folders.acceptances.name) or b""
        with suppress(ValueError):  # the base's file is damaged
            landed.update(entry.commit for entry in parse_decisions(text.decode("utf-8-sig")).accepted)
        return tuple(sorted({entry.commit for entry in waiting} & landed))

    def unblamed(self, scopes: Sequence[Scope]) -> tuple[Series, ...]:
        """If the ends have diverged, the series whose choice the end merely kept from its parent."""
        if not self.diverged or self.end == WORKING_TREE:
            return ()
        if not (parents := self._repository.describe([self.end])[0].parents):
            return ()
        read = self._reader.choices.read([parents[0], self.end], scopes)
        return tuple(
            series
            for scope in scopes
            for series, old, new in zip(
                scope.series,
                read[parents[0]][scope].identities,
                read[self.end][scope].identities,
                strict=False,
            )
            if old == new
        )
