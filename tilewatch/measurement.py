"""What was measured on a device. Layers and configs appear as their keys, times in seconds."""

from dataclasses import dataclass
from functools import cached_property
from statistics import median

from tilewatch.files import digest
from tilewatch.hardware import DeviceInfo


@dataclass(frozen=True)
class Rig:
    """Everything but the config that decides a kernel's time. Figures never cross from one rig to another."""

    machine: str
    device: DeviceInfo
    kernels: str  # digest of the kernels and the timer
    named_by_host: bool = False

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

    rig: str
    run: str
    at: float
    layer: str
    config: str
    samples: tuple[float, ...]

    @property
    def seconds(self) -> float:
        return median(self.samples)


@dataclass(frozen=True, slots=True)
class Fault:
    """A kernel that is broken, or that this device cannot run."""

    rig: str
    at: float
    layer: str
    config: str
    reason: str
    beyond_device: bool


@dataclass(frozen=True, slots=True)
class Round:
    """Pairs of two kernels, all taken in one process."""

    rig: str
    at: float
    layer: str
    before: str
    after: str
    alpha: float  # the error rate that this comparison was allowed
    pairs: tuple[tuple[float, float], ...]

    def swapped(self) -> "Round":
        pairs = tuple((after, before) for before, after in self.pairs)
        return Round(self.rig, self.at, self.layer, self.after, self.before, self.alpha, pairs)


@dataclass(frozen=True, slots=True)
class Blame:
    """How much of a slowdown goes away when these fields alone are put back: 1 is all of it."""

    fields: tuple[str, ...]
    share: float


@dataclass(frozen=True, slots=True)
class Cause:
    rig: str
    at: float
    layer: str
    before: str
    after: str
    blames: tuple[Blame, ...]  # most to blame first


@dataclass(frozen=True, slots=True)
class Trial:
    """A candidate that the tuner tried; `seconds` is None if it did not run correctly."""

    rig: str
    at: float
    layer: str
    config: str
    seconds: float | None
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Best:
    """The fastest config known for a layer within a target's limits."""

    rig: str
    at: float
    layer: str
    target: str
    config: str
