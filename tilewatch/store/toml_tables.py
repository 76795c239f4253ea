"""Edits an array of TOML tables as text, so that people's comments and layout stay.

A table's own comments are those inside it, and those that touch it with no blank line between.
tomlkit alone would give a comment to the table before it, and move tables of one name together.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import AoT

from tilewatch.model.settings import parse_toml


def table_text(name: str, values: Mapping[str, Any]) -> str:
    return tomlkit.dumps({name: [values]})


def table_texts(text: str, name: str) -> list[str]:
    """Each with its own comments."""
    if _is_inline(text, name):
        return [table_text(name, values) for values in parse_toml(text)[name]]
    return [piece for piece in _pieces(text) if name in parse_toml(piece)]


def edit_tables(
    text: str, name: str, changes: Mapping[int, Mapping[str, Any] | None], new: Sequence[str]
) -> str:
    """`changes` has a table's new values by its index, or None to remove it. The `new` texts go last."""
    if _is_inline(text, name):
        document: Any = tomlkit.parse(text)
        for index, values in sorted(changes.items(), reverse=True):
            if values is None:
                del document[name][index]
            else:
                _update(document[name][index], values)
        document[name].extend(parse_toml(each)[name][0] for each in new)
        return tomlkit.dumps(document)
    pieces = list(_pieces(text))
    tables = [at for at, piece in enumerate(pieces) if name in parse_toml(piece)]
    for index, values in changes.items():
        at = tables[index]
        if values is None:
            pieces[at] = ""
            if pieces[at + 1].startswith("\n"):
                pieces[at + 1] = pieces[at + 1][1:]
        else:
            document = tomlkit.parse(pieces[at])
            _update(document[name][0], values)
            pieces[at] = tomlkit.dumps(document)
    return "\n".join(part.rstrip("\n") + "\n" for part in ["".join(pieces), *new] if part)


def _is_inline(text: str, name: str) -> bool:
    """Whether it is written as `name = [...]`."""
    document = tomlkit.parse(text)
    return name in document and not isinstance(document[name], AoT)


def _update(table: Any, values: Mapping[str, Any]) -> None:
    for key in table.keys() - values.keys():
        del table[key]
    table.update({key: value for key, value in values.items() if table.get(key) != value})


def _pieces(text: str) -> Iterator[str]:
    """By turns, what belongs to no table and one table with its own comments."""
    above = ""
    sections = list(_sections(text if text.endswith("\n") else f"{text}\n"))
    for at, section in enumerate(sections):
        lines = re.findall(r".*\n", section)
        end = len(lines)
        while end and lines[end - 1].strip()[:1] in ("", "#") and _is_whole("".join(lines[: end - 1])):
            end -= 1
        following = len(lines)
        while at < len(sections) - 1 and following > end and lines[following - 1].strip():
            following -= 1
        while at and end < following and lines[end].strip():
            end += 1
        if at:
            yield above + "".join(lines[:end])
        yield "".join(lines[end if at else 0 : following])
        above = "".join(lines[following:])


def _sections(text: str) -> Iterator[str]:
    """What comes before the first table, and then from each table's header to the next."""
    section = ""
    for piece in re.split(r"(?m)^(?=[ \t]*\[\[)", text):
        section += piece
        if _is_whole(section):
            yield section
            section = ""


def _is_whole(text: str) -> bool:
    """False if it was cut inside a string."""
    try:
        parse_toml(text)
    except ValueError:
        return False
    return True
