"""A read-only view of any asv results folder, whatever project wrote it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from tilewatch.model.errors import TilewatchError, describe_invalid
from tilewatch.store.asv.format import (
    BENCHMARKS_FILE,
    FORMAT,
    Damaged,
    Measured,
    OtherFormat,
    ResultFile,
    load_json,
    result_paths,
)
from tilewatch.store.asv.nearby_git import NearbyGit

# That of `asv publish`.
_REGRESSION_THRESHOLD = 0.05


# As asv's detector gives it: start, end, value, least value and error.
_Level = tuple[int, int, float, float, float]
Standing = Literal[
    "stands", "better", "recovered or small", "left the suite", "superseded", "no value at the newest commit"
]


class GraphPoint(NamedTuple):
    date: int  # of the commit, in milliseconds
    commit: str
    state: Literal["measured", "failed", "skipped"]
    value: float | None
    version: str | None  # of the benchmark's code. Values of different versions are not comparable
    weight: float | None  # for the step detector: higher for a narrower interval


class Shift(NamedTuple):
    """The level changed after `last_before`, at `first_after` or a commit between them."""

    last_before: GraphPoint
    first_after: GraphPoint
    before: float
    after: float
    worse: bool
    # For a loss that was never won back, the best level since.
    lasting: float | None


class Benchmark(BaseModel):
    """As `benchmarks.json` describes it; the defaults stand for one that is no longer listed."""

    unit: str = ""
    version: str | None = None
    param_names: list[str] = []
    params: list[list[str]] | None = None


@dataclass
class Graph:
    """One combination of a benchmark's parameters, in one environment of one machine."""

    benchmark: str
    machine: str
    environment: str
    parameters: tuple[str, ...]  # the `repr` of each value
    description: Benchmark
    points: list[GraphPoint] = field(default_factory=list)  # oldest first

    @property
    def label(self) -> str:
        """The parameters, named if the benchmark still has as many."""
        names = self.description.param_names
        if len(names) != len(self.parameters):
            return ", ".join(self.parameters)
        return ", ".join(f"{name}={value}" for name, value in zip(names, self.parameters, strict=True))

    @property
    def is_current(self) -> bool:
        """Whether the suite still has this benchmark with these parameters."""
        axes = self.description.params
        if axes is None or len(axes) != len(self.parameters):
            return False
        return all(value in axis for value, axis in zip(self.parameters, axes, strict=True))

    @property
    def version_changes(self) -> list[GraphPoint]:
        """The first point of each later version."""
        return [run[0] for run in self._runs_of_one_version()[1:]]

    def steps(self, *, higher_is_better: bool = False) -> list[Shift]:
        """From asv's own detector, never across a change of version."""
        sign = -1 if higher_is_better else 1
        return [step for points, levels in self._levels for step in _steps(points, levels, sign)]

    @cached_property
    def _levels(self) -> list[tuple[list[GraphPoint], list[_Level]]]:
        from asv.step_detect import detect_steps

        runs = ([point for point in run if point.value is not None] for run in self._runs_of_one_version())
        return [(run, detect_steps([p.value for p in run], [p.weight for p in run])) for run in runs]

    def _runs_of_one_version(self) -> list[list[GraphPoint]]:
        return [list(run) for _, run in groupby(self.points, lambda point: point.version)]


@dataclass(frozen=True)
class AsvFolder:
    series: list[Graph]
    warnings: list[str]
    ranks: dict[str, int]  # of the commits, oldest first
    in_git_order: bool  # or else by date
    lists_suite: bool  # whether benchmarks.json says what the suite holds now

    @cached_property
    def newest(self) -> dict[str, GraphPoint]:
        """By machine, a point of its newest commit."""
        ends = sorted(self.series, key=lambda series: self.ranks[series.points[-1].commit])
        return {series.machine: series.points[-1] for series in ends}

    def has_left(self, series: Graph) -> bool:
        return self.lists_suite and not series.is_current

    def standing(self, series: Graph, step: Shift) -> Standing:
        """Only a loss that holds at the machine's newest commit stands."""
        last, listed = series.points[-1], series.description.version
        version = step.first_after.version
        if not step.worse:
            return "better"
        if self.has_left(series):
            return "left the suite"
        changes = series.version_changes
        edited_since = changes and self.ranks[changes[-1].commit] > self.ranks[step.first_after.commit]
        if edited_since or (listed and version and listed != version):
            return "superseded"
        if step.lasting is None:
            return "recovered or small"
        if last.commit != self.newest[series.machine].commit or last.value is None:
            return "no value at the newest commit"
        return "stands"

    @property
    def machines(self) -> list[str]:
        return sorted({series.machine for series in self.series})

    @property
    def benchmarks(self) -> list[str]:
        return sorted({series.benchmark for series in self.series})


def browse_results(folder: Path, git: NearbyGit | None = None) -> AsvFolder:
    """Raises `TilewatchError` only if the folder holds no result files at all."""
    paths = sorted(result_paths(folder))
    if not paths:
        raise TilewatchError(
            f"no asv results in {folder}. Name the folder that holds {BENCHMARKS_FILE} and a folder per "
            "machine; asv's default is .asv/results."
        )
    warnings: list[str] = []
    listed = _listed_benchmarks(folder / BENCHMARKS_FILE, warnings)
    found: dict[tuple[str, str, str, tuple[str, ...]], Graph] = {}
    for path in paths:
        try:
            for key, point in list(_points(path)):
                if key not in found:
                    found[key] = Graph(*key, listed.get(key[0]) or Benchmark())
                found[key].points.append(point)
        except OtherFormat as error:
            warnings.append(str(error))
        except (Damaged, OSError) as error:
            warnings.append(_left_out(path, error))
    dates = {point.commit: point.date for series in found.values() for point in series.points}
    held = git.order(dates.keys()) if git else []
    in_git_order = len(held) >= min(2, len(dates) or 1)
    order = held if in_git_order else sorted(dates, key=lambda commit: (dates[commit], commit))
    ranks = {commit: rank for rank, commit in enumerate(order)}
    if gone := len(dates) - len(ranks):
        warnings.append(
            f"{gone} of the {len(dates)} commits are on no branch of the repository and are left out, as asv "
            "leaves them out. They were rebased away, or `git fetch` brings them."
        )
    for series in found.values():
        series.points = sorted((p for p in series.points if p.commit in ranks), key=lambda p: ranks[p.commit])
    kept = [found[key] for key in sorted(found) if found[key].points]
    return AsvFolder(kept, warnings, ranks, in_git_order, bool(listed))


def _load(path: Path) -> tuple[dict[str, Any], int]:
    """With its format, which is asv's first or its present one."""
    try:
        return load_json(path), FORMAT
    except OtherFormat as error:
        if error.version != 1:
            raise
    return load_json(path, 1), 1


def _load_result(path: Path) -> ResultFile:
    """Format 1 is converted in memory: `asv update` rewrites the folder, and has to build the project."""
    content, version = _load(path)
    if version == 1:
        from asv.results import Results
        from asv.util import UserError

        try:
            content = Results.update_to_2(content)
        except (UserError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise Damaged(f"it is not in asv's format 1, as it claims: {error}") from None
    try:
        return ResultFile.model_validate(content)
    except ValidationError as error:
        raise Damaged(describe_invalid(error)) from None


def _left_out(path: Path, reason: object) -> str:
    return f"{path} could not be read and is left out: {reason}"


def _listed_benchmarks(path: Path, warnings: list[str]) -> dict[str, Benchmark]:
    try:
        return TypeAdapter(dict[str, Benchmark]).validate_python(_load(path)[0])
    except ValidationError as error:
        warnings.append(_left_out(path, describe_invalid(error)))
    except (Damaged, OtherFormat, OSError) as error:
        warnings.append(_left_out(path, error))
    return {}


def _points(path: Path) -> Iterator[tuple[tuple[str, str, str, tuple[str, ...]], GraphPoint]]:
    file = _load_result(path)
    machine = path.parent.name
    for benchmark in file.results:
        row = file.row(benchmark)
        for parameters, measured in row.cases().items():
            value = _finite(measured.result)
            state: Literal["measured", "failed", "skipped"] = (
                "skipped" if measured.skipped else "failed" if value is None else "measured"
            )
            point = GraphPoint(file.date, file.commit_hash, state, value, row.version, _weight(measured))
            yield (benchmark, machine, file.env_name, parameters), point


def _finite(value: object) -> float | None:
    """A `track_` benchmark can return anything."""
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _weight(measured: Measured) -> float | None:
    low, high = _finite(measured.stats_ci_99_a), _finite(measured.stats_ci_99_b)
    return None if low is None or high is None or high <= low else 2 / (high - low)


def _steps(points: list[GraphPoint], levels: list[_Level], sign: int) -> Iterator[Shift]:
    """`sign` is -1 where higher is better. To asv, lower always is."""
    from asv.step_detect import detect_regressions

    oriented = [(start, end, sign * value, sign * least, error) for start, end, value, least, error in levels]
    _, _, rises = detect_regressions(oriented, _REGRESSION_THRESHOLD)
    best_since = {first_after: best for _, first_after, _, best in rises or ()}
    for (_, end, before, *_), (start, _, after, *_) in pairwise(levels):
        bar = sign * before + _REGRESSION_THRESHOLD * abs(before)
        # The detector takes a fix in the very last commit for noise.
        holds = start in best_since and min(best_since[start], sign * (points[-1].value or 0)) > bar
        lasting = sign * best_since[start] if holds else None
        yield Shift(points[end - 1], points[start], before, after, sign * after > sign * before, lasting)
