"""How work reports on its way, how long it may take, and how it is waited for."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

_Result = TypeVar("_Result")

# A thread that is starting a process can take a signal. That does not wake the main thread, which alone
# runs the handler, so it wakes by itself.
_WAKE_SECONDS = 0.1


class Progress:
    """Says nothing. The command line overrides it."""

    def stage(self, description: str, total: int) -> None:
        """Work on `total` items begins."""

    def advance(self, items: int = 1) -> None:
        """That many more are done."""

    def waiting(self, what: str = "", left: str = "") -> None:
        """What the stage is waiting for now, and how much of that is left. Without them, the wait is over."""

    def note(self, text: str) -> None:
        """Something that the user should know."""


class Budget:
    """Counts from its creation. None is no limit.

    Time that is left over goes to what is still unclear, unless the budget is only a `ceiling`.
    """

    def __init__(self, seconds: float | None = None, *, ceiling: bool = False) -> None:
        self.to_be_used_up = seconds is not None and not ceiling
        self._end = math.inf if seconds is None else time.monotonic() + seconds

    @property
    def spent(self) -> bool:
        return time.monotonic() >= self._end

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def deadline(self, part: float = 1.0) -> float | None:
        """The `time.monotonic()` at which that part of the remaining time is over."""
        now = time.monotonic()
        return now + part * (self._end - now) if self._end < math.inf else None

    @contextmanager
    def only(self, part: float) -> Iterator[None]:
        """Within the block, the budget ends after that part of the remaining time."""
        end, self._end = self._end, self.deadline(part) or math.inf
        try:
            yield
        finally:
            self._end = end


def result_of(future: Future[_Result], deadline: float | None = None) -> _Result:
    """Raises `TimeoutError` if it is not there by the `time.monotonic()` deadline."""
    while not future.done():
        left = math.inf if deadline is None else deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        wait([future], min(left, _WAKE_SECONDS))
    return future.result()
