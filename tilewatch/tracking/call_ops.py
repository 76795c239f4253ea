"""The ops of a team with `[python]`. Their functions run in its Python, against the code of a commit."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tilewatch.crew.asks import AskOps
from tilewatch.crew.crew import Crew
from tilewatch.device.op_reads import Reads
from tilewatch.device.python.ops_source import OpsSource
from tilewatch.model.commit import WORKING_TREE
from tilewatch.tracking.ops import Ops
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_layer import Made, OpLayer
from tilewatch.workloads.signature import Signature


class CallOps(Ops):
    """`shipped` gives the ops that the file does not define. `source` is the `commit`'s, at `root`."""

    def __init__(
        self, shipped: Ops, crew: Crew, root: Path, source: OpsSource, commit: str = WORKING_TREE
    ) -> None:
        super().__init__(source.root, source.file)
        self._shipped, self._crew, self._source = shipped, crew, source
        self._request = partial(AskOps, root, source.file, commit)
        self._behind_tolerances: set[str] = set()

    def of_copy(self, commit: str, root: Path, file: str | None) -> Ops:
        if not file:
            return Ops(root, None)
        return CallOps(self._shipped, self._crew, root, OpsSource(root, file, self._source.tracked), commit)

    @cached_property
    def _own(self) -> dict[str, Signature]:
        reply = self._ask_team("signatures", {})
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

    def _ask_team(self, name: str, request: dict[str, Any]) -> dict[str, Any]:
        return self._crew.ask(self._request(name, request))
