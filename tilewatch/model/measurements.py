"""What was measured on a device. Layers and programs appear as their keys, times in seconds."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import Literal, NamedTuple

from tilewatch.model.files import digest
from tilewatch.model.hardware import DeviceInfo

# Starts the reason of such a fault.
WRONG_OUTPUT = "wrong output"
# Where a timed use finds its weights: in memory, as in a network, or in the caches.
Cache = Literal["cold", "warm"]
# Each autotuned kernel of a call, and the candidate that one process picked for it.
Picks = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Testbed:
    """A machine, device, driver and version of the harness. Times of two testbeds are never compared."""

    machine: str
    device: DeviceInfo
    kernels: str  # the version of the kernels and the timer, which includes `cache`
    named_by_host: bool = False
    cache: Cache = "warm"
    runner_stays_warm: bool = False  # the settings asked for cold weights, and the runner cannot give them
    times_calls: bool = False  # a team's Python calls, for which cold means emptied caches

    @cached_property
    def id(self) -> str:
        device = self.device
        return digest(self.machine, device.label, device.driver, device.compute_units, self.kernels)

    @property
    def device_label(self) -> str:
        return f"{self.device.label} @ {self.machine}"


@dataclass(frozen=True, slots=True)
class Timing:
    """One kernel by itself."""

    testbed: str
    run: str
    at: float
    layer: str
    program: str
    samples: tuple[float, ...]
    run_number: int = 0  # of the device's last run; unlike `at`, it never goes back
    variant: str | None = None  # the layer's, which its key leaves out. None in earlier releases
    card: str = ""  # which of a cluster's identical cards; empty without a cluster

    @property
    def seconds(self) -> float:
        return median(self.samples)


@dataclass(frozen=True, slots=True)
class Fault:
    """One failure of a kernel. `Evidence` decides whether it counts against that kernel."""

    testbed: str
    at: float
    layer: str
    program: str
    reason: str
    beyond_device: bool
    run_number: int = 0
    by_nightly: bool = True
    variant: str | None = None  # as in `Timing`
    card: str = ""

    @property
    def wrong_output(self) -> bool:
        return self.reason.startswith(WRONG_OUTPUT)


class Spread(NamedTuple):
    """How much the log of a time ratio varies between processes."""

    deviation: float
    weight: int  # as many degrees of freedom as it is worth


@dataclass(frozen=True, slots=True)
class PairedRun:
    """Pairs of two kernels, all taken in one process."""

    testbed: str
    at: float
    layer: str
    before: str
    after: str
    alpha: float  # the error rate that this comparison was allowed
    pairs: tuple[tuple[float, float], ...]
    run_number: int = 0
    sampling_version: int = 1  # 1 if the first release took them. All are judged alike
    on_cpu: bool = False
    loads: int = 1  # of both kernels; each gave an equal part of the pairs
    usual_spread: Spread | None = None  # of the device's other comparisons at the time
    variant: str | None = None  # as in `Timing`
    picks: tuple[Picks, Picks] = ((), ())  # before and after
    card: str = ""

    def swapped(self) -> "PairedRun":
        pairs = tuple((after, before) for before, after in self.pairs)
        return replace(self, before=self.after, after=self.before, pairs=pairs, picks=self.picks[::-1])


class Setup(NamedTuple):
    """What loading a kernel shows, besides its time."""

    load_seconds: float | None = None  # to compile it, or for a runner to load it. None if not known
    launch_seconds: float | None = None  # what the timer reads for as many empty launches as one use has
    wall_clock: bool = False  # a runner times it, and does not say that it uses the device's clock
    stays_warm: bool = False  # its runner ignores `cold`, so whatever it is paired with stays warm too
    picks: Picks = ()  # in the process that loaded it


@dataclass(frozen=True, slots=True)
class Loading:
    """A later one for the same kernel and testbed replaces it."""

    testbed: str
    at: float
    layer: str
    program: str
    setup: Setup
    variant: str | None = None  # as in `Timing`


@dataclass(frozen=True, slots=True)
class Blame:
    """How much of a slowdown goes away when these fields alone are put back: 1 is all of it."""

    fields: tuple[str, ...]
    share: float


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a changed field has no share of its own."""

    field: str
    reason: str


@dataclass(frozen=True, slots=True)
class Cause:
    testbed: str
    at: float
    layer: str
    before: str
    after: str
    blames: tuple[Blame, ...]  # most to blame first
    variant: str | None = None  # as in `Timing`
    refusals: tuple[Refusal, ...] = ()
    searched: bool = False  # for the fewest guilty fields, to the end; or else each field was only tried once


@dataclass(frozen=True, slots=True)
class Trial:
    """A candidate that the tuner tried; `seconds` is None if it did not run correctly."""

    testbed: str
    at: float
    layer: str
    program: str
    seconds: float | None
    reason: str = ""
    variant: str | None = None  # as in `Timing`
    card: str = ""


@dataclass(frozen=True, slots=True)
class Best:
    """The fastest program known for a layer within a target's limits."""

    testbed: str
    at: float
    layer: str
    target: str
    program: str
    variant: str | None = None  # as in `Timing`
    chosen: str = ""  # the program that the search started from. Empty in earlier releases
