"""A regression tracker for GPU tiling heuristics. What this file does not list is private."""

from tilewatch.api import bisect, compare, diff, explain, layers, report, run, sweep, time, tune
from tilewatch.model.errors import TilewatchError
from tilewatch.model.progress import Progress
from tilewatch.model.version import __version__
from tilewatch.workloads.problem import Problem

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
