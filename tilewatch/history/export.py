"""The content of the tracked paths at a commit, or in the working tree."""

import hashlib
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tilewatch.commit import WORKING_TREE
from tilewatch.errors import TilewatchError
from tilewatch.files import digest
from tilewatch.history.repository import Repository

_EXECUTABLE, _PLAIN, _SYMLINK = b"100755", b"100644", b"120000"
_VERSION = re.compile(rb"""^__version__\s*(?::[^=\n]+)?=\s*["']([^"'\n]{1,40})["']""", re.MULTILINE)


class _File(NamedTuple):
    path: str
    mode: bytes
    content: bytes


class TrackedPaths:
    def __init__(self, repository: Repository, paths: Sequence[str]) -> None:
        self._repository = repository
        self._paths = paths

    def content_ids(self, commits: Sequence[str]) -> dict[str, str | None]:
        """Per commit, a name for the content; None where none of the paths exists."""
        committed = [commit for commit in commits if commit != WORKING_TREE]
        trees = self._object_ids(committed, ["" if path == "." else path for path in self._paths])
        ids = {commit: digest(self._paths, found) if any(found) else None for commit, found in trees.items()}
        if WORKING_TREE in commits:
            files = [
                (file.path, file.mode.decode(), hashlib.sha256(file.content).hexdigest())
                for file in self._working_files()
            ]
            ids[WORKING_TREE] = digest(files) if files else None
        return ids

    def versions(self, commits: Sequence[str]) -> dict[str, str]:
        """The `__version__` of the first tracked package that has one, for the commits where one does."""
        modules = self._object_ids(commits, [f"{path}/__init__.py" for path in self._paths])
        blobs = sorted({blob for found in modules.values() for blob in found if blob})
        declared = {
            blob: match[1].decode(errors="replace")
            for blob, source in zip(blobs, self._contents(blobs), strict=True)
            if (match := _VERSION.search(source))
        }
        return {
            commit: declared[blob]
            for commit, found in modules.items()
            for blob in found[::-1]
            if blob in declared
        }

    def export(self, commit: str, folder: Path) -> None:
        """Not `git archive`, which drops and rewrites files as `.gitattributes` says."""
        files = self._working_files() if commit == WORKING_TREE else self._committed_files(commit)
        root = folder.resolve()
        for file in files:
            destination = root / file.path
            if not destination.resolve().is_relative_to(root):
                raise TilewatchError(f"{file.path!r} at {commit[:8]} lies outside the repository.")
            destination.parent.mkdir(parents=True, exist_ok=True)
            if file.mode == _SYMLINK:
                destination.symlink_to(os.fsdecode(file.content))
            else:
                destination.write_bytes(file.content)
                destination.chmod(0o755 if file.mode == _EXECUTABLE else 0o644)

    def _object_ids(self, commits: Sequence[str], paths: Sequence[str]) -> dict[str, list[str]]:
        """Per commit, the object at each path; empty where there is none."""
        names = (f"{commit}:{path}" for commit in commits for path in paths)
        lines = iter(
            self._repository.run_git("cat-file", "--batch-check=%(objectname)", lines=names).splitlines()
        )
        return {
            commit: ["" if (line := next(lines)).endswith(b" missing") else line.decode() for _ in paths]
            for commit in commits
        }

    def _contents(self, blobs: Sequence[str]) -> list[bytes]:
        stream = io.BytesIO(self._repository.run_git("cat-file", "--batch=%(objectsize)", lines=blobs))
        return [stream.read(int(stream.readline()) + 1)[:-1] for _ in blobs]

    def _committed_files(self, commit: str) -> list[_File]:
        listing = self._repository.run_git("ls-tree", "-r", "-z", commit, "--", *self._paths)
        entries = [entry.split(maxsplit=3) for entry in listing.split(b"\0") if entry]
        blobs = [entry for entry in entries if entry[1] == b"blob"]
        contents = self._contents([blob.decode() for _, _, blob, _ in blobs])
        return [
            _File(os.fsdecode(path), mode, content)
            for (mode, _, _, path), content in zip(blobs, contents, strict=True)
        ]

    def _working_files(self) -> list[_File]:
        """Tracked files as they are now, and new ones that git does not ignore."""
        listing = self._repository.run_git("ls-files", "-z", "-co", "--exclude-standard", "--", *self._paths)
        files = []
        for name in sorted({os.fsdecode(entry) for entry in listing.split(b"\0") if entry}):
            path = self._repository.root / name
            if path.is_symlink():
                files.append(_File(name, _SYMLINK, os.fsencode(path.readlink())))
            elif path.is_file() and "__pycache__" not in Path(name).parts:
                mode = _EXECUTABLE if path.stat().st_mode & 0o100 else _PLAIN
                files.append(_File(name, mode, path.read_bytes()))
        return files
