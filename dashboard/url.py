"""Controls whose state is the page's URL, so that any view can be pasted to a colleague."""

from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from urllib.parse import urlencode

import streamlit as st

# Read once a run: a page has hundreds of links, and each read of the query takes a lock.
_filter_query: ContextVar[str] = ContextVar("filter query", default="")


def read_filters(names: Iterable[str]) -> dict[str, list[str]]:
    """The filters that the URL sets. Links made from now on keep them."""
    filters = {name: values for name in names if (values := st.query_params.get_all(name))}
    _filter_query.set(urlencode(filters, doseq=True))
    return filters


def href(page: str, **parameters: str) -> str:
    return f"./{page}?{urlencode(parameters)}&{_filter_query.get()}".rstrip("&")


def pick(label: str, parameter: str, options: Mapping[str, str], default: str = "") -> str:
    """One of `options`, whose values are their labels. Without a default among them, the first."""
    wanted = st.query_params.get(parameter, "")
    chosen = next(value for value in (wanted, default, *options) if value in options)
    return select(label, parameter, options, chosen)


def select(
    label: str, parameter: str, options: Mapping[str, str], chosen: str, *, typed: bool = False
) -> str:
    """With `typed`, the user may enter a value that is not among the options."""
    st.selectbox(
        label,
        list(options),
        format_func=lambda value: options.get(value, value),
        key=_bind(parameter, chosen),
        on_change=_store,
        args=(parameter,),
        accept_new_options=typed,
    )
    return chosen


def pick_several(parameter: str, options: Sequence[str], chosen: Sequence[str]) -> None:
    """A value in the URL that is not on record stays chosen, so that a link never widens silently."""
    st.multiselect(
        parameter.capitalize(),
        list(dict.fromkeys([*options, *chosen])),
        key=_bind(parameter, list(dict.fromkeys(chosen))),
        on_change=_store,
        args=(parameter,),
        placeholder=f"All {parameter}s",
        label_visibility="collapsed",
    )


def switch(label: str, parameter: str) -> bool:
    return st.toggle(
        label, key=_bind(parameter, parameter in st.query_params), on_change=_store, args=(parameter,)
    )


def row_limit(parameter: str, default: int) -> int:
    text = st.query_params.get(parameter, "")
    return max(int(text), default) if text.isdecimal() and len(text) < 7 else default


def more_button(parameter: str, shown: int, total: int) -> None:
    if total > shown:
        st.button(
            f"Show more ({shown:,} of {total:,})",
            key=f"more {parameter}",
            type="tertiary",
            icon=":material/expand_more:",
            on_click=st.query_params.update,
            args=({parameter: str(shown * 4)},),
        )


def _bind(parameter: str, value: object) -> str:
    st.session_state[parameter] = value
    return parameter


def _store(parameter: str) -> None:
    if value := st.session_state[parameter]:
        st.query_params[parameter] = "1" if value is True else value
    else:
        st.query_params.pop(parameter, None)
