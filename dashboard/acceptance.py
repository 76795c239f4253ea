"""Accepting and reopening findings, in the file that `tilewatch accept` writes.

A form offers findings by name, and submits the picked ones themselves. The records may change at any time
between drawing it and the click, so each pick is looked up again, and nothing ever stands for "all".
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import streamlit as st

from dashboard import parts
from dashboard.catalog import Catalog, pressing
from dashboard.commands import show_commands
from dashboard.markup import note, show, tag
from dashboard.source import Source
from dashboard.view import View
from tilewatch.analysis import wording
from tilewatch.analysis.finding import Finding
from tilewatch.model.acceptance import Acceptance
from tilewatch.model.errors import TilewatchError, describe_system_error
from tilewatch.model.files import digest
from tilewatch.model.text import markdown_text
from tilewatch.store.acceptances import editing, reopen
from tilewatch.store.accepting import accept_findings

READ_ONLY = (
    "Read-only, because this dashboard listens beyond loopback. Use `tilewatch accept`, "
    "or start it with `--allow-edits`."
)
_LISTED = 4


def accept_form(view: View, findings: Sequence[Finding]) -> None:
    """`findings` are open, and of one commit. They are picked at first; one that comes later is not."""
    commit = findings[0].commit
    if not view.editable:
        show(note("To accept every open finding of this commit, with your own reason:"))
        show_commands([f"tilewatch accept {commit[:12]} --why REASON"])
        return
    submitted = st.session_state.get(f"submitted {commit}")
    form = f"{commit} {digest(view.filters, submitted)}"
    current = {finding.id: _label(view, finding) for finding in findings}
    if f"picks {form}" not in st.session_state:
        st.session_state[f"first offer {form}"] = current
    first = st.session_state[f"first offer {form}"]
    # Were an option to go or be renamed, Streamlit would overwrite the picks that are not submitted yet.
    offer = {**current, **st.session_state.get(f"offer {form}", {}), **first}
    st.session_state[f"offer {form}"] = offer
    with st.form(f"accept {form}", border=False):
        st.multiselect(
            "Findings to accept",
            list(offer),
            # The second click of a double click lands on the form that follows the first.
            [] if submitted else list(first),
            format_func=offer.__getitem__,
            key=f"picks {form}",
            placeholder="None picked",
        )
        with st.container(horizontal=True, vertical_alignment="bottom"):
            st.text_input("Why is this intended?", key=f"why {form}")
            known = {finding.id for finding in view.catalog.findings_at(commit)}
            submit = partial(_accept, commit, form, offer, known)
            st.form_submit_button("Accept", type="primary", key=f"submit {form}", on_click=submit)
        st.checkbox("On every device that has the same change, now or later", key=f"everywhere {form}")
    if current.keys() != first.keys():
        st.warning("This commit's findings changed after the form was drawn. No new one is picked.")


def show_acceptance(view: View, entries: Sequence[Acceptance], key: str) -> None:
    """Lists the findings that reopening would open, whatever the filters."""
    covered = view.catalog.accepted_by(entries)
    names = [_label(view, finding) for finding in covered] or [
        " on ".join(filter(None, [entry.layer or "the command", entry.target, entry.device]))
        for entry in entries
    ]
    count = wording.counted(len(covered), "finding") if covered else "Covers no finding now"
    with st.container(horizontal=True, vertical_alignment="center"):
        show(
            [
                tag("div", tag("b", "Accepted: "), why)
                for why in dict.fromkeys(entry.why for entry in entries)
            ],
            note(f"{count}: {wording.in_brief(names, _LISTED)}"),
        )
        if view.editable:
            st.button(
                "Reopen", key=f"reopen {key}", icon=":material/undo:", on_click=partial(_reopen, entries)
            )


def show_last_edit() -> None:
    """As toasts, since the form that was used may be gone, or far down the page."""
    if done := st.session_state.pop("edit done", None):
        st.toast(markdown_text(done), icon=":material/check:", duration="long")
    if problem := st.session_state.pop("edit problem", None):
        st.toast(markdown_text(problem), icon=":material/warning:", duration="infinite")


def _label(view: View, finding: Finding) -> str:
    change = wording.time_change(finding.time_ratio) if finding.time_ratio else ""
    verdict = " ".join(filter(None, [finding.verdict, change, *parts.labels(finding)]))
    device = f" · {finding.device}" if len(view.catalog.filter_options["device"]) > 1 else ""
    return f"{parts.series_label(finding)}{device} · {verdict}"


def _accept(commit: str, form: str, offer: Mapping[str, str], known: set[str]) -> None:
    """`known` are all the findings that the commit had when the form was drawn."""
    picks, why = st.session_state[f"picks {form}"], st.session_state[f"why {form}"]
    everywhere = st.session_state[f"everywhere {form}"]
    if not picks or not why.strip():
        missing = (
            "Give a reason: it is what a reviewer will read." if picks else "Pick the findings to accept."
        )
        st.session_state["edit problem"] = missing
        return

    def change(catalog: Catalog) -> None:
        findings = catalog.findings_at(commit)
        # A double click submits twice.
        done = {finding.id for finding in findings if finding.accepted_why == why}
        new = sum(finding.id not in known for finding in pressing(findings))
        outcome = accept_findings(catalog.store, picks, why, every_device=everywhere)
        changed = [offer.get(pick, pick) for pick in outcome.changed if pick not in done]
        st.session_state[f"submitted {commit}"] = form
        problems = [
            f"Left as it is, since it changed meanwhile: {wording.in_brief(changed, 3)}." if changed else "",
            f"{wording.counted(new, 'finding')} arrived meanwhile, unpicked." if new else "",
        ]
        st.session_state["edit problem"] = " ".join(filter(None, problems))

    _edit("accepted", change)


def _reopen(entries: Sequence[Acceptance]) -> None:
    def change(catalog: Catalog) -> None:
        if not reopen(catalog.store.folders.acceptances, entries.__contains__):
            st.session_state["edit problem"] = "That acceptance was changed or removed meanwhile."

    _edit("reopened", change)


def _edit(done: str, change: Callable[[Catalog], None]) -> None:
    """Counts the findings whose status changed. The file's entries may be more or fewer."""
    try:
        with editing:
            catalog = Source.now().catalog()
            before, name = len(catalog.accepted), catalog.store.folders.acceptances.name
            change(catalog)
            count = abs(len(Source.now().catalog().accepted) - before)
    except TilewatchError as error:
        st.session_state["edit problem"] = f"Nothing was {done}: {error}"
        return
    except OSError as error:
        name = Source.now().folders.acceptances.name
        st.session_state["edit problem"] = f"Nothing was {done} in {name}. {describe_system_error(error)}"
        return
    if count:
        st.session_state["edit done"] = (
            f"{wording.counted(count, 'finding')} {done}. Commit {name} to share that."
        )
