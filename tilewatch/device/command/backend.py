"""Loads and times programs through the runner of each one's own commit. Runs in a child process."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tilewatch.device.child import Refused
from tilewatch.device.command.connection import Connection, Launcher
from tilewatch.device.jobs import Job
from tilewatch.device.runner import FirstUse
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import Cache, Setup
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.operands import Array, Operands, poisoned_output

_KEPT_PROCESSES = 6
_MOST_SECONDS = 86400


@dataclass(frozen=True)
class RunnerPlan:
    launcher: Launcher
    time_limit: float  # for one request
    tip_features: frozenset[str]  # those of the working tree's runner


class Description(NamedTuple):
    device: dict[str, str]
    features: frozenset[str]


def _features(connection: Connection, reply: dict[str, Any]) -> frozenset[str]:
    named = reply.get("features", [])
    if not isinstance(named, list) or not all(isinstance(name, str) for name in named):
        raise connection.failure("describe", 'must give `features` as a list, such as ["cold", "check"]')
    return frozenset(named)


class Describer:
    def __init__(self, plan: RunnerPlan) -> None:
        self._plan = plan

    def describe(self) -> Description:
        with closing(Connection(self._plan.launcher, self._plan.time_limit)) as connection:
            reply = connection.ask("describe", {})
            device, features = reply.get("device"), _features(connection, reply)
            fields = (
                {key: device.get(key) for key in ("name", "kind", "driver")}
                if isinstance(device, dict)
                else {}
            )
            if fields.get("kind") not in ("cpu", "gpu") or not all(
                isinstance(v, str) and v for v in fields.values()
            ):
                shape = '{"device": {"name": "...", "kind": "cpu" or "gpu", "driver": "..."}}'
                raise connection.failure("describe", f"must reply {shape}")
        cleaned = {
            key: " ".join(str(text).encode(errors="replace").decode().split())[:200]
            for key, text in fields.items()
        }
        return Description(cleaned, features)


class CommandBackend:
    def __init__(self, device: DeviceInfo) -> None:
        self._connections: dict[Path, Connection] = {}  # by tree, least recently used first
        self.ids = count(1)
        self._features: WeakKeyDictionary[Connection, frozenset[str]] = WeakKeyDictionary()

    def open(self, layer: Layer, operands: Operands) -> "RunnerLayer":
        return RunnerLayer(self, layer, operands)

    def check_connection(self) -> None:
        """Other programs serve as controls instead."""

    def compile(self, job: Job) -> None:
        """A runner compiles as it loads."""

    def connect(self, plan: RunnerPlan) -> Connection:
        connection = self._connections.pop(plan.launcher.tree, None)
        if not connection and len(self._connections) >= _KEPT_PROCESSES:
            self._connections.pop(next(iter(self._connections))).close()
        connection = self._connections[plan.launcher.tree] = connection or Connection(
            plan.launcher, plan.time_limit
        )
        connection.time_limit = plan.time_limit
        return connection

    def features(self, connection: Connection, plan: RunnerPlan) -> frozenset[str]:
        """Each commit's runner has its own. None is asked while the working tree's announces none."""
        if connection not in self._features:
            reply = connection.ask("describe", {}) if plan.tip_features else {}
            self._features[connection] = _features(connection, reply)
        return self._features[connection]

    def is_open(self, connection: Connection) -> bool:
        return connection in self._connections.values()


class _Loaded(NamedTuple):
    plan: RunnerPlan
    connection: Connection
    number: int
    features: frozenset[str]


class RunnerLayer:
    # Each turn is a request, and wakes another process.
    most_turns = 1

    def __init__(self, backend: CommandBackend, layer: Layer, operands: Operands) -> None:
        self._backend, self._layer, self._operands = backend, layer, operands
        self._expected = poisoned_output(layer)
        self._loaded: dict[str, _Loaded] = {}

    @property
    def bytes(self) -> int:
        """A guess: each program may hold its own operands and output."""
        return len(self._loaded) * (
            self._operands.input.nbytes + self._operands.weights.nbytes + self._expected.nbytes
        )

    def holds(self, program: str) -> bool:
        if program not in self._loaded or not self._backend.is_open(self._loaded[program].connection):
            return False
        return bool(self._backend.connect(self._loaded[program].plan))  # it is about to be used

    def load(self, job: Job) -> FirstUse:
        connection, number = self._backend.connect(job.plan), next(self._backend.ids)
        connection.send_tree()
        features = self._backend.features(connection, job.plan)
        with _files(job.plan, "input", "weights", "output") as files:
            for name in ("input", "weights"):
                np.save(files[name], getattr(self._operands, name))
                connection.send(files[name])
            request = {"id": number, "layer": self._layer.to_json(), "program": job.program.definition}
            request |= {name: connection.path_for(file) for name, file in files.items()}
            started = time.perf_counter()
            reply = connection.ask("load", request)
            seconds = time.perf_counter() - started
            if reply.get("beyond") is not None:
                raise Refused(str(reply["beyond"])[:500])
            output = self._read_output(connection, "load", files["output"])
        self._loaded[job.program.key] = _Loaded(job.plan, connection, number, features)
        stays_warm = self._layer.has_weights and "cold" not in features
        return FirstUse(output, None, Setup(seconds, None, "device_clock" not in features, stays_warm))

    def later_outputs(self, program: str, other: Callable[[], Operands]) -> Iterator[Array]:
        plan, connection, number, features = self._loaded[program]
        if "check" in features:
            with _files(plan, "output") as files:
                connection.ask("check", {"id": number, "output": connection.path_for(files["output"])})
                yield self._read_output(connection, "check", files["output"])

    def _read_output(self, connection: Connection, request: str, file: Path) -> Array:
        connection.fetch(file)
        expected = self._expected
        try:
            output = np.lib.format.open_memmap(file, "r")
        except (OSError, ValueError, EOFError):
            raise connection.failure(request, "wrote no .npy file to the path in `output`") from None
        if (output.shape, output.dtype) != (expected.shape, expected.dtype):
            found, wanted = (f"{array.dtype} of shape {array.shape}" for array in (output, expected))
            raise connection.failure(request, f"wrote an output that is {found}, not {wanted}")
        return np.array(output, order="C")

    def time(self, uses: Sequence[str], cache: Cache) -> list[float]:
        sides = [self._loaded[program] for program in set(uses)]
        all_obey = all("cold" in side.features & side.plan.tip_features for side in sides)
        times: list[float] = []
        for program, repeats in groupby(uses):
            side, count = self._loaded[program], len([*repeats])
            # A runner that would go cold is held back if another would not.
            held_back = "cold" in side.features and not all_obey
            times += [_seconds(side, count, "warm" if held_back else cache)] * count
        return times

    def drop(self, program: str) -> None:
        _, connection, number, _ = self._loaded.pop(program)
        if self._backend.is_open(connection):
            connection.ask("drop", {"id": number})


@contextmanager
def _files(plan: RunnerPlan, *names: str) -> Iterator[dict[str, Path]]:
    """Beside the tree, so that they are deleted with it even if this process is killed."""
    with tempfile.TemporaryDirectory(dir=plan.launcher.tree.parent) as folder:
        yield {name: Path(folder, f"{name}.npy") for name in names}


def _seconds(loaded: _Loaded, uses: int, cache: Cache) -> float:
    seconds = loaded.connection.ask("time", {"id": loaded.number, "uses": uses, "cache": cache}).get(
        "seconds"
    )
    if type(seconds) not in (int, float) or not 0 < (seconds or 0) < _MOST_SECONDS:
        raise loaded.connection.failure(
            "time", f"gave {repr(seconds)[:40]} as `seconds`, which must be a time above 0"
        )
    return float(seconds or 0)
