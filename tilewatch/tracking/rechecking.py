"""Asks both sides of a change again before a commit is blamed for it.

That tells a commit's own change from one that a compiler outside git has made, or that chance has.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tilewatch.analysis.history import DeviceHistory
from tilewatch.history.interview import UNSTABLE
from tilewatch.model.commit import WORKING_TREE, short
from tilewatch.programs.choices import THE_COMMAND, Choice, Recheck, Scope, Series, Snapshot
from tilewatch.store.timelines import store_rechecks
from tilewatch.tracking.choice_reader import ChoiceReader
from tilewatch.tracking.session import Session

_ASKS = 5
# A commit is blamed for making the replies unstable only if its base keeps to its own this often.
_ASKS_OF_A_STABLE_BASE = 25


class Edge(NamedTuple):
    """A commit and its base, which is empty if it has none."""

    series: Series
    commit: str
    base: str


class _Replies(NamedTuple):
    """What one side said about one series, over all the times that it was asked."""

    choice: Choice | None = None  # the last
    failure: str | None = None
    unstable: bool = False


class Rechecker:
    """It asks about each edge once in a command, whatever the budget, and stores what it finds."""

    def __init__(self, session: Session, reader: ChoiceReader) -> None:
        self._session, self._reader = session, reader
        self._done: set[Edge] = set()

    def recheck(self, history: DeviceHistory, edges: Iterable[Edge]) -> bool:
        """Returns whether any of them was new."""
        new = [edge for edge in dict.fromkeys(edges) if edge not in self._done]
        self._done.update(new)
        of_layers = [edge for edge in new if edge.series != THE_COMMAND]
        asked: dict[str, set[Series]] = defaultdict(set)
        for edge in of_layers:
            for side in filter(None, (edge.commit, edge.base)):
                asked[side].add(edge.series)
        sides = [side for side in asked if self._can_ask(side)]
        commands = [edge for edge in new if edge.series == THE_COMMAND]
        self._session.progress.stage("Asking both sides again", len(sides) + len(commands))
        replies, in_parallel = {}, self._session.project.crew.in_parallel
        jobs = [partial(self._ask_about, history, side, asked[side]) for side in sides]
        for side, found in zip(sides, in_parallel(jobs), strict=True):
            replies[side] = found
            self._session.progress.advance()
        rechecks = [
            _recheck(
                history, edge, *(replies.get(side, {}).get(edge.series) for side in (edge.commit, edge.base))
            )
            for edge in of_layers
        ]
        for recheck in in_parallel([partial(self._recheck_command, history, edge) for edge in commands]):
            rechecks.append(recheck)
            self._session.progress.advance()
        writer = self._session.writer
        writer.write(store_rechecks(self._session.run_id, rechecks, writer.on_record))
        for recheck in rechecks:
            history.rechecks.setdefault(recheck.series, []).append(recheck)
        return bool(new)

    def _can_ask(self, commit: str) -> bool:
        """What a commit replied stands once it has left the clone."""
        return commit == WORKING_TREE or bool(commit and self._session.project.repository.has(commit))

    def _ask_about(self, history: DeviceHistory, commit: str, series: set[Series]) -> dict[Series, _Replies]:
        """Only about those layers, since a compiler may take seconds for each."""
        owners = {history.owners[each].scope: None for each in sorted(series)}
        narrow = {
            scope: replace(
                scope, layers=tuple(x for x in scope.shapes if (scope.target.key, x.key) in series)
            )
            for scope in owners
        }
        readings = []
        for reading in self._reader.ask_again(commit, [*narrow.values()], _ASKS, twice=False):
            readings.append(reading)
            if failure := next(iter(reading.values())).failure:
                return dict.fromkeys(series, _Replies(failure=failure))
        found = {}
        for scope, asked in narrow.items():
            first = self._reader.first_reply(commit, scope)
            for column, each in enumerate(asked.series):
                choices = [first.choices[scope.columns[each.layer]]] if first and not first.failure else []
                choices += [reading[asked].choices[column] for reading in readings]
                found[each] = _Replies(choices[-1], unstable=len({c.identity for c in choices}) > 1)
        return found

    def _recheck_command(self, history: DeviceHistory, edge: Edge) -> Recheck:
        """For a commit at which the command failed as a whole, or at which it was last found unstable."""
        timelines = [t for t in history.current_timelines if t.scope.timed and edge.commit in t.snapshots]
        recorded = next(filter(None, (t.snapshots[edge.commit].failure for t in timelines)), "")
        own = self._ask_whole(edge.commit, [t.scope for t in timelines], 1 if recorded else _ASKS)
        unstable = recorded.startswith(UNSTABLE) or bool(own and own.unstable)
        answering = [t.scope for t in timelines if (each := t.snapshots.get(edge.base)) and not each.failure]
        base = self._ask_whole(edge.base, answering, _ASKS_OF_A_STABLE_BASE if unstable else _ASKS)
        recheck = Recheck(THE_COMMAND, edge.commit, edge.base, after="")
        if unstable and (not base or base.unstable):
            return _unstable(recheck, [edge.commit, *([edge.base] if base else [])])
        if base and base.failure and not base.unstable:
            return replace(
                recheck, doubt=f"the command now fails at {short(edge.base)} too, where it worked before"
            )
        if recorded and own and not own.failure and not unstable:
            return replace(recheck, doubt="the command worked when it was asked again")
        return recheck

    def _ask_whole(self, commit: str, scopes: Sequence[Scope], times: int) -> _Replies | None:
        if not scopes or not self._can_ask(commit):
            return None
        first: list[Snapshot] = []
        for reading in self._reader.ask_again(commit, scopes, times, twice=True):
            snapshots = [*reading.values()]
            if failure := snapshots[0].failure:
                return _Replies(failure=failure, unstable=failure.startswith(UNSTABLE))
            first = first or snapshots
            if any(old.identities != new.identities for old, new in zip(first, snapshots, strict=True)):
                return _Replies(unstable=True)
        return _Replies()


def _recheck(history: DeviceHistory, edge: Edge, own: _Replies | None, base: _Replies | None) -> Recheck:
    """A side that could not be asked is None."""
    after, before = (history.recorded(edge.series, side) for side in (edge.commit, edge.base))
    recheck = Recheck(*edge, after=after.identity if after else "")
    sides = {side: replies for side, replies in ((edge.commit, own), (edge.base, base)) if replies}
    if unstable := [side for side, replies in sides.items() if replies.unstable]:
        return _unstable(recheck, unstable)
    for side, replies in sides.items():
        if replies.failure:
            return replace(
                recheck, doubt=f"{short(side)} could not be asked again: {replies.failure.rstrip('.')}"
            )
    if not (after and before and own and own.choice and base and base.choice):
        return recheck
    today = base.choice
    if own.choice.identity != after.identity:
        # Both replies on record are out of date. They stand, unless the commit now makes no difference.
        today = after if own.choice.identity == base.choice.identity else before
    return recheck if today.identity == before.identity else replace(recheck, recorded=before, today=today)


def _unstable(recheck: Recheck, sides: Sequence[str]) -> Recheck:
    doubt = (
        f"the replies are unstable: {' and '.join(map(short, sides))} gave different answers to the same "
        "request, so no commit is blamed. Make the heuristics deterministic"
    )
    return replace(recheck, doubt=doubt, unstable=tuple(sides))
