"""What is on disk now. All visitors share one reading of it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import streamlit as st

from dashboard.catalog import Catalog
from tilewatch.model.machine import is_loopback
from tilewatch.store import served
from tilewatch.store.asv.format import result_paths
from tilewatch.store.asv.nearby_git import NearbyGit
from tilewatch.store.evidence_files import evidence_files
from tilewatch.store.folders import Folders

if TYPE_CHECKING:
    from tilewatch.store.asv.browse import AsvFolder


@dataclass(frozen=True)
class Source:
    """Two are equal while no file has changed."""

    root: Path
    folders: Folders
    stamp: served.Stamp

    @classmethod
    def now(cls) -> "Source":
        results = os.environ.get(served.RESULTS_VARIABLE)
        root = Path(os.environ.get(served.ROOT_VARIABLE) or Path.cwd())
        folders = served.locate(root, Path(results) if results else None)
        return cls(root, folders, served.Stamp.of(folders))

    @property
    def is_plain_asv(self) -> bool:
        return any(result_paths(self.folders.results)) and not evidence_files(self.folders.evidence)

    def catalog(self) -> Catalog:
        return _catalog(self.root, self.folders, self.stamp)

    def asv_folder(self) -> "AsvFolder":
        asked = Path(os.environ.get(served.RESULTS_VARIABLE) or self.root).resolve()
        return _asv_folder(self.folders.results, (asked, self.root), self.stamp.records)


def edits_allowed() -> bool:
    # There is no address only when no server runs, as under AppTest.
    address = st.get_option("server.address")
    if address is None or os.environ.get(served.EDITS_VARIABLE):
        return True
    # Without a list of host names, as under a plain `streamlit run`, any web page could reach loopback.
    return is_loopback(address) and bool(st.get_option("server.allowedHosts"))


@st.cache_resource(max_entries=1, show_spinner="Reading the records")
def _catalog(root: Path, folders: Folders, stamp: served.Stamp) -> Catalog:
    return Catalog(served.latest_store(folders, stamp), NearbyGit(root, folders.results))


@st.cache_resource(max_entries=1, show_spinner="Reading the results")
def _asv_folder(results: Path, near: tuple[Path, ...], records: int) -> "AsvFolder":
    from tilewatch.store.asv.browse import browse_results  # asv is slow to import

    return browse_results(results, *near)
