"""The store for a process that stays up: read once, and again when its files change."""

import contextlib
import gc
import threading
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from tilewatch.store.evidence_files import collector_paused, evidence_files
from tilewatch.store.folders import Folders
from tilewatch.store.store import Store

_reading = threading.Lock()


def stamp(paths: Iterable[Path]) -> int:
    """Changes when one of the files does."""
    seen = []
    for path in paths:
        # A run replaces its files as it ends.
        with contextlib.suppress(OSError):
            status = path.stat()
            seen.append((path.name, status.st_size, status.st_mtime_ns))
    return hash(tuple(seen))


def records_stamp(folders: Folders) -> int:
    evidence = evidence_files(folders.evidence)
    # Beside evidence, asv's files matter only as stock asv adds them, which touches their folder.
    return stamp([*evidence, *folders.results.glob("*" if evidence else "*/*.json")])


def latest_store(folders: Folders, records: int) -> Store:
    """`records` is the `records_stamp`. Threads that ask together share one reading."""
    with _reading:
        return _read(folders, records)


@lru_cache(maxsize=1)
def _read(folders: Folders, records: int) -> Store:
    if _read.cache_info().currsize:
        gc.collect()  # what visitors left behind would otherwise be frozen for good
    with collector_paused():
        store = Store.open(folders)
        _ = store.findings, store.events
        # The records hold no cycles, so they are still freed; the collector just stops scanning them.
        gc.freeze()
    return store
