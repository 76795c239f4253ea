"""The cards of this machine. Each gets a worker of its own, which must use no other card."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tilewatch.device.faults import DeviceError
from tilewatch.device.runner import Runner
from tilewatch.device.selection import opencl_runner
from tilewatch.model.hardware import DeviceInfo

_CUDA = "CUDA_VISIBLE_DEVICES"
# The variables that hide all other cards from a process, each with a word in the name of its vendor.
_VENDORS = {
    _CUDA: "nvidia",
    "ROCR_VISIBLE_DEVICES": "advanced micro",
    "HIP_VISIBLE_DEVICES": "advanced micro",
    "ZE_AFFINITY_MASK": "intel",
}
_SECONDS_TO_LIST = 30


@dataclass(frozen=True)
class Card:
    place: int  # among those that one command of this machine serves
    number: str  # as its driver counts it
    variables: dict[str, str] = field(default_factory=dict)
    vendor: str = ""  # whose driver obeys them

    def device(self, runner: Runner, selector: str | None) -> DeviceInfo:
        """In a process that has its `variables`."""
        chosen = runner.select_device(selector)
        if self._is_alone(chosen):
            return chosen
        own = replace(chosen, ordinal=self.place)
        if own not in runner.devices():
            raise DeviceError(f"another worker of its machine has the {chosen.name}")
        return own

    def lock_number(self, device: DeviceInfo) -> int | str:
        """As a command without a cluster has it, which sees every card."""
        if not self._is_alone(device):
            return device.ordinal
        return int(self.number) if self.number.isdecimal() else self.number

    def _is_alone(self, device: DeviceInfo) -> bool:
        obeys = device.is_described_by_runner or self.vendor in device.vendor.casefold()
        return bool(self.variables) and device.kind == "gpu" and obeys


def cards_here() -> list[Card]:
    """Those that a variable lists; or else NVIDIA's; or else as many as OpenCL has of one kind, or one."""
    for variable, vendor in _VENDORS.items():
        if listed := [*dict.fromkeys(os.environ.get(variable, "").replace(",", " ").split())]:
            return [Card(place, each, {variable: each}, vendor) for place, each in enumerate(listed)]
    if _CUDA not in os.environ and (listed := _nvidia_cards()):
        order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # that of nvidia-smi
        return [
            Card(place, each, {_CUDA: each} | order, _VENDORS[_CUDA]) for place, each in enumerate(listed)
        ]
    ordinals = {0}
    with suppress(DeviceError):  # a team's runner needs no OpenCL
        ordinals.update(device.ordinal for device in opencl_runner().devices())
    return [Card(ordinal, str(ordinal)) for ordinal in sorted(ordinals)]


def _nvidia_cards() -> list[str]:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_TO_LIST, check=True)
        return done.stdout.split()
    return []
