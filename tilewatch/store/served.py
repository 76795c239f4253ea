"""The records that a dashboard serves: where they are, and the one reading that all its visitors share."""

import gc
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tilewatch.model.errors import TilewatchError
from tilewatch.model.settings import SETTINGS_FILE
from tilewatch.store.asv.format import result_paths
from tilewatch.store.asv.nearby_git import clone_with
from tilewatch.store.evidence_files import collector_paused, evidence_files, read_store
from tilewatch.store.folders import Folders
from tilewatch.store.store import Store

# How the command tells the pages what to show, and whether they may edit it.
ROOT_VARIABLE = "TILEWATCH_DASHBOARD_ROOT"
RESULTS_VARIABLE = "TILEWATCH_DASHBOARD_RESULTS"
EDITS_VARIABLE = "TILEWATCH_DASHBOARD_EDITS"

_reading = threading.Lock()
_latest: dict[tuple[Folders, int], Store] = {}  # one at most


class Stamp(NamedTuple):
    """Each part changes when one of its files does."""

    records: int
    decisions: int

    @classmethod
    def of(cls, folders: Folders) -> "Stamp":
        evidence = evidence_files(folders.evidence)
        # Beside evidence, asv's files matter only as stock asv adds them, which touches their folder.
        results = folders.results.glob("*" if evidence else "*/*.json")
        return cls(_stamp([*evidence, *results]), _stamp([folders.acceptances]))


def _stamp(paths: list[Path]) -> int:
    seen = []
    for path in paths:
        with suppress(OSError):  # a run replaces its files as it ends
            status = path.stat()
            seen.append((path.name, status.st_size, status.st_mtime_ns))
    return hash(tuple(seen))


def latest_store(folders: Folders, stamp: Stamp) -> Store:
    """The records are read again only if they have changed. Threads that ask together share one reading."""
    with _reading:
        key = folders, stamp.records
        store = _latest[key].with_current_decisions() if key in _latest else _read(folders)
        _latest.clear()
        _latest[key] = store
        return store


def _read(folders: Folders) -> Store:
    if _latest:
        gc.collect()  # what visitors left behind would otherwise be frozen for good
    with collector_paused():
        store = Store.open(folders)
        _ = store.findings, store.events
        # The records hold no cycles, so they are still freed; the collector just stops scanning them.
        gc.freeze()
    return store


def locate(root: Path, results: Path | None) -> Folders:
    """`results` is an asv results folder, or a project or `.asv` folder that holds one."""
    if results is None:
        usual = Folders.around(root)
        results = _configured_results(usual.acceptances.parent, root)
        if results is None:
            return usual
    results = results.resolve()
    nested = (results / ".asv" / "results", results / "results")
    usual_places = (inner for inner in nested if any(result_paths(inner)))
    folder = _configured_results(results) or next(usual_places, results)
    home = folder.parent
    evidence = home / "evidence"
    if not folder.is_dir() or not (evidence.is_dir() or any(result_paths(folder))):
        raise TilewatchError(
            f"no asv results in {results}. Give --results the folder that holds benchmarks.json and a "
            "folder for each machine; asv's default is .asv/results."
        )
    owner = home.parent if home.name == ".asv" else home
    if not ((owner / ".git").exists() and (owner / SETTINGS_FILE).exists()) and evidence_files(evidence):
        owner = _clone_of(evidence, root, owner) or owner
    return Folders(folder, evidence, Folders.of_project(owner).acceptances)


@cache
def _clone_of(evidence: Path, *places: Path) -> Path | None:
    """The first clone, around these places, whose history the records are about."""
    commits = read_store(evidence)[0].commits.keys()
    return next(filter(None, (clone_with(commits, place.resolve()) for place in places)), None)


def _configured_results(project: Path, *inside: Path) -> Path | None:
    """The `results_dir` of a project that uses asv alone, if it holds results."""
    if Folders.of_project(project).evidence.is_dir():
        return None
    from tilewatch.store.asv.project import configurations  # asv is slow to import

    named = (conf.results_dir for conf in configurations(*inside, project))
    return next((folder for folder in named if any(result_paths(folder))), None)
