"""Lists the OpenCL devices and picks one, without loading a driver into this process."""

import json
import os
import platform
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tilewatch.device.child import Failure
from tilewatch.device.faults import DeviceError, Disconnected, reconnecting
from tilewatch.device.opencl import remote
from tilewatch.device.opencl.diagnosis import run_test_kernel
from tilewatch.device.opencl.pocl_install import INSTALL_COMMAND, installed_pocl
from tilewatch.device.process import STARTUP_SECONDS, DriverProcess
from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import cache_folder, digest, write_atomically
from tilewatch.model.hardware import DeviceInfo

_INSTALL_A_DRIVER = f"Install your GPU's OpenCL driver, or run {INSTALL_COMMAND} to measure on the CPU."
_DRIVER_VARIABLES = ("OCL_", "OPENCL_", "POCL_", "CUDA_", "PYOPENCL_", "PYTHONPATH", "LD_")
_REMEMBERED_SECONDS = 24 * 3600
_KINDS = ("gpu", "cpu", "accelerator")  # the most preferred first


def list_devices() -> list[DeviceInfo]:
    """Empty without an OpenCL platform. Raises `DeviceError` if a driver fails to load."""
    devices = reconnecting(_ask_drivers)
    with suppress(OSError):
        write_atomically(_memo("listing"), json.dumps([asdict(device) for device in devices]).encode())
    return devices


def _ask_drivers() -> list[DeviceInfo]:
    try:
        with DriverProcess() as process:
            process.call("tilewatch.device.opencl.platforms:Platforms", limit=STARTUP_SECONDS)
            devices: list[DeviceInfo] = process.call("devices", limit=STARTUP_SECONDS)
    except Failure as failure:
        if remote.is_asked_for():
            raise Disconnected(f"OpenCL failed to start: {failure}. {remote.how_to_reach()}") from None
        raise DeviceError(f"OpenCL failed to start: {failure}. {_INSTALL_A_DRIVER}") from None
    if remote.is_asked_for() and not any(device.is_remote for device in devices):  # no other may stand in
        driver = "" if installed_pocl() else f" The remote driver comes with {INSTALL_COMMAND}."
        raise DeviceError(f"no remote device answers. {remote.how_to_reach()}{driver}")
    return devices


def check_device_works(device: DeviceInfo) -> None:
    """Always tries the test kernel, and remembers a success. Raises `DeviceError` naming the fix."""
    memo = _memo(asdict(device))
    with suppress(OSError):
        memo.unlink()
    reconnecting(lambda: run_test_kernel(device))
    with suppress(OSError):
        write_atomically(memo, b"")


def admit(device: DeviceInfo) -> None:
    """Like `check_device_works`, but a recent success counts, which saves a compilation in each command."""
    if not _is_recent(_memo(asdict(device))):
        check_device_works(device)


def device_works(device: DeviceInfo) -> bool:
    try:
        admit(device)
    except DeviceError:
        return False
    return True


def _memo(subject: object) -> Path:
    variables = {name: value for name, value in os.environ.items() if name.startswith(_DRIVER_VARIABLES)}
    drivers = (platform.node(), sys.executable, variables, str(installed_pocl()))
    return cache_folder() / "devices" / digest(drivers, subject)


def _is_recent(memo: Path) -> bool:
    try:
        return time.time() - memo.stat().st_mtime < _REMEMBERED_SECONDS
    except OSError:
        return False


def recall_device(selector: str | None, on_record: Sequence[DeviceInfo] = ()) -> DeviceInfo:
    """From a recent listing if there is one, which saves starting the driver. Never for measuring."""
    listing = _memo("listing")
    with suppress(OSError, ValueError, TypeError, TilewatchError):
        if _is_recent(listing):
            devices = [DeviceInfo(**fields) for fields in json.loads(listing.read_bytes())]
            return pick_device(devices, selector, on_record, device_works)
    return select_device(selector, on_record)


def select_device(selector: str | None, on_record: Sequence[DeviceInfo] = ()) -> DeviceInfo:
    return pick_device(list_devices(), selector, on_record, device_works)


def pick_device(
    devices: list[DeviceInfo],
    selector: str | None,
    on_record: Sequence[DeviceInfo] = (),
    works: Callable[[DeviceInfo], bool] = lambda _: True,
) -> DeviceInfo:
    """Of the devices that the selector matches, the most preferred one that works."""
    matches = sorted(_matching(devices, selector), key=lambda device: _preference(device, on_record))
    return next(filter(works, matches), matches[0]) if len(matches) > 1 else matches[0]


def _preference(device: DeviceInfo, on_record: Sequence[DeviceInfo]) -> tuple[int, ...]:
    """Lowest first: a remote device, one on record, by kind, and the driver that is longest on record."""
    known = [(each.label, each.driver) for each in on_record]
    itself = (device.label, device.driver)
    # By label alone, so that a device stays the default when its driver is upgraded.
    is_new = all(label != device.label for label, _ in known)
    seniority = known.index(itself) if itself in known else len(known)
    return not device.is_remote, is_new, _KINDS.index(device.listed_kind), seniority


def _matching(devices: list[DeviceInfo], selector: str | None) -> list[DeviceInfo]:
    """By index, by kind, or by part of the name, platform or driver."""
    if not devices:
        raise DeviceError(f"no OpenCL platform with a device was found. {_INSTALL_A_DRIVER}")
    wanted = (selector or "").strip().casefold()
    if wanted in _KINDS:
        matches = [device for device in devices if device.listed_kind == wanted]
    elif wanted.isdecimal() and len(wanted) < 3:  # longer numbers are models, such as 4090
        matches = devices[int(wanted) :][:1]
    else:
        matches = [device for device in devices if wanted in _searchable(device)]
    if not matches:
        listed = "; ".join(f"{index}: {each.name} ({each.listed_kind})" for index, each in enumerate(devices))
        raise TilewatchError(
            f"no OpenCL device matches {selector!r}. Give --device an index or part of a name: {listed}"
        )
    return matches


def _searchable(device: DeviceInfo) -> str:
    # PoCL's version goes on to list what it was built with, such as CUDA, which says nothing of the device.
    driver = device.driver.partition(",")[0] if "PoCL" in device.driver else device.driver
    return f"{device.label}\n{device.platform}\n{driver}".casefold()
