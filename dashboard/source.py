"""Loads the records once for all visitors, and again when their files change."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import streamlit as st

from dashboard.catalog import Catalog
from tilewatch.records import location
from tilewatch.records.archive import Archive
from tilewatch.records.asv_browse import AsvFolder, browse_results
from tilewatch.records.asv_format import result_paths
from tilewatch.records.folders import Folders
from tilewatch.records.store import evidence_files


@dataclass(frozen=True)
class Source:
    """The folders, with digests of their files' names, sizes and times."""

    folders: Folders
    has_evidence: bool
    records: int
    acceptances: int

    @classmethod
    def now(cls) -> "Source":
        results = os.environ.get(location.RESULTS_VARIABLE)
        root = Path(os.environ.get(location.ROOT_VARIABLE) or Path.cwd())
        folders = location.locate(root, Path(results) if results else None)
        evidence = evidence_files(folders.evidence)
        # Beside evidence, asv's files matter only as stock asv adds them, which touches their folder.
        watched = [*evidence, *folders.results.glob("*" if evidence else "**/*.json")]
        return cls(
            folders, bool(evidence), hash(tuple(_stamps(watched))), hash((*_stamps([folders.acceptances]),))
        )

    @property
    def is_plain_asv(self) -> bool:
        return not self.has_evidence and any(result_paths(self.folders.results))

    def catalog(self) -> Catalog:
        return _catalog(self.folders, self.records, self.acceptances)

    def asv_folder(self) -> AsvFolder:
        return _asv_folder(self.folders.results, self.records)


def edits_allowed() -> bool:
    # There is no address only when no server runs, as under AppTest.
    address = st.get_option("server.address")
    return address is None or location.is_loopback(address) or bool(os.environ.get(location.EDITS_VARIABLE))


def _stamps(paths: Iterable[Path]) -> Iterator[tuple[str, int, int]]:
    for path in paths:
        # A run replaces its files as it ends.
        with contextlib.suppress(OSError):
            status = path.stat()
            yield path.name, status.st_size, status.st_mtime_ns


@st.cache_resource(max_entries=1, show_spinner="Reading the records")
def _catalog(folders: Folders, records: int, acceptances: int) -> Catalog:
    archive = _archive(folders, records)
    archive.reread_acceptances()
    return Catalog(archive)


@st.cache_resource(max_entries=1, show_spinner=False)
def _archive(folders: Folders, records: int) -> Archive:
    return Archive.open(folders)


@st.cache_resource(max_entries=1, show_spinner="Reading the results")
def _asv_folder(results: Path, records: int) -> AsvFolder:
    return browse_results(results)
