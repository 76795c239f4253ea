"""Finds the pinned IREE. Run as a program, it installs that release unless the cache has it."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

from tilewatch.model.files import cache_folder

# A release, or the absolute path of a build folder with Python bindings.
PIN = Path("iree-version.txt").read_text("utf-8-sig").strip()
IS_RELEASE = not Path(PIN).is_absolute()
HOME = cache_folder() / "iree" / PIN if IS_RELEASE else Path(PIN)


def packages(part: str) -> Path:
    """The folder that holds the `iree` package of the "compiler" or the "runtime"."""
    return HOME / part if IS_RELEASE else HOME / part / "bindings/python"


def install(part: str) -> None:
    unfinished = HOME / f"{part}.unfinished"
    shutil.rmtree(unfinished, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    if subprocess.run([*pip, f"--target={unfinished}", f"iree-base-{part}=={PIN}"]).returncode:
        sys.exit(f"pip cannot install iree-base-{part} {PIN}; check iree-version.txt and the network")
    unfinished.rename(packages(part))


if __name__ == "__main__" and IS_RELEASE:
    if not PIN.replace(".", "").isalnum():
        sys.exit("iree-version.txt must hold a release, such as 3.6.0, or a build folder's absolute path")
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # commits are built side by side
        for part in ("compiler", "runtime"):
            if not packages(part).exists():
                install(part)
