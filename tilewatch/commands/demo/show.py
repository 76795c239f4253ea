"""`tilewatch demo`: a scratch repository, and a run on it."""

import shutil
import tempfile
from pathlib import Path

from tilewatch.commands.demo.history import build_history
from tilewatch.commands.nightly.run import run
from tilewatch.commands.report import Report
from tilewatch.model.errors import TilewatchError
from tilewatch.model.progress import Budget, Progress
from tilewatch.store.journal import Journal
from tilewatch.tracking.project import Overrides, Project

# Inside .git, so that no clone or commit carries it to another folder.
_MARK = ".git/tilewatch-demo"
_SECONDS, _FULL_SECONDS = 105, 1800


def run_demo(folder: Path, device: str | None, progress: Progress, *, full: bool) -> Report:
    budget = Budget(_FULL_SECONDS if full else _SECONDS, ceiling=True)
    _prepare(folder, progress, full=full)
    project = Project(folder, Overrides(device=device))
    # TILEWATCH_WEBHOOK is meant for the user's own regressions.
    project.settings = project.settings.model_copy(update={"webhook": None})
    with Journal(project.folders, device) as journal:
        return run(project, journal, None, budget, progress)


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
