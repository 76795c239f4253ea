"""Tells a device that cannot run anything from a kernel that is broken."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tilewatch.device.child import Failure
from tilewatch.device.faults import DeviceError
from tilewatch.device.process import STARTUP_SECONDS, DriverProcess, kernel_cache, unusable_cache
from tilewatch.hardware import DeviceInfo

# With less, a test kernel may build where a real one does not.
_MIN_FREE_BYTES = 16 << 20
_FULL_DISK_SIGNS = ("no space left", "quota exceeded", "io failure on output", "disk i/o error")
_UNKNOWN_CPU_SIGNS = ("unknown target cpu", "not a recognized processor", "illegal instruction")


def check_device_works(device: DeviceInfo) -> None:
    """Builds, runs and checks a test kernel. Raises `DeviceError` naming the fix."""
    with empty_kernel_cache() as cache, DriverProcess(cache) as process:
        if shutil.disk_usage(cache).free < _MIN_FREE_BYTES:
            raise unusable_cache(f"the disk that holds {kernel_cache()} is full")
        try:
            process.call("tilewatch.device.driver:Driver", device, limit=STARTUP_SECONDS)
            process.call("run_test_kernel", limit=STARTUP_SECONDS)
        except Failure as failure:
            raise unusable_device(device, failure) from None


@contextmanager
def empty_kernel_cache() -> Iterator[Path]:
    """Cached kernels would hide a compiler that no longer works, or be damaged themselves."""
    try:
        kernel_cache().mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(dir=kernel_cache(), ignore_cleanup_errors=True)
    except OSError as error:
        raise unusable_cache(error) from None
    with folder as name:
        yield Path(name)


def unusable_device(device: DeviceInfo, failure: Failure) -> DeviceError:
    said = str(failure).lower()
    if any(sign in said for sign in _FULL_DISK_SIGNS):
        return unusable_cache(failure)
    if any(sign in said for sign in _UNKNOWN_CPU_SIGNS):
        fix = (
            "This driver cannot compile for this CPU. Install a newer PoCL, from conda-forge or the system's "
            "`pocl-opencl-icd`, and choose it with --device."
        )
    elif device.is_pocl and not shutil.which("ld"):
        fix = "PoCL needs the linker `ld`, which is not on PATH. Install binutils (`apt install binutils`)."
    else:
        fix = "Check or reinstall its OpenCL driver, or choose another device with --device."
    return DeviceError(f"{device.name} cannot run a test kernel. {fix} The failure: {failure}")
