"""Accepting and reopening findings, in the file that `tilewatch accept` writes."""

import threading
from collections.abc import Callable, Sequence

import streamlit as st

from dashboard import parts
from dashboard.view import View
from tilewatch import wording
from tilewatch.errors import TilewatchError
from tilewatch.finding import Finding
from tilewatch.records.acceptances import Acceptance, accept, reopen
from tilewatch.records.bundle import Flag
from tilewatch.text import markdown_text

READ_ONLY = (
    "Read-only, because this dashboard listens beyond loopback. Use `tilewatch accept`, "
    "or start it with `--allow-edits`."
)
_EVERY_DEVICE = ""
# Visitors share a process, and each edit rewrites the whole file.
_editing = threading.Lock()


def accept_form(view: View, findings: Sequence[Finding]) -> None:
    """`findings` are open, and of one commit."""
    commit = findings[0].commit
    if not view.editable:
        st.code(f"tilewatch accept {commit[:12]} --why REASON", "sh")
        return
    names = {finding.series: parts.series_label(finding) for finding in findings}
    devices = [_EVERY_DEVICE, *dict.fromkeys(finding.device for finding in findings)]
    layers = list(dict.fromkeys(names.values()))
    chosen, device = [], _EVERY_DEVICE
    with (
        st.form(f"accept {commit}", border=False),
        st.container(horizontal=True, vertical_alignment="bottom"),
    ):
        why = st.text_input("Why is this intended?", key=f"why {commit}")
        if len(layers) > 1:
            chosen = st.multiselect(
                "Layers", layers, key=f"layers {commit}", placeholder=f"All {len(layers)}", width=260
            )
        if len(view.catalog.devices) > 1:
            device = st.selectbox(
                "On", devices, format_func=lambda d: d or "Every device", key=f"on {commit}", width=200
            )
        if not st.form_submit_button("Accept", type="primary", key=f"submit {commit}"):
            return
    flags = [
        Flag.of(finding)
        for finding in findings
        if device in (_EVERY_DEVICE, finding.device) and (not chosen or names[finding.series] in chosen)
    ]
    if not why.strip():
        st.error("Give a reason: it is what a reviewer will read.")
    elif not flags:
        st.error("Those layers have no open finding on that device.")
    else:
        path = view.archive.folders.acceptances
        _edit(view, "accepted", lambda: accept(path, flags, why, every_device=device == _EVERY_DEVICE))


def reopen_button(view: View, entries: Sequence[Acceptance], key: str) -> None:
    if view.editable and st.button("Reopen", key=f"reopen {key}", icon=":material/undo:"):
        _edit(view, "reopened", lambda: reopen(view.archive.folders.acceptances, entries.__contains__))


def show_last_edit() -> None:
    if message := st.session_state.pop("edited", None):
        st.toast(message, icon=":material/check:", duration="long")


def _edit(view: View, done: str, change: Callable[[], list[Acceptance]]) -> None:
    path = view.archive.folders.acceptances
    try:
        with _editing:
            entries = change()
    except OSError as error:
        raise TilewatchError(f"cannot write {path}: {error.strerror}. Make its folder writable.") from None
    st.session_state["edited"] = (
        f"{wording.counted(len(entries), 'finding')} {done}. Commit {markdown_text(path.name)} to share that."
    )
    st.rerun()
