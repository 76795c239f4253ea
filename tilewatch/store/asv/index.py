"""What each file of a results folder holds, and the `benchmarks.json` that covers them all."""

import ast
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from tilewatch.model.files import cache_folder, digest
from tilewatch.store.asv.format import (
    BENCHMARKS_FILE,
    FORMAT,
    Damaged,
    OtherFormat,
    ResultFile,
    load_json,
    load_result,
    result_paths,
    save_json,
    set_aside,
)
from tilewatch.store.asv.names import AXIS, BENCHMARK, AsvEnvironment

_CACHE_FORMAT = 1


@dataclass(frozen=True)
class Summary:
    commit: str
    environment: AsvEnvironment | None  # None for an environment that is not tilewatch's
    version: str | None
    cases: tuple[str, ...]


@lru_cache(maxsize=1 << 14)
def case_of(parameters: tuple[str, ...]) -> str:
    """asv stores the `repr` of a parameter's value. Raises `Damaged`."""
    with suppress(ValueError, SyntaxError):
        (text,) = parameters
        if isinstance(case := ast.literal_eval(text), str):
            return case
    raise Damaged(f"{BENCHMARK} has the parameters {str(parameters)[:80]}, which name no case")


def summarize(file: ResultFile) -> Summary:
    row = file.row(BENCHMARK)
    environment = AsvEnvironment(
        *(str(file.params.get(name)) for name in ("machine", "device", "driver", "kernels"))
    )
    cases = tuple(case_of(parameters) for parameters, measured in row.cases().items() if not measured.skipped)
    return Summary(
        file.commit_hash, environment if environment.env_name == file.env_name else None, row.version, cases
    )


class ResultsIndex:
    """Opens only the files that changed since the last time, which it remembers in the cache folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cache = cache_folder() / "asv" / f"{digest(str(folder.resolve()))}.json"
        self.summaries: dict[Path, Summary] = {}
        self.damaged: dict[Path, Damaged] = {}
        self._stamps: dict[Path, str] = {}
        known = self._recall()
        for path in result_paths(folder):
            try:
                stamp = _stamp(path)
                self.summaries[path] = known.get(stamp) or summarize(load_result(path))
                self._stamps[path] = stamp
            except Damaged as damage:
                self.damaged[path] = damage
            except (OtherFormat, OSError):
                continue  # an error only for whoever needs that very file
        self._remembered = set(known)
        self._remember()

    def save_result(self, path: Path, file: ResultFile, summary: Summary) -> None:
        file.save(path)
        self.summaries[path], self._stamps[path] = summary, _stamp(path)

    def publish(self, kernels: str) -> list[str]:
        """Makes every case and every series visible to `asv publish`. Returns warnings."""
        self._release_versions(kernels)
        self._remember()
        path = self._folder / BENCHMARKS_FILE
        listed, warnings = {}, []
        try:
            listed = load_json(path) if path.exists() else {}
        except Damaged as damage:
            warnings.append(set_aside(path, damage))
        cases = sorted(set().union(*{summary.cases for summary in self.summaries.values()}))
        if cases and listed.get(BENCHMARK) != (entry := _benchmark(listed.get(BENCHMARK), cases, kernels)):
            save_json(path, listed | {BENCHMARK: entry}, FORMAT)
        return warnings

    def _release_versions(self, kernels: str) -> None:
        """asv hides results of another version, and shows those of none. Environments part them."""
        for path, summary in self.summaries.items():
            if summary.environment and summary.version not in (None, kernels):
                file = load_result(path)
                file.set_row(BENCHMARK, file.row(BENCHMARK).model_copy(update={"version": None}))
                self.save_result(path, file, summarize(file))

    def _recall(self) -> dict[str, Summary]:
        try:
            groups = load_json(self._cache, _CACHE_FORMAT)["groups"]
        except (Damaged, OtherFormat, OSError):
            return {}
        known = {}
        for environment, version, cases, commits in groups:
            shared = (environment and AsvEnvironment(*environment), version, tuple(cases))
            known.update({stamp: Summary(commit, *shared) for stamp, commit in commits.items()})
        return known

    def _remember(self) -> None:
        if self._remembered == (stamps := set(self._stamps.values())):
            return
        self._remembered = stamps
        commits: dict[tuple[AsvEnvironment | None, str | None, tuple[str, ...]], dict[str, str]] = {}
        for path, summary in self.summaries.items():
            group = commits.setdefault((summary.environment, summary.version, summary.cases), {})
            group[self._stamps[path]] = summary.commit
        groups = [
            (environment and astuple(environment), *rest, group)
            for (environment, *rest), group in commits.items()
        ]
        with suppress(OSError):  # it only saves time
            save_json(self._cache, {"groups": groups}, _CACHE_FORMAT)


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{path.parent.name}/{path.name} {status.st_size} {status.st_ctime_ns} {status.st_ino}"


def _benchmark(listed: object, cases: list[str], kernels: str) -> dict[str, Any]:
    """Keeps what `asv run` found out about the benchmark, such as its code."""
    return {
        "code": "",
        **(listed if isinstance(listed, dict) else {}),
        "name": BENCHMARK,
        "type": "track",
        "unit": "seconds",
        "version": kernels,
        "param_names": [AXIS],
        "params": [[repr(case) for case in cases]],
    }
