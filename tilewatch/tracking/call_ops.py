"""The ops of a team with `[python]`. Their functions run in its Python, against the code of a commit."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tilewatch.device.child import Failure
from tilewatch.device.op_reads import Reads
from tilewatch.device.python.connection import CallConnection, CallFault
from tilewatch.device.python.ops_source import OpsSource
from tilewatch.device.python.team_python import TeamPython
from tilewatch.history.command import CommandFailure
from tilewatch.history.trees import Trees
from tilewatch.history.versions import Version
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import OpError, TilewatchError
from tilewatch.tracking.ops import Ops
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_layer import Made, OpLayer
from tilewatch.workloads.signature import Signature

# The commits that are tried if the working tree fails, counted back from HEAD among those that edit the code.
_STEPS_BACK = (0, 1, 2, 4, 8, 16, 64)


class CallOps(Ops):
    """`shipped` gives the ops that the file does not define. `source` is that of the `commit`."""

    def __init__(
        self,
        shipped: Ops,
        python: TeamPython,
        trees: Trees,
        source: OpsSource | None = None,
        commit: str = WORKING_TREE,
    ) -> None:
        self._shipped, self.python, self._trees, self._source = shipped, python, trees, source or python.ops
        super().__init__(self._source.root, self._source.file)
        self._processes: dict[str | None, CallConnection] = {}  # by content
        self._behind_tolerances: set[str] = set()
        self._commit, self._has_described = commit, False

    def of_copy(self, commit: str, root: Path, file: str | None) -> Ops:
        if not file:
            return Ops(root, None)
        source = OpsSource(root, file, self.python.settings.tracked)
        return CallOps(self._shipped, self.python, self._trees, source, commit)

    @cached_property
    def _own(self) -> dict[str, Signature]:
        reply = self._ask_team("signatures", {})
        if self._source is self.python.ops:
            self.python.adopt(reply["variables"])
        given = TypeAdapter(list[Signature]).validate_python(reply["signatures"])
        # A helper that happens to be called softmax does not hide the shipped op.
        return {
            each.op: each for each in given if not each.fault or each.op not in self._shipped.signatures()
        }

    @cached_property
    def _signatures(self) -> Mapping[str, Signature]:
        own = self._own  # first, since it takes the longer
        return {**self._shipped.signatures(), **own}

    def _make(self, layer: OpLayer) -> Made:
        if layer.op not in self._own:
            made = self._shipped.made(layer).made
            assert made
            return made
        # The arrays' values may depend on a commit's code, whose changes are no edits of the op.
        values = self._source.digest_of(layer.op, dict(layer.fields).values())
        described = self._ask_team("make", {"layer": layer.to_json()})
        self._behind_tolerances.update(described.pop("behind_tolerances"))
        return TypeAdapter(Made).validate_python(described | {"values": values, "is_call": True})

    def saved(self, layer: Layer) -> Path:
        return super().saved(layer) if layer.is_call else self._shipped.saved(layer)

    def is_own(self, layer: Layer) -> bool:
        return isinstance(layer, OpLayer) and layer.op in self._own

    @cached_property
    def called(self) -> dict[str, str]:
        return {op: self._source.digest_of(op, ()) for op, role in self.roles().items() if role}

    def reads(self) -> Reads:
        return Reads(self._source.files, behind_tolerances=self._behind_tolerances)

    def versions(self) -> dict[str, str | None]:
        """Of the team's Python and of the libraries that tilewatch knows. None for one that is missing."""
        return self._ask_team("versions", {})

    def roles(self) -> dict[str, str | None]:
        """Of the file's functions, as `OpsFile.role_of` gives them."""
        return dict(self._ask_team("roles", {})["roles"])

    def device(self) -> dict[str, str]:
        """Asked again, it is in a new process, which shows whether the device still works."""
        if self._has_described:
            self._end_processes()
        self._has_described = True
        return self._ask_team("device", {})

    def _ask_team(self, name: str, request: dict[str, Any]) -> dict[str, Any]:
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
            paths = ", ".join(self.python.settings.tracked)
            raise OpError(f"git sees no file in {paths}; correct `paths` under [python] in tilewatch.toml")
        raise OpError(str(failures[0]))

    def _versions(self) -> Iterator[Version]:
        tried: set[str | None] = {None}
        for commit in self._commits():
            version = self._trees.versions.of([commit])[commit][0]
            if version.content not in tried:
                tried.add(version.content)
                yield version

    def _commits(self) -> Iterator[str]:
        yield self._commit
        paths, changing = self.python.settings.tracked, []
        tip = "HEAD" if self._commit == WORKING_TREE else self._commit
        self.python.repository.fetch_folders([tip])
        with suppress(TilewatchError):  # there is no commit yet
            command = ("rev-list", "--first-parent", f"--max-count={_STEPS_BACK[-1] + 1}", tip, "--", *paths)
            changing = self.python.repository.run_git(*command).decode().split()
        yield from (changing[min(steps, len(changing) - 1)] for steps in _STEPS_BACK if changing)

    def _process(self, version: Version) -> CallConnection:
        if version.content not in self._processes:
            tree = self._trees.kept(version)
            launcher = self.python.launcher(tree.folder, tree.recipe.heuristics, tree.imports, self._source)
            self._processes[version.content] = CallConnection(launcher, self.python.settings.timeout)
        return self._processes[version.content]

    def _end_processes(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()

    def close(self) -> None:
        self._end_processes()
        super().close()
        if self._source is self.python.ops:
            self._shipped.close()
            self.python.close()
