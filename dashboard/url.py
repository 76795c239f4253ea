"""Controls whose state is the page's URL, so that any view can be pasted to a colleague."""

from collections.abc import Mapping, Sequence
from urllib.parse import urlencode

import streamlit as st

FILTERS = ("device", "target", "network", "op", "dtype")


def filter_parameters() -> dict[str, list[str]]:
    return {name: values for name in FILTERS if (values := st.query_params.get_all(name))}


def href(page: str, **parameters: str) -> str:
    """A relative link that keeps the filters."""
    return f"./{page}?{urlencode(filter_parameters() | parameters, doseq=True)}"


def pick(label: str, parameter: str, options: Mapping[str, str], default: str | None = None) -> str:
    """One of `options`, whose values are their labels. The default is the first."""
    wanted = st.query_params.get(parameter)
    chosen = wanted if wanted in options else default or next(iter(options))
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


def pick_several(label: str, parameter: str, options: Sequence[str]) -> list[str]:
    """A value in the URL that is not on record stays chosen, so that a link never widens silently."""
    chosen = list(dict.fromkeys(st.query_params.get_all(parameter)))
    st.multiselect(
        label,
        list(dict.fromkeys([*options, *chosen])),
        key=_bind(parameter, chosen),
        on_change=_store,
        args=(parameter,),
        placeholder=f"All {label.lower()}s",
        label_visibility="collapsed",
    )
    return chosen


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
