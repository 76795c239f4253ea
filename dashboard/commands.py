"""The commands that pages print. Each names its device, and any suite or target that the settings lack."""

import shlex
from collections.abc import Iterable

import streamlit as st

from tilewatch.analysis import wording
from tilewatch.analysis.between import timed_snapshots
from tilewatch.analysis.lineage import ancestors
from tilewatch.programs.choices import Scope
from tilewatch.store.device_record import DeviceRecord


def command(device: DeviceRecord, scope: Scope, *words: str) -> str:
    settings = next((run.timelines for run in reversed(device.runs) if not run.overridden), ())
    configured = any(t.timed and (t.target, t.suite) == (scope.target, scope.suite) for t in settings)
    overrides = [] if configured else [f"--suite={scope.suite}", f"--target={scope.target.name}"]
    return shlex.join(["tilewatch", *words, *overrides, f"--device={wording.device_name(device.label)}"])


def to_record(device: DeviceRecord, commit: str) -> list[str]:
    """What puts the commit's choices on the device's record; nothing if they are there."""
    history = device.history
    unread = [scope for scope, snapshot in timed_snapshots(history, commit) if not snapshot]
    return [
        command(device, scope, "run", revisions) for scope in unread for revisions in _ranges(device, commit)
    ]


def to_judge(device: DeviceRecord, commit: str) -> list[str]:
    """What judges the commit against its parent."""
    scopes = [scope for scope, _ in timed_snapshots(device.history, commit)]
    return [
        command(device, scope, "run", revisions) for scope in scopes for revisions in _ranges(device, commit)
    ]


def _ranges(device: DeviceRecord, commit: str) -> list[str]:
    """A run's last commit becomes the device's tip, unless the tip contains it."""
    history = device.history
    tip = history.tip[:12]
    if commit in history.lineage.order:
        return [f"{commit[:12]}^!"]
    is_newer = history.tip in ancestors(history.commits, commit)
    return [f"{tip}..{commit[:12]}", *([] if is_newer else [f"{tip}^!"])]


def show_commands(lines: Iterable[str]) -> None:
    if text := "\n".join(dict.fromkeys(lines)):
        st.code(text, "sh", wrap_lines=True)
