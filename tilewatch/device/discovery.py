"""Lists the OpenCL devices and picks one, without loading a driver into this process."""

import json
import os
import platform
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tilewatch.device.child import Failure
from tilewatch.device.faults import DeviceError
from tilewatch.device.process import STARTUP_SECONDS
from tilewatch.device.spares import borrowed_process
from tilewatch.errors import TilewatchError
from tilewatch.files import cache_folder, digest, write_atomically
from tilewatch.hardware import DeviceInfo

_INSTALL_A_DRIVER = (
    "Install your GPU's OpenCL driver, or PoCL to measure on the CPU: `pip install 'pyopencl[pocl]'` on "
    "x86-64 Linux, else the system's package (`apt install pocl-opencl-icd`)."
)
_DRIVER_VARIABLES = ("OCL_", "OPENCL_", "POCL_", "CUDA_", "PYOPENCL_", "PYTHONPATH", "LD_")
_LISTING_KEPT_SECONDS = 24 * 3600


def list_devices() -> list[DeviceInfo]:
    """Empty without an OpenCL platform. Raises `DeviceError` if a driver fails to load."""
    try:
        with borrowed_process() as process:
            process.call("tilewatch.device.platforms:Platforms", limit=STARTUP_SECONDS)
            devices: list[DeviceInfo] = process.call("devices", limit=STARTUP_SECONDS)
    except Failure as failure:
        raise DeviceError(f"OpenCL failed to start: {failure}. {_INSTALL_A_DRIVER}") from None
    with suppress(OSError):
        write_atomically(_listing_path(), json.dumps([asdict(device) for device in devices]).encode())
    return devices


def _listing_path() -> Path:
    variables = {name: value for name, value in os.environ.items() if name.startswith(_DRIVER_VARIABLES)}
    return cache_folder() / "devices" / digest(platform.node(), sys.executable, variables)


def recall_device(selector: str | None) -> DeviceInfo:
    """From a recent listing if there is one, which saves starting the driver. Never for measuring."""
    path = _listing_path()
    with suppress(OSError, ValueError, TypeError, TilewatchError):
        if time.time() - path.stat().st_mtime < _LISTING_KEPT_SECONDS:
            return pick_device([DeviceInfo(**fields) for fields in json.loads(path.read_bytes())], selector)
    return select_device(selector)


def select_device(selector: str | None) -> DeviceInfo:
    return pick_device(list_devices(), selector)


def pick_device(devices: list[DeviceInfo], selector: str | None) -> DeviceInfo:
    """By index, by "cpu" or "gpu", or by part of the name or platform. By default a GPU, if there is one."""
    if not devices:
        raise DeviceError(f"no OpenCL platform with a device was found. {_INSTALL_A_DRIVER}")
    wanted = (selector or "").strip().casefold()
    if not wanted:
        return next((device for device in devices if device.kind == "gpu"), devices[0])
    if wanted in ("cpu", "gpu"):
        matches = [device for device in devices if device.kind == wanted]
    elif wanted.isdecimal() and len(wanted) < 3:  # longer numbers are models, such as 4090
        matches = devices[int(wanted) :]
    else:
        matches = [device for device in devices if wanted in _searchable(device)]
    if not matches:
        listed = "; ".join(f"{index}: {device.name} ({device.kind})" for index, device in enumerate(devices))
        raise TilewatchError(
            f"no OpenCL device matches {selector!r}. Give --device an index or part of a name: {listed}"
        )
    return matches[0]


def _searchable(device: DeviceInfo) -> str:
    """The driver too: PoCL has that short name nowhere else."""
    return f"{device.label}\n{device.platform}\n{device.driver}".casefold()
