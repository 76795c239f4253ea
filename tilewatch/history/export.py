"""The content of the tracked paths at a commit, or in the working tree."""

import hashlib
import io
import os
import re
import stat
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tilewatch.history.repository import Repository
from tilewatch.model.commit import WORKING_TREE, short
from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import digest

_EXECUTABLE, _PLAIN, _SYMLINK = b"100755", b"100644", b"120000"
_SUBMODULE = "160000"
_VERSION = re.compile(rb"""^__version__\s*(?::[^=\n]+)?=\s*["']([^"'\n]{1,40})["']""", re.MULTILINE)
# Otherwise a user's preferences would make an export write in their repository, or differ between hosts.
_EXPORT_CONFIG = (
    "core.splitIndex=false",
    "core.fsmonitor=false",
    "core.symlinks=true",
    "core.autocrlf=false",
)
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n")
_LFS_POINTER_BYTES = 1024  # at most


class _WorkingFile(NamedTuple):
    path: str
    mode: bytes
    content: bytes


class TrackedPaths:
    def __init__(self, repository: Repository, paths: Sequence[str]) -> None:
        self._repository = repository
        # A path inside a submodule brings the whole of it.
        self._paths = [
            next((each for each in repository.submodules if is_within(path, each)), path) for path in paths
        ]
        above = {up for path in self._paths for up in PurePosixPath(path).parents}
        self._attribute_files = sorted(str(folder / ".gitattributes") for folder in above)

    def object_ids(self, commits: Sequence[str]) -> dict[str, list[str]]:
        """Per commit, a name for the content of each path; empty where it does not exist."""
        committed = [commit for commit in commits if commit != WORKING_TREE]
        ids = self._object_ids(committed, self._paths)
        # Git does not resolve a submodule's path as it does a folder's.
        for column, path in enumerate(self._paths):
            for commit in committed if path in self._repository.submodules else ():
                ids[commit][column] = "".join(self._listing(commit, [path]))
        if WORKING_TREE in commits:
            files = [
                (file.path, file.mode.decode(), hashlib.sha256(file.content).hexdigest())
                for file in self._working_files()
            ]
            under = ([file for file in files if is_within(file[0], path)] for path in self._paths)
            ids[WORKING_TREE] = [digest(each) if each else "" for each in under]
        return ids

    def versions(self, commits: Sequence[str]) -> dict[str, str]:
        """The `__version__` of the first tracked package that has one, for the commits where one does."""
        modules = self._object_ids(commits, [f"{path}/__init__.py" for path in self._paths])
        blobs = sorted({blob for found in modules.values() for blob in found if blob})
        declared = {
            blob: match[1].decode(errors="replace")
            for blob, source in zip(blobs, self.contents(blobs), strict=True)
            if (match := _VERSION.search(source))
        }
        return {
            commit: declared[blob]
            for commit, found in modules.items()
            for blob in found[::-1]
            if blob in declared
        }

    def fetch(self, commits: Sequence[str]) -> None:
        """All that a partial clone lacks for their exports, at once."""
        self._repository.fetch_files(commits, [*self._paths, *self._attribute_files])

    def export(self, commit: str, folder: Path, whole: Sequence[str] = ()) -> None:
        """As a checkout has them. `git archive` would drop and rewrite files as `.gitattributes` says.

        A submodule that this clone lacks is left out, unless it overlaps a path that must be `whole`.
        """
        if commit == WORKING_TREE:
            self._copy_working_files(folder)
        else:
            self._check_out(commit, folder)
        for path, pinned in self._submodules(commit):
            needed = any(is_within(path, each) or is_within(each, path) for each in whole)
            inner = self._repository.submodule(path)
            if not inner or not inner.has(pinned):
                if needed:
                    raise TilewatchError(
                        f"{short(commit)} needs the submodule {path} at {short(pinned)}, which this clone "
                        f"lacks. Run `git submodule update --init --recursive`, and `git fetch` in {path}. "
                        "If the runner does not read it, list what it does read in `paths` under [runner]."
                    )
            elif commit != WORKING_TREE:
                (folder / path).mkdir(parents=True, exist_ok=True)
                TrackedPaths(inner, ["."]).export(pinned, folder / path, ["."] if needed else ())
        for file in folder.rglob("*"):
            if _is_lfs_pointer(file):
                raise TilewatchError(
                    f"{file.relative_to(folder)} ({short(commit)}) is only a Git LFS pointer. Install "
                    "git-lfs, unset GIT_LFS_SKIP_SMUDGE, and run `git lfs install` and `git lfs pull`. "
                    "If the heuristics do not read this file, leave it out of `paths`."
                )

    def _copy_working_files(self, folder: Path) -> None:
        for file in self._working_files():
            destination = folder / file.path
            if not destination.resolve().is_relative_to(folder.resolve()):
                raise TilewatchError(f"{file.path!r} in the working tree lies outside the repository.")
            destination.parent.mkdir(parents=True, exist_ok=True)
            if file.mode == _SYMLINK:
                destination.symlink_to(os.fsdecode(file.content))
            else:
                destination.write_bytes(file.content)
                destination.chmod(0o755 if file.mode == _EXECUTABLE else 0o644)

    def _check_out(self, commit: str, folder: Path) -> None:
        """Through an index of its own, so that the commit's attributes choose the filters, such as LFS."""
        self.fetch([commit])
        files = self._entries(commit, self._paths)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            apart = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": str(folder)}
            git = partial(self._repository.run_git, env=apart, config=_EXPORT_CONFIG)
            try:
                git(
                    "update-index", "--index-info", lines=files + self._entries(commit, self._attribute_files)
                )
                git("checkout-index", "--stdin", lines=[entry.partition("\t")[2] for entry in files])
            except TilewatchError as error:
                raise TilewatchError(
                    f"cannot export {short(commit)}: {error}\nCheck the free disk space, and that "
                    "`git checkout` of that commit works. With Git LFS, run `git lfs fetch --all`."
                ) from None

    def _entries(self, commit: str, paths: Sequence[str]) -> list[str]:
        """Lines of `git ls-tree`, without submodules."""
        return [line for line in self._listing(commit, paths) if line[7:11] == "blob"]

    def _listing(self, commit: str, paths: Sequence[str]) -> list[str]:
        listing = self._repository.run_git("ls-tree", "-r", commit, "--", *paths) if paths else b""
        return os.fsdecode(listing).split("\n")[:-1]

    def _submodules(self, commit: str) -> list[tuple[str, str]]:
        """The path of each, and the commit that is checked out or pinned there."""
        if commit == WORKING_TREE:
            inside = (
                each for each in self._repository.submodules if any(is_within(each, p) for p in self._paths)
            )
            return [(path, "HEAD") for path in inside]
        listing = os.fsdecode(self._repository.run_git("ls-tree", "-r", "-z", commit, "--", *self._paths))
        entries = (line.partition("\t") for line in listing.split("\0") if line.startswith(_SUBMODULE))
        return [(path, about.split()[2]) for about, _, path in entries]

    def _object_ids(self, commits: Sequence[str], paths: Sequence[str]) -> dict[str, list[str]]:
        """Per commit, the object at each path; empty where there is none."""
        self._repository.fetch_files(commits, paths, within=False)
        names = (f"{commit}:{'' if path == '.' else path}" for commit in commits for path in paths)
        lines = iter(
            self._repository.run_git("cat-file", "--batch-check=%(objectname)", lines=names).splitlines()
        )
        return {
            commit: ["" if (line := next(lines)).endswith(b" missing") else line.decode() for _ in paths]
            for commit in commits
        }

    def contents(self, blobs: Sequence[str]) -> list[bytes]:
        stream = io.BytesIO(self._repository.run_git("cat-file", "--batch=%(objectsize)", lines=blobs))
        return [stream.read(int(stream.readline()) + 1)[:-1] for _ in blobs]

    def working_names(self) -> list[str]:
        """Of the tracked files, and of new ones that git does not ignore."""
        listing = self._repository.run_git("ls-files", "-z", "-co", "--exclude-standard", "--", *self._paths)
        return sorted({os.fsdecode(entry) for entry in listing.split(b"\0") if entry})

    def _working_files(self) -> list[_WorkingFile]:
        files = []
        for name in self.working_names():
            path = self._repository.root / name
            if path.is_symlink():
                files.append(_WorkingFile(name, _SYMLINK, os.fsencode(path.readlink())))
            elif path.is_file() and "__pycache__" not in Path(name).parts:
                mode = _EXECUTABLE if path.stat().st_mode & 0o100 else _PLAIN
                files.append(_WorkingFile(name, mode, path.read_bytes()))
            elif inner := self._repository.submodule(name):
                files += (
                    f._replace(path=f"{name}/{f.path}") for f in TrackedPaths(inner, ["."])._working_files()
                )
        return files


def is_within(path: str, folder: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")


def _is_lfs_pointer(path: Path) -> bool:
    status = path.lstat()
    is_small_file = stat.S_ISREG(status.st_mode) and status.st_size < _LFS_POINTER_BYTES
    return is_small_file and bool(_LFS_POINTER.match(path.read_bytes()))
