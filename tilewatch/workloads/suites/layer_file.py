"""Layer files: a spreadsheet saved as CSV, a JSON list, or a list that another project publishes."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import write_atomically
from tilewatch.model.text import csv_text
from tilewatch.workloads.fields import FIELDS, field_named, is_field, layer_of, shape_name
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import ModelLayers
from tilewatch.workloads.op_layer import Signatures
from tilewatch.workloads.suites.benchdnn import is_benchdnn, read_benchdnn
from tilewatch.workloads.suites.listing import ListOptions
from tilewatch.workloads.suites.table import find_header, read_json, read_sheet

LAYER_FILE_SUFFIXES = (".csv", ".tsv", ".json")
MAX_FILE_BYTES = 32 * 2**20


def read_list(path: Path, options: ListOptions, ops: Signatures) -> ModelLayers:
    """The layers, with the rows that were left out and what was assumed."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"the file passes the limit of {MAX_FILE_BYTES >> 20} MiB; split it")
        text = path.read_bytes().decode("utf-8-sig")
        if path.suffix.lower() == ".json":
            return read_json(text, path.name, options, ops)
        if is_benchdnn(text):
            return read_benchdnn(text, path, options)
        return read_sheet(text, path.name, options, ops)
    except OSError as error:
        raise TilewatchError(f"cannot read the layer file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise TilewatchError(f"{path} is not UTF-8 text; save it as UTF-8 (in Excel, 'CSV UTF-8')") from None
    except ValueError as error:
        raise TilewatchError(f"{path}: {error}") from None


def write_layer_file(path: Path, layers: Sequence[Layer]) -> None:
    """Writes CSV or JSON, as the name ends, that reads back as the same layers."""
    if path.suffix.lower() == ".csv":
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
    record = layer.to_json() | {"name": shape_name(layer)}
    if suite.lower().endswith(".json"):
        return json.dumps(record)
    with suppress(OSError, ValueError):
        sheet = find_header((root / suite).read_text(encoding="utf-8-sig"), is_field)
        fields = [field_named(label) or "" for label in sheet.header]
        read = layer_of({field: record[field] for field in fields if field in record})
        if (read.key, read.activation_b) == (layer.key, layer.activation_b):
            return sheet.separator.join(str(record.get(field, "")) for field in fields)
    return _as_csv([layer_of(record)]).replace("\r\n", "\n").strip()


def _as_csv(layers: Sequence[Layer]) -> str:
    records = [layer.to_row() for layer in layers]
    for record in records:
        # An apostrophe keeps a name that starts with # from making its row a comment.
        record |= {label: re.sub("^(?='*#)", "'", record[label]) for label in ("name", "network")}
    columns = [field for field in FIELDS if any(field in record for record in records)]
    return csv_text([columns, *([record.get(field) for field in columns] for record in records)])
