"""The `Crew` of a cluster. Dask queues and carries the pieces; tilewatch says which workers may take each."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tilewatch.analysis.wording import counted
from tilewatch.cluster.asking import Asking
from tilewatch.cluster.home import Home
from tilewatch.cluster.link import Link, Member
from tilewatch.cluster.pool import Pool, form_pool
from tilewatch.cluster.roster import WAKE_SECONDS, Roster
from tilewatch.cluster.shifts import Place, Shifts
from tilewatch.crew.asks import Ask
from tilewatch.crew.crew import BatchLimits, Result, Shift
from tilewatch.crew.measures import Measure
from tilewatch.crew.workshop import Supplies, Workshop
from tilewatch.history.trees import SLOW_SECONDS
from tilewatch.model.errors import TilewatchError
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import Cache
from tilewatch.model.progress import Budget, Progress, result_of

# All of a piece's results come at its end, so this is the most that a lost worker or Ctrl-C costs.
_MOST_ITEMS_PER_BATCH = 32
# Shifts that wait for the card which has their trees must not hold up those that could begin.
_MOST_WAITING_SHIFTS = 256


class _Connected(NamedTuple):
    roster: Roster
    pool: Pool
    asking: Asking
    shifts: Shifts


class ClusterCrew:
    """It connects when it is first needed. `workshop` is the project's own, and stays idle."""

    def __init__(self, address: str, workshop: Workshop, supplies: Supplies, progress: Progress) -> None:
        self._address, self._workshop, self._supplies, self._progress = address, workshop, supplies, progress
        self._home, self._resources, self._here = Home(workshop, supplies), ExitStack(), Place()
        self._cache: Cache = "cold"
        self._connected: _Connected | TilewatchError | None = None

    @property
    def _cluster(self) -> _Connected:
        """A failure stays, since a caller may take it for that of a suite or an op, and go on."""
        if not self._connected:
            try:
                self._connected = self._connect()
            except TilewatchError as error:
                self._connected = error
        if isinstance(self._connected, TilewatchError):
            raise self._connected
        return self._connected

    def _connect(self) -> _Connected:
        link = Link(self._address, self._home.answer)
        self._resources.callback(link.close)
        roster = Roster(link, self._home.codec, self._progress)
        pool = form_pool(roster, self._workshop, self._supplies.devices_on_record())
        self._progress.note(
            f"Working with {counted(len(roster.workers), 'worker')} on {pool.offer.device.name}."
        )
        asking = Asking(roster, self._workshop.clone, self._progress)
        return _Connected(roster, pool, asking, Shifts(roster, self._here, self._timers))

    def _workers(self) -> Mapping[str, Member]:
        self._cluster.roster.check()
        return self._cluster.roster.workers

    def _timers(self) -> list[str]:
        return [*self._workers()][: 1 if self._cluster.pool.offer.is_shared else None]

    def select_device(self) -> DeviceInfo:
        return self._cluster.pool.offer.device

    def devices(self) -> list[DeviceInfo]:
        return self._cluster.pool.devices

    @contextmanager
    def holding(self, device: DeviceInfo, cache: Cache) -> Iterator[None]:
        self._cache = cache
        yield

    def admit(self, device: DeviceInfo) -> None:
        """Each worker has tried its own card before it offered it."""

    @property
    def obeys_cold(self) -> bool:
        return self._cluster.pool.offer.obeys_cold

    @property
    def workers(self) -> int:
        return len(self._workers())

    @property
    def cards(self) -> int:
        return len(self._timers())

    @property
    def compilers(self) -> int:
        return self._cluster.pool.offer.compilers

    @property
    def card(self) -> str:
        return self._cluster.roster.members[self._here.worker].card if self._here.worker else ""

    def batch_limits(self, items: int) -> BatchLimits:
        """A batch of several slow trees would have one card build what others have at hand."""
        is_slow = (
            self.cards > 1 and max(self._cluster.roster.seconds_by_tree().values(), default=0) > SLOW_SECONDS
        )
        share = max(1, min(math.ceil(items / self.cards), _MOST_ITEMS_PER_BATCH))
        return BatchLimits(0 if is_slow else self._cluster.pool.offer.trees_per_batch, share)

    def in_parallel(self, jobs: Sequence[Callable[[], Result]], *, in_line: bool = False) -> Iterator[Result]:
        """Where a pair needs both commits built, each worker reads a stretch, so that it has both."""
        workers, settings = self._workers(), self._workshop.settings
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
            placed = ((cores[at * len(cores) // len(jobs)], job) for at, job in enumerate(jobs))
            yield from map(result_of, [own[worker].submit(on, worker, job) for worker, job in placed])

    def ask(self, piece: Ask[Result]) -> Result:
        with self._cluster.shifts.waiting():
            return self._cluster.asking.ask(piece, self._here.worker)

    def on_cards(self, shifts: Sequence[Shift]) -> None:
        for shift in shifts:
            self._home.meet(shift.kernels)
        with self._threads(self.cards + _MOST_WAITING_SHIFTS) as [threads]:
            left = {threads.submit(self._cluster.shifts.work, shift) for shift in shifts}
            while left:
                ended, left = wait(left, WAKE_SECONDS, FIRST_EXCEPTION)
                for each in ended:
                    each.result()

    def measure(self, piece: Measure[Result], budget: Budget, progress: Progress) -> Iterator[Result]:
        roster, shifts, home = self._cluster.roster, self._cluster.shifts, self._home
        with shifts.waiting(), home.ticket_for(budget) as ticket:
            done = roster.send(
                ("measure", (piece, self._cache, ticket)),
                shifts.own_card,
                alone=True,
                give_up=lambda: budget.spent and ticket not in home.begun,
            )
        return iter(done.result() if done else ())

    @contextmanager
    def _threads(self, *sizes: int) -> Iterator[list[ThreadPoolExecutor]]:
        """If one of their jobs fails or the user interrupts, the others end."""
        roster, pools = self._cluster.roster, [*map(ThreadPoolExecutor, sizes)]
        try:
            yield pools
        except BaseException:
            roster.is_stopped = True
            raise
        finally:
            for pool in pools:
                pool.shutdown(cancel_futures=True)
            roster.is_stopped = False

    def close(self) -> None:
        self._connected = None
        self._resources.close()
