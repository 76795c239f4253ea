"""A regression tracker for GPU tiling heuristics. What this file does not list is private."""

import importlib
from typing import TYPE_CHECKING

from tilewatch.model.errors import TilewatchError
from tilewatch.model.progress import Progress
from tilewatch.model.system import require_posix
from tilewatch.model.version import __version__
from tilewatch.workloads.problem import Problem

if TYPE_CHECKING:
    from tilewatch.api import bisect, compare, diff, explain, layers, report, run, sweep, time, tune

__all__ = [
    "Problem",
    "Progress",
    "TilewatchError",
    "__version__",
    "bisect",
    "compare",
    "diff",
    "explain",
    "layers",
    "report",
    "run",
    "sweep",
    "time",
    "tune",
]


def __getattr__(name: str) -> object:
    """The commands are imported on demand: an ops file may run in a Python that lacks what they need."""
    if name not in __all__:
        raise AttributeError(f"module 'tilewatch' has no attribute {name!r}")
    require_posix()
    return getattr(importlib.import_module("tilewatch.api"), name)


def __dir__() -> list[str]:
    return [*{*globals(), *__all__}]
