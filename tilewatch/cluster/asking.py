"""Asks on a cluster. No commit is blamed for what only one worker, or one toolchain, says."""

from collections.abc import Callable
from dataclasses import replace
from threading import Lock
from typing import Any

from tilewatch.cluster.roster import Done, Roster, grouped
from tilewatch.crew.asks import Ask, ReadCommit, Reading, Result
from tilewatch.history.clone import Clone
from tilewatch.history.command import CommandFailure
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import OpError
from tilewatch.model.progress import Progress
from tilewatch.programs.choices import Choice


class Asking:
    def __init__(self, roster: Roster, clone: Clone, progress: Progress) -> None:
        self._roster, self._clone, self._progress = roster, clone, progress
        self._comparing = Lock()
        self._working_tree: Callable[[], dict[str, Any]] | None = (
            None  # waits for each worker's reading of it
        )
        self._dissenters: dict[str, str] | None = None

    def ask(self, piece: Ask[Result], preferred: str | None) -> Result:
        """A failure counts once a second worker has it too: the first may be ending, or short of memory."""
        done = self._ask(piece, preferred)
        if (failure := _failure_in(piece, done)) and len(self._roster.workers) > 1:
            first, done = self._roster.members[done.worker].card, self._ask(piece, None, not_on=done.worker)
            if not _failure_in(piece, done):
                self._progress.note(f"Another worker did what failed on {first}: {failure}")
        result: Result = done.result()
        return result

    def _ask(self, piece: Ask[Any], preferred: str | None, not_on: str | None = None) -> Done:
        roster = self._roster

        def candidates() -> list[str]:
            able = [worker for worker in roster.workers if worker != not_on] or [*roster.workers]
            able = [worker for worker in able if piece.tree in roster.build_seconds.get(worker, ())] or able
            return [preferred] if preferred in able else able

        if isinstance(piece, ReadCommit) and not self._working_tree:
            self._have_all_read_the_working_tree(piece)
        while True:
            done = roster.send(("ask", (piece,)), candidates)
            if done and done.worker not in self._compared():
                return done

    def _have_all_read_the_working_tree(self, like: ReadCommit) -> None:
        """Beside the first commits. Workers whose replies are held against each other must agree on it."""
        with self._comparing:
            if not self._working_tree:
                version = self._clone.versions_of(WORKING_TREE)[0]
                is_needed = version.content and len(self._roster.workers) > 1
                order = "ask", (replace(like, version=version),)
                self._working_tree = self._roster.on_each(order) if is_needed else dict

    def _compared(self) -> dict[str, str]:
        """The dissenters, once they have been left out."""
        with self._comparing:
            if self._working_tree and self._dissenters is None:
                outcomes = self._working_tree().items()
                self._dissenters = _dissenters({w: each for w, each in outcomes if isinstance(each, Reading)})
                self._roster.leave_out(self._dissenters)
            return self._dissenters or {}


def _failure_in(piece: Ask[Any], done: Done) -> str | None:
    if isinstance(done.outcome, Exception):
        return str(done.outcome) if isinstance(done.outcome, CommandFailure | OpError) else None
    return piece.failure_in(done.outcome)


def _dissenters(readings: dict[str, Reading]) -> dict[str, str]:
    """Those that differ from most, and how. If the working tree fails on all, it tells nothing."""
    reasons, replies = {}, {}
    for worker, reading in readings.items():
        [snapshots] = reading.snapshots
        if failure := next(iter(snapshots.values())).failure:
            reasons[worker] = f"the working tree fails there, and not elsewhere: {failure}"
        else:
            reasons[worker] = "the working tree gives other replies there, so its toolchain differs"
            replies[worker] = tuple(
                _essence(choice) for each in snapshots.values() for choice in each.choices
            )
    most = max(grouped(replies).values(), key=len, default=readings)
    return {worker: reason for worker, reason in reasons.items() if worker not in most}


def _essence(choice: Choice) -> str:
    """A runner's files may differ with each build, and are built again beside the card that times them."""
    program = choice.team_program
    return program.launch_digest if program and program.origin else choice.identity
