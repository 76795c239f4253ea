"""Lists the OpenCL devices, picks one and tries it, without loading a driver into this process."""

import json
import os
import platform
import re
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tilewatch.device.child import Failure
from tilewatch.device.faults import DeviceError, Disconnected, reconnecting
from tilewatch.device.opencl.pocl_install import INSTALL_COMMAND, installed_pocl, linker_folder
from tilewatch.device.process import (
    STARTUP_SECONDS,
    DriverProcess,
    empty_kernel_cache,
    kernel_cache,
    unusable_cache,
)
from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import cache_folder, digest, write_atomically
from tilewatch.model.hardware import DeviceInfo

_INSTALL_A_DRIVER = f"Install your GPU's OpenCL driver, or run {INSTALL_COMMAND} to measure on the CPU."
_DRIVER_VARIABLES = ("OCL_", "OPENCL_", "POCL_", "CUDA_", "PYOPENCL_", "PYTHONPATH", "LD_")
_REMEMBERED_SECONDS = 24 * 3600
_KINDS = ("gpu", "cpu", "accelerator")  # the most preferred first
_REMOTE_SERVER = re.compile(r"POCL_REMOTE\d+_PARAMETERS")
# With less, a test kernel may build where a real one does not.
_MIN_FREE_BYTES = 16 << 20
_FULL_DISK_SIGNS = ("no space left", "quota exceeded", "io failure on output", "disk i/o error")
_UNKNOWN_CPU_SIGNS = ("unknown target cpu", "not a recognized processor", "illegal instruction")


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
        if _asks_for_remote():
            raise Disconnected(f"OpenCL failed to start: {failure}. {_how_to_reach_remote()}") from None
        raise DeviceError(f"OpenCL failed to start: {failure}. {_INSTALL_A_DRIVER}") from None
    if _asks_for_remote() and not any(device.is_remote for device in devices):  # no other may stand in
        driver = "" if installed_pocl() else f" The remote driver comes with {INSTALL_COMMAND}."
        raise DeviceError(f"no remote device answers. {_how_to_reach_remote()}{driver}")
    return devices


def check_device_works(device: DeviceInfo) -> None:
    """Always tries the test kernel, and remembers a success. Raises `DeviceError` naming the fix."""
    memo = _memo(asdict(device))
    with suppress(OSError):
        memo.unlink()
    reconnecting(lambda: _run_test_kernel(device))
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


def recall_device(selector: str | None, on_record: Sequence[DeviceInfo]) -> DeviceInfo:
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
    on_record: Sequence[DeviceInfo],
    works: Callable[[DeviceInfo], bool],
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


def _run_test_kernel(device: DeviceInfo) -> None:
    """Builds, runs and checks a test kernel, and then the timer. Raises `DeviceError` naming the fix."""
    with empty_kernel_cache() as cache, DriverProcess(cache) as process:
        if shutil.disk_usage(cache).free < _MIN_FREE_BYTES:
            raise unusable_cache(f"the disk that holds {kernel_cache()} is full")
        try:
            process.call("tilewatch.device.opencl.checkup:Checkup", device, limit=STARTUP_SECONDS)
            if device.is_remote and not process.call("describes_arguments", limit=STARTUP_SECONDS):
                raise DeviceError(
                    f"{device.name} cannot run kernels through pocld, since its driver does not answer "
                    "clGetKernelArgInfo. Use a runner there instead, with `remote` under [runner]."
                )
            process.call("run_test_kernel", limit=STARTUP_SECONDS)
            process.call("run_timer_kernel", limit=STARTUP_SECONDS)
            fault = process.call("timer_fault", limit=STARTUP_SECONDS)
        except Failure as failure:
            raise unusable_device(device, failure) from None
    if fault:
        raise DeviceError(
            f"the timer of {device.name} cannot be trusted: {fault}. "
            "Update its OpenCL driver, or choose another device with --device."
        )


def unusable_device(device: DeviceInfo, failure: Failure) -> DeviceError:
    if device.is_remote:
        return Disconnected(
            f"{device.name} does not answer or cannot run kernels, so no commit is blamed. "
            f"{_how_to_reach_remote()} The next run goes on from here. The failure: {failure}"
        )
    said = str(failure).lower()
    if any(sign in said for sign in _FULL_DISK_SIGNS):
        return unusable_cache(failure)
    if any(sign in said for sign in _UNKNOWN_CPU_SIGNS):
        fix = f"This driver cannot compile for this CPU. Use the newer PoCL that {INSTALL_COMMAND} installs."
    elif device.is_pocl and not shutil.which("ld") and not linker_folder().exists():
        fix = "PoCL needs the linker `ld`, which is not on PATH. Install binutils (`apt install binutils`)."
    else:
        fix = "Check or reinstall its OpenCL driver, or choose another device with --device."
    return DeviceError(f"{device.name} cannot run a test kernel. {fix} The failure: {failure}")


def _asks_for_remote() -> bool:
    """PoCL's `remote` driver reaches a device through the server `pocld`."""
    return "remote" in os.environ.get("POCL_DEVICES", "").split()


def _how_to_reach_remote() -> str:
    servers = [
        f"{name}={value}" for name, value in sorted(os.environ.items()) if _REMOTE_SERVER.fullmatch(name)
    ]
    if not servers:
        return "Set POCL_REMOTE0_PARAMETERS=HOST:PORT/DEVICE to name the server, as in 127.0.0.1:10998/0."
    return (
        f"Check that pocld runs, and that its port and the next one can be reached: {', '.join(servers)}. "
        "If it hangs, restart it."
    )
