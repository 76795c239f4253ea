"""From a row's op and fields, as people spell them, to a call of an op function.

Raises ValueError with the fix.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from tilewatch.model.errors import describe_invalid, suggestion
from tilewatch.workloads.dense.layer import REQUIRED_FIELDS
from tilewatch.workloads.fields import (
    field_named,
    give,
    is_remark,
    parts_of,
    plain,
    read_values,
    shape_name,
    word_for,
)
from tilewatch.workloads.layer import MAX_TEXT
from tilewatch.workloads.numbers import flag, is_blank, real_number, signed_number
from tilewatch.workloads.op_layer import OpLayer, Signatures
from tilewatch.workloads.signature import COMMON_FIELDS, Parameter, Signature, Value

# Labels, each with its cell or its JSON value.
Cells = Iterable[tuple[str, object]]


class Unknown(ValueError):
    """An op, a field or a choice that no signature has."""


def signature_named(word: str, ops: Signatures) -> Signature | None:
    """None for a built-in op. An exact name comes before other spellings, and then a function first."""
    is_built_in = word_for("op", word) is not None
    if is_built_in and not ops.may_shadow:
        return None
    known = ops()
    names = [name for name in _meant_by(word, [*known, *REQUIRED_FIELDS]) if name in known]
    # A helper that happens to be called conv hides nothing.
    callable_ones = [name for name in names if not known[name].fault]
    if len(callable_ones) > 1:
        raise ValueError(f"the op {word!r} could be {' or '.join(callable_ones)}; spell it exactly")
    if callable_ones:
        return known[callable_ones[0]]
    if is_built_in:
        return None
    if names:
        raise ValueError(f"{_subject(known[names[0]])} cannot be an op: {known[names[0]].fault}")
    if not ops.are_all:
        raise Unknown(f"no layer of the op {word[:40]!r} is on record")
    listed = dict.fromkeys([*REQUIRED_FIELDS, *(name for name in known if not known[name].fault)])
    near = "".join(f"did you mean {name!r}? Or " for name in get_close_matches(word, listed, 1, 0.75))
    raise Unknown(
        f"unknown op {word[:40]!r}; {near}use one of {', '.join(listed)}, "
        "or define it in the file that `ops` names in the settings"
    )


def op_layer_of(signature: Signature, values: Mapping[str, object]) -> OpLayer:
    """`values` may be text, and may have the common fields. Without a name, it is named after its shape."""
    fields = OpFields(signature)
    return fields.layer(fields.read(values.items()))


def read_again(layer: OpLayer, ops: Signatures) -> OpLayer | None:
    """Its row, as other ops read it. None if they cannot."""
    with suppress(KeyError, ValueError):
        return op_layer_of(ops()[layer.op], layer.to_row())
    return None


class OpFields:
    """What labels and values mean in the rows of one op function."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._parameters = {each.name: each for each in signature.parameters}
        self._named: dict[str, Sequence[str]] = {}

    def named(self, label: str) -> Sequence[str]:
        """The fields that a label sets. The op's own names come before built-in spellings and shorthands."""
        if label not in self._named:
            fields = [*COMMON_FIELDS, *self._parameters]
            if len(own := _meant_by(label, fields)) > 1:
                raise ValueError(f"{label!r} could be {' or '.join(own)}; spell it exactly")
            field = field_named(label) or ""
            spelt_out = ([field], parts_of(field))
            self._named[label] = own or next((each for each in spelt_out if {*each} <= {*fields}), ())
        return self._named[label]

    def read(self, cells: Cells, separator: str = "") -> dict[str, Any]:
        """Typed values by field, with blanks left out. `separator` is that of a table's cells."""
        values: dict[str, Any] = {}
        with self._naming_the_op():
            for label, cell in cells:
                if not (fields := self.named(label)) and not is_blank(cell) and not is_remark(label):
                    hint = suggestion(label, self._parameters) if self._parameters else "leave it out"
                    raise Unknown(f"unknown field {label[:60]!r}; {hint}")
                for field in fields:
                    if field in self._parameters:
                        give(values, field, _typed(self._parameters[field], cell, separator))
                    elif field != "op":
                        give(values, field, read_values({field: cell}, separator).get(field))
        return values

    def layer(self, values: Mapping[str, Any]) -> OpLayer:
        """The layer of what `read` returned. A value that equals its default is as good as a blank."""
        parameters = self._signature.parameters
        with self._naming_the_op():
            if self._signature.fault:
                raise ValueError(self._signature.fault)
            if missing := [each.name for each in parameters if each.required and each.name not in values]:
                raise ValueError(f"the row needs {' and '.join(missing)}")
        fields = {each.name: values.get(each.name, each.default) for each in parameters}
        try:
            layer = OpLayer(
                **{"name": "unnamed"} | {name: values[name] for name in COMMON_FIELDS if name in values},
                op=self._signature.op,
                fields=tuple(fields.items()),
                stated=tuple(each.name for each in parameters if fields[each.name] != each.default),
            )
        except ValidationError as error:
            raise ValueError(describe_invalid(error)) from None
        return layer if "name" in values else layer.model_copy(update={"name": shape_name(layer)})

    @contextmanager
    def _naming_the_op(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            kind = Unknown if isinstance(error, Unknown) else ValueError
            raise kind(f"{_subject(self._signature)}: {error}") from None


def _subject(signature: Signature) -> str:
    return f"{signature.op} ({signature.place})"


def _meant_by(word: str, names: Sequence[str]) -> list[str]:
    """The name that is spelt just so, or else those that differ only in letter case and spacing."""
    return [word] if word in names else [name for name in dict.fromkeys(names) if plain(name) == plain(word)]


def _typed(parameter: Parameter, cell: object, separator: str) -> Value:
    """None for a blank."""
    name, choices = parameter.name, parameter.choices
    if cell is None or cell == "":
        return None
    if isinstance(cell, list | tuple | dict):
        raise ValueError(f"{name} holds several values; give one")
    value: Value
    match parameter.type:
        case "int":
            value = signed_number(name, str(cell), separator)
        case "float":
            value = real_number(name, cell, separator)
        case "bool":
            value = flag(name, cell)
        case "str":
            value = _choice(parameter, str(cell).strip()) if choices else _text(name, cell)
    if choices and value is not None and value not in choices:
        raise Unknown(f"{name} is {value!r:.40}; use one of {', '.join(map(str, choices))}")
    return value


def _choice(parameter: Parameter, word: str) -> str | None:
    """As the op spells it, if it has that choice. `none` may be one, and is a blank only otherwise."""
    choices = [*map(str, parameter.choices)]
    meant = _meant_by(word, choices)
    if not meant and parameter.name == "dtype" and (dtype := word_for("dtype", word)):
        meant = [each for each in choices if word_for("dtype", each) == dtype]
    return meant[0] if len(meant) == 1 else None if is_blank(word) and not meant else word


def _text(name: str, cell: object) -> str | None:
    if not isinstance(cell, str):
        raise ValueError(f"{name} is {str(cell)[:40]}; write text, in quotes")
    if len(cell) > MAX_TEXT or re.search(r"[\ud800-\udfff]", cell):
        raise ValueError(f"{name} is {cell[:20]!r}...; write valid text of up to {MAX_TEXT} characters")
    return cell.strip() or None
