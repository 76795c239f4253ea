"""The ops as one side of a gate has them."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path

from tilewatch.history.export import TrackedPaths
from tilewatch.history.trees import scratch_folder
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import TilewatchError
from tilewatch.tracking.ops import Ops
from tilewatch.tracking.project import Project
from tilewatch.workloads.op_layer import Signatures


class SideOps:
    """`file` is what that side's settings name. What is exported lasts as long as the `resources`."""

    def __init__(self, project: Project, commit: str, file: str | None, resources: ExitStack) -> None:
        self.commit, self._project, self._file, self._resources = commit, project, file, resources
        self.signatures = Signatures(lambda: self.ops.signatures(), may_shadow=file is not None)

    @property
    def ops(self) -> Ops:
        return self._exported if self.may_differ else self._project.ops

    @property
    def may_differ(self) -> bool:
        """From the working tree's, in anything that those have done so far."""
        working = self._project.ops
        if self.commit == WORKING_TREE or not (self._file or working.file):
            return False
        if self._file != working.file:
            return True
        reads = working.reads()
        return any(reads.includes(path, status) for path, status in self._changed_paths.items())

    @cached_property
    def _changed_paths(self) -> Mapping[str, str]:
        """Each with git's letter for what the working tree has made of it."""
        words = self._listing("diff", "-z", "--name-status", "--no-renames", self.commit, "--")
        untracked = self._listing("ls-files", "-z", "--others", "--exclude-standard")
        return dict.fromkeys(untracked, "A") | dict(zip(words[1::2], words[::2], strict=True))

    @cached_property
    def _exported(self) -> Ops:
        folder = self._resources.enter_context(scratch_folder()) / "tree"
        folder.mkdir()
        if self._file:
            self._export(folder, self._file)
        file = self._file if self._file and (folder / self._file).is_file() else None
        return self._resources.enter_context(closing(self._project.ops.of_copy(self.commit, folder, file)))

    def _export(self, folder: Path, file: str) -> None:
        project = self._project
        try:
            TrackedPaths(project.repository, ["."]).export(self.commit, folder)
        except TilewatchError:
            # The ops may well do without a file that Git LFS has not fetched.
            if not (folder / file).is_file():
                raise
        # What git ignores, such as weights that were downloaded, is the same for both sides.
        for name in self._listing(
            "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        ):
            link = folder / name
            if "__pycache__" not in link.parts and link.resolve().is_relative_to(folder):
                with suppress(OSError):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(project.root / name)

    def _listing(self, *command: str) -> list[str]:
        return os.fsdecode(self._project.repository.run_git(*command)).split("\0")[:-1]
