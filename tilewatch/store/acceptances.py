"""The reviewable file of what was accepted and retired. An edit keeps people's comments and layout."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import tomlkit
from pydantic import BaseModel, ConfigDict, ValidationError
from tomlkit.items import AoT, Whitespace

from tilewatch.model.acceptance import Acceptance, Retirement
from tilewatch.model.errors import TilewatchError, describe_invalid
from tilewatch.model.files import write_atomically
from tilewatch.model.settings import parse_toml

_HEADER = "# Change this file with `tilewatch accept` and `tilewatch retire`, and commit it.\n"
# The dashboard's visitors share a process, and each edit rewrites the whole file.
editing = threading.RLock()

_Entry = TypeVar("_Entry", Acceptance, Retirement)


class Decisions(NamedTuple):
    accepted: list[Acceptance]
    retired: list[Retirement]


class _Tables(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    accepted: list[Acceptance] = []
    retired: list[Retirement] = []


def parse_decisions(text: str) -> Decisions:
    """Raises `ValueError`."""
    content = _Tables.model_validate(parse_toml(text))
    return Decisions(content.accepted, content.retired)


def read_decisions(path: Path) -> Decisions:
    try:
        return parse_decisions(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return Decisions([], [])
    except ValidationError as error:
        cause = describe_invalid(error, [*_Tables.model_fields, *Acceptance.model_fields])
    except (OSError, ValueError) as error:
        cause = str(error)
    raise TilewatchError(f"cannot read {path}: {cause}. Mend it, or restore it from git.")


def reason(why: str, what: str) -> str:
    if not why.strip():
        raise TilewatchError(f"{what} needs a reason; give one with --why.")
    return why.encode(errors="replace").decode()


def accept(path: Path, entries: Iterable[Acceptance]) -> list[Acceptance]:
    """Each replaces an earlier entry for the same change. Returns those written."""
    added = {(entry.key, entry.device, entry.base): entry for entry in entries}
    _edit(path, "accepted", lambda e: (e.key, e.device, e.base) in added, [*added.values()])
    return [*added.values()]


def reopen(path: Path, selected: Callable[[Acceptance], bool]) -> list[Acceptance]:
    """Returns the entries removed."""
    return _edit(path, "accepted", selected, [])


def retire(path: Path, entry: Retirement) -> None:
    _edit(path, "retired", lambda e: (e.device, e.target) == (entry.device, entry.target), [entry])


def unretire(path: Path, selected: Callable[[Retirement], bool]) -> list[Retirement]:
    """Returns the entries removed."""
    return _edit(path, "retired", selected, [])


def _edit(path: Path, name: str, goes: Callable[[_Entry], bool], new: Sequence[_Entry]) -> list[_Entry]:
    with editing:
        old: list[_Entry] = getattr(read_decisions(path), name)
        gone = [index for index, entry in enumerate(old) if goes(entry)]
        if gone or new:
            text = path.read_bytes().decode("utf-8-sig") if path.exists() else _HEADER
            tables = [entry.model_dump(mode="json", exclude_defaults=True) for entry in new]
            write_atomically(path.resolve(), _edit_tables(text, name, gone, tables).encode(), durable=True)
    return [old[index] for index in gone]


def _edit_tables(text: str, name: str, gone: Sequence[int], new: Sequence[Mapping[str, Any]]) -> str:
    """Without the tables at the indices `gone`, and with the `new` ones at the end."""
    ending = "\r\n" if "\r\n" in text else "\n"
    text = text.replace(ending, "\n")
    document: Any = tomlkit.parse(text)
    if name in document and not isinstance(document[name], AoT):  # written inline, as `name = [...]`
        for index in reversed(gone):
            del document[name][index]
        document[name].extend(new)
        return tomlkit.dumps(document).replace("\n", ending)
    sections = list(_sections(text))
    named = [at for at, section in enumerate(sections) if name in parse_toml(section)]
    for index in gone:
        sections[named[index]] = _comments(sections[named[index]], name)
    parts = ["".join(sections), *(tomlkit.dumps({name: [table]}) for table in new)]
    return "\n".join(part.rstrip("\n") + "\n" for part in parts if part).replace("\n", ending)


def _sections(text: str) -> Iterator[str]:
    """One for each table. tomlkit would move tables of one name together, away from their comments."""
    section = ""
    for piece in re.split(r"(?m)^(?=[ \t]*\[\[)", text):
        section += piece
        with suppress(ValueError):  # the cut fell inside a string
            parse_toml(section)
            yield section
            section = ""


def _comments(section: str, name: str) -> str:
    document: Any = tomlkit.parse(section)
    [table] = document[name]
    items = [table, *(item for _, item in table.value.body if not isinstance(item, Whitespace))]
    return "".join(f"{item.trivia.comment}\n" for item in items if item.trivia.comment)
