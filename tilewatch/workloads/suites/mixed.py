"""Lists and shapes that name op functions. There, each row's op says what its labels mean."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tilewatch.model.errors import suggestion
from tilewatch.workloads.dense.layer import OPTIONAL_FIELDS, REQUIRED_FIELDS
from tilewatch.workloads.fields import (
    field_named,
    give,
    is_remark,
    layer_of,
    parts_of,
    plain,
    read_values,
    word_for,
)
from tilewatch.workloads.layer import PROBE_PREFIX, Layer
from tilewatch.workloads.model_layers import ModelLayers
from tilewatch.workloads.numbers import is_blank
from tilewatch.workloads.op_fields import Cells, OpFields, Unknown, signature_named
from tilewatch.workloads.op_layer import Signatures
from tilewatch.workloads.signature import COMMON_FIELDS
from tilewatch.workloads.suites.listing import Entry, ListOptions, Row, collect

_FIELD = r'[\s:,]+(\w+)=("(?:\\.|[^"\\])*"|[^\s:,"]+)'
_CALL_START = re.compile(rf"(?:{PROBE_PREFIX})?([\w-]+)(?=[\s:,]+\w+=)")


class BuiltInFields:
    """As `OpFields`, for one of the built-in ops."""

    def __init__(self, op: Any) -> None:
        self._op = op
        self._fields = {*COMMON_FIELDS, "dtype", "batch", *REQUIRED_FIELDS[op], *OPTIONAL_FIELDS[op]}

    def named(self, label: str) -> Sequence[str]:
        return [part for part in parts_of(field_named(label) or "") if part in self._fields]

    def read(self, cells: Cells, separator: str = "") -> dict[str, Any]:
        values: dict[str, Any] = {}
        for label, cell in cells:
            if field := field_named(label):
                for part, value in read_values({field: cell}, separator).items():
                    give(values, part, value)
            elif not is_blank(cell) and not is_remark(label):
                raise ValueError(
                    f"{self._op} has no {label[:60]}; give it a field's name, such as batch or count, "
                    "or leave it out if it does not change the layer"
                )
        return values

    def layer(self, values: Mapping[str, Any]) -> Layer:
        return layer_of({**values, "op": self._op})


def fields_for(op: str, ops: Signatures) -> BuiltInFields | OpFields:
    signature = signature_named(op, ops)
    return OpFields(signature) if signature else BuiltInFields(word_for("op", op))


def _names_function(op: str, ops: Signatures) -> bool:
    try:
        return bool(op) and signature_named(op, ops) is not None
    except ValueError:
        return True  # reading its row will say what is wrong


class MixedRows:
    def __init__(self, options: ListOptions, ops: Signatures) -> None:
        self._options, self._ops = options, ops
        self._supplied_op = next((str(op) for label, op in options.supplied.items() if is_op(label)), "")
        self._by_op: dict[str, tuple[BuiltInFields | OpFields, dict[str, Any]]] = {}
        self._layouts: dict[tuple[str, ...], tuple[list[str], int | None]] = {}

    def has_op(self, labels: tuple[str, ...], cells: Sequence[object]) -> bool:
        """Whether its own cell holds one word, or the words of an op function's name."""
        op = self._own_op(labels, cells)
        if plain(op) in ("total", "totals"):
            return self._ops.may_shadow and plain(op) in map(plain, self._ops())
        return op.isidentifier() or (op[:1].isalpha() and plain(op) in map(plain, self._ops()))

    def are_needed(self, rows: Iterable[tuple[tuple[str, ...], Sequence[object]]]) -> bool:
        """For these rows' labels and cells. A file with only built-in ops has one meaning for each column."""
        return any(
            _names_function(op, self._ops) for op in {self._own_op(*row) or self._supplied_op for row in rows}
        )

    def read(self, labels: tuple[str, ...], cells: Sequence[object], separator: str = "") -> Row:
        if not (op := self._own_op(labels, cells) or self._supplied_op):
            raise ValueError("op is missing")
        if op not in self._by_op:
            fields = fields_for(op, self._ops)
            supplied = fields.read(each for each in self._options.supplied.items() if fields.named(each[0]))
            self._by_op[op] = fields, supplied
        fields, supplied = self._by_op[op]
        filled = (each for each in zip(self._layout(labels)[0], cells, strict=False) if each[1] != "")
        return Row(fields.read(filled, separator), supplied, layer_of=fields.layer)

    def collect(self, entries: Iterable[Entry]) -> ModelLayers:
        found = collect(entries, published=False, skips=() if self._ops.are_all else (Unknown,))
        for label in self._options.supplied:
            if not any(fields.named(label) for fields, _ in self._by_op.values()):
                known = {name for layer in found.layers for name in layer.to_json()}
                raise ValueError(f"--set names the unknown field {label[:60]!r}; {suggestion(label, known)}")
        return found

    def _own_op(self, labels: tuple[str, ...], cells: Sequence[object]) -> str:
        _, column = self._layout(labels)
        cell = cells[column] if column is not None and column < len(cells) else None
        return "" if cell is None else str(cell).strip()

    def _layout(self, labels: tuple[str, ...]) -> tuple[list[str], int | None]:
        """The labels as --column and --ignore leave them, and the column of the op."""
        if labels not in self._layouts:
            renamed = [self._options.label_for(label, labels) for label in labels]
            columns = [column for column, label in enumerate(renamed) if is_op(label)]
            self._layouts[labels] = renamed, min(columns, key=lambda at: renamed[at] != "op", default=None)
        return self._layouts[labels]


def is_op(label: str) -> bool:
    return plain(label) == "op"


def is_call(text: str, ops: Signatures) -> bool:
    """Whether it is a shape such as `rms_norm rows=8 width=64`, or a team's op that needs no fields."""
    if _CALL_START.match(text):
        return True
    op = text.removeprefix(PROBE_PREFIX)
    signature = ops().get(op) if op.isidentifier() and ops.may_shadow else None
    return bool(signature and not signature.fault and not any(each.required for each in signature.parameters))


def layer_from_call(text: str, ops: Signatures) -> Layer:
    """From `rms_norm rows=8 width=64` or `rms_norm:rows=8:width=64`, which is also its name."""
    start = _CALL_START.match(text)
    op, rest = (start[1], text[start.end() :]) if start else (text.removeprefix(PROBE_PREFIX), "")
    if stray := re.sub(_FIELD, "", rest).strip(" :,"):
        raise ValueError(f"{stray[:40]!r} is no part of a shape such as 'rms_norm rows=8 width=64'")
    cells = [(name, json.loads(word) if word[0] == '"' else word) for name, word in re.findall(_FIELD, rest)]
    fields = fields_for(op, ops)
    return fields.layer({"name": text} | fields.read(cells))
