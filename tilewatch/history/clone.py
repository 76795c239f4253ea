"""All that building and asking a commit takes from the repository. A worker has it sent instead."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Protocol

from tilewatch.history.export import TrackedPaths
from tilewatch.history.repository import Repository
from tilewatch.history.versions import Version, Versions
from tilewatch.model.commit import WORKING_TREE, short
from tilewatch.model.errors import TilewatchError
from tilewatch.model.settings import SETTINGS_FILE

# Content and mode by path.
Files = dict[Path, tuple[bytes, int]]


class LostTree(TilewatchError):
    """The repository no longer has what a program was read from."""


class Clone(Protocol):
    @property
    def root(self) -> Path:
        """Of the working tree, on the command's machine."""

    @property
    def working_names(self) -> list[str]:
        """Of the tracked files, and of new ones that git does not ignore."""

    @property
    def adapter(self) -> Files:
        """Read once, so that every commit gets the same."""

    def versions_of(self, commit: str) -> list[Version]:
        """To be tried in this order."""

    def version_of(self, commit: str, content: str | None = None) -> Version:
        """Raises `LostTree`. A commit's content may be another than it was, if the settings have changed."""

    def export(self, commit: str, paths: Sequence[str], folder: Path, whole: Sequence[str] = ()) -> None:
        """See `TrackedPaths.export`."""

    def words_in(self, paths: Sequence[str], words: Sequence[str]) -> set[str]:
        """Those that the working tree's files speak of."""

    def last_edits(self, tip: str, paths: Sequence[str], most: int) -> list[str]:
        """The first parents that change those paths, newest first."""


class LocalClone:
    def __init__(self, repository: Repository, versions: Versions) -> None:
        self.root, self._repository, self.versions = repository.root, repository, versions
        self._met: dict[str, Version] = {}  # by content

    @cached_property
    def working_names(self) -> list[str]:
        return TrackedPaths(self._repository, ["."]).working_names()

    @cached_property
    def adapter(self) -> Files:
        found = {}
        for name in self.versions.working.heuristics.adapter:
            path = self.root / name
            if not path.exists():
                raise TilewatchError(
                    f"the adapter {name} is not in {self.root}; correct it in {SETTINGS_FILE}"
                )
            for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
                if file.is_file() and not {"__pycache__", ".git"} & {*file.relative_to(self.root).parts}:
                    found[file.relative_to(self.root)] = file.read_bytes(), file.stat().st_mode & 0o777
        return found

    def versions_of(self, commit: str) -> list[Version]:
        return self.versions.of([commit])[commit]

    def meet(self, version: Version) -> None:
        """Notes how to build its content again."""
        self._met.setdefault(version.content or "", version)

    def version_of(self, commit: str, content: str | None = None) -> Version:
        if content in self._met:
            return self._met[content]
        versions = [version for version in self.versions_of(commit) if version.content]
        same = [version for version in versions if version.content == content]
        if not (found := same if content and commit == WORKING_TREE else same or versions):
            raise LostTree(f"it comes from {short(commit)}, which this clone no longer has as it was")
        return self._met.setdefault(content, found[0]) if content else found[0]

    def export(self, commit: str, paths: Sequence[str], folder: Path, whole: Sequence[str] = ()) -> None:
        TrackedPaths(self._repository, paths).export(commit, folder, whole)

    def words_in(self, paths: Sequence[str], words: Sequence[str]) -> set[str]:
        patterns = [part for word in words for part in ("-e", word)]
        with suppress(TilewatchError):  # git fails if it finds none
            listing = self._repository.run_git("grep", "--untracked", "-hoIw", *patterns, "--", *paths)
            return {*listing.decode().split()}
        return set()

    def last_edits(self, tip: str, paths: Sequence[str], most: int) -> list[str]:
        self._repository.fetch_folders([tip])
        with suppress(TilewatchError):  # there is no commit yet
            command = ("rev-list", "--first-parent", f"--max-count={most}", tip, "--", *paths)
            return self._repository.run_git(*command).decode().split()
        return []
