"""A read-only view of any asv results folder, whatever project wrote it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from tilewatch.errors import TilewatchError, describe_invalid
from tilewatch.records.asv_format import (
    BENCHMARKS_FILE,
    FORMAT,
    Cell,
    Damaged,
    OtherFormat,
    load_json,
    load_result,
    result_paths,
)

# That of `asv publish`.
_REGRESSION_THRESHOLD = 0.05


class Point(NamedTuple):
    date: int  # of the commit, in milliseconds
    commit: str
    state: Literal["measured", "failed", "skipped"]
    value: float | None
    version: str | None  # of the benchmark's code. Values of different versions are not comparable
    weight: float | None  # for the step detector: higher for a narrower interval


class Step(NamedTuple):
    """The level changed after `last_before`, at `first_after` or a commit between them."""

    last_before: Point
    first_after: Point
    before: float
    after: float
    is_regression: bool  # as `asv publish` decides: a rise that still stands. To asv, lower is better


class Benchmark(BaseModel):
    """As `benchmarks.json` describes it; the defaults stand for one that is no longer listed."""

    unit: str = ""
    version: str | None = None
    param_names: list[str] = []
    params: list[list[str]] | None = None


@dataclass
class Series:
    """One combination of a benchmark's parameters, in one environment of one machine."""

    benchmark: str
    machine: str
    environment: str
    parameters: tuple[str, ...]  # the `repr` of each value
    description: Benchmark
    points: list[Point] = field(default_factory=list)  # oldest first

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
    def version_changes(self) -> list[Point]:
        """The first point of each later version."""
        return [run[0] for run in self._runs_of_one_version()[1:]]

    @cached_property
    def steps(self) -> list[Step]:
        """From asv's own detector, never across a change of version."""
        return [step for run in self._runs_of_one_version() for step in _steps(run)]

    def _runs_of_one_version(self) -> list[list[Point]]:
        return [list(run) for _, run in groupby(self.points, lambda point: point.version)]


@dataclass(frozen=True)
class AsvFolder:
    series: list[Series]
    warnings: list[str]

    @property
    def machines(self) -> list[str]:
        return sorted({series.machine for series in self.series})

    @property
    def benchmarks(self) -> list[str]:
        return sorted({series.benchmark for series in self.series})


def browse_results(folder: Path) -> AsvFolder:
    """Raises `TilewatchError` only if the folder holds no result files at all."""
    paths = sorted(result_paths(folder))
    if not paths:
        raise TilewatchError(
            f"no asv results in {folder}. Name the folder that holds {BENCHMARKS_FILE} and a folder per "
            "machine; asv's default is .asv/results."
        )
    warnings: list[str] = []
    listed = _listed_benchmarks(folder / BENCHMARKS_FILE, warnings)
    found: dict[tuple[str, str, str, tuple[str, ...]], Series] = {}
    outdated = 0
    for path in paths:
        try:
            for key, point in list(_points(path)):
                if key not in found:
                    found[key] = Series(*key, listed.get(key[0]) or Benchmark())
                found[key].points.append(point)
        except OtherFormat as error:
            outdated += error.version < FORMAT
            warnings += [str(error)] if error.version > FORMAT else []
        except (Damaged, OSError) as error:
            warnings.append(_left_out(path, error))
    if outdated:
        warnings.append(
            f"{outdated} of the {len(paths)} result files are in asv's format 1 and are left out. To convert "
            f"them in place, run `asv update` beside an asv.conf.json whose results_dir is {folder}."
        )
    for series in found.values():
        series.points.sort(key=lambda point: (point.date, point.commit))
    return AsvFolder([found[key] for key in sorted(found)], warnings)


def _left_out(path: Path, reason: object) -> str:
    return f"{path} could not be read and is left out: {reason}"


def _listed_benchmarks(path: Path, warnings: list[str]) -> dict[str, Benchmark]:
    try:
        return TypeAdapter(dict[str, Benchmark]).validate_python(load_json(path))
    except ValidationError as error:
        warnings.append(_left_out(path, describe_invalid(error)))
    except (Damaged, OtherFormat, OSError) as error:
        warnings.append(_left_out(path, error))
    return {}


def _points(path: Path) -> Iterator[tuple[tuple[str, str, str, tuple[str, ...]], Point]]:
    file = load_result(path)
    machine = path.parent.name
    for benchmark in file.results:
        row = file.row(benchmark)
        for parameters, cell in row.cells().items():
            value = _finite(cell.result)
            state: Literal["measured", "failed", "skipped"] = (
                "skipped" if cell.skipped else "failed" if value is None else "measured"
            )
            point = Point(file.date, file.commit_hash, state, value, row.version, _weight(cell))
            yield (benchmark, machine, file.env_name, parameters), point


def _finite(value: object) -> float | None:
    """A `track_` benchmark can return anything."""
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _weight(cell: Cell) -> float | None:
    low, high = _finite(cell.stats_ci_99_a), _finite(cell.stats_ci_99_b)
    return None if low is None or high is None or high <= low else 2 / (high - low)


def _steps(run: list[Point]) -> Iterator[Step]:
    from asv.step_detect import detect_regressions, detect_steps

    points = [point for point in run if point.value is not None]
    levels = detect_steps([point.value for point in points], [point.weight for point in points])
    _, _, rises = detect_regressions(levels, _REGRESSION_THRESHOLD)
    regressed = {first_after for _, first_after, *_ in rises or ()}
    for (_, end, before, *_), (start, _, after, *_) in pairwise(levels):
        yield Step(points[end - 1], points[start], before, after, start in regressed)
