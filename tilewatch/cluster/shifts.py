"""Shifts on a cluster: each has a thread of the command, and one card for as long as it lasts."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tilewatch.cluster.roster import Roster
from tilewatch.crew.crew import Shift
from tilewatch.programs import tree_of

_WAKE_SECONDS = 0.25


class Place(threading.local):
    """Where this thread's pieces go."""

    worker: str | None = None
    trees: list[str] | None = None  # of its shift, if it is one


class Shifts:
    """`timers` gives the workers that may measure."""

    def __init__(self, roster: Roster, here: Place, timers: Callable[[], list[str]]) -> None:
        self._roster, self._here, self._timers = roster, here, timers
        # A shift holds this except while it waits for the cluster, so the command's own code needs no locks.
        self._baton = threading.Condition(threading.Lock())
        self._taken: set[str] = set()

    def work(self, shift: Shift) -> None:
        here = self._here
        with self._baton:
            here.trees = [*dict.fromkeys(filter(None, (tree_of(program) for _, program in shift.kernels)))]
            try:
                self._take_a_card()
                shift.work()
            finally:
                self._taken.discard(here.worker or "")
                here.worker = here.trees = None
                self._baton.notify_all()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Lets other shifts go on, if this thread is one."""
        if self._here.trees is None:
            yield
            return
        self._baton.release()
        try:
            yield
        finally:
            self._baton.acquire()

    def own_card(self) -> list[str]:
        """While it is `waiting`: the worker of this thread's shift, or another if that one is lost."""
        if self._here.worker not in self._roster.workers:
            with self._baton:
                self._take_a_card()
        return [self._here.worker or ""]

    def _take_a_card(self) -> None:
        idle_since = time.monotonic()
        while True:
            timers, now = self._timers(), time.monotonic()
            if self._taken.issuperset(timers):
                idle_since = now
            elif worker := self._best_of(timers, now - idle_since):
                self._here.worker = worker
                self._taken.add(worker)
                return
            self._baton.wait(_WAKE_SECONDS)

    def _best_of(self, timers: list[str], idle_seconds: float) -> str | None:
        """A shift waits for a card with more of its trees, until a free one could have built them."""
        trees, at_hand, free = self._here.trees or [], self._roster.build_seconds, {*timers} - self._taken
        lacking = {w: [tree for tree in trees if tree not in at_hand.get(w, ())] for w in timers}
        # Of two that have one side each, the newer side's takes the pair, so that neighbours do not collide.
        # Among equals it is chance, since other commands choose too.
        best = min(free, key=lambda w: (len(lacking[w]), lacking[w][-1:] == trees[-1:], random.random()))
        if len(lacking[best]) == min(map(len, lacking.values())):
            return best
        seconds = self._roster.seconds_by_tree()
        return best if idle_seconds >= sum(seconds.get(tree, 0) for tree in lacking[best]) else None
