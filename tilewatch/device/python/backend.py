"""Loads and times calls in the team's Python. Runs in a child process."""

from collections.abc import Sequence
from typing import Any

from tilewatch.device.child import WrongOutput
from tilewatch.device.command.backend import CommandBackend, RunnerLayer
from tilewatch.device.command.connection import Connection
from tilewatch.device.jobs import Job
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import WRONG_OUTPUT, Setup
from tilewatch.workloads.arrays import Arrays
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_layer import OpLayer
from tilewatch.workloads.problem import Operands


class CallBackend(CommandBackend):
    def __init__(self, device: DeviceInfo) -> None:
        super().__init__(device)
        self._on_gpu = device.kind == "gpu"

    def open(self, layer: Layer, operands: Operands) -> RunnerLayer:
        return _CallLayer(self, layer, operands)

    def wait_until_ready(self, connection: Connection, jobs: Sequence[Job]) -> None:
        """On a GPU each op runs once, which imports its code. A CPU has no cores to spare for that."""
        super().wait_until_ready(connection, jobs)
        layers = {job.layer.op: job.layer.to_json() for job in jobs if self._on_gpu}
        connection.ask("prepare", {"layers": [*layers.values()]})


class _CallLayer(RunnerLayer):
    """An op's own problem is made and checked where it runs, so no array is exchanged for it."""

    def __init__(self, backend: CallBackend, layer: Layer, operands: Operands) -> None:
        super().__init__(backend, layer, operands)
        self._bounds = {}
        if isinstance(layer, OpLayer) and layer.made and layer.is_call:
            self._arrays, self._bounds = Arrays(), {"bounds": layer.made.bounds}

    def _run(
        self, connection: Connection, name: str, request: dict[str, Any], program: str
    ) -> dict[str, Any]:
        reply = connection.ask(name, request | self._bounds)
        if reply.get("wrong"):
            raise WrongOutput(program, f"{WRONG_OUTPUT}: {reply['wrong']}")
        return reply

    def _told(self, setup: Setup, reply: dict[str, Any]) -> Setup:
        """Its load also makes the problem, which is no doing of the program."""
        picks = tuple(reply["picked"].items())
        return setup._replace(load_seconds=None, wall_clock=reply["wall_clock"], picks=picks)
