"""The `Crew` of a cluster. Dask queues and carries the pieces; this says which workers may take each."""

import math
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from tilewatch.analysis.wording import counted
from tilewatch.cluster.home import Home
from tilewatch.cluster.link import Link
from tilewatch.cluster.parcels import code_version
from tilewatch.cluster.pool import Offer, dissenters, pools_by_preference, smallest
from tilewatch.cluster.roster import Done, Roster
from tilewatch.crew.asks import Ask, ReadCommit, Reading
from tilewatch.crew.crew import BatchLimits, Result, Shift
from tilewatch.crew.measures import Measure
from tilewatch.crew.workshop import Supplies, Workshop
from tilewatch.history.command import CommandFailure
from tilewatch.history.trees import SLOW_SECONDS
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import OpError, TilewatchError
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import Cache
from tilewatch.model.progress import Budget, Progress, result_of
from tilewatch.programs import tree_of

# All of a piece's results come at its end, so this is the most that a lost worker or Ctrl-C costs.
_MOST_ITEMS_PER_BATCH = 32
# Shifts that wait for the card which has their trees must not hold up those that could begin.
_SHIFTS_PER_CARD = 4
_WAKE_SECONDS = 0.25


class _Place(threading.local):
    """Where this thread's pieces go."""

    worker: str | None = None
    trees: list[str] | None = None  # of its shift, if it is one


class ClusterCrew:
    """It connects when it is first needed. `workshop` is the project's own, and stays idle."""

    def __init__(self, address: str, workshop: Workshop, supplies: Supplies, progress: Progress) -> None:
        self._address, self._workshop, self._supplies, self._progress = address, workshop, supplies, progress
        self._home, self._resources, self._here = Home(workshop, supplies), ExitStack(), _Place()
        self._cache: Cache = "cold"
        self._devices: list[DeviceInfo] = []
        # A shift holds this except while it waits for the cluster.
        self._baton = threading.Condition(threading.Lock())
        self._taken: set[str] = set()  # by a shift
        self._comparing = threading.Lock()
        self._toolchains: Callable[[], dict[str, Any]] | None = None
        self._has_compared = False
        self._dissenters: dict[str, str] = {}

    @cached_property
    def _roster(self) -> Roster:
        link = Link(self._address, self._home.answer)
        self._resources.callback(link.close)
        roster, workshop = Roster(link, self._home.codec, self._progress), self._workshop
        roster.open_sites()
        order = code_version(), workshop.settings, workshop.clone.root, workshop.device_selector
        replies = roster.on_each(("offer", order))()
        for error in replies.values():
            if isinstance(error, Exception) and not isinstance(error, TilewatchError):
                raise error
        roster.leave_out(
            {worker: str(each) for worker, each in replies.items() if not isinstance(each, Offer)}
        )
        self._form_pool(roster, {worker: replies[worker] for worker in roster.workers})
        self._progress.note(
            f"Working with {counted(len(roster.workers), 'worker')} on {self._offer.device.name}."
        )
        return roster

    def _form_pool(self, roster: Roster, offers: dict[str, Offer]) -> None:
        pools = pools_by_preference(offers, self._supplies.devices_on_record())
        self._offer = smallest([offers[worker] for worker in pools[0]])
        self._devices = [replace(offers[w].device, ordinal=at) for pool in pools for at, w in enumerate(pool)]

        def described(device: DeviceInfo) -> str:
            return f"{device.name} with driver {device.driver}"

        pooled, others = described(self._offer.device), (worker for pool in pools[1:] for worker in pool)
        roster.leave_out(
            {w: f"its {described(offers[w].device)} differs from the pool's {pooled}" for w in others}
        )

    @property
    def _pool(self) -> Offer:
        self._roster.check()
        return self._offer

    def select_device(self) -> DeviceInfo:
        return self._pool.device

    def devices(self) -> list[DeviceInfo]:
        return self._devices

    @contextmanager
    def holding(self, device: DeviceInfo, cache: Cache) -> Iterator[None]:
        self._cache = cache
        yield

    def admit(self, device: DeviceInfo) -> None:
        """Each worker has tried its own card before it offered it."""

    @property
    def obeys_cold(self) -> bool:
        return self._pool.obeys_cold

    @property
    def workers(self) -> int:
        return len(self._roster.workers)

    @property
    def cards(self) -> int:
        return len(self._timers)

    @property
    def _timers(self) -> list[str]:
        return [*self._roster.workers][: 1 if self._pool.is_shared else None]

    @property
    def compilers(self) -> int:
        return self._pool.compilers

    @property
    def card(self) -> str:
        return self._roster.members[self._here.worker].card if self._here.worker else ""

    def batch_limits(self, items: int) -> BatchLimits:
        """A batch of several slow trees would have one card build what others have at hand."""
        is_slow = self.cards > 1 and any(seconds > SLOW_SECONDS for seconds in self._build_seconds().values())
        share = max(1, min(math.ceil(items / self.cards), _MOST_ITEMS_PER_BATCH))
        return BatchLimits(0 if is_slow else self._pool.trees_per_batch, share)

    def _build_seconds(self) -> dict[str, float]:
        return {
            tree: each for known in [*self._roster.build_seconds.values()] for tree, each in known.items()
        }

    def close(self) -> None:
        vars(self).pop("_roster", None)
        self._resources.close()

    # Asks.

    def in_parallel(self, jobs: Sequence[Callable[[], Result]], *, in_line: bool = False) -> Iterator[Result]:
        """Where a pair needs both commits built, each worker reads a stretch, so that it has both."""
        if not jobs:
            return
        workers, settings = self._roster.workers, self._workshop.settings
        cores = [worker for worker, member in workers.items() for _ in range(member.cores)]
        if not (in_line and settings.chooser.build and not settings.uses_opencl):
            with self._threads(len(cores)) as [threads]:
                yield from map(result_of, [threads.submit(job) for job in jobs])
            return

        def on(worker: str, job: Callable[[], Result]) -> Result:
            self._here.worker = worker
            return job()

        with self._threads(*(member.cores for member in workers.values())) as each:
            own = dict(zip(workers, each, strict=True))
            places = (cores[at * len(cores) // len(jobs)] for at in range(len(jobs)))
            yield from map(
                result_of, [own[w].submit(on, w, job) for w, job in zip(places, jobs, strict=True)]
            )

    @contextmanager
    def _threads(self, *sizes: int) -> Iterator[list[ThreadPoolExecutor]]:
        """If one of their jobs fails or the user interrupts, the others end."""
        pools = [*map(ThreadPoolExecutor, sizes)]
        try:
            yield pools
        except BaseException:
            self._roster.is_stopped = True
            raise
        finally:
            for pool in pools:
                pool.shutdown(cancel_futures=True)
            self._roster.is_stopped = False

    def ask(self, piece: Ask[Result]) -> Result:
        """A failure counts once a second worker has it too: the first may be ending, or short of memory."""
        with self._waiting():
            done = self._ask(piece)
            if (failure := _failure_in(piece, done)) and self.workers > 1:
                first, done = self._roster.members[done.worker].card, self._ask(piece, not_on=done.worker)
                if not _failure_in(piece, done):
                    self._progress.note(f"Another worker did what failed on {first}: {failure}")
        if isinstance(done.outcome, Exception):
            raise done.outcome
        result: Result = done.outcome
        return result

    def _ask(self, piece: Ask[Any], not_on: str | None = None) -> Done:
        roster = self._roster

        def candidates() -> list[str]:
            able = [worker for worker in roster.workers if worker != not_on] or [*roster.workers]
            holders = [worker for worker in able if piece.tree in roster.build_seconds.get(worker, ())]
            return [worker for worker in holders or able if worker == self._here.worker] or holders or able

        self._begin_to_compare_toolchains(piece)
        while True:
            done = roster.send(("ask", (piece,)), candidates)
            self._compare_toolchains()
            if done and done.worker not in self._dissenters:
                return done

    def _begin_to_compare_toolchains(self, piece: Ask[Any]) -> None:
        """Replies of two workers are compared, so all must give the same for the working tree."""
        if not isinstance(piece, ReadCommit) or self._toolchains:
            return
        with self._comparing:
            version = self._workshop.clone.versions_of(WORKING_TREE)[0]
            if not self._toolchains:
                needed = version.content and self.workers > 1
                order = "ask", (replace(piece, version=version),)
                self._toolchains = self._roster.on_each(order) if needed else dict

    def _compare_toolchains(self) -> None:
        with self._comparing:
            if self._toolchains and not self._has_compared:
                readings = {w: each for w, each in self._toolchains().items() if isinstance(each, Reading)}
                self._dissenters, self._has_compared = dissenters(readings), True
                self._roster.leave_out(self._dissenters)

    # Measurements.

    def on_cards(self, shifts: Sequence[Shift]) -> None:
        for shift in shifts:
            self._home.meet(shift.kernels)
        with self._threads(_SHIFTS_PER_CARD * self.cards) as [threads]:
            for ended in _as_they_fail([threads.submit(self._work, shift) for shift in shifts]):
                ended.result()

    def _work(self, shift: Shift) -> None:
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

    def _take_a_card(self) -> None:
        since = time.monotonic()
        while not (worker := self._free_card(self._here.trees or [], time.monotonic() - since)):
            self._baton.wait(_WAKE_SECONDS)
        self._here.worker = worker
        self._taken.add(worker)

    def _free_card(self, trees: list[str], waited: float) -> str | None:
        """A shift waits for a card with more of its trees, but no longer than it takes to build them."""
        timers, at_hand = self._timers, self._roster.build_seconds
        if not (free := {*timers} - self._taken):
            return None
        lacking = {
            worker: [tree for tree in trees if tree not in at_hand.get(worker, ())] for worker in timers
        }
        # Of two that have one side each, the newer side's takes the pair, so that neighbours do not collide.
        # Among equals it is chance, since other commands choose too.
        best = min(free, key=lambda w: (len(lacking[w]), lacking[w][-1:] == trees[-1:], random.random()))
        if len(lacking[best]) == min(map(len, lacking.values())):
            return best
        seconds = self._build_seconds()
        return best if waited >= sum(seconds.get(tree, 0) for tree in lacking[best]) else None

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """Lets other shifts go on."""
        is_shift = self._here.trees is not None
        if is_shift:
            self._baton.release()
        try:
            yield
        finally:
            if is_shift:
                self._baton.acquire()

    def measure(self, piece: Measure[Result], budget: Budget, progress: Progress) -> Iterator[Result]:
        home, here = self._home, self._here

        def own_card() -> list[str]:
            if here.worker not in self._roster.workers:
                with self._baton:
                    self._take_a_card()
            return [here.worker or ""]

        with self._waiting(), home.ticket_for(budget) as ticket:
            order = "measure", (piece, self._cache, ticket)
            done = self._roster.send(
                order, own_card, alone=True, give_up=lambda: budget.spent and ticket not in home.begun
            )
        if done and isinstance(done.outcome, Exception):
            raise done.outcome
        return iter(done.outcome if done else ())


def _failure_in(piece: Ask[Any], done: Done) -> str | None:
    if isinstance(done.outcome, Exception):
        return str(done.outcome) if isinstance(done.outcome, CommandFailure | OpError) else None
    return piece.failure_in(done.outcome)


def _as_they_fail(futures: Sequence[Future[None]]) -> Iterator[Future[None]]:
    """All of them in the end, and one that has failed at once."""
    while futures:
        done, left = wait(futures, _WAKE_SECONDS, FIRST_EXCEPTION)
        yield from done
        futures = [*left]
