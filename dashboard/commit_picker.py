"""A picker that takes a commit by whatever people call it."""

from collections.abc import Sequence

import streamlit as st

from dashboard import parts, url
from dashboard.catalog import Catalog
from dashboard.markup import note, show, tag
from tilewatch.analysis.wording import counted
from tilewatch.model.commit import short
from tilewatch.model.text import markdown_text
from tilewatch.store.commit_names import commits_named

# A longer list makes the picker slow; any other commit can be typed.
_LISTED, _SUGGESTED = 300, 8


def pick_commit(
    catalog: Catalog,
    label: str,
    parameter: str,
    listed: Sequence[str],
    default: str,
    *,
    for_changes: bool = False,
) -> str | None:
    """None, after saying why, unless the URL or the user names exactly one commit that is on record.

    `for_changes` lists a commit as a range if its changes may be those of an earlier one.
    """
    wanted = st.query_params.get(parameter, "").strip() or default
    found = commits_named(catalog.store, catalog.git, wanted)
    commit = found[0] if len(found) == 1 and found[0] in catalog.commits else None
    named = map(
        catalog.culprit_at if for_changes else catalog.commits.__getitem__,
        [*listed[:_LISTED], *filter(None, [commit])],
    )
    options = {each.hash[:12]: f"{each.label}  {each.subject}" for each in named}
    value = commit[:12] if commit else wanted
    url.select(
        label, parameter, {**options, value: options.get(value, value)}, value, resets=["finding"], typed=True
    )
    if not commit:
        _explain(catalog, parameter, wanted, found)
    elif st.query_params.get(parameter) != value:
        # A branch moves, and so does the default.
        st.query_params[parameter] = value
    return commit


def _explain(catalog: Catalog, parameter: str, wanted: str, found: Sequence[str]) -> None:
    text = markdown_text(wanted[:80])
    if not found:
        st.warning(
            f"No commit on record matches {text}. Type a hash, a tag, a branch or words of the subject."
        )
    elif len(found) == 1:
        st.warning(
            f"{text} is {short(found[0])}, which is not on record. `tilewatch run` records new commits."
        )
    else:
        st.warning(f"{counted(len(found), 'commit')} match {text}. Pick one:")
        newest = sorted((catalog.commits[commit] for commit in found), key=lambda commit: -commit.date)
        show(
            [
                tag("a", commit.subject, href=url.href_with({parameter: commit.hash[:12]})),
                note(parts.byline(commit)),
            ]
            for commit in newest[:_SUGGESTED]
        )
