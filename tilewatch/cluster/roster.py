"""The workers that take part in one command. A piece that one of them loses is given to another."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from threading import Lock
from typing import Any, NamedTuple, TypeVar

from tilewatch.analysis.wording import counted
from tilewatch.cluster.link import SECONDS_BETWEEN_LOOKS, Link, Member
from tilewatch.cluster.parcels import Codec, code_version
from tilewatch.device.faults import DeviceError
from tilewatch.model.errors import describe_system_error
from tilewatch.model.progress import Progress
from tilewatch.model.text import in_brief

_SECONDS_FOR_A_FIRST_WORKER = 4
WAKE_SECONDS = 0.1
_MOST_NAMED = 4
_LOST = "it died or was cut off"
# Of one order, beyond one for each worker that is left out.
_MOST_FAILURES_OF_DASK = 3

Order = tuple[str, tuple[object, ...]]  # a method of `Site`, and its arguments
_Key = TypeVar("_Key", bound=Hashable)


class Done(NamedTuple):
    worker: str
    outcome: Any  # what the order gave, or raised

    def result(self) -> Any:
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


class Roster:
    """Workers go by their addresses. Methods raise `TilewatchError` once all, or the scheduler, are lost."""

    def __init__(self, link: Link, codec: Codec, progress: Progress) -> None:
        self._link, self._codec, self._progress = link, codec, progress
        self.build_seconds: dict[str, dict[str, float]] = {}  # of the trees that each has at hand
        self.is_stopped = False
        self._reasons: dict[str, str] = {}  # by card, for those that were left out
        self._changing = Lock()
        deadline = time.monotonic() + _SECONDS_FOR_A_FIRST_WORKER
        while not link.members and time.monotonic() < deadline:
            time.sleep(1)  # long enough that those who were started together are seen together
        self.members = dict(sorted(link.members.items(), key=lambda item: item[1].card))
        self.workers: Mapping[str, Member] = self.members  # those that are left
        self.leave_out(
            {
                worker: f"it has tilewatch {member.version}, and this is {code_version()}"
                for worker, member in self.members.items()
                if member.version != code_version()
            }
        )

    def seconds_by_tree(self) -> dict[str, float]:
        """What each took to build, on some worker that has it at hand."""
        return {tree: seconds for own in [*self.build_seconds.values()] for tree, seconds in own.items()}

    def leave_out(self, reasons: Mapping[str, str]) -> None:
        with self._changing:
            cards = {
                self.members[worker].card: why for worker, why in reasons.items() if worker in self.workers
            }
            self._reasons |= cards
            self.workers = {worker: each for worker, each in self.workers.items() if worker not in reasons}
        for worker in reasons:
            self._link.dismiss(worker)
        if not self.workers:
            raise self._nobody()
        for sentence in _sentences(cards):
            self._progress.note(f"Left out {sentence}")

    def _nobody(self) -> DeviceError:
        if self._reasons:
            return DeviceError(
                f"no worker can go on, so no commit is blamed. {' '.join(_sentences(self._reasons))} "
                "Once one can, the next run goes on from here."
            )
        others = f", but {counted(self._link.strangers, 'plain Dask worker')}" if self._link.strangers else ""
        return DeviceError(
            f"{self._link.name} has no tilewatch worker{others}. Run `tilewatch worker {self._link.name}` on "
            "each machine with a card, or pass --cluster none."
        )

    def check(self) -> None:
        if self.is_stopped:
            raise CancelledError
        if self._link.failure:
            raise self._link.failure
        if gone := self.workers.keys() - self._link.members.keys():
            # A scheduler that is shutting down sends its workers away first.
            time.sleep(SECONDS_BETWEEN_LOOKS * 2 if gone == self.workers.keys() else 0)
            if self._link.failure:
                raise self._link.failure
            self.leave_out(dict.fromkeys(gone, _LOST))
        if not self.workers:
            raise self._nobody()

    def open_sites(self) -> None:
        for worker, opening in [(worker, self._link.open_site(worker)) for worker in self.workers]:
            if self._has_come(opening, [worker]) and (opening.cancelled() or opening.exception()):
                self.leave_out({worker: f"the scheduler cannot reach it at {worker}"})

    def on_each(self, order: Order) -> Callable[[], dict[str, Any]]:
        """Sends it now. The function waits for the outcomes of the workers that are not lost meanwhile."""
        parcel = self._codec.dumps(order)
        sent = {worker: self._link.submit(parcel, [worker], alone=False) for worker in self.workers}

        def outcomes() -> dict[str, Any]:
            found = {}
            for worker, future in sent.items():
                done = self._unpacked(future) if self._has_come(future, [worker]) else None
                found[worker] = done.outcome if done else DeviceError(_LOST)
            self.check()
            self.leave_out({worker: why for worker, each in found.items() if (why := _own_fault(each))})
            return {worker: outcome for worker, outcome in found.items() if worker in self.workers}

        return outcomes

    def send(
        self,
        order: Order,
        candidates: Callable[[], Sequence[str]],
        *,
        alone: bool = False,
        give_up: Callable[[], bool] = lambda: False,
    ) -> Done | None:
        """Until one of the `candidates` has carried it out. None if it is given up."""
        parcel, failures = self._codec.dumps(order), 0
        while not give_up():
            self.check()
            future = self._link.submit(parcel, workers := candidates(), alone=alone)
            if not self._has_come(future, workers, give_up):
                continue
            if done := self._unpacked(future):
                if why := _own_fault(done.outcome):
                    self.leave_out({done.worker: why})
                if done.worker in self.workers:
                    return done
                continue
            failures += 1
            if failures > len(self.members) - len(self.workers) + _MOST_FAILURES_OF_DASK:
                cause = "it was cancelled" if future.cancelled() else repr(future.exception())
                raise DeviceError(f"Dask does not run a task at {self._link.name}: {cause}. See its log.")
            time.sleep(SECONDS_BETWEEN_LOOKS)  # until the link has seen what is lost
        return None

    def _has_come(
        self, future: Future[Any], workers: Collection[str], give_up: Callable[[], bool] = lambda: False
    ) -> bool:
        try:
            while not future.done():
                self.check()
                if self.workers.keys().isdisjoint(workers) or give_up():
                    return False
                wait([future], WAKE_SECONDS)
            return True
        finally:
            with suppress(RuntimeError):  # the link is closed
                future.cancel()

    def _unpacked(self, future: Future[tuple[str, bytes | None]]) -> Done | None:
        """None if Dask has failed."""
        if future.cancelled() or future.exception():
            return None
        worker, reply = future.result()
        outcome = self._codec.loads(reply) if reply else DeviceError(_LOST)
        if not isinstance(outcome, Exception):
            outcome, self.build_seconds[worker] = outcome
        return Done(worker, outcome)


def _own_fault(outcome: object) -> str | None:
    """Why its worker is of no more use."""
    if isinstance(outcome, OSError):
        return describe_system_error(outcome)
    return str(outcome) if isinstance(outcome, DeviceError) else None


def grouped(keys: Mapping[str, _Key]) -> dict[_Key, list[str]]:
    groups = defaultdict(list)
    for name, key in keys.items():
        groups[key].append(name)
    return groups


def _sentences(reasons: Mapping[str, str]) -> list[str]:
    return [f"{in_brief(cards, _MOST_NAMED)}: {why.rstrip('.')}." for why, cards in grouped(reasons).items()]
