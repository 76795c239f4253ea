"""Pieces of work, their results and folders as bytes, which Dask carries without looking inside."""

import io
import pickle
import sys
import tarfile
import time
import traceback
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import digest, file_digest
from tilewatch.model.version import __version__
from tilewatch.programs.choices import Scope


@cache
def code_version() -> str:
    """Pickles need the same code at both ends, and times the same timer. A release's number does not tell."""
    package = Path(__file__).parents[1]
    files = {path.relative_to(package): path for kind in ("*.py", "*.cl") for path in package.rglob(kind)}
    own = {str(name): file_digest(path) for name, path in files.items() if name.parts[0] != "_bundled"}
    return f"{__version__} ({digest(own)[:8]}) on Python {sys.version_info.major}.{sys.version_info.minor}"


class Codec:
    """Scopes are large, and compare by identity. So they travel as numbers, and are fetched once."""

    def __init__(self, fetch: Callable[[int], Scope] | None = None) -> None:
        self.scopes: dict[int, Scope] = {}
        self._numbers: dict[Scope, int] = {}
        self._fetch, self._changing = fetch, Lock()

    def dumps(self, value: object) -> bytes:
        pickler = _Pickler(stream := io.BytesIO())
        pickler.persistent_id = self._number_of  # type: ignore[method-assign]
        pickler.dump(value)
        return stream.getvalue()

    def loads(self, parcel: bytes) -> Any:
        unpickler = _Unpickler(io.BytesIO(parcel))
        unpickler.persistent_load = self._scope  # type: ignore[method-assign]
        return unpickler.load()

    def _number_of(self, value: object) -> int | None:
        if not isinstance(value, Scope):
            return None
        with self._changing:
            number = self._numbers.setdefault(value, len(self._numbers))
            self.scopes[number] = value
            return number

    def _scope(self, number: int) -> Scope:
        with self._changing:
            if number not in self.scopes and self._fetch:
                self.scopes[number] = self._fetch(number)
                self._numbers[self.scopes[number]] = number
            return self.scopes[number]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """An error whose constructor words its message cannot be constructed from that message."""
        if isinstance(value, TilewatchError):
            return _without_constructor, (type(value), value.args), vars(value)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    """Unlike its base, it takes attributes."""


def _without_constructor(kind: type[TilewatchError], arguments: tuple[object, ...]) -> TilewatchError:
    return kind.__new__(kind, *arguments)


def pickled(value: object) -> bytes:
    """With any scope in full."""
    _Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def outcome_of(call: Callable[[], object]) -> object:
    """What it returns or raises."""
    try:
        return call()
    except Exception as error:
        error.add_note(traceback.format_exc())  # a pickle has no traceback
        return error


def packed(root: Path, names: Iterable[str] = (".",), *, follow_links: bool = False) -> bytes:
    with tarfile.open(
        fileobj=(stream := io.BytesIO()), mode="w:gz", compresslevel=1, dereference=follow_links
    ) as archive:
        for name in names:
            archive.add(root / name, name)
    return stream.getvalue()


def unpack(parcel: bytes, folder: Path) -> None:
    """As new files of this user, like a checkout. A build may go by their times, and clocks differ."""
    now = time.time()
    with tarfile.open(fileobj=io.BytesIO(parcel)) as archive:
        archive.extraction_filter = lambda member, _: member  # a commit's links may lead anywhere
        for member in archive.getmembers():
            member.mtime, member.uid, member.gid, member.uname, member.gname = now, 0, 0, "", ""
        archive.extractall(folder)
