"""Loads and times programs through the runner of each one's own commit. Runs in a child process."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path
from typing import Any

import numpy as np

from tilewatch.device.child import Refused
from tilewatch.device.command.connection import Connection, Launcher
from tilewatch.device.jobs import Job
from tilewatch.model.hardware import DeviceInfo
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.operands import Array, Operands, poisoned_output

_KEPT_PROCESSES = 6
_MOST_SECONDS = 86400


@dataclass(frozen=True)
class RunnerPlan:
    launcher: Launcher
    time_limit: float  # for one request


class Describer:
    def __init__(self, plan: RunnerPlan) -> None:
        self._plan = plan

    def describe(self) -> dict[str, str]:
        with closing(Connection(self._plan.launcher, self._plan.time_limit)) as connection:
            device = connection.ask("describe", {}).get("device")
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
        return {
            key: " ".join(str(text).encode(errors="replace").decode().split())[:200]
            for key, text in fields.items()
        }


class CommandBackend:
    def __init__(self, device: DeviceInfo) -> None:
        self._connections: dict[Path, Connection] = {}  # by tree, least recently used first
        self.ids = count(1)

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

    def is_open(self, connection: Connection) -> bool:
        return connection in self._connections.values()


class RunnerLayer:
    # Each turn is a request, and wakes another process.
    most_turns = 1

    def __init__(self, backend: CommandBackend, layer: Layer, operands: Operands) -> None:
        self._backend, self._layer, self._operands = backend, layer, operands
        self._expected = poisoned_output(layer)
        self._loaded: dict[str, tuple[RunnerPlan, Connection, int]] = {}

    @property
    def bytes(self) -> int:
        """A guess: each program may hold its own operands and output."""
        return len(self._loaded) * (
            self._operands.input.nbytes + self._operands.weights.nbytes + self._expected.nbytes
        )

    def holds(self, program: str) -> bool:
        if program not in self._loaded or not self._backend.is_open(self._loaded[program][1]):
            return False
        return bool(self._backend.connect(self._loaded[program][0]))  # it is about to be used

    def load(self, job: Job) -> tuple[Array, float]:
        connection, number = self._backend.connect(job.plan), next(self._backend.ids)
        connection.send_tree()
        # Beside the tree, so that it is deleted with it even if this process is killed.
        with tempfile.TemporaryDirectory(dir=job.plan.launcher.tree.parent) as folder:
            files = {name: Path(folder, f"{name}.npy") for name in ("input", "weights", "output")}
            for name in ("input", "weights"):
                np.save(files[name], getattr(self._operands, name))
                connection.send(files[name])
            request: dict[str, Any] = {
                "id": number,
                "layer": self._layer.to_json(),
                "program": job.program.definition,
            }
            reply = connection.ask(
                "load", request | {name: connection.path_for(file) for name, file in files.items()}
            )
            if reply.get("beyond") is not None:
                raise Refused(str(reply["beyond"])[:500])
            connection.fetch(files["output"])
            output = self._read_output(connection, files["output"])
        self._loaded[job.program.key] = job.plan, connection, number
        return output, self._seconds(job.program.key, 1)

    def _read_output(self, connection: Connection, file: Path) -> Array:
        expected = self._expected
        try:
            output = np.lib.format.open_memmap(file, "r")
        except (OSError, ValueError, EOFError):
            raise connection.failure("load", "wrote no .npy file to the path in `output`") from None
        if (output.shape, output.dtype) != (expected.shape, expected.dtype):
            found, wanted = (f"{array.dtype} of shape {array.shape}" for array in (output, expected))
            raise connection.failure("load", f"wrote an output that is {found}, not {wanted}")
        return np.array(output, order="C")

    def time(self, uses: Sequence[str]) -> list[float]:
        turns = ((program, len([*repeats])) for program, repeats in groupby(uses))
        return [seconds for program, times in turns for seconds in [self._seconds(program, times)] * times]

    def _seconds(self, program: str, uses: int) -> float:
        _, connection, number = self._loaded[program]
        seconds = connection.ask("time", {"id": number, "uses": uses}).get("seconds")
        if type(seconds) not in (int, float) or not 0 < (seconds or 0) < _MOST_SECONDS:
            raise connection.failure(
                "time", f"gave {repr(seconds)[:40]} as `seconds`, which must be a time above 0"
            )
        return float(seconds or 0)

    def drop(self, program: str) -> None:
        _, connection, number = self._loaded.pop(program)
        if self._backend.is_open(connection):
            connection.ask("drop", {"id": number})
