"""Accepting and reopening findings, in the file that `tilewatch accept` writes.

A form offers findings by name, and submits the picked ones themselves. The records may change at any time
between drawing it and the click, so each pick is looked up again, and nothing ever stands for "all".
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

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
from tilewatch.store.acceptances import Revision, editing, undo
from tilewatch.store.accepting import accept_findings, distinct, reopen_findings

READ_ONLY = (
    "Read-only, because others may reach this dashboard. Use `tilewatch accept`, "
    "or start it with `tilewatch dashboard --allow-edits`."
)
_LISTED = 4


class _Edition(NamedTuple):
    """Each edit starts a new form for its commit."""

    number: int = 0
    picks_failing: bool = True


class _Reopening(NamedTuple):
    names: str
    commits: Collection[str]
    revision: Revision


def file_note(view: View) -> str:
    file = view.store.folders.acceptances
    if not view.editable:
        return f"Acceptances are kept in {file.name}."
    if _is_in_a_clone(file):
        return f"Acceptances are kept in {file}; commit it."
    return (
        f"Acceptances are kept in {file}, which no repository reads. Copy its entries to the repository's "
        "file, or start the dashboard in a clone, with --results."
    )


def accept_form(view: View, findings: Sequence[Finding]) -> None:
    """`findings` are open, and of one commit. The failing ones are picked at first, but no later arrival."""
    commit = findings[0].commit
    if not view.editable:
        undecided = " --undecided" if any(finding.undecided for finding in findings) else ""
        show(note("To accept every open finding of this commit, with your own reason:"))
        show_commands([f"tilewatch accept {commit[:12]}{undecided} --why REASON"])
        return
    edition = _edition(commit)
    form = f"{commit} {digest(view.filters, edition)}"
    current = {finding.id: _label(view.catalog, finding) for finding in findings}
    if f"picks {form}" not in st.session_state:
        st.session_state[f"first offer {form}"] = st.session_state[f"offer {form}"] = current
        st.session_state[f"first picks {form}"] = [
            f.id for f in findings if f.failing and edition.picks_failing
        ]
    first = st.session_state[f"first offer {form}"]
    # Were an option to go or be renamed, Streamlit would overwrite the picks that are not submitted yet.
    offer = {**current, **st.session_state[f"offer {form}"], **first}
    st.session_state[f"offer {form}"] = offer
    with st.form(f"accept {form}", border=False):
        st.multiselect(
            "Findings to accept",
            list(offer),
            st.session_state[f"first picks {form}"],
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


def show_acceptance(view: View, entries: Sequence[Acceptance]) -> None:
    """Lists the findings that reopening would open, whatever the filters."""
    covered = {finding.id: _label(view.catalog, finding) for finding in view.catalog.accepted_by(entries)}
    count = wording.counted(len(covered), "finding") if covered else "Covers no finding now"
    # A click on a card that has changed since it was drawn finds no button.
    key = digest([entry.model_dump() for entry in entries], [*covered])
    with st.container(horizontal=True, vertical_alignment="center"):
        show(
            [
                tag("div", tag("b", "Accepted: "), why)
                for why in dict.fromkeys(entry.why for entry in entries)
            ],
            note(f"{count}: {wording.in_brief([*covered.values()] or _names(entries), _LISTED)}"),
        )
        if view.editable:
            st.button(
                "Reopen", key=f"reopen {key}", icon=":material/undo:", on_click=partial(_reopen, entries)
            )
    if view.editable and len(covered) > 1:
        with st.expander("Pick among these findings"), st.form(f"some {key}", border=False):
            st.multiselect(
                "Findings to reopen",
                list(covered),
                format_func=covered.__getitem__,
                key=f"picked {key}",
                placeholder="None picked",
            )
            submit = partial(_reopen, entries, f"picked {key}")
            st.form_submit_button("Reopen these", key=f"reopen some {key}", on_click=submit)


def show_last_edit() -> None:
    """Afloat, since the form that was used may be gone, or far down the page."""
    st.html(Path(__file__).with_suffix(".html"), unsafe_allow_javascript=True)
    if done := st.session_state.pop("edit done", None):
        st.toast(markdown_text(done), icon=":material/check:", duration="long")
    if problem := st.session_state.pop("edit problem", None):
        st.toast(markdown_text(problem), icon=":material/warning:", duration="infinite")
    with st.container(key="reopenings"):
        for last in _reopenings()[-1:]:
            with st.container(horizontal=True, vertical_alignment="center"):
                show(tag("b", "Reopened: "), last.names)
                st.button(
                    "Undo", key=f"undo {digest(last.revision.before.hex())}", on_click=_undo, args=(last,)
                )
                st.button("Dismiss", key="undo nothing", type="tertiary", on_click=_reopenings().clear)


def _label(catalog: Catalog, finding: Finding) -> str:
    change = wording.time_change(finding.time_ratio) if finding.time_ratio else ""
    verdict = " ".join(filter(None, [finding.verdict, change, *parts.labels(finding)]))
    device = f" · {finding.device}" if len(catalog.filter_options["device"]) > 1 else ""
    return f"{parts.series_label(finding)}{device} · {verdict}"


def _names(entries: Iterable[Acceptance]) -> list[str]:
    return [" on ".join(filter(None, [e.layer or "the command", e.target, e.device])) for e in entries]


def _is_in_a_clone(file: Path) -> bool:
    return (file.parent / ".git").exists()


def _edition(commit: str) -> _Edition:
    edition: _Edition = st.session_state.get(f"edition {commit}", _Edition())
    return edition


def _start_new_forms(commits: Iterable[str], *, picks_failing: bool = True) -> None:
    for commit in commits:
        st.session_state[f"edition {commit}"] = _Edition(_edition(commit).number + 1, picks_failing)


def _reopenings() -> list[_Reopening]:
    """This visitor's, which can be undone from the last to the first."""
    reopenings: list[_Reopening] = st.session_state.setdefault("reopened", [])
    return reopenings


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
        # A form can be submitted twice before the next one is drawn.
        done = {finding.id for finding in findings if finding.accepted_why == why}
        new = sum(finding.id not in known for finding in pressing(findings))
        outcome = accept_findings(catalog.store, picks, why, every_device=everywhere)
        changed = [offer.get(pick, pick) for pick in outcome.changed if pick not in done]
        # What is left was left on purpose.
        _start_new_forms([commit], picks_failing=False)
        _reopenings()[:] = [each for each in _reopenings() if commit not in each.commits]
        problems = [
            f"Left as it is, since it changed meanwhile: {wording.in_brief(changed, 3)}." if changed else "",
            f"{wording.counted(new, 'finding')} arrived meanwhile, unpicked." if new else "",
        ]
        st.session_state["edit problem"] = " ".join(filter(None, problems))

    _edit("accepted", change, picks)


def _reopen(entries: Sequence[Acceptance], picker: str | None = None) -> None:
    """All that the entries cover, or what the `picker` widget holds."""
    picks = st.session_state[picker] if picker else None
    if picker and not picks:
        st.session_state["edit problem"] = "Pick the findings to reopen."
        return

    def change(catalog: Catalog) -> None:
        findings = [f for f in catalog.accepted_by(entries) if picks is None or f.id in picks]
        whole = [] if picker else [entry for entry in entries if entry in catalog.store.acceptances]
        if not findings and not whole:
            raise TilewatchError("that acceptance was changed or removed meanwhile.")
        revision = reopen_findings(catalog.store, findings, whole)
        names = [_label(catalog, finding) for finding in findings] or _names(whole)
        commits = {finding.commit for finding in findings}
        _reopenings().append(_Reopening(wording.in_brief(names, 1), commits, revision))
        _start_new_forms(commits)

    _edit("reopened", change, picks)


def _undo(reopening: _Reopening) -> None:
    def change(catalog: Catalog) -> None:
        if reopening in _reopenings():
            undo(catalog.store.folders.acceptances, reopening.revision)
            _reopenings().remove(reopening)
            _start_new_forms(reopening.commits)

    _edit("accepted again", change)


def _edit(done: str, change: Callable[[Catalog], None], picks: Collection[str] | None = None) -> None:
    """Counts the findings whose status changed, those that were not picked apart."""
    try:
        with editing:
            before = Source.now().catalog()
            change(before)
            after = Source.now().catalog()
    except (TilewatchError, OSError) as error:
        cause = describe_system_error(error) if isinstance(error, OSError) else error
        st.session_state["edit problem"] = f"Nothing was {done}: {cause}"
        return
    changed = [*distinct(before.accepted, after.accepted), *distinct(after.accepted, before.accepted)]
    if changed:
        others = [_label(after, f) for f in changed if picks is not None and f.id not in picks]
        also = f" The same entries also cover {wording.in_brief(others, 3)}." if others else ""
        file = after.store.folders.acceptances
        share = f"Commit {file} to share that." if _is_in_a_clone(file) else f"No repository reads {file}."
        count = wording.counted(len(changed) - len(others), "finding")
        st.session_state["edit done"] = f"{count} {done}.{also} {share}"
