"""Writes and reads times in asv's own format, so that `asv compare` and `asv publish` work on them."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from tilewatch.errors import TilewatchError
from tilewatch.records.asv_catalog import Catalog, case_of, summarize
from tilewatch.records.asv_format import (
    MACHINE_FILE,
    MACHINE_FORMAT,
    Cell,
    Damaged,
    ResultFile,
    load_json,
    load_result,
    save_json,
    set_aside,
)
from tilewatch.records.asv_names import BENCHMARK, PYTHON, AsvSite, case_name, split_case_name

__all__ = [
    "AsvSite",
    "CommitCells",
    "case_name",
    "read_cells",
    "recorded_commits",
    "recorded_sites",
    "split_case_name",
    "write_results",
]


@dataclass(frozen=True)
class CommitCells:
    hash: str
    date: int  # the author date, in milliseconds
    cells: Mapping[str, Sequence[float] | None]  # by case: samples in seconds, or None if it failed


def write_results(folder: Path, site: AsvSite, commits: Iterable[CommitCells]) -> list[str]:
    """Adds cells to those on record, replacing only the same cases. Returns warnings.

    Also brings `benchmarks.json` up to date with the whole folder, even if there are no commits.
    """
    with _explaining_errors(folder):
        catalog = Catalog(folder)
        warnings = [
            set_aside(path, damage)
            for path, damage in catalog.damaged.items()
            if path == site.result_path(folder, path.name)
        ]
        machine = None
        for commit in commits:
            if commit.cells:
                machine = machine or _machine(folder, site, warnings)
                warnings += _write_commit(
                    catalog, site.result_path(folder, commit.hash), site, machine, commit
                )
        return warnings + catalog.publish(site.kernels)


def read_cells(folder: Path, site: AsvSite, commit: str) -> dict[str, list[float] | None]:
    """By case. Empty for a missing or damaged file. Where asv kept no samples, its median stands in."""
    with _explaining_errors(folder):
        try:
            file = load_result(site.result_path(folder, commit))
            cells = file.row(BENCHMARK).cells() if file.commit_hash.startswith(commit) else {}
            return {
                case_of(parameters): None if cell.result is None else cell.samples or [cell.result]
                for parameters, cell in cells.items()
                if not cell.skipped
            }
        except (FileNotFoundError, Damaged):
            return {}


def recorded_commits(folder: Path, site: AsvSite, cases: Collection[str] = ()) -> set[str]:
    """Full hashes of the commits with a readable file that has all of `cases`, failed or not."""
    wanted = frozenset(cases)
    return {
        summary.commit
        for path, summary in Catalog(folder).summaries.items()
        if path == site.result_path(folder, summary.commit) and wanted.issubset(summary.cases)
    }


def recorded_sites(folder: Path) -> set[AsvSite]:
    return {summary.site for summary in Catalog(folder).summaries.values() if summary.site}


@contextmanager
def _explaining_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TilewatchError(
            f"cannot use the results folder {folder}: {error}. Check its permissions and the disk's free "
            "space, then run again; what was on record is intact."
        ) from None


def _machine(folder: Path, site: AsvSite, warnings: list[str]) -> dict[str, Any]:
    """The description on record comes first: asv starts a new series when any field of it differs."""
    path = folder / site.machine_name / MACHINE_FILE
    try:
        if path.exists():
            return load_json(path, MACHINE_FORMAT) | {"machine": site.machine_name}
    except Damaged as damage:
        warnings.append(set_aside(path, damage))
    from asv.machine import Machine

    machine: dict[str, Any] = Machine.get_defaults() | {"machine": site.machine_name}
    save_json(path, machine, MACHINE_FORMAT)
    return machine


def _write_commit(
    catalog: Catalog, path: Path, site: AsvSite, machine: dict[str, Any], commit: CommitCells
) -> list[str]:
    file = load_result(path) if path.exists() else _empty_file(site, machine, commit)
    if file.commit_hash != commit.hash:
        return [f"{commit.hash} is left out of the asv results: {file.commit_hash} has its file name"]
    row = file.row(BENCHMARK)
    recorded = row.cells()
    cells = recorded | {(repr(case),): _cell(tuple(samples or ())) for case, samples in commit.cells.items()}
    if cells != recorded:
        row.set_cells(cells)
        update = {"version": site.kernels, "started_at": round(time.time() * 1000)}
        file.set_row(BENCHMARK, row.model_copy(update=update))
        catalog.save_result(path, file, summarize(file))
    return []


def _empty_file(site: AsvSite, machine: dict[str, Any], commit: CommitCells) -> ResultFile:
    return ResultFile(
        commit_hash=commit.hash,
        env_name=site.env_name,
        date=commit.date,
        params=machine | {"python": PYTHON} | site.requirements,
        python=PYTHON,
        requirements=site.requirements,
        env_vars={},
        durations={},
    )


@lru_cache(maxsize=1 << 14)  # most commits share their timings
def _cell(samples: tuple[float, ...]) -> Cell:
    if not samples:
        return Cell()
    from asv_runner.statistics import compute_stats

    median, statistics = compute_stats(samples, 1)
    columns = {f"stats_{name}": value for name, value in statistics.items()}
    return Cell(median, samples=list(samples), **columns)
