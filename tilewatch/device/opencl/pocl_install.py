"""Installs conda-forge's PoCL for one user, since the wheel's is too old for recent processors."""

import os
import platform
import shutil
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from tilewatch.device.child import Failure
from tilewatch.device.process import DriverProcess
from tilewatch.model.errors import TilewatchError
from tilewatch.model.progress import Progress

INSTALL_COMMAND = "`tilewatch doctor --install-pocl`"
# The package `pocl` would add a CUDA device, which lists each NVIDIA card a second time.
_PACKAGES = ("pocl-cpu", "pocl-remote")


def pocl_folder() -> Path:
    return user_data_path("tilewatch").absolute() / "pocl"


def installed_pocl() -> Path | None:
    """The library for the OpenCL loader."""
    library = pocl_folder() / "lib" / "libpocl.so.2"
    return library if os.access(library, os.R_OK) else None


def linker_folder() -> Path:
    """PoCL runs `ld`. This folder holds one if the machine had none when PoCL was installed."""
    return pocl_folder() / "linker"


def install_pocl(progress: Progress) -> None:
    if sys.platform != "linux":
        raise TilewatchError("--install-pocl works only on Linux. Here, use the system's own OpenCL driver.")
    folder = pocl_folder()
    with FileLock(folder.with_suffix(".lock")):
        if installed_pocl():
            progress.note(f"PoCL is already installed in {folder}")
            return
        # It takes its name only when whole. An installation that was killed may have left this folder.
        staging = folder.with_suffix(".partial")
        _remove(staging)
        try:
            _download(staging, folder, progress)
            shutil.rmtree(folder, ignore_errors=True)
            (staging / "prefix").rename(folder)
        finally:
            _remove(staging)
    progress.note(f"Installed PoCL. To remove it, delete {folder}")


def _remove(staging: Path) -> None:
    """The downloader of a killed installation lives on for a moment, and must not write into the next."""
    with FileLock(staging / "lock"):
        shutil.rmtree(staging, ignore_errors=True)


def _download(staging: Path, folder: Path, progress: Progress) -> None:
    channel = os.environ.get("TILEWATCH_CONDA_CHANNEL") or "conda-forge"
    progress.note(f"Looking up PoCL on {channel}")
    needs_linker = not shutil.which("ld")
    linker = f"ld_impl_linux-{platform.machine().replace('x86_64', '64')}"
    names = (*_PACKAGES, linker) if needs_linker else _PACKAGES
    # In a child, so that an interruption stops every download before the folder is removed.
    with DriverProcess() as process:
        try:
            process.call("tilewatch.device.opencl.conda:Packages", channel, names, staging, limit=None)
            progress.note(f"Downloading {process.call('describe', limit=None)} into {folder}")
            process.call("install", staging / "prefix", folder, limit=None)
        except Failure as failure:
            cause = " ".join(str(failure).replace("\nCaused by:", ":").split())
            raise TilewatchError(
                f"PoCL could not be installed from {channel}, and nothing was changed: {cause}. "
                "Check the network and the free disk space, or set TILEWATCH_CONDA_CHANNEL to a mirror. "
                "Otherwise install the system's package: `apt install pocl-opencl-icd` or `dnf install pocl`."
            ) from None
    if needs_linker:
        [program] = staging.glob("prefix/bin/*-ld")
        (links := staging / "prefix" / linker_folder().name).mkdir()
        (links / "ld").symlink_to(Path("..", "bin", program.name))
