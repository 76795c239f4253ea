"""A read-only view of any asv results folder, whatever project wrote it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from asv.results import Results
from asv.util import UserError
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from tilewatch.model.errors import TilewatchError, describe_invalid
from tilewatch.store.asv.format import BENCHMARKS_FILE, OtherFormat, ResultFile, load_json, result_paths
from tilewatch.store.asv.project import follow_branches
from tilewatch.store.asv.steps import POINT, Benchmark, Graph, History
from tilewatch.store.evidence_files import collector_paused

_AXES: TypeAdapter[list[list[str]] | None] = TypeAdapter(list[list[str]] | None)
_MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


class AsvFolder(NamedTuple):
    # By branch and machine. Where no repository gives the order, the one branch has no name.
    histories: dict[str, dict[str, History]]
    warnings: list[str]


class _Environment:
    """Keeps each file as arrays, since an object for each value would take most of the time and memory."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[Any, Any]] = {}  # by commit: the numbers of its cases, and their points
        self._cases: dict[tuple[str, tuple[str, ...]], int] = defaultdict(count().__next__)
        self._numbers = cache(
            lambda name, axes: [self._cases[name, case] for case in product(*_AXES.validate_json(axes) or ())]
        )

    def add(self, file: ResultFile, listed: dict[str, Benchmark]) -> None:
        cases, versions = [], []
        columns: dict[str, list[Any]] = {"result": [], "stats_ci_99_a": [], "stats_ci_99_b": []}
        for benchmark, cells in file.results.items():
            row = dict(zip(file.result_columns, cells, strict=False))
            cases += (numbers := self._numbers(benchmark, to_json(row.get("params"))))
            # To asv, a result without a version has the present one.
            version = row.get("version") or (listed[benchmark].version if benchmark in listed else None)
            versions += [version] * len(numbers)
            for name, column in columns.items():
                whole = isinstance(values := row.get(name, ()), list) and len(values) == len(numbers)
                column += values if whole else [None] * len(numbers)
        # A failure is null, and a `track_` benchmark can return anything.
        numeric = [[v if isinstance(v, (float, int)) else math.inf for v in c] for c in columns.values()]
        points = np.zeros(len(cases), POINT)
        points["commit"], points["date"], points["version"] = file.commit_hash, file.date, versions
        points["value"], low, high = np.array(numeric, float)
        with np.errstate(all="ignore"):
            points["weight"] = np.where((high > low) & np.isfinite(high - low), 2 / (high - low), np.nan)
        self._files[file.commit_hash] = np.array(cases, int), points

    def along(self, commits: list[str]) -> Iterator[tuple[str, tuple[str, ...], Any]]:
        """The benchmark, parameters and points of each case that these commits have."""
        if files := [self._files[commit] for commit in commits if commit in self._files]:
            cases, points = map(np.concatenate, zip(*files, strict=True))
            groups = np.split(points[cases.argsort(kind="stable")], np.bincount(cases).cumsum())
            yield from ((*case, own) for case, own in zip(self._cases, groups, strict=False) if len(own))


@collector_paused()
def browse_results(folder: Path, *near: Path) -> AsvFolder:
    """The project's configuration and repository are looked for around `folder`, and then `near`."""
    warnings: list[str] = []
    listed, dates = {}, {}
    with _left_out(folder / BENCHMARKS_FILE, warnings):
        listed = TypeAdapter(dict[str, Benchmark]).validate_python(_load(folder / BENCHMARKS_FILE))
    environments: dict[tuple[str, str, frozenset[str]], _Environment] = defaultdict(_Environment)
    for path in sorted(result_paths(folder)):
        with _left_out(path, warnings):
            file = ResultFile.model_validate(_load(path))
            settings = frozenset(f"{name}={value}" for name, value in file.params.items() if value)
            environments[path.parent.name, file.env_name, settings].add(file, listed)
            dates[file.commit_hash] = file.date
    branches = follow_branches(folder, near, dates.keys()) or {"": sorted(dates, key=lambda c: (dates[c], c))}
    if others := dates.keys() - set().union(*branches.values()):
        warnings.append(
            f"{len(others)} of the {len(dates)} commits, such as {min(others)[:8]}, are left out, as they "
            f"are not first parents of {' or '.join(branches)}. List their branch in asv.conf.json, or "
            "update the clone. Then restart the dashboard."
        )
    if dates and (empty := [name for name, commits in branches.items() if not commits]):
        warnings.append(f"asv.conf.json lists {', '.join(empty)}, of which the clone has no measured commit.")
    found: dict[str, dict[str, list[Graph]]] = defaultdict(lambda: defaultdict(list))
    unlisted = Benchmark(params=[[]] if listed else None)
    for branch, (machine, name, settings) in product(branches, environments):
        # asv also tells environments of one name apart, as when the machine gets another CPU.
        shared = settings.intersection(*(key[2] for key in environments if key[:2] == (machine, name)))
        label = ", ".join([name, *sorted(settings - shared)])
        for benchmark, case, points in environments[machine, name, settings].along(branches[branch]):
            graph = Graph(benchmark, case, listed.get(benchmark, unlisted), label, settings, points)
            found[branch][machine].append(graph)
    histories = {b: {m: History(found[b][m], branches[b]) for m in sorted(found[b])} for b in found}
    return AsvFolder(histories, warnings)


@contextmanager
def _left_out(path: Path, warnings: list[str]) -> Iterator[None]:
    try:
        yield
    except (TilewatchError, UserError, OSError, *_MALFORMED) as error:
        why = describe_invalid(error) if isinstance(error, ValidationError) else error
        warnings.append(f"{path} could not be read and is left out: {why}")


def _load(path: Path) -> Any:
    """Format 1 is converted in memory: `asv update` rewrites the folder, and has to build the project."""
    with suppress(OtherFormat):
        return load_json(path)
    content = load_json(path, 1)
    return content if path.name == BENCHMARKS_FILE else Results.update_to_2(content)
