"""`tilewatch demo`: a scratch repository, and a run on it."""

import shutil
import tempfile
from pathlib import Path

from tilewatch.errors import TilewatchError
from tilewatch.workflows import nightly
from tilewatch.workflows.cells import CellWriter
from tilewatch.workflows.demo.history import build_history
from tilewatch.workflows.progress import Budget, Progress
from tilewatch.workflows.project import Overrides, Project
from tilewatch.workflows.report import Report, report_on
from tilewatch.workflows.station import open_station

# Inside .git, so that no clone or commit carries it to another folder.
_MARK = ".git/tilewatch-demo"
_SECONDS, _FULL_SECONDS = 135, 1800
_SECONDS_TO_FILL_IN = 25


def run_demo(folder: Path, device: str | None, progress: Progress, *, full: bool) -> Report:
    budget = Budget(_FULL_SECONDS if full else _SECONDS)
    budget.limited = False  # a ceiling: what is left of it does not go to changes near the threshold
    _prepare(folder, progress, full=full)
    project = Project(folder, Overrides(device=device))
    # TILEWATCH_WEBHOOK is meant for the user's own regressions.
    project.settings = project.settings.model_copy(update={"webhook": None})
    report = nightly.run(project, None, budget, progress)
    return _fill_in(project, progress) if budget.spent else report


def _fill_in(project: Project, progress: Progress) -> Report:
    """On a busy machine pairs can take the whole budget, which would leave the dashboard without trends."""
    with open_station(project, Budget(_SECONDS_TO_FILL_IN), progress) as station:
        record = station.archive().device(station.rig.device_label)
        tracks = [track for track in record.ledger.current_tracks if track.scope.timed]
        cells = CellWriter(station, record, tracks, list(record.ledger.commits))
        cells.time_history()
        cells.write()
        archive = station.archive()
        report = report_on(archive, [archive.device(record.label)])
    report.notes.append("The demo's time ran out; `tilewatch run` in its folder goes on from here.")
    return report


def _prepare(folder: Path, progress: Progress, *, full: bool) -> None:
    mark = folder / _MARK
    if mark.is_file():
        if full and mark.read_text("utf-8") != "full":
            raise TilewatchError(f"{folder} holds the short demo; give --full another folder")
        progress.note(f"Going on with the demo in {folder}")
        return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TilewatchError(f"{folder} is not empty, and is no earlier demo; give the demo another folder")
    progress.note(f"Building a repository in {folder}")
    # Elsewhere first, so that an interruption leaves no half of a history behind.
    with tempfile.TemporaryDirectory(prefix="tilewatch-") as scratch:
        built = Path(scratch, "demo")
        build_history(built, full)
        (built / _MARK).write_text("full" if full else "short", "utf-8")
        folder.mkdir(parents=True, exist_ok=True)
        for entry in sorted(built.iterdir(), key=lambda entry: entry.name == ".git"):
            shutil.move(entry, folder)
