"""Tells a device that cannot run anything from a kernel that is broken."""

import shutil

from tilewatch.device.child import Failure
from tilewatch.device.faults import DeviceError, Disconnected
from tilewatch.device.opencl import remote
from tilewatch.device.opencl.pocl_install import INSTALL_COMMAND, linker_folder
from tilewatch.device.process import (
    STARTUP_SECONDS,
    DriverProcess,
    empty_kernel_cache,
    kernel_cache,
    unusable_cache,
)
from tilewatch.model.hardware import DeviceInfo

# With less, a test kernel may build where a real one does not.
_MIN_FREE_BYTES = 16 << 20
_FULL_DISK_SIGNS = ("no space left", "quota exceeded", "io failure on output", "disk i/o error")
_UNKNOWN_CPU_SIGNS = ("unknown target cpu", "not a recognized processor", "illegal instruction")


def run_test_kernel(device: DeviceInfo) -> None:
    """Builds, runs and checks a test kernel, and then the timer. Raises `DeviceError` naming the fix."""
    with empty_kernel_cache() as cache, DriverProcess(cache) as process:
        if shutil.disk_usage(cache).free < _MIN_FREE_BYTES:
            raise unusable_cache(f"the disk that holds {kernel_cache()} is full")
        try:
            process.call("tilewatch.device.opencl.driver:Driver", device, limit=STARTUP_SECONDS)
            process.call("run_test_kernel", limit=STARTUP_SECONDS)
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
            f"{remote.how_to_reach()} The next run goes on from here. The failure: {failure}"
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
