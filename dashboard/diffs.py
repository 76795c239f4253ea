"""The edits behind a finding."""

import streamlit as st

from dashboard.markup import note, section, show, tag
from dashboard.program_view import show_code
from dashboard.view import View
from tilewatch.analysis.diffs.excerpts import excerpts_for, rest_label
from tilewatch.analysis.diffs.hunks import as_diff
from tilewatch.analysis.diffs.stored import read_patch, without_secrets
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.wording import is_range
from tilewatch.model.commit import short


def show_edits(view: View, finding: Finding) -> None:
    """The same lines as in the terminal."""
    origin = view.catalog.raised_by(finding)
    patches = (origin or view.store).patches
    shown, rest = excerpts_for(finding, patches)
    if not shown and not rest:
        return
    since = f"Since {short(origin.base)}." if origin and origin.command == "compare" else ""
    section("Source diff", since)
    for excerpt in shown:
        show(tag("div.eyebrow", excerpt.title))
        show_code(as_diff(excerpt.hunks), "diff")
    if not rest:
        return
    show(note(f"{rest_label(shown)}: ", tag("code", rest)))
    # The last commit of a range is no likelier than the others to have made the change.
    patch = "" if is_range(finding) else patches.get(finding.commit, "")
    if patch and read_patch(patch).is_whole:
        with st.expander("The whole patch, with the lines that may have no part in this"):
            show_code(without_secrets(patch), "diff")
