"""Pythons such as a team has, without tilewatch. Each is made once, and kept in the cache."""

import shutil
import subprocess
import sys

from filelock import FileLock

from tilewatch.model.files import cache_folder, digest

# Read before the tests get a cache of their own.
_KEPT = cache_folder() / "test-environments"


def python_with(*pins):
    """They are installed one by one, so that a later pin replaces what an earlier package asks for."""
    folder = _KEPT / digest(pins, sys.base_prefix, sys.version)
    python, complete = folder / "bin/python", folder / "complete"
    _KEPT.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
            for pin in pins:
                pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet"]
                subprocess.run([*pip, pin], check=True)
            complete.touch()
    return str(python)


def torch_python():
    return python_with("numpy>=2.0", "torch==2.13.0", "triton==3.6.0")
