"""Tables that show their first rows and download all of them. One list of columns makes both."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import streamlit as st

from dashboard import url
from dashboard.markup import Content, Html, plain_text, show, tag
from tilewatch.model.text import csv_text

Item = TypeVar("Item")
Record = Mapping[str, object]


@dataclass(frozen=True)
class Column(Generic[Item]):
    title: str
    cell: Callable[[Item], Content]
    # The cell's exact values, for the CSV. Without them, it gets the cell's text.
    values: Callable[[Item], Record] | None = None
    style: Literal["text", "number", "long"] = "text"

    def record(self, item: Item) -> Record:
        if self.values:
            return self.values(item)
        return {self.title.lower().replace(" ", "_"): plain_text(self.cell(item))}


def number(
    title: str, name: str, value: Callable[[Item], float], spelt: Callable[[float], Content]
) -> Column[Item]:
    """A figure that the table spells for people, and that the CSV holds in full under `name`."""
    return Column(title, lambda item: spelt(value(item)), lambda item: {name: value(item)}, "number")


def table(
    name: str,
    items: Sequence[Item],
    columns: Sequence[Column[Item]],
    *,
    rows: int = 15,
    marked: Item | None = None,
    records: Callable[[Item], Iterable[Record]] | None = None,
) -> None:
    """The `marked` row is shown wherever it ranks. `records` splits a row into several for the CSV."""
    if not items:
        return
    limit = url.row_limit(name, rows)

    def line(item: Item) -> Html:
        cells = (tag(f"td.{c.style}", c.cell(item), **{"data-title": c.title}) for c in columns)
        return tag("tr.marked" if item is marked else "tr", cells)

    def whole_row(item: Item) -> Iterable[Record]:
        return [{key: value for column in columns for key, value in column.record(item).items()}]

    with st.container(gap=None):
        head = tag("thead", tag("tr", (tag(f"th.{column.style}", column.title) for column in columns)))
        body = (line(item) for at, item in enumerate(items) if at < limit or item is marked)
        show(tag("div.scroll", tag("table.list", head, tag("tbody", body))))
        with st.container(horizontal=True, horizontal_alignment="right"):
            url.more_button(name, limit, len(items))
            download(name, lambda: (record for item in items for record in (records or whole_row)(item)))


def download(name: str, records: Callable[[], Iterable[Record]]) -> None:
    st.download_button(
        "CSV",
        lambda: records_csv(records()),
        f"tilewatch-{name}.csv",
        "text/csv",
        key=f"download {name}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


def records_csv(records: Iterable[Record]) -> str:
    listed = list(records)
    names = list(dict.fromkeys(name for record in listed for name in record))
    rows = ([json.dumps(v) if isinstance(v, dict) else v for v in map(r.get, names)] for r in listed)
    return csv_text([names, *rows])
