"""Lets builds and asks run side by side as far as memory allows, and blames no commit for a crowd."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tilewatch.history.command import CommandFailure
from tilewatch.model.machine import bytes_per_process, free_memory, usable_cores

# A start may wait more than it computes, so a few cores still take both sides' asks of a recheck.
_FEWEST_PLACES = 10
_POLL_SECONDS = 0.1
_STARVED = re.compile(
    r"out of memory|memory runs out|OutOfMemory|MemoryError|bad_alloc|(cannot|unable to) allocate"
    r"|\(Killed\b|Killed signal|status 137",
    re.IGNORECASE,
)


def _is_starved(reply: str) -> bool:
    """A program's source may have such words for any reason."""
    return not any(f'"{key}"' in reply for key in ("program", "config", "call")) and bool(
        _STARVED.search(reply)
    )


class Crowd:
    def __init__(self) -> None:
        # Ends the idle processes that hold memory, such as spare runners. Returns whether there were any.
        self.end_bystanders: Callable[[], bool] = lambda: False
        self._change = threading.Condition()
        self._met_others: dict[int, bool] = {}  # by thread, for each that is running something
        self._want_to_be_alone = 0
        self._free_when_empty = 0

    def run(self, command: Callable[[], Sequence[str] | None]) -> list[str]:
        """Its lines of output. If it seems to have lacked memory that others held, it runs again alone."""
        with self._place() as met_others:
            try:
                lines = [*(command() or ())]
                if not any(map(_is_starved, lines)) or not met_others():
                    return lines
            except CommandFailure as failure:
                if not _STARVED.search(str(failure)) or not met_others():
                    raise
        with self._alone():
            return [*(command() or ())]

    @contextmanager
    def _place(self) -> Iterator[Callable[[], bool]]:
        thread = threading.get_ident()

        def met_others() -> bool:
            with self._change:
                return self.end_bystanders() or self._met_others[thread]

        with self._change:
            while self._want_to_be_alone or not self._has_room():
                self._change.wait(_POLL_SECONDS)
            self._met_others = dict.fromkeys([*self._met_others, thread], bool(self._met_others))
        try:
            yield met_others
        finally:
            with self._change:
                del self._met_others[thread]
                self._change.notify_all()

    def _has_room(self) -> bool:
        if not (running := len(self._met_others)):
            self._free_when_empty = free_memory()
            return True
        # Those that have just started have yet to take their memory.
        each = bytes_per_process()
        places = min(max(usable_cores(), _FEWEST_PLACES), self._free_when_empty // each)
        return running < places and free_memory() >= each

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._change:  # held throughout, so nothing else begins
            self._want_to_be_alone += 1
            try:
                while self._met_others:
                    self._change.wait(_POLL_SECONDS)
                yield
            finally:
                self._want_to_be_alone -= 1
                self._change.notify_all()
