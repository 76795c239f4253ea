"""A project's op functions. Each problem is made once for a command, and saved for all of its processes."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar, get_args

from tilewatch.device.child import Failure, OpFailure
from tilewatch.device.jobs import limit_from_environment
from tilewatch.device.op_reads import Reads
from tilewatch.device.process import STARTUP_SECONDS, DriverProcess
from tilewatch.history.trees import scratch_folder
from tilewatch.model.errors import OpError, StaleProblem
from tilewatch.model.secrecy import child_environment
from tilewatch.model.settings import SETTINGS_FILE
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_fields import op_layer_of
from tilewatch.workloads.op_layer import Made, OpLayer, Signatures
from tilewatch.workloads.signature import Signature

_SECONDS_PER_CALL = 300.0
# The host times each call itself, and can then name the line. This is for one that is stuck outside Python.
_CALLS_PER_REQUEST = 3

AnyLayer = TypeVar("AnyLayer", bound=Layer)


class Ops:
    """`file` is the team's own, from `root`. Nothing runs until it is needed. Methods raise `OpError`."""

    def __init__(self, root: Path, file: str | None, copy_of: Path | None = None) -> None:
        self.root, self.file, self._original = root.absolute(), file, (copy_of or root).resolve()
        # Of the shipped ops and the team's own.
        self.signatures = Signatures(lambda: self._signatures, may_shadow=file is not None)
        self._made: dict[str, Made] = {}  # by `OpLayer.call`
        self._resources = ExitStack()
        self._host: DriverProcess | None = None
        self._folder: Path | None = None
        self._turn = Lock()  # the workers of a cluster ask for problems at any time

    @cached_property
    def _signatures(self) -> Mapping[str, Signature]:
        return dict(self._ask(f"{self.file}: the ops file", "signatures"))

    def of_copy(self, commit: str, root: Path, file: str | None) -> "Ops":
        """Those of another commit, which is exported there."""
        return Ops(root, file, copy_of=self.root)

    @cached_property
    def called(self) -> dict[str, str]:
        """A digest of the code of each op that the file runs itself, as with `[python]`."""
        return {}

    def made(self, layer: AnyLayer) -> AnyLayer:
        """With the problem that its op gives today."""
        if not isinstance(layer, OpLayer):
            return layer
        call = layer.call
        if call not in self._made:
            try:
                self._made[call] = self._make(layer)
            except OpError as error:
                raise OpError(f"{error} (for the layer {layer.name!r})") from None
        return layer.changed(made=self._made[call])

    def _make(self, layer: OpLayer) -> Made:
        made: Made = self._ask(
            f"{self._signatures[layer.op].place}: {layer.op}", "make", layer, self._scratch()
        )
        return made

    def arrays_of(self, row: Mapping[str, Any]) -> tuple[Layer, Path]:
        """A request's layer, made, and the folder of its problem."""
        is_built_in = row["op"] in get_args(DenseLayer.model_fields["op"].annotation)
        layer = DenseLayer(**row) if is_built_in else self.made(op_layer_of(self._signatures[row["op"]], row))
        return layer, self.saved(layer)

    def _scratch(self) -> Path:
        with self._turn:
            self._folder = self._folder or self._resources.enter_context(scratch_folder())
            return self._folder

    def saved(self, layer: Layer) -> Path:
        """The folder of a layer's problem. The built-in ops share one, which their workers fill.

        Raises `StaleProblem` for a layer from the records whose op is gone, or gives other arrays now.
        """
        if not isinstance(layer, OpLayer):
            return self._scratch()
        assert layer.made, f"{layer.name} has no problem yet"
        if not self.is_current(layer):
            raise StaleProblem(
                f"its op has changed since it was last run; run the suite that has {layer.name} again"
            )
        return self._scratch() / layer.made.values

    def is_current(self, layer: Layer) -> bool:
        """Whether its op still takes its fields, and gives its arrays."""
        if not isinstance(layer, OpLayer):
            return True
        signature = self._signatures.get(layer.op)
        known = signature and {each.name for each in signature.parameters} == dict(layer.fields).keys()
        today = self.made(layer).made if known else None
        return bool(today and layer.made and today.values == layer.made.values)

    def is_own(self, layer: Layer) -> bool:
        """Whether an edit to the repository can change its problem."""
        return bool(self.file) and isinstance(layer, OpLayer)

    def reads(self) -> Reads:
        """What the ops file, and the ops that have run so far, have read of the repository."""
        reads: Reads = self._ask(f"{self.file}: the ops file", "reads")
        return reads

    @property
    def saved_bytes(self) -> int:
        """What the problems take on disk."""
        return sum(
            {made.values: made.arrays.bytes for made in self._made.values() if not made.is_call}.values()
        )

    def _ask(self, subject: str, method: str, *arguments: object) -> Any:
        limit = limit_from_environment() or _SECONDS_PER_CALL
        with self._turn:
            try:
                self._host = self._host or self._start_host(limit)
                return self._host.call(method, *arguments, limit=_CALLS_PER_REQUEST * limit)
            except OpFailure as failure:  # the host goes on, since a sweep may meet hundreds of these
                raise OpError(str(failure)) from None
            except BaseException as error:
                self._end_host()
                if isinstance(error, Failure):
                    raise OpError(f"{subject} failed: {error}") from None
                raise

    def _start_host(self, limit: float) -> DriverProcess:
        if self.file and not (self.root / self.file).is_file():
            raise OpError(f"there is no file {self.file}; correct `ops` in {SETTINGS_FILE}")
        with ExitStack() as unless_started:
            host = unless_started.enter_context(DriverProcess())
            start = self.root, self.file, child_environment(), limit, self._original
            host.call("tilewatch.device.op_host:OpHost", *start, limit=limit + STARTUP_SECONDS)
            unless_started.pop_all()
        return host

    def _end_host(self) -> None:
        host, self._host = self._host, None
        if host:
            host.close()

    def close(self) -> None:
        """Deletes the saved problems. One that is needed after this is made again."""
        self._end_host()
        self._resources.close()
        self._made, self._folder = {}, None
