"""The filters that work on every page: in the URL, in the sidebar, and named above the page."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import streamlit as st

from dashboard import url
from dashboard.markup import separated, show, tag
from dashboard.view import View
from tilewatch.workloads.fields import spellings_of


def read_filters(known: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Those that the URL sets, spelt as on record."""

    def on_record(name: str, value: str) -> list[str]:
        if value in known[name]:
            return [value]
        return [each for each in known[name] if each in spellings_of(name, value)] or [value]

    return {
        name: [each for value in values for each in on_record(name, value)]
        for name, values in url.read_filters(known).items()
    }


def pick_filters(view: View) -> None:
    def label(name: str, value: str) -> str:
        """The search box looks only at labels."""
        others = [each for each in spellings_of(name, value) if each != value and "." not in each]
        return f"{value} ({', '.join(others)})" if others and name == "dtype" else value

    with st.container(key="filters"):
        show(tag("div.eyebrow", "Filters"))
        for name, values in view.catalog.filter_options.items():
            url.pick_several(name, {each: label(name, each) for each in values}, view.filters.get(name, []))


@contextmanager
def filter_notice(view: View) -> Iterator[None]:
    """A link brings its filters along, and the sidebar may be closed."""
    if not view.filters:
        yield
        return
    known, place = view.catalog.filter_options, st.empty()

    def draw() -> None:
        named = (
            [
                name,
                " ",
                separated((v if v in known[name] else f"{v} (not on record)" for v in values), " or "),
            ]
            for name, values in view.filters.items()
        )
        clear = tag("a", "Clear the filters", href=url.href_with(dict.fromkeys(view.filters, ())))
        with place:
            show(tag("div.filtered", "Showing only ", separated(named, "; "), ". ", clear))

    draw()
    yield
    # The page has now written what it shows to the URL, and clearing the filters must keep to that.
    draw()
