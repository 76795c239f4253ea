"""Checks a repository's settings, layers, records and heuristics. Writes no record."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tilewatch.choice import Scope
from tilewatch.commit import WORKING_TREE
from tilewatch.config import config_from_key
from tilewatch.errors import IllegalConfig, TilewatchError
from tilewatch.hardware import DeviceInfo
from tilewatch.kernels.legality import check_device
from tilewatch.records.archive import Archive
from tilewatch.settings import SETTINGS_FILE
from tilewatch.wording import counted
from tilewatch.workflows.adoption.checks import Check, Status
from tilewatch.workflows.project import Project

_MOST_REPLIES_SHOWN = 5


def check_project(project: Project, device: DeviceInfo | None) -> Iterator[Check]:
    present = (project.root / SETTINGS_FILE).exists()
    yield Check("settings", "ok", SETTINGS_FILE if present else f"the defaults; there is no {SETTINGS_FILE}")
    yield from _check_history(project)
    yield from _check_records(project)
    try:
        scopes = project.timed_scopes(device)
    except TilewatchError as error:
        yield Check("layers", "problem", str(error))
        return
    for suite, layers in {scope.suite: scope.layers for scope in scopes}.items():
        targets = ", ".join(scope.target.key for scope in scopes if scope.suite == suite)
        yield Check("layers", "ok", f"{suite} has {counted(len(layers), 'layer')}, timed for {targets}")
    yield from _check_replies(project, scopes, device)


def _check_history(project: Project) -> Iterator[Check]:
    try:
        head = project.repository.resolve("HEAD")
    except TilewatchError as error:
        yield Check("history", "warning", str(error))
        return
    if not project.reader(None).paths.content_ids([head])[head]:
        paths = ", ".join(project.settings.heuristics.paths)
        yield Check("history", "warning", f"{paths} is not in HEAD. Commit it: a run reads commits only.")
    if project.repository.shallow:
        yield Check("history", "warning", "This clone is shallow. `git fetch --unshallow` brings the rest.")


def _check_records(project: Project) -> Iterator[Check]:
    folders = project.folders
    for folder in dict.fromkeys(map(_nearest_existing, (folders.results, folders.evidence))):
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            yield Check("records", "problem", f"{folder} must be a folder that this user can write to.")
            return
    try:
        archive = Archive.open(folders)
    except TilewatchError as error:
        yield Check("records", "problem", str(error))
        return
    yield Check("records", "ok", f"{counted(len(archive.commits), 'commit')} in {folders.results.parent}")
    yield from (Check("records", "warning", warning) for warning in archive.warnings)


def _nearest_existing(path: Path) -> Path:
    return next(candidate for candidate in (path, *path.parents) if os.path.lexists(candidate))


def _check_replies(project: Project, scopes: Sequence[Scope], device: DeviceInfo | None) -> Iterator[Check]:
    sheets = project.reader(device).read([WORKING_TREE], scopes)[WORKING_TREE]
    if failed := next((sheet for sheet in sheets.values() if sheet.failure), None):
        missing = (
            f"git sees no file in {', '.join(project.settings.heuristics.paths)}. Name your heuristics under "
            f"[heuristics] in {SETTINGS_FILE}, or let `tilewatch init` write a starter."
        )
        yield Check("heuristics", "problem", missing if failed.absent else failed.failure or "")
        return
    replies = [
        (scope, layer, choice)
        for scope in scopes
        for layer, choice in zip(scope.shapes, sheets[scope].choices, strict=True)
    ]
    remarks: dict[Status, list[str]] = {"problem": [], "warning": []}
    for line, (scope, layer, choice) in enumerate(replies, 1):
        where = f"line {line} of the output ({layer.name} on {scope.target.key})"
        if choice.problem:
            remarks["problem"].append(f"{where}: {choice.problem}")
        elif not choice.config:
            remarks["warning"].append(f"{where} is unsupported: {choice.unsupported}")
        elif device:
            try:
                check_device(layer, config_from_key(choice.config), device)
            except IllegalConfig as error:
                remarks["warning"].append(f"{where} is beyond this device: {error}")
    usable = len(replies) - sum(map(len, remarks.values()))
    summary = f"{usable} of the working tree's {len(replies)} replies can be timed"
    yield Check("heuristics", "ok" if usable and not remarks["problem"] else "problem", summary)
    for status, texts in remarks.items():
        yield from (Check("heuristics", status, text) for text in texts[:_MOST_REPLIES_SHOWN])
        if rest := texts[_MOST_REPLIES_SHOWN:]:
            yield Check("heuristics", status, f"and {len(rest)} more")
