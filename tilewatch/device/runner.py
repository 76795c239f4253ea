"""What every runner provides. Operands, references, the order of turns and verdicts are not its business."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tilewatch.device.child import Failure
from tilewatch.device.faults import DeviceError
from tilewatch.device.jobs import Job
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import Cache, Setup
from tilewatch.programs import Program
from tilewatch.workloads.layer import Layer

if TYPE_CHECKING:
    from tilewatch.workloads.problem import Operands, Outputs


QuestionKey = tuple[str, ...]


class Task(NamedTuple):
    """Jobs that will be timed together."""

    jobs: Sequence[Job]
    question: QuestionKey | None  # if they are pairs for one, which no process may give twice


class Capacity(NamedTuple):
    """For a backend that runs programs in processes of its own."""

    processes: int  # that may be alive at once
    starts: int  # that take no longer side by side than one does


class Process(Protocol):
    """Where a backend runs. Calls raise `Failure`, after which it is good only for `close`."""

    def call(self, method: str, *arguments: object, limit: float | None) -> Any: ...

    def kill(self) -> None: ...

    def close(self) -> None: ...


class Runner(Protocol):
    """The part in tilewatch's own process. Methods raise `DeviceError` if the device cannot be used."""

    def devices(self) -> list[DeviceInfo]: ...

    def select_device(self, selector: str | None) -> DeviceInfo:
        """The one that `--device` names, or else the default."""

    def recall_device(self, selector: str | None) -> DeviceInfo:
        """Like `select_device`, but it may answer from memory. Never for measuring."""

    def admit(self, device: DeviceInfo) -> None:
        """Before measuring: refuses a device whose times could not be trusted."""

    def check_device_works(self, device: DeviceInfo) -> None:
        """Tells a device that cannot run anything from a program that is broken."""

    def add_control(self, layer: Layer, program: Program) -> None:
        """Notes a program that has run correctly on this device."""

    def controls(self, failed: Job, device: DeviceInfo) -> Iterator[Job] | None:
        """Other programs, of which one must work for `failed` to be blamed. None if none is needed."""

    def unusable_device(self, device: DeviceInfo, failure: Failure) -> DeviceError:
        """The error, with its fix, for a backend that does not start."""

    def job(self, layer: Layer, program: Program, device: DeviceInfo) -> Job:
        """All that the backend needs to load a program. Raises `BeyondDevice`."""

    def new_process(self, cache: Path | None = None) -> Process:
        """With `cache`, it keeps compiled kernels there instead of in the usual place."""

    @property
    def loads_vary(self) -> bool:
        """Whether a program may settle at another speed each time that it is loaded."""

    @property
    def capacity(self) -> Capacity | None:
        """None if programs run in the worker's own process."""

    @property
    def obeys_cold(self) -> bool:
        """Whether it can give weights from memory."""

    @property
    def backend(self) -> str:
        """The "module:name" of its `Backend`, which a worker process constructs from the device."""


class Backend(Protocol):
    """The part in a worker process, which may crash. Methods raise `Failure`."""

    def open(self, layer: Layer, operands: "Operands") -> "OpenLayer": ...

    def prepare(self, tasks: Sequence[Task], rounds: int, capacity: Capacity) -> Iterator[int]:
        """Readies processes for the next round of these tasks, and for the likely `rounds` if any must start.

        It yields how many are still to wait for. Once it ends, none is starting or ending.
        """

    def check_connection(self) -> None:
        """After a failure on a remote device: raises unless the device still answers in the same session."""

    def compile(self, job: Job) -> float | None:
        """Does now, and caches, what would make a later `load` slow. Returns the seconds that this took."""


class FirstUse(NamedTuple):
    outputs: "Outputs"  # in the layer's own layout
    seconds: float | None  # roughly, if it was timed
    setup: Setup


class OpenLayer(Protocol):
    """A layer's operands on the device, and the programs that were loaded for it, by their keys."""

    @property
    def bytes(self) -> int:
        """Held on the device."""

    @property
    def most_turns(self) -> int:
        """How often, within one sample, it is worth changing between two programs."""

    def holds(self, program: str) -> bool:
        """False if it was never loaded, or has been let go."""

    def load(self, job: Job) -> FirstUse:
        """Runs the program once, on poisoned outputs."""

    def time(self, uses: Sequence[str], cache: Cache) -> list[float]:
        """Runs these programs in this order. Returns the seconds of each use."""

    def later_outputs(self, program: str, other: Callable[[], "Operands | None"]) -> Iterator["Outputs"]:
        """Of up to two more uses, as far as it can: on poisoned outputs, and then on any `other` inputs."""

    def drop(self, program: str) -> None: ...
