"""The rows of a table, be it a spreadsheet or a JSON list, in tilewatch's own words or a publisher's."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice, zip_longest

from tilewatch.model.text import csv_cell_text
from tilewatch.workloads.fields import fields_of, is_built_in, is_field, plain, read_values
from tilewatch.workloads.model_layers import ModelLayers
from tilewatch.workloads.op_fields import op_layer_of
from tilewatch.workloads.op_layer import Signatures
from tilewatch.workloads.suites.listing import Entry, ListOptions, Row, collect
from tilewatch.workloads.suites.published import Dialect, dialect_of, is_published_label

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_LABELS_OF_A_HEADER = 3


@dataclass(frozen=True)
class Sheet:
    line: int  # of the header
    separator: str
    header: list[str]
    text: str

    @property
    def margin(self) -> int:
        """Unnamed columns before the first named one. They are blank, or hold a data frame's row numbers."""
        return next(column for column, label in enumerate(self.header) if label)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line and cells, without blank rows, comments and repeats of the header."""
        lines = islice(enumerate(io.StringIO(self.text, newline=""), 1), self.line, None)
        for number, line in lines:
            # Checked before parsing too, so that a quote in a comment cannot swallow the rows below.
            if _is_comment(line.lstrip()):
                continue
            try:
                cells = _cells(chain([line], (more for _, more in lines)), self.separator)
            except csv.Error as error:
                raise ValueError(f"line {number}: {error}; look for a quote that is never closed") from None
            trimmed = [cell.strip() for cell in cells]
            if (
                any(trimmed)
                and trimmed != self.header
                and not _is_comment("".join(trimmed[: self.margin + 1]))
            ):
                yield number, cells


def find_header(text: str, is_known: Callable[[str], bool]) -> Sheet:
    """The first line with three known labels, past any title, or else the last one above the numbers."""
    sheets = []
    for number, line in enumerate(islice(io.StringIO(text, newline=""), _HEADER_WITHIN_LINES), 1):
        splits = {mark: _cells(iter([line[: csv.field_size_limit()]]), mark) for mark in _SEPARATORS}
        mark = max(splits, key=lambda mark: (sum(map(is_known, splits[mark])), len(splits[mark])))
        if any(header := [cell.strip() for cell in splits[mark]]):
            sheets.append(Sheet(number, mark, header, text))
    # A header may start with a column of row numbers called #, but a commented-out one is no header.
    sheets.sort(key=lambda sheet: re.match("#.", sheet.header[0]) is not None)
    for sheet in sheets:
        if sum(map(is_known, sheet.header)) >= _LABELS_OF_A_HEADER or "op" in sheet.header:
            return sheet
    first_data = next((i for i, sheet in enumerate(sheets) if any(map(str.isdecimal, sheet.header))), 0)
    if not first_data:
        raise ValueError("found no header; start the file with a line such as name,op,dtype,m,n,k")
    return sheets[first_data - 1]


def _is_comment(text: str) -> bool:
    """A spreadsheet's error, such as #REF!, is none: its row would vanish unnoticed."""
    return text.startswith("#") and not re.match(r"#(N/A|[A-Z/0]+[!?])", text)


def _cells(lines: Iterator[str], separator: str) -> list[str]:
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True))


class _Columns:
    """Where a row has each field. Raises ValueError with the options that would settle the `labels`."""

    def __init__(
        self, labels: Sequence[str], kind: str, dialect: Dialect | None, options: ListOptions
    ) -> None:
        self.dialect, self.options = dialect, options
        words = [plain(label) for label in labels]
        self.fields = {
            name: words.index(plain(header))
            for name, header in options.columns.items()
            if plain(header) in words
        }
        self.own: dict[str, int] = {}
        rest = {index: label for index, label in enumerate(labels) if not options.names(label)}
        for index in [index for index in rest if dialect and dialect.knows(labels[index])]:
            assert dialect
            if words[index] in dialect.fields:
                rest[index] = dialect.fields[words[index]]
            elif rest.pop(index) and words[index] in dialect.own:
                self.own[words[index]] = index
        try:
            found = fields_of([*self.fields, *rest.values()], kind)[len(self.fields) :]
            needed = () if dialect else ("op", "dtype")
            if missing := [name for name in needed if name not in (*self.fields, *found, *options.values)]:
                raise ValueError(f"the file has no {kind} {missing[0]!r}.")
        except ValueError as error:
            implied = ("op", "dtype") if dialect else ()
            line = options.that_would_load(list(rest.values()), self.fields, implied)
            raise ValueError(
                f"{error} If they are right, these options of `tilewatch layers` load it: {line}"
            ) from None
        self.fields |= {name: index for name, index in zip(found, rest, strict=True) if name}

    def read(self, cells: Sequence[object], *, commas_group_digits: bool = False) -> Row:
        values = {name: cells[index] for name, index in self.fields.items() if index < len(cells)}
        row = Row(read_values(values, commas_group_digits=commas_group_digits), self.options.values)
        if self.dialect:
            own = {word: cells[index] for word, index in self.own.items() if index < len(cells)}
            self.dialect.complete(row, {word: cell for word, cell in own.items() if cell not in ("", None)})
        return row


class _MixedColumns:
    """Those of a file that names op functions. Each row's op says what its cells mean."""

    dialect = None

    def __init__(self, labels: Sequence[str], options: ListOptions, ops: Signatures) -> None:
        self.labels, self.options, self.ops = labels, options, ops
        self.fields = {"op": [*map(plain, labels)].index("op")}

    def read(self, cells: Sequence[object], *, commas_group_digits: bool = False) -> Row:
        given = {
            label: cell for label, cell in zip(self.labels, cells, strict=False) if cell not in ("", None)
        }
        if signature := self.ops().get(str(cells[self.fields["op"]])):
            return Row(given, self.options.values, layer_of=partial(op_layer_of, signature))
        return _Columns([*given], "column", None, self.options).read(
            [*given.values()], commas_group_digits=commas_group_digits
        )


def read_sheet(text: str, file_name: str, options: ListOptions, ops: Signatures) -> ModelLayers:
    sheet = find_header(
        text, lambda label: is_field(label) or is_published_label(label) or options.names(label)
    )
    labels = list(sheet.header)
    # Many of SCALE-Sim's own files have this slip, which it never sees: it reads columns by position.
    if list(map(plain, labels[1:3])) == ["ifmapwidth", "ifmapwidth"]:
        labels[1] = "IFMAP Height"
    if (
        "op" in labels
        and any(
            not is_built_in("".join(cells[labels.index("op") :][:1]) or "add") for _, cells in sheet.rows()
        )
        and ops()
    ):
        return collect(_sheet_entries(sheet, _MixedColumns(labels, options, ops)), published=False)
    try:
        options.check_headers(labels)
        columns = _Columns(labels, "column", dialect_of(labels, file_name), options)
    except ValueError as error:
        raise ValueError(f"line {sheet.line}: {error}") from None
    return collect(_sheet_entries(sheet, columns), published=columns.dialect is not None)


def _sheet_entries(sheet: Sheet, columns: _Columns | _MixedColumns) -> Iterator[Entry]:
    for line, raw in sheet.rows():
        cells = [re.sub("^'(?='*#)", "", csv_cell_text(cell)) for cell in raw]
        # A layer may be called Total too, but then the row has a one-word op.
        op = "".join(cells[columns.fields.get("op", len(cells)) :][:1])
        is_total = cells[0].lower().rstrip(":") in ("total", "totals", "sum") and not op.isidentifier()
        is_subtitle = columns.dialect and not any(cells[1:])
        if not is_total and not is_subtitle:
            yield f"line {line}", partial(_sheet_row, cells, sheet, columns)


def _sheet_row(cells: list[str], sheet: Sheet, columns: _Columns | _MixedColumns) -> Row:
    for column, (label, cell) in enumerate(zip_longest(sheet.header, cells)):
        is_remark = cell and (_is_comment(cell) or (columns.dialect and not re.search("[0-9]", cell)))
        if cell and not label and column > sheet.margin and not is_remark:
            raise ValueError(
                f"{cell[:40]!r} is in column {column + 1}, which has no name; "
                f"name the column, or put quotes around a value that holds {sheet.separator!r}"
            )
    return columns.read(cells, commas_group_digits=sheet.separator == ",")


def read_json(text: str, file_name: str, options: ListOptions, ops: Signatures) -> ModelLayers:
    try:
        # Objects stay as pairs, so that a repeated key is seen.
        document = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from None
    records = dict(document).get("layers") if isinstance(document, tuple) else document
    if not isinstance(records, list):
        raise ValueError('expected a list of layers, or {"layers": [...]}')
    keys = list(dict.fromkeys(key for pairs in records if isinstance(pairs, tuple) for key, _ in pairs))
    options.check_headers(keys)
    dialect = dialect_of(keys, file_name)
    columns_for = cache(partial(_Columns, kind="key", dialect=dialect, options=options))

    def read(pairs: object) -> Row:
        if not isinstance(pairs, tuple):
            raise ValueError('expected an object such as {"name": ..., "op": ..., "dtype": ...}')
        if not is_built_in(op := str(dict(pairs).get("op", "add"))) and op in ops():
            return _MixedColumns([key for key, _ in pairs], options, ops).read([value for _, value in pairs])
        return columns_for(tuple(key for key, _ in pairs)).read([value for _, value in pairs])

    entries = ((f"layer {number}", partial(read, pairs)) for number, pairs in enumerate(records, 1))
    return collect(entries, published=dialect is not None)
