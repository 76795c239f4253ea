"""The files of an exported commit, as far as its replies refer to them."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tilewatch.model.errors import IllegalProgram
from tilewatch.model.files import digest, file_digest

MAX_SOURCE_BYTES = 4 << 20
_MOST_LISTED = 400

Contents = list[tuple[str, object]]


class TreeFiles:
    """Notes all that is looked up in `seen`, which can answer again once `folder` is deleted.

    Without a folder, a path that was never looked up raises `KeyError`: it is unknown, not missing.
    """

    def __init__(self, folder: Path | None, seen: dict[str, str | None] | None = None) -> None:
        self._folder = folder
        self.seen = seen or {}

    def text(self, path: str) -> str | None:
        """None if there is no such file."""
        return self._look_up("text", path)

    def fingerprint(self, path: str) -> str | None:
        """Of a file, or of a folder with all that is in it."""
        return self._look_up("fingerprint", path)

    def names(self) -> list[str]:
        """Of all files, from the root."""
        if self._folder and "names" not in self.seen:
            files = (path for path in entries_under(self._folder, ["."]) if path.is_file())
            self.seen["names"] = "\0".join(str(path.relative_to(self._folder)) for path in files)
        return [*filter(None, (self.seen["names"] or "").split("\0"))]

    def _look_up(self, what: str, path: str) -> str | None:
        name, refusal = f"{what} {path}", f"refused {what} {path}"
        if self._folder and name not in self.seen and refusal not in self.seen:
            try:
                found = _inside(self._folder, path)
                self.seen[name] = _text(found, path) if what == "text" else self._fingerprint(found, path)
            except IllegalProgram as error:
                self.seen[refusal] = str(error)
        if refusal in self.seen:
            raise IllegalProgram(self.seen[refusal])
        return self.seen[name]

    def _fingerprint(self, found: Path, path: str) -> str | None:
        exists = self._folder and os.path.exists(found)  # noqa: PTH110 (Path's raises for a long name)
        return fingerprint_of(self._folder, [path]) if self._folder and exists else None


def _inside(folder: Path, path: str) -> Path:
    usable = path.isprintable() and len(path) < 1000 and not posixpath.isabs(path)
    if usable and (found := Path(os.path.realpath(folder / path))).is_relative_to(folder):
        return found
    raise outside_the_tree(path)


def outside_the_tree(path: str) -> IllegalProgram:
    return IllegalProgram(
        f"{path[:200]!r} is not inside the exported tree; give a path from the repository's root, "
        "and list it in `paths`"
    )


def _text(file: Path, path: str) -> str | None:
    if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        return None
    if file.stat().st_size > MAX_SOURCE_BYTES:
        raise IllegalProgram(f"{path} is larger than {MAX_SOURCE_BYTES >> 20} MiB, the limit for a source")
    return file.read_text("utf-8-sig", errors="replace")


def entries_under(folder: Path, paths: Iterable[str]) -> list[Path]:
    """The files, folders and links at these paths, and whatever within `folder` those links lead to."""
    found: set[Path] = set()
    waiting = [folder / path for path in paths]

    def add_contents(parent: Path) -> None:
        """No link is on the way to it, which spares a look at the way to each entry."""
        for entry in [*os.scandir(parent)]:
            if entry.is_symlink():
                waiting.append(parent / entry.name)
            elif entry.name != "__pycache__" and (child := parent / entry.name) not in found:
                found.add(child)
                if entry.is_dir():
                    add_contents(child)

    while waiting:
        path = Path(os.path.normpath(waiting.pop()))
        if path in found or not path.is_relative_to(folder) or path.name == "__pycache__":
            continue
        way = [folder / part for part in reversed(path.relative_to(folder).parents[:-1])]
        if link := next((each for each in (*way, path) if os.path.islink(each)), None):  # noqa: PTH114
            if link not in found:
                found.add(link)
                waiting.append(link.parent / link.readlink())
        elif os.path.exists(path):  # noqa: PTH110
            found.add(path)
            if path.is_dir():
                add_contents(path)
    return sorted(found, key=lambda path: path.parts)


def fingerprint_of(folder: Path, paths: Sequence[str]) -> str:
    return digest(contents_of(folder, paths))


def contents_of(folder: Path, paths: Sequence[str]) -> Contents:
    """The names, contents and modes of `entries_under`."""

    def content(path: Path) -> object:
        if path.is_symlink():
            return str(path.readlink()).removeprefix(str(folder))
        return (file_digest(path), os.access(path, os.X_OK)) if path.is_file() else None

    return [(str(path.relative_to(folder)), content(path)) for path in entries_under(folder, paths)]


class Runtime(NamedTuple):
    """All that a runner is shown, but for the programs' files."""

    digest: str = ""
    listing: str = ""  # see `listing_of`


def listing_of(contents: Contents) -> str:
    """A line with a digest and a name for each file. If they are many, folders stand for their files."""
    files = [(name.split("/"), content) for name, content in contents if content]
    for depth in range(max((len(parts) for parts, _ in files), default=1), 0, -1):
        groups = defaultdict(list)
        for parts, content in files:
            groups["/".join(parts[:depth])].append((parts, content))
        if len(groups) <= _MOST_LISTED:
            break
    lines = (f"{digest(group)[:8]} {name}" for name, group in groups.items() if name.isprintable())
    return "\n".join(lines)


def differing_names(before: str, after: str) -> list[str]:
    """Of two listings."""
    return sorted({line.partition(" ")[2] for line in {*before.splitlines()} ^ {*after.splitlines()}})
