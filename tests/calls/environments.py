"""Pythons such as a team has, without tilewatch. Each is made once, and kept in the cache."""

import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from tilewatch.model.files import cache_folder, digest

# Read before the tests get a cache of their own.
_KEPT = cache_folder() / "test-environments"
_CONDA_INSTALL = Path(__file__).parents[2] / "scripts/conda_install.py"


def python_with(*pins, release=None):
    """Pins are installed one by one, so that a later one replaces what an earlier package asks for."""
    folder = _KEPT / digest(pins, release or sys.base_prefix, sys.version)
    python, complete = folder / "bin/python", folder / "complete"
    _KEPT.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            venv = ["-m", "venv", "--without-pip", folder]
            making = [_CONDA_INSTALL, folder, "python", f"python={release}"] if release else venv
            subprocess.run([sys.executable, *making], check=True)
            for pin in pins:
                pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet"]
                subprocess.run([*pip, pin], check=True)
            complete.touch()
    return str(python)


def torch_python():
    return python_with("ml_dtypes>=0.5", "torch==2.13.0", "triton==3.6.0")
