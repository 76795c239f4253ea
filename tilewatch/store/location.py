"""Which records a dashboard shows, and whether it may edit them. The command tells the pages by variables."""

import ipaddress
from pathlib import Path

from tilewatch.model.errors import TilewatchError
from tilewatch.store.asv.format import result_paths
from tilewatch.store.folders import Folders

ROOT_VARIABLE = "TILEWATCH_DASHBOARD_ROOT"
RESULTS_VARIABLE = "TILEWATCH_DASHBOARD_RESULTS"
EDITS_VARIABLE = "TILEWATCH_DASHBOARD_EDITS"


def locate(root: Path, results: Path | None) -> Folders:
    """`results` is an asv results folder, or a project or `.asv` folder that holds one."""
    if results is None:
        return Folders.around(root)
    results = results.resolve()
    nested = (results / ".asv" / "results", results / "results")
    folder = next((inner for inner in nested if any(result_paths(inner))), results)
    home = folder.parent
    evidence = home / "evidence"
    if not folder.is_dir() or not (evidence.is_dir() or any(result_paths(folder))):
        raise TilewatchError(
            f"no asv results in {results}. Give --results the folder that holds benchmarks.json and a "
            "folder for each machine; asv's default is .asv/results."
        )
    project = Folders.of_project(home.parent if home.name == ".asv" else home)
    return Folders(folder, evidence, project.acceptances)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
