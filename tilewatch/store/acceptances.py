"""The reviewable file of what was accepted and retired. An edit keeps people's comments and layout."""

import io
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from tilewatch.model.acceptance import Acceptance, Retirement
from tilewatch.model.errors import TilewatchError, describe_invalid
from tilewatch.model.files import write_atomically
from tilewatch.model.settings import parse_toml
from tilewatch.store.toml_tables import edit_tables, table_text, table_texts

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
        return parse_decisions(_decoded(path.read_bytes()))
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


class Revision(NamedTuple):
    """One edit of the acceptances, with what it takes to undo it."""

    changes: Mapping[Acceptance, Acceptance | None]  # what each entry became; None if it was removed
    before: bytes
    after: bytes


def accept(path: Path, entries: Iterable[Acceptance]) -> list[Acceptance]:
    """Adds one entry for each change, and alters none that is there."""
    added = [*{(entry.key, entry.device, entry.base): entry for entry in entries}.values()]
    with editing:
        present = read_decisions(path).accepted
        _edit(path, "accepted", {}, [_text("accepted", entry) for entry in added if entry not in present])
    return added


def revise(path: Path, changes: Mapping[Acceptance, Acceptance | None]) -> Revision:
    """An entry that is altered keeps its comments. One that is removed takes them along."""
    with editing:
        before = _content(path)
        _edit(path, "accepted", changes, [])
        return Revision(changes, before, _content(path))


def undo(path: Path, revision: Revision) -> None:
    """If the file was edited since, those edits stay, and the removed entries come back at its end."""
    with editing:
        if _content(path) == revision.after:
            _write(path, revision.before)
            return
        present, text = read_decisions(path).accepted, _decoded(revision.before)
        altered = {new: old for old, new in revision.changes.items() if new and old not in present}
        if not altered.keys() <= {*present}:
            raise TilewatchError("that acceptance was changed or removed meanwhile.")
        removed = {old for old, new in revision.changes.items() if not new and old not in present}
        texts = zip(parse_decisions(text).accepted, table_texts(text, "accepted"), strict=True)
        _edit(path, "accepted", altered, [own for entry, own in texts if entry in removed])


def retire(path: Path, entry: Retirement) -> None:
    with editing:
        same = [
            e for e in read_decisions(path).retired if (e.device, e.target) == (entry.device, entry.target)
        ]
        _edit(path, "retired", dict.fromkeys(same, entry), [] if same else [_text("retired", entry)])


def unretire(path: Path, selected: Callable[[Retirement], bool]) -> list[Retirement]:
    """Returns the entries removed."""
    with editing:
        gone = [entry for entry in read_decisions(path).retired if selected(entry)]
        _edit(path, "retired", dict.fromkeys(gone), [])
    return gone


def carry_over(edited: Path, base: bytes, path: Path) -> None:
    """Repeats in `path` the edits that made `edited` of `base`. Where both changed an entry, `path` wins."""
    if _content(path) == base or (not path.exists() and not base):
        _write(path, edited.read_bytes())
        return
    before = Decisions([], [])
    with suppress(ValueError):  # it was damaged, so no entry can have been removed from it
        before = parse_decisions(_decoded(base))
    versions = before, read_decisions(edited), read_decisions(path)
    for name in Decisions._fields:
        old, ours, theirs = (getattr(version, name) for version in versions)
        settled = {_subject(entry) for entry in {*old} ^ {*theirs}}
        removed = [entry for entry in old if entry not in ours and _subject(entry) not in settled]
        texts = zip(ours, table_texts(_decoded(edited.read_bytes()), name), strict=True)
        added = [text for entry, text in texts if entry not in old and _subject(entry) not in settled]
        _edit(path, name, dict.fromkeys(removed), added)


def _subject(entry: BaseModel) -> str:
    """What stays the same when an entry is reworded or reopened in part."""
    return entry.model_dump_json(exclude={"why", "layer", "reopened"})


def _edit(path: Path, name: str, changes: Mapping[_Entry, _Entry | None], new: Sequence[str]) -> None:
    entries: list[_Entry] = getattr(read_decisions(path), name)
    values = {at: _values(to) if (to := changes[e]) else None for at, e in enumerate(entries) if e in changes}
    if values or new:
        content = _content(path)
        text = edit_tables(_decoded(content), name, values, new)
        _write(path, (text.replace("\n", "\r\n") if b"\r\n" in content else text).encode())


def _values(entry: BaseModel) -> dict[str, Any]:
    return entry.model_dump(mode="json", exclude_defaults=True)


def _text(name: str, entry: BaseModel) -> str:
    return table_text(name, _values(entry))


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else _HEADER.encode()


def _decoded(content: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()


def _write(path: Path, content: bytes) -> None:
    try:
        # Replacing a file asks only whether its folder may be written.
        if path.exists():
            path.open("r+b").close()
        write_atomically(path.resolve(), content, durable=True)
    except OSError as error:
        raise TilewatchError(
            f"cannot write {path}: {error.strerror}. It is unchanged. Make it and its folder writable, "
            "or free some disk space."
        ) from None
