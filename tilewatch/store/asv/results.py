"""Writes and reads times in asv's own format, so that `asv compare` and `asv publish` work on them."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from tilewatch.model.errors import TilewatchError
from tilewatch.store.asv.format import (
    BENCHMARKS_FILE,
    MACHINE_FILE,
    MACHINE_FORMAT,
    Damaged,
    Measured,
    OtherFormat,
    ResultFile,
    load_json,
    load_result,
    save_json,
    set_aside,
)
from tilewatch.store.asv.index import ResultsIndex, case_of, summarize
from tilewatch.store.asv.names import BENCHMARK, PYTHON, AsvEnvironment


@dataclass(frozen=True)
class CommitResults:
    hash: str
    date: int  # the author date, in milliseconds
    cases: Mapping[str, Sequence[float] | None]  # by case: samples in seconds, or None if it failed


def write_results(folder: Path, environment: AsvEnvironment, commits: Iterable[CommitResults]) -> list[str]:
    """Adds cases to those on record, replacing only the same cases. Returns warnings.

    Also brings `benchmarks.json` up to date with the whole folder, even if there are no commits.
    """
    with _explaining_errors(folder):
        index = ResultsIndex(folder)
        warnings = [
            set_aside(path, damage)
            for path, damage in index.damaged.items()
            if path == environment.result_path(folder, path.name)
        ]
        machine = None
        for commit in commits:
            if commit.cases:
                machine = machine or _machine(folder, environment, warnings)
                warnings += _write_commit(
                    index, environment.result_path(folder, commit.hash), environment, machine, commit
                )
        return warnings + index.publish(environment.kernels)


def is_listed(folder: Path, cases: Set[str], versions: Set[str]) -> bool:
    """Whether `benchmarks.json` shows these cases, as timed by these versions of the kernels."""
    try:
        listed = load_json(folder / BENCHMARKS_FILE)[BENCHMARK]
        return {listed["version"]} == versions and {*map(repr, cases)} <= {*listed["params"][0]}
    except (OSError, Damaged, OtherFormat, LookupError, TypeError):
        return False


def read_results(folder: Path, environment: AsvEnvironment, commit: str) -> dict[str, list[float] | None]:
    """By case. Empty for a missing or damaged file. Where asv kept no samples, its median stands in."""
    with _explaining_errors(folder):
        try:
            file = load_result(environment.result_path(folder, commit))
            cases = file.row(BENCHMARK).cases() if file.commit_hash.startswith(commit) else {}
            return {
                case_of(parameters): None
                if measured.result is None
                else measured.samples or [measured.result]
                for parameters, measured in cases.items()
                if not measured.skipped
            }
        except (FileNotFoundError, Damaged):
            return {}


def recorded_commits(folder: Path, environment: AsvEnvironment) -> set[str]:
    """Full hashes of the commits with a readable file."""
    return {
        summary.commit
        for path, summary in ResultsIndex(folder).summaries.items()
        if path == environment.result_path(folder, summary.commit)
    }


def recorded_environments(folder: Path) -> set[AsvEnvironment]:
    return {summary.environment for summary in ResultsIndex(folder).summaries.values() if summary.environment}


@contextmanager
def _explaining_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TilewatchError(
            f"cannot use the results folder {folder}: {error}. Check its permissions and the disk's free "
            "space, then run again; what was on record is intact."
        ) from None


def _machine(folder: Path, environment: AsvEnvironment, warnings: list[str]) -> dict[str, Any]:
    """The description on record comes first: asv starts a new series when any field of it differs."""
    path = folder / environment.machine_name / MACHINE_FILE
    try:
        if path.exists():
            return load_json(path, MACHINE_FORMAT) | {"machine": environment.machine_name}
    except Damaged as damage:
        warnings.append(set_aside(path, damage))
    from asv.machine import Machine

    machine: dict[str, Any] = Machine.get_defaults() | {"machine": environment.machine_name}
    save_json(path, machine, MACHINE_FORMAT)
    return machine


def _write_commit(
    index: ResultsIndex,
    path: Path,
    environment: AsvEnvironment,
    machine: dict[str, Any],
    commit: CommitResults,
) -> list[str]:
    file = load_result(path) if path.exists() else _empty_file(environment, machine, commit)
    if file.commit_hash != commit.hash:
        return [f"{commit.hash} is left out of the asv results: {file.commit_hash} has its file name"]
    row = file.row(BENCHMARK)
    recorded = row.cases()
    cases = recorded | {
        (repr(case),): _measured(tuple(samples or ())) for case, samples in commit.cases.items()
    }
    if cases != recorded:
        row.set_cases(cases)
        update = {"version": environment.kernels, "started_at": round(time.time() * 1000)}
        file.set_row(BENCHMARK, row.model_copy(update=update))
        index.save_result(path, file, summarize(file))
    return []


def _empty_file(environment: AsvEnvironment, machine: dict[str, Any], commit: CommitResults) -> ResultFile:
    return ResultFile(
        commit_hash=commit.hash,
        env_name=environment.env_name,
        date=commit.date,
        params=machine | {"python": PYTHON} | environment.requirements,
        python=PYTHON,
        requirements=environment.requirements,
        env_vars={},
        durations={},
    )


@lru_cache(maxsize=1 << 14)  # most commits share their timings
def _measured(samples: tuple[float, ...]) -> Measured:
    if not samples:
        return Measured()
    from asv_runner.statistics import compute_stats

    median, statistics = compute_stats(samples, 1)
    columns = {f"stats_{name}": value for name, value in statistics.items()}
    return Measured(median, samples=list(samples), **columns)
