"""Why a kernel has no time: its own fault, the device's size, or a device that does not work."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from tilewatch.model.errors import TilewatchError

_Result = TypeVar("_Result")
_CONNECTIONS = 3


class DeviceError(TilewatchError):
    """The device cannot run anything. No commit is to blame."""


class Disconnected(DeviceError):
    """A remote device that does not answer. It may in another session."""


def reconnecting(call: Callable[[], _Result]) -> _Result:
    """Besides the network, a race in PoCL 7.1's client ends a session now and then on a busy host."""
    for _ in range(_CONNECTIONS - 1):
        with suppress(Disconnected):
            return call()
    return call()


class KernelFault(TilewatchError):
    def __init__(self, program: Any, reason: str) -> None:
        super().__init__(program, reason)
        self.program = program
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


class BrokenKernel(KernelFault):
    """Wrong output, or a repeated build failure, crash or hang, on a device that otherwise works."""


class BeyondDevice(KernelFault):
    """The layer or the program needs more than this device has."""
