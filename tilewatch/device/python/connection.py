"""One process of the team's Python. Its faults are told in the words of calls, not of a protocol."""

from dataclasses import dataclass
from signal import SIGKILL
from typing import Any

from tilewatch.device.child import Exhausted, Failure
from tilewatch.device.command.connection import Connection, Launcher
from tilewatch.model.machine import note_peak


class CallFault(Failure):
    """An exception in the team's code. `fault` is as `OpsFile.fault_of` gives it."""

    def __init__(self, fault: dict[str, Any]) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return str(self.fault["reason"])


class CallConnection(Connection):
    def exchange(self, name: str, body: dict[str, Any]) -> dict[str, Any]:
        reply = super().exchange(name, body)
        note_peak(reply.pop("maxrss"))
        if "fault" not in reply:
            return reply
        raise (
            Exhausted(reply["fault"]["reason"])
            if reply["fault"]["out_of_memory"]
            else CallFault(reply["fault"])
        )

    def failure(self, request: str, what: str) -> Failure:
        if self._process.returncode == -SIGKILL:
            return Exhausted("the system killed Python, as it does when memory runs out")
        if what.startswith("hung"):
            what = (
                f"still ran after {self.time_limit:g} s. If it is only slow, raise `timeout` under [python]"
            )
        return self._with_last_words(f"Python {what}")

    def kill(self) -> None:
        """Makes a request in another thread fail at once."""
        self._process.kill()


@dataclass(frozen=True)
class CallLauncher(Launcher):
    def connect(self, time_limit: float) -> CallConnection:
        return CallConnection(self, time_limit)
