"""Layer files: a spreadsheet saved as CSV, or a JSON list."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path

from tilewatch.errors import TilewatchError
from tilewatch.files import write_atomically
from tilewatch.layer import Layer
from tilewatch.suites.fields import FIELDS, build_layer, fields_of, is_field
from tilewatch.text import csv_cell_text, csv_text

LAYER_FILE_SUFFIXES = (".csv", ".tsv", ".json")
MAX_FILE_BYTES = 32 * 2**20
MAX_LAYERS = 50_000

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_ALWAYS_NEEDED = ("name", "op", "dtype")

# Where a layer stands in its file, and how to build it once the file is known to be within the limit.
_Entry = tuple[str, Callable[[], Layer]]


def read_layer_file(path: Path) -> tuple[Layer, ...]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"the file passes the limit of {MAX_FILE_BYTES >> 20} MiB; split it")
        text = path.read_bytes().decode("utf-8-sig")
        entries = _json_entries(text) if path.suffix.lower() == ".json" else _csv_entries(text)
        return _build_all(list(islice(entries, MAX_LAYERS + 1)))
    except OSError as error:
        raise TilewatchError(f"cannot read the layer file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise TilewatchError(f"{path} is not UTF-8 text; save it as UTF-8 (in Excel, 'CSV UTF-8')") from None
    except ValueError as error:
        raise TilewatchError(f"{path}: {error}") from None


def write_layer_file(path: Path, layers: Sequence[Layer]) -> None:
    """Writes CSV or JSON, as the name ends, that reads back as the same layers."""
    records = [layer.to_json() for layer in layers]
    if path.suffix.lower() == ".csv":
        columns = [field for field in FIELDS if any(field in record for record in records)]
        text = csv_text([columns, *([record.get(field) for field in columns] for record in records)])
    elif path.suffix.lower() == ".json":
        text = "[\n" + ",\n".join(f"  {json.dumps(record)}" for record in records) + "\n]\n"
    else:
        raise TilewatchError(f"cannot tell which format {path} should have; end its name in .csv or .json")
    try:
        write_atomically(path, text.encode())
    except OSError as error:
        raise TilewatchError(f"cannot write {path}: {error.strerror}") from None


def _build_all(entries: list[_Entry]) -> tuple[Layer, ...]:
    if not entries:
        raise ValueError("the file has no layers; add at least one")
    if len(entries) > MAX_LAYERS:
        raise ValueError(f"the file passes the limit of {MAX_LAYERS:,} layers; split it")
    layers = []
    places: dict[str, str] = {}
    for place, build in entries:
        try:
            layer = build()
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        if layer.name in places:
            raise ValueError(
                f"{place}: duplicate name {layer.name!r}, as in {places[layer.name]}; rename one"
            )
        places[layer.name] = place
        layers.append(layer)
    return tuple(layers)


def _json_entries(text: str) -> Iterator[_Entry]:
    try:
        # Objects stay as pairs, so that a repeated key is seen.
        document = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from None
    records = dict(document).get("layers") if isinstance(document, tuple) else document
    if not isinstance(records, list):
        raise ValueError('expected a list of layers, or {"layers": [...]}')
    for number, record in enumerate(records, 1):
        yield f"layer {number}", partial(_json_layer, record)


def _json_layer(pairs: object) -> Layer:
    if not isinstance(pairs, tuple):
        raise ValueError('expected an object such as {"name": ..., "op": ..., "dtype": ...}')
    fields = fields_of((key for key, _ in pairs), "key")
    return build_layer({field: value for field, (_, value) in zip(fields, pairs, strict=True) if field})


def _csv_entries(text: str) -> Iterator[_Entry]:
    lines = io.StringIO(text, newline="")
    line, separator, header = _find_header(lines)
    try:
        fields = fields_of(header, "column")
        if missing := [field for field in _ALWAYS_NEEDED if field not in fields]:
            raise ValueError(f"the header has no column {missing[0]!r}; add it")
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from None
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    first_line = line + 1
    try:
        for row in rows:
            cells = [csv_cell_text(cell) for cell in row]
            if _is_layer_row(cells, header, fields.index("op")):
                yield f"line {first_line}", partial(_csv_layer, cells, header, fields, separator)
            first_line = line + rows.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {first_line}: {error}; look for a quote that is never closed") from None


def _find_header(lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """The number, separator and cells of the first line that names three fields, past any title."""
    for number, line in enumerate(islice(lines, _HEADER_WITHIN_LINES), 1):
        for separator in _SEPARATORS:
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
            )
            if sum(map(is_field, cells)) >= len(_ALWAYS_NEEDED):
                return number, separator, [cell.strip() for cell in cells]
    raise ValueError("found no header; start the file with a line such as name,op,dtype,m,n,k")


def _is_layer_row(cells: list[str], header: list[str], op_column: int) -> bool:
    if not any(cells) or cells == header:
        return False
    # A layer's name may look like a comment or a total too, but then the row has a one-word op.
    is_aside = cells[0].startswith("#") or cells[0].lower().rstrip(":") in ("total", "totals", "sum")
    return not is_aside or "".join(cells[op_column : op_column + 1]).isidentifier()


def _csv_layer(cells: list[str], header: list[str], fields: list[str | None], separator: str) -> Layer:
    # Unnamed columns before the first named one hold row numbers, as data frames write them.
    first_named = next(column for column, label in enumerate(header) if label)
    for column, (label, cell) in enumerate(zip_longest(header, cells)):
        if cell and not label and column > first_named:
            raise ValueError(
                f"{cell[:40]!r} is in column {column + 1}, which has no name; "
                f"name the column, or put quotes around a value that holds {separator!r}"
            )
    values: Mapping[str, str] = {field: cell for field, cell in zip(fields, cells, strict=False) if field}
    return build_layer(values, commas_group_digits=separator == ",")
