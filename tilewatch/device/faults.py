"""Why a kernel has no time: its own fault, the device's size, or a device that does not work."""

from tilewatch.config import Config
from tilewatch.errors import TilewatchError


class DeviceError(TilewatchError):
    """The device cannot run anything. No commit is to blame."""


class KernelFault(TilewatchError):
    def __init__(self, config: Config, reason: str) -> None:
        super().__init__(config, reason)
        self.config = config
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


class BrokenKernel(KernelFault):
    """Wrong output, a build failure, a crash or a hang, seen twice on a device that otherwise works."""


class BeyondDevice(KernelFault):
    """The layer or the config needs more than this device has."""
