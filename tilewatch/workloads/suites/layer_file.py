"""Writes layers as a layer file, or as one more row of a suite's."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import write_atomically
from tilewatch.model.text import csv_text, printable_lines
from tilewatch.workloads.fields import FIELDS, is_field, shape_name
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_layer import Signatures
from tilewatch.workloads.suites.mixed import fields_for
from tilewatch.workloads.suites.source import Source
from tilewatch.workloads.suites.table import find_header


def write_layer_file(path: Path, layers: Sequence[Layer]) -> None:
    """Writes CSV or JSON, as the name ends, that reads back as the same layers."""
    if path.suffix.lower() == ".csv":
        for cell in (str(cell) for layer in layers for cell in layer.to_row().values()):
            if cell != printable_lines(cell):
                raise TilewatchError(
                    f"{cell[:40]!r} holds a control character, which would not be read back from CSV; "
                    "remove it, or end the file's name in .json"
                )
        text = _as_csv(layers)
    elif path.suffix.lower() == ".json":
        text = "[\n" + ",\n".join(f"  {json.dumps(layer.to_row())}" for layer in layers) + "\n]\n"
    else:
        raise TilewatchError(f"cannot tell which format {path} should have; end its name in .csv or .json")
    try:
        write_atomically(path, text.encode())
    except OSError as error:
        raise TilewatchError(f"cannot write {path}: {error.strerror}") from None


def suite_row(layer: Layer, suite: str, root: Path) -> str:
    """In the form of the suite's file. If that lacks a column, or is no table, it comes with a header."""
    layer = layer.changed(name=shape_name(layer), threshold=None)
    if suite.lower().endswith(".json"):
        return json.dumps(layer.to_row())
    with suppress(OSError, ValueError):
        sheet = find_header(Source(root / suite).head, is_field)
        fields = fields_for(layer.op, Signatures.on_record([layer]))
        record = layer.to_json() | {"dtype": layer.shown_dtype}
        named = map(fields.named, sheet.header)
        cells = [record.get(each[0]) if len(each) == 1 else None for each in named]
        read = fields.layer(fields.read(zip(sheet.header, cells, strict=True)))
        if (read.shape, read.activation_b) == (layer.shape, layer.activation_b):
            return csv_text([map(_uncommented, cells)], sheet.separator).rstrip("\r\n")
    return _as_csv([layer]).replace("\r\n", "\n").strip()


def _as_csv(layers: Sequence[Layer]) -> str:
    records = [layer.to_row() for layer in layers]
    used = dict.fromkeys(field for record in records for field in record)
    columns = [*dict.fromkeys(field for field in (*FIELDS, *used) if field in used)]
    return csv_text(
        [columns, *([_uncommented(record.get(field)) for field in columns] for record in records)]
    )


def _uncommented(cell: object) -> object:
    """An apostrophe keeps a name that starts with # from making its row a comment."""
    return re.sub("^(?='*#)", "'", cell) if isinstance(cell, str) else cell
