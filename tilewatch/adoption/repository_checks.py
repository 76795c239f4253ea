"""Checks a repository's settings, layers, records and heuristics. Writes no record."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tilewatch.adoption.checks import Check, Status
from tilewatch.choices import Scope
from tilewatch.commit import WORKING_TREE
from tilewatch.device.worker import rehearse
from tilewatch.errors import IllegalConfig, TilewatchError
from tilewatch.hardware import DeviceInfo
from tilewatch.kinds import Program, kind_of
from tilewatch.layer import Layer
from tilewatch.project.project import Project
from tilewatch.records.store import Store
from tilewatch.runners.faults import BeyondDevice
from tilewatch.settings import SETTINGS_FILE
from tilewatch.wording import counted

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
    if not project.trees.versions.content_ids([head])[head]:
        paths = ", ".join(project.settings.heuristics.paths)
        yield Check("history", "warning", f"{paths} is not in HEAD. Commit it: a run reads commits only.")
    try:
        with project.trees.exported(head):
            pass
    except TilewatchError as error:
        yield Check("history", "problem", str(error))
    if project.repository.shallow:
        yield Check("history", "warning", "This clone is shallow. `git fetch --unshallow` brings the rest.")


def _check_records(project: Project) -> Iterator[Check]:
    folders = project.folders
    for folder in dict.fromkeys(map(_nearest_existing, (folders.results, folders.evidence))):
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            yield Check("records", "problem", f"{folder} must be a folder that this user can write to.")
            return
    try:
        store = Store.open(folders)
    except TilewatchError as error:
        yield Check("records", "problem", str(error))
        return
    yield Check("records", "ok", f"{counted(len(store.commits), 'commit')} in {folders.results.parent}")
    yield from (Check("records", "warning", warning) for warning in store.warnings)


def _nearest_existing(path: Path) -> Path:
    return next(candidate for candidate in (path, *path.parents) if os.path.lexists(candidate))


def _check_replies(project: Project, scopes: Sequence[Scope], device: DeviceInfo | None) -> Iterator[Check]:
    try:
        snapshots = project.reader(device).read([WORKING_TREE], scopes)[WORKING_TREE]
    except TilewatchError as error:
        yield Check("heuristics", "problem", str(error))
        return
    if failed := next((snapshot for snapshot in snapshots.values() if snapshot.failure), None):
        missing = (
            f"git sees no file in {', '.join(project.settings.heuristics.paths)}. Name your heuristics under "
            f"[heuristics] in {SETTINGS_FILE}, or let `tilewatch init` write a starter."
        )
        yield Check("heuristics", "problem", missing if failed.absent else failed.failure or "")
        return
    replies = [
        (scope, layer, choice)
        for scope in scopes
        for layer, choice in zip(scope.shapes, snapshots[scope].choices, strict=True)
    ]
    remarks: dict[Status, list[str]] = {"problem": [], "warning": []}
    for line, (scope, layer, choice) in enumerate(replies, 1):
        where = f"line {line} of the output ({layer.name} on {scope.target.key})"
        if choice.problem:
            remarks["problem"].append(f"{where}: {choice.problem}")
        elif not choice.program:
            remarks["warning"].append(f"{where} is unsupported: {choice.unsupported}")
        elif device:
            try:
                kind_of(choice.program).check_device(layer, choice.program, device)
            except IllegalConfig as error:
                remarks["warning"].append(f"{where} is beyond this device: {error}")
    usable = len(replies) - sum(map(len, remarks.values()))
    summary = f"{usable} of the working tree's {len(replies)} replies can be timed"
    yield Check("heuristics", "ok" if usable and not remarks["problem"] else "problem", summary)
    for status, texts in remarks.items():
        yield from (Check("heuristics", status, text) for text in texts[:_MOST_REPLIES_SHOWN])
        if rest := texts[_MOST_REPLIES_SHOWN:]:
            yield Check("heuristics", status, f"and {len(rest)} more")
    if device:
        own = [(layer, c.team_program) for _, layer, c in replies if c.team_program and c.runnable]
        yield from _check_programs(project, own, device)


def _check_programs(
    project: Project, own: Sequence[tuple[Layer, Program]], device: DeviceInfo
) -> Iterator[Check]:
    """Runs the cheapest of a team's programs for each op and dtype, up to the first that goes wrong."""
    by_cost = sorted(own, key=lambda kernel: kernel[0].operations)
    cheapest = {(layer.op, layer.dtype): (layer, program) for layer, program in reversed(by_cost)}
    subject = "runner" if project.settings.runner else "kernels"
    for layer, program in cheapest.values():
        try:
            rehearse(project.runner, device, layer, program)
        except BeyondDevice as fault:
            yield Check(subject, "warning", f"{layer.name} is beyond this device: {fault}")
        except TilewatchError as fault:
            yield Check(subject, "problem", f"{layer.name}: {fault}")
            return
        else:
            yield Check(subject, "ok", f"{layer.name} loads, gives the right output and can be timed")
