"""Loads and times programs through the runner of each one's own commit. Runs in a child process."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tilewatch.device.child import Refused
from tilewatch.device.command.connection import Connection, Launcher
from tilewatch.device.command.pool import Pool
from tilewatch.device.jobs import Job
from tilewatch.device.runner import Capacity, FirstUse, Task
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import Cache, Setup
from tilewatch.workloads.arrays import ArraySpec
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.problem import Operands, Outputs
from tilewatch.workloads.reference import as_bits, is_of_ml_dtypes, numpy_type

_MOST_SECONDS = 86400


@dataclass(frozen=True)
class RunnerPlan:
    launcher: Launcher
    time_limit: float  # for one request
    tip_features: frozenset[str]  # those of the working tree's runner


class Description(NamedTuple):
    device: dict[str, str]
    features: frozenset[str]
    cores_to_start: float = 1.0  # how many it kept busy on average


def _features(connection: Connection, reply: dict[str, Any]) -> frozenset[str]:
    named = reply.get("features", [])
    if not isinstance(named, list) or not all(isinstance(name, str) for name in named):
        raise connection.failure("describe", 'must give `features` as a list, such as ["cold", "check"]')
    return frozenset(named)


class Describer:
    def __init__(self, plan: RunnerPlan) -> None:
        self._plan = plan

    def describe(self) -> Description:
        started, busy = time.monotonic(), _cpu_seconds_of_children()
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
        cores = (_cpu_seconds_of_children() - busy) / (time.monotonic() - started)
        return Description(cleaned, features, cores)


def _cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


class CommandBackend:
    def __init__(self, device: DeviceInfo) -> None:
        self.pool = Pool(self.wait_until_ready)
        self.ids = count(1)
        self._features: WeakKeyDictionary[Connection, frozenset[str]] = WeakKeyDictionary()

    def open(self, layer: Layer, operands: Operands) -> "RunnerLayer":
        return RunnerLayer(self, layer, operands)

    def check_connection(self) -> None:
        """Other programs serve as controls instead."""

    def compile(self, job: Job) -> None:
        """A runner compiles as it loads."""

    def prepare(self, tasks: Sequence[Task], rounds: int, capacity: Capacity) -> Iterator[int]:
        return self.pool.prepare(tasks, rounds, capacity)

    def wait_until_ready(self, connection: Connection, jobs: Sequence[Job]) -> None:
        """Returns once that process has nothing left to do but to load these jobs, which are new to it.

        It runs in a thread for each process, and again if later work brings other jobs. A process that
        replaces a failed one is sent `load` without it.
        """
        plan = jobs[0].plan
        if not plan.tip_features and connection not in self._features:
            connection.exchange("describe", {})  # any reply shows that it has started
        self.features(connection, plan)

    def connect(self, plan: RunnerPlan) -> Connection:
        return self.pool.connect(plan.launcher, plan.time_limit)

    def features(self, connection: Connection, plan: RunnerPlan) -> frozenset[str]:
        """Each commit's runner has its own. None counts while the working tree's announces none."""
        if connection not in self._features:
            reply = connection.ask("describe", {}) if plan.tip_features else {}
            self._features[connection] = _features(connection, reply)
        return self._features[connection]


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
        self._loaded: dict[str, _Loaded] = {}
        self._arrays = layer.arrays  # those that are exchanged in files

    @property
    def bytes(self) -> int:
        """A guess: each program may hold its own operands and output."""
        return len(self._loaded) * self._layer.arrays.bytes

    def holds(self, program: str) -> bool:
        if program not in self._loaded or not self._backend.pool.is_in_use(self._loaded[program].connection):
            return False
        return bool(self._backend.connect(self._loaded[program].plan))  # it is about to be used

    def load(self, job: Job) -> FirstUse:
        connection, number = self._backend.connect(job.plan), next(self._backend.ids)
        connection.send_tree()
        features = self._backend.features(connection, job.plan)
        arrays = self._arrays
        with (
            _files(job.plan, "in", arrays.operands) as operands,
            _files(job.plan, "out", arrays.outputs) as results,
        ):
            for name, file in operands.items():
                np.save(file, as_bits(self._operands[name]))
                connection.send(file)
            request = {"id": number, "layer": self._layer.to_json(), "program": job.program.definition}
            request |= self._paths(connection, "arrays", operands) | self._paths(
                connection, "outputs", results
            )
            started = time.perf_counter()
            reply = self._run(connection, "load", request | self._about_arrays(), job.program.key)
            seconds = time.perf_counter() - started
            if reply.get("beyond") is not None:
                raise Refused(str(reply["beyond"])[:500])
            outputs = self._read_outputs(connection, "load", results)
        self._loaded[job.program.key] = _Loaded(job.plan, connection, number, features)
        stays_warm = self._layer.has_weights and "cold" not in features
        setup = Setup(seconds, None, "device_clock" not in features, stays_warm)
        return FirstUse(outputs, None, self._told(setup, reply))

    def _run(
        self, connection: Connection, name: str, request: dict[str, Any], program: str
    ) -> dict[str, Any]:
        """A request that runs the program for a check."""
        return connection.ask(name, request)

    def _told(self, setup: Setup, reply: dict[str, Any]) -> Setup:
        """With what the reply to `load` adds to it."""
        return setup

    def _paths(self, connection: Connection, key: str, files: Mapping[str, Path]) -> dict[str, Any]:
        """A built-in op's `input`, `weights` and `output` are keys of the request itself."""
        paths = {name: connection.path_for(file) for name, file in files.items()}
        return {**paths} if isinstance(self._layer, DenseLayer) else {key: paths}

    def _about_arrays(self) -> dict[str, Any]:
        if isinstance(self._layer, DenseLayer):
            return {}
        arrays = self._layer.arrays
        as_integers = {
            name: each.type for name, each in arrays.by_name.items() if _in_file(each) != each.type
        }
        return {"constant": [each.name for each in arrays.weights], "types": as_integers}

    def later_outputs(self, program: str, other: Callable[[], Operands | None]) -> Iterator[Outputs]:
        plan, connection, number, features = self._loaded[program]
        if "check" in features:
            with _files(plan, "out", self._arrays.outputs) as results:
                request = {"id": number, **self._paths(connection, "outputs", results)}
                self._run(connection, "check", request, program)
                yield self._read_outputs(connection, "check", results)

    def _read_outputs(self, connection: Connection, request: str, files: Mapping[str, Path]) -> Outputs:
        outputs = {}
        for expected in self._arrays.outputs:
            connection.fetch(file := files[expected.name])
            try:
                output = np.lib.format.open_memmap(file, "r")
            except (OSError, ValueError, EOFError):
                raise connection.failure(
                    request, f"wrote no .npy file to the path of `{expected.name}`"
                ) from None
            if (output.shape, str(output.dtype)) != (expected.shape, _in_file(expected)):
                found = f"{output.dtype} of shape {output.shape}"
                wanted = f"{_in_file(expected)} of shape {expected.shape}"
                raise connection.failure(request, f"wrote `{expected.name}` as {found}, not {wanted}")
            outputs[expected.name] = np.array(output, order="C").view(numpy_type(expected.type))
        return outputs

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
        if self._backend.pool.is_in_use(connection):
            connection.ask("drop", {"id": number})


@contextmanager
def _files(plan: RunnerPlan, role: str, arrays: Sequence[ArraySpec]) -> Iterator[dict[str, Path]]:
    """Beside the tree, so that they are deleted with it even if this process is killed."""
    with tempfile.TemporaryDirectory(dir=plan.launcher.tree.parent) as folder:
        yield {each.name: Path(folder, f"{role}{index}-{each.name}.npy") for index, each in enumerate(arrays)}


def _in_file(array: ArraySpec) -> str:
    """The type that it has in a .npy file."""
    return f"uint{8 * array.element_bytes}" if is_of_ml_dtypes(array.type) else array.type


def _seconds(loaded: _Loaded, uses: int, cache: Cache) -> float:
    seconds = loaded.connection.ask("time", {"id": loaded.number, "uses": uses, "cache": cache}).get(
        "seconds"
    )
    if type(seconds) not in (int, float) or not 0 < (seconds or 0) < _MOST_SECONDS:
        raise loaded.connection.failure(
            "time", f"gave {repr(seconds)[:40]} as `seconds`, which must be a time above 0"
        )
    return float(seconds or 0)
