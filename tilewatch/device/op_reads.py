"""What a process has read of a repository. An edit to anything else cannot change what its ops give."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from tilewatch.calls.reads import STARTS_A_PROCESS

_LISTS_A_FOLDER = {"os.listdir", "os.scandir"}


@dataclass
class Reads:
    """Paths are from the repository's root."""

    files: set[str] = field(default_factory=set)  # also those that it tried in vain
    folders: set[str] = field(default_factory=set)  # that it listed, as an import does
    unknown: bool = False  # it ran a program, or a library of the repository, which may have read anything
    behind_tolerances: set[str] = field(default_factory=set)  # all that a call's op used, if it states one

    def includes(self, path: str, status: str) -> bool:
        """Whether a change that git marks with that letter may matter. The path may stand for a folder."""
        folders = [str(each) for each in PurePosixPath(path).parents]
        # A file that is gone may have taken its folders with it.
        listed = not self.folders.isdisjoint({"A": folders[:1], "D": folders}.get(status, ()))
        files = self.files | self.behind_tolerances
        return self.unknown or listed or any(PurePosixPath(each).is_relative_to(path) for each in files)


class ReadWatcher:
    """Listens to Python's audit events for as long as the process lives."""

    def __init__(self, root: Path) -> None:
        self._root, self._reads = root.resolve(), Reads()
        sys.addaudithook(self._hear)

    def reads(self) -> Reads:
        # An import may open only the bytecode.
        for module in [*sys.modules.values()]:
            self._reads.files.update(self._inside(getattr(module, "__dict__", {}).get("__file__")))
        return self._reads

    def _hear(self, event: str, arguments: tuple[object, ...]) -> None:
        if event == "open":
            self._reads.files.update(self._inside(arguments[0]))
        elif event in _LISTS_A_FOLDER:
            self._reads.folders.update(self._inside(arguments[0] or "."))
        elif event in STARTS_A_PROCESS or (event == "ctypes.dlopen" and self._inside(arguments[0])):
            self._reads.unknown = True

    def _inside(self, given: object) -> set[str]:
        """As it was named, and with links followed."""
        with suppress(OSError, ValueError, RuntimeError):
            if isinstance(given, str | bytes | os.PathLike):
                path = Path(os.fsdecode(given)).absolute()
                own = (
                    each
                    for each in (Path(os.path.normpath(path)), path.resolve())
                    if is_own(each, self._root)
                )
                return {each.relative_to(self._root).as_posix() for each in own}
        return set()


def is_own(file: Path, root: Path) -> bool:
    """A virtual environment, or tilewatch itself, may lie in the repository too."""
    installed = "site-packages" in file.parts or file.is_relative_to(Path(__file__).parents[1])
    return file.is_relative_to(root) and not installed
