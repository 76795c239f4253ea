"""Controls whose state is the page's URL, so that any view can be pasted to a colleague."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from contextvars import ContextVar
from urllib.parse import urlencode

import streamlit as st

from dashboard.markup import show, tag
from tilewatch.model.text import markdown_text

# A picker cuts off the end of a name that is too long for it. Longer ones than this are repeated below it.
_ALWAYS_FITS = 20
# Read once a run: a page has hundreds of links, and each read of the query takes a lock.
_filter_query: ContextVar[str] = ContextVar("filter query", default="")


def read_filters(names: Iterable[str]) -> dict[str, list[str]]:
    """The filters that the URL sets. Links made from now on keep them."""
    filters = {name: values for name in names if (values := st.query_params.get_all(name))}
    _filter_query.set(urlencode(filters, doseq=True))
    return filters


def href(page: str, **parameters: str) -> str:
    return f"./{page}?{urlencode(parameters)}&{_filter_query.get()}".rstrip("&")


def href_with(changes: Mapping[str, str | Sequence[str]]) -> str:
    """The present URL, with some parameters set. An empty list removes one."""
    query = {**{name: st.query_params.get_all(name) for name in st.query_params}, **changes}
    return f"?{urlencode(query, doseq=True)}"


def chosen(parameter: str, options: Collection[str], default: str = "") -> str:
    """What the URL names. Failing that the default, or else the first."""
    wanted = st.query_params.get(parameter, "")
    return next(value for value in (wanted, default, *options) if value in options)


def pick(
    label: str,
    parameter: str,
    options: Mapping[str, str],
    default: str = "",
    *,
    unfiltered: Container[str] = (),
    resets: Sequence[str] = (),
    pinned: bool = False,
) -> str:
    """One of `options`, whose values are their labels. `unfiltered` are those there would be without filters.

    A `pinned` default is written to the URL, which then means the same when the default has moved on.
    """
    # The visitor has picked a layer that the target on show lacks, or set a filter. No link is at fault.
    if not arrived_by_link(parameter) and st.query_params.get(parameter) not in options:
        st.query_params.pop(parameter, None)
    wanted, value = st.query_params.get(parameter), chosen(parameter, options, default)
    if pinned and not wanted:
        st.query_params[parameter] = wanted = value
    select(label, parameter, options, value, resets=resets)
    if wanted != value:
        warn_of_miss(parameter, unfiltered, f" This is {options[value]} instead.")
    return value


def warn_of_miss(parameter: str, unfiltered: Container[str], instead: str = "") -> None:
    """For a page that cannot show what the URL names, if it names anything."""
    if wanted := st.query_params.get(parameter):
        why = "the filters hide" if wanted in unfiltered else "is not on record here"
        st.warning(markdown_text(f"The link names {parameter}={wanted[:80]}, which {why}.{instead}"))


def select(
    label: str,
    parameter: str,
    options: Mapping[str, str],
    value: str,
    *,
    resets: Sequence[str] = (),
    typed: bool = False,
) -> None:
    """A new value clears the parameters in `resets`. With `typed`, it need not be among the options."""
    with st.container(gap=None):
        st.selectbox(
            label,
            list(options),
            format_func=lambda option: options.get(option, option),
            key=_bind(parameter, value),
            on_change=_store,
            args=(parameter, *resets),
            accept_new_options=typed,
        )
        if len(name := options[value]) > _ALWAYS_FITS:
            show(tag("div.note.spelt-out", name, style=f"--length:{len(name)}"))


def arrived_by_link(parameter: str) -> bool:
    """Whether the URL names a value that its picker, drawn later, does not have yet."""
    return st.query_params.get(parameter) not in (None, st.session_state.get(parameter))


def pick_several(parameter: str, options: Mapping[str, str], chosen: Sequence[str]) -> None:
    """A value in the URL that is not on record stays chosen, so that a link never widens silently."""
    st.multiselect(
        parameter.capitalize(),
        list(dict.fromkeys([*options, *chosen])),
        format_func=lambda option: options.get(option, option),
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


def switch_member(label: str, parameter: str, member: str, members: Sequence[str]) -> bool:
    """Adds `member` to the values of a parameter that repeats, or takes it out."""
    toggled = sorted({*members} ^ {member})
    key = _bind(f"{parameter} {member}", member in members)
    return st.toggle(label, key=key, on_change=st.query_params.update, args=({parameter: toggled},))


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


def _store(parameter: str, *resets: str) -> None:
    """In one step, so that the browser's Back button undoes it in one."""
    query = {n: st.query_params.get_all(n) for n in st.query_params if n not in (parameter, *resets)}
    if value := st.session_state[parameter]:
        query[parameter] = ["1"] if value is True else value if isinstance(value, list) else [value]
    st.query_params.from_dict(query)
