"""The steps that asv's own detector finds in a series, and which of them still stand as regressions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from operator import contains
from typing import Any, NamedTuple

import numpy as np
from asv.step_detect import detect_regressions, detect_steps
from pydantic import BaseModel

_THRESHOLD = 0.05  # that of `asv publish`
# A value is infinite if the case failed, and NaN if it was skipped. Versions are not comparable.
POINT = np.dtype([("commit", "O"), ("date", "i8"), ("version", "O"), ("value", "f8"), ("weight", "f8")])


class Benchmark(BaseModel):
    """As `benchmarks.json` describes it. Without `params`, nothing says which cases the suite has."""

    unit: str = ""
    version: str | None = None
    param_names: list[str] = []
    params: list[list[str]] | None = None


@dataclass(eq=False)
class Graph:
    """One combination of a benchmark's parameters, in one environment."""

    benchmark: str
    parameters: tuple[str, ...]  # the `repr` of each value
    described: Benchmark
    environment: str
    settings: frozenset[str]  # of the environment and its machine
    points: Any  # an array of `POINT`, oldest first

    @property
    def has_left(self) -> bool:
        """Whether the suite no longer has this benchmark with these parameters."""
        axes, values = self.described.params, self.parameters
        return axes is not None and not (len(axes) == len(values) and all(map(contains, axes, values)))

    @cached_property
    def version_changes(self) -> list[int]:
        return list(map(int, np.flatnonzero(self.points["version"][1:] != self.points["version"][:-1]) + 1))

    @cached_property
    def levels(self) -> list[list[tuple[int, int, float, float, float]]]:
        """For each run of one version: start, end, value, least value and error. This is the slow part."""
        values = np.where(np.isinf(self.points["value"]), np.nan, self.points["value"])
        runs = pairwise([0, *self.version_changes, len(values)])
        fits = ((a, detect_steps(values[a:b].tolist(), self.points["weight"][a:b].tolist())) for a, b in runs)
        return [[(at + start, at + end, *rest) for start, end, *rest in levels] for at, levels in fits]


class Step(NamedTuple):
    """The level changed after the point `last_before`, at `first_after` or a commit between them."""

    series: Graph
    last_before: Any
    first_after: Any
    before: float
    after: float
    judged_in: Graph  # the series itself, or the one that took over from it
    standing: str = "better"  # or "stands", or why a loss does not
    lasting: float | None = None  # of a loss that stands, the best level since


class History:
    """One machine's series along one branch."""

    def __init__(self, series: list[Graph], commits: list[str]) -> None:
        self.series = sorted(series, key=lambda graph: graph.benchmark)
        self.benchmarks = {name: list(cases) for name, cases in groupby(self.series, lambda s: s.benchmark)}
        self._ranks = {commit: rank for rank, commit in enumerate(commits)}
        self.newest = max((graph.points[-1] for graph in series), key=self.rank)

    def rank(self, point: Any) -> int:
        return self._ranks[point["commit"]]

    def steps(self, series: Graph, *, higher_is_better: bool = False) -> Iterator[Step]:
        """None crosses a change of version or of environment."""
        sign = -1 if higher_is_better else 1  # to asv, lower always is
        for levels in series.levels:
            oriented = [(*level[:2], sign * level[2], sign * level[3], level[4]) for level in levels]
            best = {at: value for _, at, _, value in detect_regressions(oriented, _THRESHOLD)[2] or ()}
            for (_, end, before, *_), (at, _, after, *_) in pairwise(levels):
                step = Step(series, series.points[end - 1], series.points[at], before, after, series)
                worse = sign * after > sign * before
                yield self._judge(step, at, best.get(at), sign) if worse else step

    def _judge(self, loss: Step, since: int, best: float | None, sign: int) -> Step:
        """`best` is the best level since, times `sign`, or None if the loss was won back."""
        series, points = loss.judged_in, loss.judged_in.points[since:]
        values, last = points["value"][np.isfinite(points["value"])], points[-1]
        version = series.described.version or loss.first_after["version"]
        if series.has_left or any(points["version"] != version):
            return loss._replace(standing="left the suite" if series.has_left else "superseded")
        bar = sign * loss.before + _THRESHOLD * abs(loss.before)
        # The detector takes a fix in the very last commit for noise.
        if best is None or any(sign * values[-1:] <= bar):
            return loss._replace(standing="recovered or small")
        if last["commit"] == self.newest["commit"] and np.isfinite(last["value"]):
            return loss._replace(standing="stands", lasting=sign * best)
        # After a pin, the most like it of the environments that go on, and began too late to show the loss.
        began, ended = self.rank(loss.last_before), self.rank(last)
        others = (o for o in self.benchmarks[series.benchmark] if o.parameters == series.parameters)
        heirs = [o for o in others if self.rank(o.points[0]) > began and self.rank(o.points[-1]) > ended]
        if not heirs:
            return loss._replace(standing="no value at the newest commit")
        heir = min(heirs, key=lambda o: (len(o.settings ^ series.settings), self.rank(o.points[0])))
        since = sum(self.rank(point) <= ended for point in heir.points)
        later = [sign * value for run in heir.levels for _, end, value, *_ in run if end > since]
        best = min([best, *later]) if all(level > bar for level in later) else None
        return self._judge(loss._replace(judged_in=heir), since, best, sign)
