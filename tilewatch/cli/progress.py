"""Progress and notes, on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tilewatch.model.progress import Progress
from tilewatch.model.text import terminal_text

if TYPE_CHECKING:
    from rich import progress as bars

_SECONDS_BETWEEN_LINES = 15
# In a log, each stage names this many of its waits, and after that only one now and then.
_WAITS_NAMED = 8


def print_note(text: str) -> None:
    sys.stderr.write(f"{terminal_text(text)}\n")  # in one piece, since several threads may write


def _joined(what: str, left: str) -> str:
    return f"{what}; {left}" if left else what


class Lines(Progress):
    """For a log: a line for each stage, and now and then how far it has come."""

    def __init__(self) -> None:
        self._description, self._done, self._total, self._printed = "", 0, 0, 0.0
        self._waits, self._awaited = 0, ""

    def stage(self, description: str, total: int) -> None:
        self._description, self._done, self._total = description, 0, total
        self._waits = 0
        if total:
            self.note(f"{description} ({total})")

    def advance(self, items: int = 1) -> None:
        self._done += items
        if self._is_due():
            self.note(f"{self._description}: {self._done} of {self._total}")

    def waiting(self, what: str = "", left: str = "") -> None:
        is_new, self._awaited = bool(what) and what != self._awaited, what
        self._waits += is_new
        if (is_new and self._waits <= _WAITS_NAMED) or (what and self._is_due()):
            self.note(_joined(what, left))

    def _is_due(self) -> bool:
        return time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES

    def note(self, text: str) -> None:
        self._printed = time.monotonic()
        print_note(text)


class _Bar(Progress):
    def __init__(self, bar: "bars.Progress") -> None:
        self._bar = bar
        self._task = bar.add_task("Starting", total=None, waiting="")

    def stage(self, description: str, total: int) -> None:
        self._bar.reset(self._task, total=total, description=terminal_text(description), waiting="")

    def advance(self, items: int = 1) -> None:
        self._bar.advance(self._task, items)

    def waiting(self, what: str = "", left: str = "") -> None:
        self._bar.update(self._task, waiting=terminal_text(_joined(what, left)))

    def note(self, text: str) -> None:
        self._bar.console.print(terminal_text(text), markup=False, emoji=False, highlight=False)


@contextmanager
def show_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield Lines()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[waiting]}", markup=False),
    )
    # Drawing seldom leaves the cores to the kernels being timed.
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        yield _Bar(bar)
