"""HTML in which every plain string is escaped, so that users' text stays text."""

import html
import re
import time
from collections.abc import Iterable

import streamlit as st

from tilewatch.model.text import terminal_text


class Html(str):
    """Text that is already markup."""


Content = str | None | Iterable["Content"]


def join(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(html.escape(terminal_text(content)))
    return Html("".join(map(join, content or ())))


def tag(element: str, *content: Content, **attributes: str) -> Html:
    """`element` is a name with optional classes, as in `span.muted.small`."""
    name, *classes = element.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    spelt = "".join(f' {key}="{join(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{spelt}>{join(content)}</{name}>")


def plain_text(content: Content) -> str:
    """What a reader sees of the markup, on one line."""
    lines = re.split(r"</?div\b[^>]*>", join(content))
    texts = (html.unescape(re.sub(r"<[^>]*>", "", line)).strip() for line in lines)
    return "; ".join(filter(None, texts))


def note(*content: Content) -> Html:
    """A line of secondary detail; nothing if it is empty."""
    return tag("div.note", inner) if (inner := join(content)) else inner


def separated(parts: Iterable[Content], separator: str = " · ") -> Html:
    return Html(join(separator).join(filter(None, map(join, parts))))


def show(*content: Content) -> None:
    st.html(tag("div.tw", *content))


def section(title: str, *explanation: Content, anchor: str = "") -> None:
    show(tag("h2", title, id=anchor) if anchor else tag("h2", title), note(*explanation))


def reveal(anchor: str) -> None:
    """Scrolls to a section. The time makes the browser run the script each time that it is sent."""
    script = f"<script>window.tilewatch?.reveal('{anchor}', {time.time()})</script>"
    st.html(script, unsafe_allow_javascript=True)
