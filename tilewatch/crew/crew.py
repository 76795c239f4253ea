"""Who does a command's pieces of work: this machine, or the workers of a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, Protocol, TypeVar

from tilewatch.analysis.statistics import FEWEST_PROCESSES
from tilewatch.crew.asks import Ask
from tilewatch.crew.measures import Kernels, Measure
from tilewatch.crew.workshop import Workshop
from tilewatch.device.lock import device_lock
from tilewatch.device.precompile import most_compilers
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import Cache
from tilewatch.model.progress import Budget, Progress

Result = TypeVar("Result")


class Shift(NamedTuple):
    """Work that has one card to itself, for all the pieces that it hands to `Crew.measure`."""

    work: Callable[[], None]
    kernels: Kernels = ()  # as far as they are known


class BatchLimits(NamedTuple):
    """Of the work for one shift."""

    trees: int
    items: int | None = None


class Crew(Protocol):
    """Commands decide and record. All that builds a commit or uses the device goes through here."""

    def select_device(self) -> DeviceInfo: ...

    def devices(self) -> list[DeviceInfo]: ...

    def holding(self, device: DeviceInfo, cache: Cache) -> AbstractContextManager[None]:
        """Within the block, it can measure."""

    def admit(self, device: DeviceInfo) -> None:
        """Refuses a device whose times could not be trusted."""

    @property
    def obeys_cold(self) -> bool:
        """Whether the runner can give weights from memory."""

    @property
    def workers(self) -> int: ...

    @property
    def cards(self) -> int:
        """How many shifts go on at once."""

    @property
    def compilers(self) -> int:
        """How many kernels are compiled at once for one card."""

    @property
    def card(self) -> str:
        """The name of the one that gave this shift's last result. Empty for the machine's own."""

    def batch_limits(self, items: int) -> BatchLimits:
        """For work of that size."""

    def in_parallel(self, jobs: Sequence[Callable[[], Result]], *, in_line: bool = False) -> Iterator[Result]:
        """Runs jobs that `ask` in threads. Those that are `in_line` read commits in the order of history."""

    def ask(self, piece: Ask[Result]) -> Result: ...

    def on_cards(self, shifts: Sequence[Shift]) -> None:
        """Their own code never runs at the same time, so they may all record."""

    def measure(self, piece: Measure[Result], budget: Budget, progress: Progress) -> Iterator[Result]:
        """On the card of the shift that calls it."""

    def close(self) -> None: ...


def batch_limits_of(workshop: Workshop) -> BatchLimits:
    """So few trees that the processes for a verdict fit at once."""
    return BatchLimits((workshop.worker.most_processes or 0) // FEWEST_PROCESSES)


class LocalCrew:
    workers = cards = 1
    card = ""

    def __init__(self, workshop: Workshop) -> None:
        self._workshop, self._runner = workshop, workshop.runner

    def select_device(self) -> DeviceInfo:
        return self._runner.select_device(self._workshop.device_selector)

    def devices(self) -> list[DeviceInfo]:
        return self._runner.devices()

    @contextmanager
    def holding(self, device: DeviceInfo, cache: Cache) -> Iterator[None]:
        with device_lock(device), self._workshop.holding(device, cache):
            yield

    def admit(self, device: DeviceInfo) -> None:
        self._runner.admit(device)

    @property
    def obeys_cold(self) -> bool:
        return self._runner.obeys_cold

    @property
    def compilers(self) -> int:
        return most_compilers(self._workshop.worker.device)

    def batch_limits(self, items: int) -> BatchLimits:
        return batch_limits_of(self._workshop)

    def in_parallel(self, jobs: Sequence[Callable[[], Result]], *, in_line: bool = False) -> Iterator[Result]:
        return self._workshop.trees.in_parallel(jobs)

    def ask(self, piece: Ask[Result]) -> Result:
        return piece.do(self._workshop)

    def on_cards(self, shifts: Sequence[Shift]) -> None:
        for shift in shifts:
            shift.work()

    def measure(self, piece: Measure[Result], budget: Budget, progress: Progress) -> Iterator[Result]:
        return piece.do(self._workshop, budget, progress)

    def close(self) -> None:
        """Its workshop is the project's own."""
