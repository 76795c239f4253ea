"""How long work may take, and how it reports on its way."""

import math
import time


class Progress:
    """Says nothing. The command line overrides it."""

    def stage(self, description: str, total: int) -> None:
        """Work on `total` items begins."""

    def advance(self, items: int = 1) -> None:
        """That many more are done."""

    def note(self, text: str) -> None:
        """Something that the user should know."""


class Budget:
    """Counts from its creation. None is no limit."""

    def __init__(self, seconds: float | None = None) -> None:
        self.limited = seconds is not None
        self._end = math.inf if seconds is None else time.monotonic() + seconds

    @property
    def spent(self) -> bool:
        return time.monotonic() >= self._end

    def deadline(self, part: float = 1.0) -> float | None:
        """The `time.monotonic()` at which that part of the remaining time is over."""
        now = time.monotonic()
        return now + part * (self._end - now) if self.limited else None
