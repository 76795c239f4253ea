"""The heuristics command for calls: it runs each layer's call, and replies with what that launches."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from pathlib import Path
from threading import Lock
from typing import Any

from tilewatch.device.child import Exhausted, Failure
from tilewatch.device.python.connection import CallConnection, CallFault
from tilewatch.device.python.identity import Export, reply_for
from tilewatch.device.python.team_python import TeamPython
from tilewatch.history.command import CommandFailure, HeuristicsCommand
from tilewatch.history.imports import ImportGuard
from tilewatch.history.requirements import distributions
from tilewatch.model.errors import OpError
from tilewatch.model.files import digest
from tilewatch.model.settings import HeuristicsSettings
from tilewatch.model.version import __version__
from tilewatch.programs.tree import entries_under
from tilewatch.workloads.dense.layer import FEATURE_FIELDS
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_layer import ANY_OP

Json = dict[str, Any]
# For a request's layer of a built-in or shipped op: that layer, and the folder of its problem.
Problems = Callable[[Mapping[str, Any]], tuple[Layer, Path]]

_COMMITTED = "committed.json"


class CallAsker:
    def __init__(self, python: TeamPython, problems: Problems) -> None:
        self.python, self._problems, self._saving = python, problems, Lock()

    @property
    def id(self) -> str:
        return digest(self.python.ops.id, self.python.location, self.python.hides_gpus, __version__)

    def command(self, settings: HeuristicsSettings, imports: ImportGuard) -> HeuristicsCommand:
        return _CallCommand(settings, imports, self)

    def arrays_for(self, row: Json, *, with_expected: bool) -> Json:
        """The keys that a function which implements one of tilewatch's ops needs in its request."""
        from tilewatch.device.python.arrays import saved_arrays  # NumPy is slow to import

        with self._saving:
            return saved_arrays(*self._problems(row), with_expected=with_expected)


class _CallCommand(HeuristicsCommand):
    _table = "python"

    def __init__(self, settings: HeuristicsSettings, imports: ImportGuard, asker: CallAsker) -> None:
        super().__init__(settings, imports)
        self._asker, self._team, self._python = asker, asker.python, asker.python.executable
        self._connections: set[CallConnection] = set()

    def _environment(self, tree: Path) -> dict[str, str]:
        return self._team.environment(tree, self._team.libraries(tree, self._settings), self._imports)

    def build(self, tree: Path) -> None:
        names = [path.relative_to(tree).as_posix() for path in entries_under(tree, ["."])]
        tree.with_name(_COMMITTED).write_text(json.dumps(names))
        self._team.libraries(tree, self._settings, self._status)  # installs them, until `stop`
        super().build(tree)

    def stop(self) -> None:
        super().stop()
        for connection in [*self._connections]:
            connection.kill()

    def ask(self, tree: Path, requests: Sequence[str]) -> list[str]:
        """A call takes no target, so each layer is run once."""
        parsed = [json.loads(request) for request in requests]
        calls = [json.dumps({key: each.get(key) for key in ("layer", "params", "ask")}) for each in parsed]
        libraries = self._team.libraries(tree, self._settings)
        listing = tree.with_name(_COMMITTED)  # an empty tree is never built
        committed = {*json.loads(listing.read_bytes())} if listing.exists() else set()
        pins, installation = (distributions(libraries), libraries.name) if libraries else ({}, "")
        export = Export(tree, committed, self._settings.build, pins, installation)
        # Each function says for itself which layers it leaves out.
        features = {"features": [*FEATURE_FIELDS, ANY_OP]}
        replies: dict[str, Json] = {c: features for c in calls if json.loads(c)["ask"]}
        while waiting := [call for call in dict.fromkeys(calls) if call not in replies]:
            replies |= self._ask_one_process(export, waiting)
        return [json.dumps(replies[call]) for call in calls]

    def _ask_one_process(self, export: Export, calls: Sequence[str]) -> dict[str, Json]:
        """As many as it can answer as if each were its first. The files that one loads stay loaded."""
        launcher, replies = self._team.launcher(export.folder, self._settings, self._imports), {}
        with closing(CallConnection(launcher, self._settings.timeout)) as connection:
            self._connections.add(connection)
            try:
                is_fresh = True
                for call in calls:
                    record = self._record(connection, request := json.loads(call))
                    if "steps" in record and not record["is_seen"] and not is_fresh:
                        break
                    replies[call] = self._reply(request, record, export)
                    is_fresh &= "steps" not in record
                    if not record.get("is_seen", True):
                        break
            except Failure as failure:
                if is_fresh:  # or else an earlier layer may be at fault
                    replies[call] = self._reply_for_failure(request, failure)
            finally:
                self._connections.remove(connection)
        return replies

    def _record(self, connection: CallConnection, request: Json) -> Json:
        if self._stopped:
            raise CancelledError
        record = connection.ask("record", request)
        if record.get("role") != "implements":
            return record
        # Nothing but a check tells whether equal launches, or other params, still give the right output.
        with_expected = bool(request["params"]) or self._team.names_a_gpu
        arrays = self._asker.arrays_for(request["layer"], with_expected=with_expected)
        return connection.ask("record", request | arrays)

    def _reply(self, request: Json, record: Json, export: Export) -> Json:
        ops, op = self._team.ops, request["layer"]["op"]
        if "steps" not in record:
            return {"unsupported": f"{ops.file} has no function {op}(layer, ...)"}
        if record["overrides"] and record["wrong"]:
            return {"unsupported": f"with those params set at the launch, {record['wrong']}"}
        if record["neighbours"] and not record["files"] and not export.pins and export.committed - {"."}:
            raise OpError(
                f"{op} uses nothing in `paths`, and takes {record['neighbours'][0]}.py from the working "
                "tree, so every commit would run the same code. List the kernels' files in `paths` under "
                "[python]."
            )
        return reply_for(record, export, ops.code_of(op))

    def _reply_for_failure(self, request: Json, failure: Failure) -> Json:
        if self._stopped:
            raise CancelledError
        fault = failure.fault if isinstance(failure, CallFault) else {"type": "crash"}
        # It is not remembered, and so is tried again when more memory may be free.
        if isinstance(failure, Exhausted):
            raise CommandFailure(f"{request['layer']['name']} ran out of memory: {failure}")
        if fault.get("in_ops_file"):
            raise CommandFailure(str(failure))
        if fault.get("unsupported") or request["params"]:
            return {"unsupported": str(failure), "type": fault["type"]}
        return {"failure": str(failure), "type": fault["type"]}
