"""The layer at each value of a sweep. An op is run only for the values that are about to be timed."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from tilewatch.commands.experiments.axis import Axis
from tilewatch.model.errors import OpError, TilewatchError, suggestion
from tilewatch.model.progress import Progress
from tilewatch.tracking.session import Session
from tilewatch.workloads.dense.layer import OPTIONAL_FIELDS, REQUIRED_FIELDS, DenseLayer
from tilewatch.workloads.fields import layer_of
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_fields import op_layer_of
from tilewatch.workloads.op_layer import Signatures

# Beyond this, the saved problems are deleted once they have been timed.
_MOST_SAVED_BYTES = 2 << 30
# An op may take long to refuse a value, as when its arrays turn out too large, or it hangs. After this many
# seconds of that, no other value is tried in a refused one's place, and then none at all.
_NO_REPLACEMENTS_AFTER, _NO_VALUES_AFTER = 30, 600


class SweptLayers:
    def __init__(self, session: Session, layer: Layer, axis: Axis) -> None:
        self._session, self._ops = session, session.project.ops
        self.runs_an_op = not layer.is_made
        self._layers: dict[int, Layer] = {}
        self._refusals: list[str] = []
        sizes, build = _sizes_of(layer, self._ops.signatures)
        fields, shapes = [_size_named(name, layer.op, sizes) for name in axis.fields], set()
        for value in axis.values:
            label = f"{axis.name}={value}"
            name = f"{layer.name[:200]} at {label[-200:]}"
            try:
                varied = build(layer.to_json() | dict.fromkeys(fields, value) | {"name": name})
            except ValueError as error:
                self._refusals.append(f"at {label}, {error}")
                continue
            if varied.key not in shapes:  # a stride_height of 0 stands for `stride`
                self._layers[value] = varied
                shapes.add(varied.key)
        if len(self._layers) < 2:
            why = "".join(f": {each}" for each in self._refusals[:1])
            raise TilewatchError(f"--vary gives fewer than two layers{why}")

    def __getitem__(self, value: int) -> Layer:
        return self._layers[value]

    @property
    def values(self) -> list[int]:
        """Without those that the op has refused so far."""
        return [*self._layers]

    @property
    def notes(self) -> list[str]:
        count = len(self._refusals)
        return [
            f"Left out {count:,} of the values, which give no layer: {why}." for why in self._refusals[:1]
        ]

    def usable(self, values: Iterable[int], most: int) -> Iterator[int]:
        """The first `most` for which the op gives a problem, or fewer if time runs out."""
        found, wasted = 0, 0.0
        for tried, value in enumerate(value for value in values if value in self._layers):
            if found == most or wasted > (_NO_VALUES_AFTER if tried < most else _NO_REPLACEMENTS_AFTER):
                return
            if self.runs_an_op and self._session.budget.spent:
                return
            started = time.monotonic()
            try:
                self._layers[value] = self._ops.made(self._layers[value])
            except OpError as error:
                del self._layers[value]
                self._refusals.append(str(error))
                wasted += time.monotonic() - started
            else:
                found += 1
                yield value

    def batches(self, values: Iterable[int], most: int) -> Iterator[list[int]]:
        """The `usable` values, in groups whose problems are on disk together."""
        progress = self._session.progress if self.runs_an_op else Progress()
        batch: list[int] = []
        left = wanted = min(most, len(self._layers))
        progress.stage("Running the op", left)
        for value in self.usable(values, most):
            batch.append(value)
            progress.advance()
            if (left := left - 1) and self._is_full:
                yield sorted(batch)
                batch = []
                self.make_room()
                progress.stage("Running the op", left)
        if batch:
            yield sorted(batch)
        if left == wanted and not self._session.budget.spent:
            raise OpError(f"--vary gives no layer: {self._refusals[0]}")

    @property
    def _is_full(self) -> bool:
        return self._ops.saved_bytes > _MOST_SAVED_BYTES

    def make_room(self) -> None:
        """A problem that is needed after this is made again."""
        if self._is_full:
            self._session.worker.restart()  # it has the files open
            self._ops.close()


def _sizes_of(layer: Layer, ops: Signatures) -> tuple[list[str], Callable[[Mapping[str, Any]], Layer]]:
    """The whole-number fields of its op, and what builds another layer of that op."""
    if isinstance(layer, DenseLayer):
        fields = ("batch", *REQUIRED_FIELDS[layer.op], *OPTIONAL_FIELDS[layer.op])
        return [field for field in fields if type(getattr(layer, field)) is int], layer_of
    signature = ops()[layer.op]
    return [each.name for each in signature.parameters if each.type == "int"], partial(op_layer_of, signature)


def _size_named(name: str, op: str, sizes: Sequence[str]) -> str:
    """The case counts only where it tells two fields apart."""
    found = [size for size in sizes if size.lower() == name.lower()]
    if not found:
        hint = suggestion(name, sizes) if sizes else "it has none"
        raise TilewatchError(f"--vary: {op} has no whole-number field {name[:80]!r}; {hint}")
    return name if name in found else found[0]
