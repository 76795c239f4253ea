"""A program as a reader needs it: its fields, its launches and its source."""

import re
from collections.abc import Iterator, Mapping, Sequence

import streamlit as st

from dashboard import url
from dashboard.markup import Content, Html, note, separated, show, tag
from tilewatch.analysis import cause_wording, field_wording, wording
from tilewatch.analysis.finding import Finding
from tilewatch.model.hardware import DeviceInfo
from tilewatch.programs import CallProgram, Program
from tilewatch.programs.call import CANDIDATES
from tilewatch.programs.program import Outline
from tilewatch.programs.team import LAUNCH, SOURCE
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.plan import Launch

_LANGUAGES = {"py": "python", "cl": "c", "c": "c", "h": "c", "cu": "cpp", "cpp": "cpp", "json": "json"}
# Highlighting makes an element of every word, and a generated kernel can be megabytes long.
_HIGHLIGHTED_CHARACTERS = 40_000
_UNBOXED_LINES = 150


def fields_table(programs: Mapping[str, Program], finding: Finding | None = None) -> Html:
    """Changed fields first, then the others that some program sets. `programs` are keyed by their titles."""
    flats = [program.flat() for program in programs.values()]
    stated = {field for program in programs.values() for field in program.stated_fields()}
    changed = finding.cause if finding else []
    fields = dict.fromkeys([*changed, *(f for flat in flats for f in flat if f in stated)])
    guilty = finding.guilty_fields if finding else ()
    remarks = cause_wording.field_remarks(finding) if finding else {}

    def row(field: str) -> Html:
        values = [field_wording.value_in(program, field) for program in programs.values()]
        if field in (SOURCE, LAUNCH, CANDIDATES) and not any(field in flat for flat in flats):
            values = [*[""] * (len(flats) - 1), "changed"]
        same = len(values) > 1 and len(set(values)) == 1
        remark = [
            tag("b.slower", "◀ most to blame  ") if field in guilty else None,
            tag("span.note", remarks[field]) if field in remarks else None,
        ]
        cells = [*(tag("td", tag("code", text)) for text in [field, *values]), tag("td.remark", remark)]
        return tag("tr.guilty" if field in guilty else "tr.same" if same else "tr", cells)

    heading = max(program.words.fields for program in programs.values())  # "Param", if kinds are mixed
    header = tag("tr", (tag("th", title) for title in [heading, *programs, ""]))
    return tag("table.fields", header, map(row, fields), style=f"--sides:{len(flats)}") if fields else Html()


def what_runs(outline: Outline, others: Sequence[Outline] = ()) -> Content:
    """Lines of its listings that one of the `others` lacks are marked."""
    if outline.listings:
        listed = [_listing(title, lines, others) for title, lines in outline.listings.items() if lines]
        return listed or note("No launch was seen.")
    return [
        *(_launch(launch, "once, untimed") for launch in outline.prepare),
        *(_launch(launch) for launch in outline.launches),
        *(_fact(name, value) for name, value in outline.facts.items() if value),
    ] or note("No spec or files.")


def _listing(title: str, lines: Sequence[str], others: Sequence[Outline]) -> Html:
    def line(text: str) -> Html:
        is_own = any(text not in other.listings.get(title, ()) for other in others)
        return tag("div.own" if is_own else "div", tag("code", text))

    return tag("div.listing", note(title.capitalize()), map(line, lines))


def _fact(name: str, value: object) -> Html:
    return note(f"{name} ", tag("code", field_wording.field_value(value)[:2000]))


def _launch(launch: Launch, remark: str = "") -> Html:
    local = " by ".join(map(str, launch.local_size)) or "the driver's choice"
    grid = f"{' by '.join(map(str, launch.global_size))} threads, in groups of {local}"
    options = tag("code", " ".join(launch.build.options)) if launch.build and launch.build.options else ""
    return tag("div.launch", tag("code", launch.call), note(separated([grid, options, remark])))


def show_source(layer: Layer, program: Program, device: DeviceInfo) -> None:
    """From the entry point on. What it builds on comes before it in the source, and is shown on request."""
    plan = program.plan(layer, device)
    if not plan:
        for name, text in ((name, text) for name, text in program.sources.items() if text.strip()):
            show(tag("div.eyebrow.file", name))
            is_function = isinstance(program, CallProgram) and name.endswith("()")
            show_code(text, "python" if is_function else _LANGUAGES.get(name.rpartition(".")[2]))
        return
    lines = plan.source.splitlines()
    entry = min(_entry_lines(plan.source, {launch.kernel for launch in plan.launches}), default=0)
    if entry and url.switch(f"Show the {wording.counted(entry, 'line')} before the entry point", "whole"):
        entry = 0
    show_code("\n".join(lines[entry:]), "c")


def _entry_lines(source: str, kernels: set[str]) -> Iterator[int]:
    for found in re.finditer(r"\b(?:__)?kernel\s[^;{}]{0,300}?\bvoid\s+(\w+)\s*\(", source):
        if found[1] in kernels:
            yield source.count("\n", 0, found.start())


def show_code(text: str, language: str | None) -> None:
    long = text.count("\n") > _UNBOXED_LINES
    st.code(
        text, language if len(text) < _HIGHLIGHTED_CHARACTERS else None, height=720 if long else "content"
    )
