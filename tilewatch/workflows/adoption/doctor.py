"""`tilewatch doctor`: checks the devices, and in a repository all else that a run needs."""

import shutil
from pathlib import Path

from tilewatch.errors import TilewatchError
from tilewatch.workflows.adoption.checks import Check, Diagnosis, check_devices


def diagnose(folder: Path, selector: str | None) -> Diagnosis:
    if not shutil.which("git"):
        return _devices_only(selector, Check("git", "problem", "git is not on PATH. Install it."))
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return _devices_only(selector, Check("repository", "ok", "none here, so only devices were checked"))

    # GitPython cannot be imported without git.
    from tilewatch.workflows.adoption.repository_checks import check_project
    from tilewatch.workflows.project import Overrides, Project

    try:
        project = Project(folder, Overrides(device=selector))
    except TilewatchError as error:
        return _devices_only(selector, Check("settings", "problem", str(error)))
    diagnosis = check_devices(project.device_selector)
    diagnosis.checks += check_project(project, diagnosis.selected)
    return diagnosis


def _devices_only(selector: str | None, why: Check) -> Diagnosis:
    diagnosis = check_devices(selector)
    diagnosis.checks.append(why)
    return diagnosis
