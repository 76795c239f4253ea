"""`tilewatch doctor`: checks the devices, and in a repository all else that a run needs. Writes no record."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewatch.analysis.wording import counted, import_notes
from tilewatch.commands.adoption.checks import Check, Status, by_kind, size_of
from tilewatch.commands.nightly.chat_services import service_at
from tilewatch.device.faults import BeyondDevice
from tilewatch.device.runner import Runner
from tilewatch.device.selection import install_pocl, opencl_runner
from tilewatch.device.worker import Worker
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import IllegalProgram, OpError, TilewatchError
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.progress import Progress
from tilewatch.model.settings import SETTINGS_FILE, load_settings, root_around
from tilewatch.programs import Program
from tilewatch.programs.choices import Choice, Scope
from tilewatch.store.store import Store
from tilewatch.workloads.layer import Layer

if TYPE_CHECKING:
    from tilewatch.tracking.call_ops import CallOps
    from tilewatch.tracking.project import Project

_MOST_REPLIES_SHOWN = 5
_FIRST_RELEASE_IMPORT = re.compile(rb"^from tilewatch\.(workflows\.|stock_asv\.session import Session)", re.M)


@dataclass
class Diagnosis:
    devices: list[DeviceInfo] = field(default_factory=list)
    selected: DeviceInfo | None = None
    checks: list[Check] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return all(check.status != "problem" for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "devices": [
                {"index": index, "selected": device == self.selected, **asdict(device)}
                for index, device in enumerate(self.devices)
            ],
            "checks": [asdict(check) for check in self.checks],
        }


def diagnose(folder: Path, selector: str | None) -> Diagnosis:
    if not shutil.which("git"):
        return _devices_only(selector, Check("git", "problem", "git is not on PATH. Install it."))
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return _devices_only(selector, Check("repository", "ok", "none here, so only devices were checked"))

    # GitPython cannot be imported without git.
    from tilewatch.tracking.call_ops import CallOps
    from tilewatch.tracking.project import Overrides, Project

    try:
        project = Project(folder, Overrides(device=selector))
    except TilewatchError as error:
        return Diagnosis(checks=[Check("settings", "problem", str(error))])  # they say which devices count
    with closing(project):
        if isinstance(project.ops, CallOps):
            return _diagnose_calls(project, project.ops)
        return _diagnose_heuristics(project)


def _diagnose_heuristics(project: "Project") -> Diagnosis:
    diagnosis = _check_devices(project.runner, project.device_selector, own=not project.settings.uses_opencl)
    device, device_works = diagnosis.selected, diagnosis.ok
    diagnosis.checks += _check_repository(project)
    if scopes := _check_layers(project, diagnosis):
        scopes = _check_ops(project, scopes, diagnosis)
        diagnosis.checks += _check_replies(project, scopes, device, runs=device_works)
    return diagnosis


def _diagnose_calls(project: "Project", ops: "CallOps") -> Diagnosis:
    from tilewatch.commands.adoption.call_checks import check_calls, check_python

    diagnosis = Diagnosis(checks=[*check_python(project, ops)])
    if diagnosis.ok:
        try:
            diagnosis.devices = project.runner.devices()
            diagnosis.selected = project.runner.select_device(project.device_selector)
        except TilewatchError as error:
            diagnosis.checks.append(Check("device", "problem", str(error)))
    if device := diagnosis.selected:
        diagnosis.checks += _check_repository(project)
        if scopes := _check_layers(project, diagnosis):
            diagnosis.checks += check_calls(project, ops, scopes, device)
    return diagnosis


def _devices_only(selector: str | None, why: Check) -> Diagnosis:
    diagnosis = _check_devices(opencl_runner(), selector)
    diagnosis.checks.append(why)
    return diagnosis


def _check_devices(runner: Runner, selector: str | None, *, own: bool = False) -> Diagnosis:
    """A team's `own` runner has no test kernel. It is tried with the team's programs."""
    diagnosis = Diagnosis()
    try:
        diagnosis.devices = runner.devices()
        diagnosis.selected = runner.select_device(selector)
    except TilewatchError as error:
        diagnosis.checks.append(Check("runner" if own else "OpenCL", "problem", str(error)))
    for index, device in enumerate([] if own else diagnosis.devices):
        try:
            runner.check_device_works(device)
            check = Check(f"device {index}", "ok", "a test kernel builds and gives the right output")
        except TilewatchError as error:
            check = Check(
                f"device {index}", "problem" if device == diagnosis.selected else "warning", str(error)
            )
        diagnosis.checks.append(check)
    return diagnosis


def _check_repository(project: "Project") -> Iterator[Check]:
    present = (project.root / SETTINGS_FILE).exists()
    yield Check("settings", "ok", SETTINGS_FILE if present else f"the defaults; there is no {SETTINGS_FILE}")
    if address := project.settings.webhook:
        service = service_at(address, project.settings.webhook_service)
        if service.warning:
            yield Check("webhook", "warning", service.warning)
        else:
            yield Check("webhook", "ok", f"messages will be written for {service.name}; none was sent")
    yield from _check_history(project)
    yield from _check_records(project)
    yield from _check_asv_suite(project.root)


def _check_layers(project: "Project", diagnosis: Diagnosis) -> list[Scope]:
    """Returns the timed scopes, or none after a problem."""
    add = diagnosis.checks.append
    try:
        if project.ops.file:
            project.ops.signatures()
            add(Check("ops", "ok", f"{project.ops.file} loads"))
        scopes = project.selected_scopes(diagnosis.selected)
    except TilewatchError as error:
        add(Check("ops" if isinstance(error, OpError) else "layers", "problem", str(error)))
        return []
    for suite, layers in {scope.suite: scope.layers for scope in scopes}.items():
        targets = ", ".join(scope.target.key for scope in scopes if scope.suite == suite)
        add(Check("layers", "ok", f"{suite} has {counted(len(layers), 'layer')}, timed for {targets}"))
    for note in import_notes(
        (x for scope in scopes for x in scope.layers), project.lacking_ops(diagnosis.selected)
    ):
        add(Check("layers", "ok", note))
    return scopes


def _check_history(project: "Project") -> Iterator[Check]:
    try:
        head = project.repository.resolve("HEAD")
    except TilewatchError as error:
        yield Check("history", "warning", str(error))
        return
    if not project.versions.content_ids([head])[head]:
        paths = ", ".join(project.settings.chooser.paths)
        yield Check("history", "warning", f"{paths} is not in HEAD. Commit it: a run reads commits only.")
    try:
        with project.trees.exported(head):
            pass
    except TilewatchError as error:
        yield Check("history", "problem", str(error))
    if project.repository.shallow:
        yield Check("history", "warning", "This clone is shallow. `git fetch --unshallow` brings the rest.")


def _check_records(project: "Project") -> Iterator[Check]:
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


def _check_asv_suite(root: Path) -> Iterator[Check]:
    """Only stock asv imports the suite, and `init` may have given its folder another name."""
    files = [*root.glob("*/layers.py"), *root.glob("*/plugin.py")]
    readable = (file for file in files if file.is_file() and os.access(file, os.R_OK))
    if old := [file for file in readable if _FIRST_RELEASE_IMPORT.search(file.read_bytes())]:
        names = ", ".join(sorted(str(file.relative_to(root)) for file in old))
        yield Check(
            "asv",
            "warning",
            f"stock asv cannot load what the first release wrote. In {names}, replace "
            "`tilewatch.workflows.stock_asv` by `tilewatch.stock_asv`, and `Session` by `AsvSession`.",
        )


def _check_ops(project: "Project", scopes: list[Scope], diagnosis: Diagnosis) -> list[Scope]:
    """Makes the smallest problem of each op and dtype, and returns the scopes with those."""
    device, add = diagnosis.selected, diagnosis.checks.append
    unmade = {layer.key: layer for scope in scopes for layer in scope.shapes if not layer.is_made}
    if not unmade:
        return scopes
    # A layer that has a program comes first, so that its kernel can be tried too.
    answered: set[str] = set()
    with suppress(TilewatchError):
        answered = {layer.key for _, layer, choice in _replies(project, scopes, device) if choice.runnable}
    ranked = sorted(unmade.values(), key=lambda layer: (layer.key not in answered, size_of(layer)))
    tried, made = [first for first, *_ in by_kind(ranked)], set()
    for layer in tried:
        try:
            arrays = project.ops.made(layer).arrays
        except OpError as error:
            add(Check("ops", "problem", str(error)))
            continue
        made.add(layer.key)
        takes, gives = (", ".join(each.name for each in role) for role in (arrays.operands, arrays.outputs))
        add(Check("ops", "ok", f"{layer.name}: {layer.op} gives {takes or 'nothing'}, and expects {gives}"))
    if rest := len(unmade) - len(tried):
        add(Check("ops", "ok", f"{counted(rest, 'more problem')} will be made and checked by a run"))
    return [
        replace(scope, layers=tuple(project.ops.made(x) if x.key in made else x for x in scope.layers))
        for scope in scopes
    ]


def _replies(
    project: "Project", scopes: Sequence[Scope], device: DeviceInfo | None
) -> list[tuple[Scope, Layer, Choice]]:
    """The working tree's. Raises `TilewatchError` if its heuristics give none."""
    snapshots = project.reader(device).read([WORKING_TREE], scopes)[WORKING_TREE]
    if failed := next((snapshot for snapshot in snapshots.values() if snapshot.failure), None):
        missing = (
            f"git sees no file in {', '.join(project.settings.chooser.paths)}. Name your heuristics under "
            f"[heuristics] in {SETTINGS_FILE}, or let `tilewatch init` write a starter."
        )
        raise TilewatchError(missing if failed.absent else failed.failure)
    return [
        (scope, layer, choice)
        for scope in scopes
        for layer, choice in zip(scope.shapes, snapshots[scope].choices, strict=True)
    ]


def _check_replies(
    project: "Project", scopes: Sequence[Scope], device: DeviceInfo | None, *, runs: bool
) -> Iterator[Check]:
    try:
        replies = _replies(project, scopes, device)
    except TilewatchError as error:
        yield Check("heuristics", "problem", str(error))
        return
    remarks: dict[Status, list[str]] = {"problem": [], "warning": []}
    for line, (scope, layer, choice) in enumerate(replies, 1):
        where = f"line {line} of the output ({layer.name} on {scope.target.key})"
        if choice.problem:
            remarks["problem"].append(f"{where}: {choice.problem}")
        elif not choice.program:
            remarks["warning"].append(f"{where} is unsupported: {choice.unsupported}")
        elif device and layer.is_made:
            try:
                choice.program.check_device(layer, device)
            except IllegalProgram as error:
                remarks["warning"].append(f"{where} is beyond this device: {error}")
    usable = len(replies) - sum(map(len, remarks.values()))
    summary = f"{usable} of the working tree's {len(replies)} replies can be timed"
    yield Check("heuristics", "ok" if usable and not remarks["problem"] else "problem", summary)
    for status, texts in remarks.items():
        yield from (Check("heuristics", status, text) for text in texts[:_MOST_REPLIES_SHOWN])
        if rest := texts[_MOST_REPLIES_SHOWN:]:
            yield Check("heuristics", status, f"and {len(rest)} more")
    if device and runs:
        own = {layer: c.team_program for _, layer, c in reversed(replies) if c.team_program and c.runnable}
        yield from _check_programs(project, own, device)


def _check_programs(project: "Project", own: Mapping[Layer, Program], device: DeviceInfo) -> Iterator[Check]:
    """Runs the cheapest of a team's programs for each op and dtype, up to the first that goes wrong."""
    subject = "kernels" if project.settings.uses_opencl else "runner"
    for layer, *_ in by_kind(sorted((each for each in own if each.is_made), key=size_of)):
        try:
            Worker(device, project.runner, project.cache).rehearse(layer, own[layer])
        except BeyondDevice as fault:
            yield Check(subject, "warning", f"{layer.name} is beyond this device: {fault}")
        except TilewatchError as fault:
            yield Check(subject, "problem", f"{layer.name}: {fault}")
            return
        else:
            yield Check(subject, "ok", f"{layer.name} loads, gives the right output and can be timed")


def provide_pocl(folder: Path, selector: str | None, progress: Progress, *, if_needed: bool) -> None:
    if not if_needed or (
        load_settings(root_around(folder)).uses_opencl and not _has_working_device(selector)
    ):
        install_pocl(progress)


def _has_working_device(selector: str | None) -> bool:
    runner = opencl_runner()
    try:
        runner.check_device_works(runner.select_device(selector))
    except TilewatchError:
        return False
    return True
