"""What surrounds every page: navigation, each device's age and coverage, filters, and failures."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

import streamlit as st
from streamlit.navigation.page import StreamlitPage

from dashboard import parts
from dashboard.catalog import Catalog
from dashboard.commands import show_commands
from dashboard.filters import filter_notice, pick_filters, read_filters
from dashboard.markup import Html, note, separated, show, tag
from dashboard.source import Source, edits_allowed
from dashboard.view import View, current_view
from tilewatch.analysis.wording import age, counted
from tilewatch.model.commit import short
from tilewatch.model.errors import TilewatchError
from tilewatch.model.settings import SETTINGS_FILE
from tilewatch.model.text import markdown_text
from tilewatch.store.device_record import DeviceRecord

_FOLDER = Path(__file__).parent
_POLL_SECONDS = 10
_REDRAW_SECONDS = 300
_WARNINGS_SHOWN = 3
_PAGES = (
    ("overview", "Overview", "monitoring"),
    ("commit", "Commit", "commit"),
    ("layer", "Layer", "layers"),
    ("compare", "Compare and bisect", "compare_arrows"),
    ("headroom", "Headroom", "speed"),
    ("triage", "Triage", "task_alt"),
)


def show_dashboard() -> None:
    # A Material icon here, or on a `Page`, would make the browser fetch the favicon from Google.
    st.set_page_config(page_icon=_FOLDER / "icon.svg", layout="wide", initial_sidebar_state=264)
    st.html(_FOLDER / "style.css")
    pages = [
        st.Page(_FOLDER / "views" / f"{name}.py", title=title, url_path=name) for name, title, _ in _PAGES
    ]
    # Streamlit serves the default page at / and not under its name, so the overview is there twice.
    home = st.Page(_FOLDER / "views" / "overview.py", title="Overview", url_path="home", default=True)
    page = st.navigation([home, *pages], position="hidden")
    if page.url_path != "overview":
        pages[0] = home
    # Not in the sidebar, which a phone does not open.
    st.html(_FOLDER / "navigation.html", unsafe_allow_javascript=True)
    source = None
    try:
        source = Source.now()
        if source.is_plain_asv:
            _show_plain_asv(source)
        elif (catalog := source.catalog()).shown_commits:
            _show_records(catalog, pages, page)
        else:
            _warn(catalog.store.warnings)
            _show_empty(source)
    except TilewatchError as error:
        st.error(markdown_text(str(error)), icon=":material/error:")
    _poll(source, time.time())


def _show_records(catalog: Catalog, pages: list[StreamlitPage], page: StreamlitPage) -> None:
    filters = read_filters(catalog.filter_options)
    view = View(catalog, filters, editable=edits_allowed())
    with st.sidebar:
        st.html(tag("div.tw.brand", "tilewatch"))
        with st.container(key="pages"):
            for link, (name, _, icon) in zip(pages, _PAGES, strict=True):
                query = {**view.defaults.get(name, {}), **filters}
                st.page_link(link, icon=f":material/{icon}:", query_params=query, width="stretch")
        show(
            tag("div.eyebrow", "Data"),
            (_freshness(d, catalog.unread[d.label]) for d in catalog.devices.values() if not d.retired),
        )
        if retired := [device for device in catalog.devices.values() if device.retired]:
            show(tag("div.eyebrow", "Retired"), map(_retirement, retired))
        pick_filters(view)
    _warn(catalog.store.warnings)
    current_view.set(view)
    with filter_notice(view):
        page.run()


def _show_plain_asv(source: Source) -> None:
    from dashboard.plain_asv import show_plain_asv

    folder = source.asv_folder()
    _warn(folder.warnings)
    show_plain_asv(folder, source.folders.results)


def _show_empty(source: Source) -> None:
    st.title("Nothing is on record yet")
    show(note(f"No run has written to {source.folders.evidence}. This page fills in when one does."))
    root = source.folders.acceptances.parent
    if (root / SETTINGS_FILE).exists():
        st.markdown("Measure this repository's history:")
        show_commands(["tilewatch run"])
    elif (root / ".git").exists():
        st.markdown(f"This repository has no {SETTINGS_FILE}. Set it up:")
        show_commands(["tilewatch init"])
        st.markdown("Commit the files that it writes. Then:")
        show_commands(["tilewatch run"])
    else:
        st.markdown(
            "This folder is not a git repository. In yours, begin with `tilewatch init`; "
            "`tilewatch run` then measures it."
        )
    st.markdown("To see an example instead:")
    show_commands(["tilewatch demo"])
    st.markdown("`--results DIR` shows results from elsewhere.")


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings[:_WARNINGS_SHOWN]:
        st.warning(markdown_text(warning), icon=":material/warning:")
    if others := warnings[_WARNINGS_SHOWN:]:
        with st.expander(counted(len(others), "more warning")):
            show(map(note, others))


@st.fragment(run_every=_POLL_SECONDS)
def _poll(shown: Source | None, shown_at: float) -> None:
    """Shows new results without a reload, and keeps the ages true on a page that is left open."""
    waited = time.time() - shown_at
    with contextlib.suppress(TilewatchError):
        if waited > _REDRAW_SECONDS or (waited > _POLL_SECONDS / 2 and Source.now() != shown):
            st.rerun()


def _freshness(device: DeviceRecord, unread: set[str]) -> Html:
    coverage, now = device.coverage, time.time()
    late = coverage.is_stale(now)
    partial = coverage.timed_in_last_run < coverage.series or not coverage.series
    return tag(
        "div.device.doubt" if late or partial or coverage.unjudged_commits else "div.device",
        tag("b", device.label),
        note(separated([parts.runner_note(device.history), parts.cache_label(device.history.testbed)])),
        tag(
            "div.alert" if late else "div",
            "Late: last run " if late else "Last run ",
            age(now - coverage.last_run),
        ),
        tag(
            "div.alert" if partial else "div",
            f"{coverage.timed_in_last_run} of {coverage.series} series timed",
        ),
        tag("div", f"{counted(coverage.commits, 'commit')} up to {short(coverage.tip)}"),
        tag("div", f"{len(unread):,} not read by the search") if unread else None,
        tag("div.alert", f"{coverage.unjudged_commits:,} not judged yet")
        if coverage.unjudged_commits
        else None,
    )


def _retirement(device: DeviceRecord) -> Html:
    last_run = f"Last run {age(time.time() - device.coverage.last_run)}"
    return tag("div.device.neutral", tag("b", device.label), tag("div", device.retired), tag("div", last_run))
