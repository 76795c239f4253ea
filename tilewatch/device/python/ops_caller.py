"""Runs an ops file in the team's Python, against the code of a commit."""

from collections.abc import Iterator
from threading import Lock
from typing import Any

from tilewatch.device.child import Failure
from tilewatch.device.python.connection import CallConnection, CallFault
from tilewatch.device.python.ops_source import OpsSource
from tilewatch.device.python.team_python import TeamPython
from tilewatch.history.command import CommandFailure
from tilewatch.history.trees import Trees
from tilewatch.history.versions import Version
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import OpError

# The commits that are tried if the working tree fails, counted back from HEAD among those that edit the code.
_STEPS_BACK = (0, 1, 2, 4, 8, 16, 64)


class OpsCaller:
    """`source` is that of the `commit`. Methods raise `OpError`."""

    def __init__(self, python: TeamPython, trees: Trees, source: OpsSource, commit: str) -> None:
        self._python, self._trees, self._source, self._commit = python, trees, source, commit
        self._processes: dict[str | None, CallConnection] = {}  # by content
        self._has_described, self._asking = False, Lock()

    def device(self) -> dict[str, str]:
        """Asked again, it is in a new process, which shows whether the device still works."""
        if self._has_described:
            self.close()
        self._has_described = True
        return self.ask("device", {})

    def ask(self, name: str, request: dict[str, Any]) -> dict[str, Any]:
        with self._asking:
            reply = self._ask(name, request)
        if name == "signatures" and self._source is self._python.ops:
            self._python.adopt(reply["variables"])
        return reply

    def _ask(self, name: str, request: dict[str, Any]) -> dict[str, Any]:
        """If the commit's code is at fault, an earlier commit answers, so that it gets blamed."""
        failures: list[Exception] = []
        for version in self._versions():
            try:
                return self._process(version).ask(name, request)
            except (Failure, CommandFailure) as failure:
                failures.append(failure)
                if isinstance(failure, CallFault) and not failure.fault["may_be_the_commit"]:
                    break
                if process := self._processes.pop(version.content, None):
                    process.close()
        if not failures:
            paths = ", ".join(self._python.settings.tracked)
            raise OpError(f"git sees no file in {paths}; correct `paths` under [python] in tilewatch.toml")
        raise OpError(str(failures[0]))

    def _versions(self) -> Iterator[Version]:
        tried: set[str | None] = {None}
        for commit in self._commits():
            version = self._trees.clone.versions_of(commit)[0]
            if version.content not in tried:
                tried.add(version.content)
                yield version

    def _commits(self) -> Iterator[str]:
        yield self._commit
        tip = "HEAD" if self._commit == WORKING_TREE else self._commit
        changing = self._trees.clone.last_edits(tip, self._python.settings.tracked, _STEPS_BACK[-1] + 1)
        yield from (changing[min(steps, len(changing) - 1)] for steps in _STEPS_BACK if changing)

    def _process(self, version: Version) -> CallConnection:
        if version.content not in self._processes:
            tree = self._trees.kept(version)
            launcher = self._python.launcher(tree.folder, tree.recipe.heuristics, tree.imports, self._source)
            self._processes[version.content] = CallConnection(launcher, self._python.settings.timeout)
        return self._processes[version.content]

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()
