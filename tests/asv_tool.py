"""Runs the real asv, and reads what it saved."""

import os
import subprocess
import sys

from tilewatch.model.files import cache_folder
from tilewatch.store.asv.format import load_result
from tilewatch.store.asv.index import case_of
from tilewatch.store.asv.names import BENCHMARK


def asv(root, *arguments, **variables):
    """Its home is the folder above `root`, and its output is all in `stdout`."""
    places = {"HOME": str(root.parent), "TILEWATCH_CACHE": str(cache_folder()), "COLUMNS": "500"}
    return subprocess.run(
        [sys.executable, "-P", "-m", "asv", *arguments],
        cwd=root,
        env=os.environ | places | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def cells(root, commit):
    [path] = (root / ".asv/results").glob(f"*/{commit[:8]}-*.json")
    return {case_of(key): value for key, value in load_result(path).row(BENCHMARK).cases().items()}
