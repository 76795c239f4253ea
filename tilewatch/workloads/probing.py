"""Layers that a suite lacks: drawn at large for the built-in ops, and around its rows for any other."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice, zip_longest
from math import log2, prod

from tilewatch.workloads.dense import probing as dense
from tilewatch.workloads.dense.layer import REQUIRED_FIELDS, DenseLayer
from tilewatch.workloads.layer import PROBE_PREFIX, Layer
from tilewatch.workloads.op_fields import op_layer_of
from tilewatch.workloads.op_layer import OpLayer, Signatures
from tilewatch.workloads.signature import Signature

_STEPS = (1, 8, 32, 256)
_FEW = range(1, 5)
# Of two sizes' product. An op's cost is not known until it has run, so its probes stay near its rows.
_MOST_GROWTH = 2


def generate(suite: Sequence[Layer], total: int, ops: Signatures) -> list[Layer]:
    """About `total` at most, shared evenly among the ops, and the dtypes of built-in ones. No op is run."""
    built_in = [layer for layer in suite if isinstance(layer, DenseLayer)]
    rows: dict[str, list[OpLayer]] = {}
    for layer in suite:
        if isinstance(layer, OpLayer):
            rows.setdefault(layer.op, []).append(layer)
    kinds = len({(layer.op, layer.shown_dtype) for layer in built_in})
    share = -(-total // max(kinds + len(rows), 1))
    around = (layer for op in sorted(rows) for layer in islice(_around(rows[op], ops()[op]), share))
    return [*dense.generate(built_in, share * kinds), *around]


def _around(rows: Sequence[OpLayer], signature: Signature) -> Iterator[OpLayer]:
    """The rows take turns."""
    seen = {row.shape for row in rows}
    for turn in zip_longest(*(_neighbours(row, signature) for row in rows)):
        for layer in turn:
            if layer and layer.shape not in seen:
                seen.add(layer.shape)
                yield layer


def _neighbours(row: OpLayer, signature: Signature) -> Iterator[OpLayer]:
    """First with one size changed, and then with two.

    A field that the row leaves at its default, or at 0, may be a feature that no kernel has. It stays.
    """
    free = [each.name for each in signature.parameters if not each.choices]
    sizes = {name: size for name, size in _sizes(row).items() if name in free}
    edits = [(name, other) for name, size in sizes.items() for other in _near(size)]
    pairs = [
        both
        for both in map(dict, combinations(edits, 2))
        if len(both) == 2 and prod(both[name] / sizes[name] for name in both) <= _MOST_GROWTH
    ]
    singles, draw = [{name: size} for name, size in edits], random.Random(row.shape)
    for changes in (*draw.sample(singles, len(singles)), *draw.sample(pairs, len(pairs))):
        with suppress(ValueError):
            layer = op_layer_of(signature, dict(row.fields) | changes)
            yield layer.changed(name=PROBE_PREFIX + layer.name)


def _near(size: int) -> list[int]:
    """Half, double, and one step less or more, for each step that divides it."""
    stepped = {size + sign * step for step in _STEPS if size % step == 0 for sign in (-1, 1)}
    return sorted({size // 2, 2 * size, *stepped, *(_FEW if size in _FEW else ())} - {0, size})


def _sizes(layer: Layer) -> dict[str, int]:
    if isinstance(layer, DenseLayer):
        return {axis: getattr(layer, axis) for axis in ("batch", *REQUIRED_FIELDS[layer.op])}
    assert isinstance(layer, OpLayer)
    return {
        name: size for name, size in layer.fields if name in layer.stated and type(size) is int and size > 0
    }


def coordinates(layer: Layer) -> dict[str, float]:
    """Layers that a rule is likely to treat alike lie close together."""
    sizes = _sizes(layer)
    place = {axis: log2(size) / 4 for axis, size in sizes.items()}
    place |= {f"{axis} is even": (size % 2 == 0) / 4 + (size % 16 == 0) / 4 for axis, size in sizes.items()}
    if isinstance(layer, DenseLayer):
        place |= {"stride": max(layer.strides) / 4, "dilation": max(layer.dilations) / 4}
    return place | dict.fromkeys([layer.op, layer.dtype, *layer.features], 1.0)


def departures(layer: Layer, suite: Sequence[Layer]) -> frozenset[str]:
    """How a generated layer differs from the nearest row. If it cannot run, nor can one with all of these.

    Where a width of 257 fails beside a row of 256, so will any odd width.
    """
    if not isinstance(layer, OpLayer):
        return frozenset([layer.key])

    def from_row(row: OpLayer) -> frozenset[str]:
        return frozenset(
            f"{layer.op} {name} aligned to {new & -new}"
            if type(new) is int and type(old) is int and new & -new < old & -old
            else f"{layer.op} {name}={new}"
            for (name, new), (_, old) in zip(layer.fields, row.fields, strict=True)
            if new != old
        )

    return min((from_row(row) for row in suite if isinstance(row, OpLayer) and row.op == layer.op), key=len)


def clarity(layer: Layer, suite: Sequence[Layer]) -> float:
    """How well it would show a slower kernel: above the cost of a launch, or as one step from a row."""
    if isinstance(layer, DenseLayer):
        return min(1.0, 0.2 + 0.8 * dense.work_of(layer) / (4 * dense.ENOUGH_WORK))
    return 1.0 if len(departures(layer, suite)) == 1 else 0.4
