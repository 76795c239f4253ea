"""The rows of a table, be it a spreadsheet or a JSON list, in tilewatch's own words or a publisher's."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice, zip_longest

from tilewatch.model.text import csv_cell_text
from tilewatch.workloads.fields import field_named, is_field, plain, read_values
from tilewatch.workloads.model_layers import ModelLayers
from tilewatch.workloads.numbers import is_blank
from tilewatch.workloads.op_layer import Signatures
from tilewatch.workloads.suites.advice import refusal, unread
from tilewatch.workloads.suites.listing import MAX_LAYERS, ListOptions, Row, collect
from tilewatch.workloads.suites.mixed import MixedRows, is_op
from tilewatch.workloads.suites.published import Dialect, dialect_of, is_published_label

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_LABELS_OF_A_HEADER = 3
_ROWS_THAT_TELL = 1000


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
    """The first line with three known labels, past any title; else one with `op`, or above numbers."""
    sheets = []
    for number, line in enumerate(islice(io.StringIO(text, newline=""), _HEADER_WITHIN_LINES), 1):
        splits = {mark: _cells(iter([line[: csv.field_size_limit()]]), mark) for mark in _SEPARATORS}
        mark = max(splits, key=lambda mark: (sum(map(is_known, splits[mark])), len(splits[mark])))
        if any(header := [cell.strip() for cell in splits[mark]]):
            sheets.append(Sheet(number, mark, header, text))
    # A header may start with a column of row numbers called #, but a commented-out one is no header.
    commented = [sheet for sheet in sheets if re.match("#.", sheet.header[0])]
    plain_ones = [sheet for sheet in sheets if sheet not in commented]
    for group in (plain_ones, commented):
        known = (sheet for sheet in group if sum(map(is_known, sheet.header)) >= _LABELS_OF_A_HEADER)
        with_op = (sheet for sheet in group if any(map(is_op, sheet.header)))
        if found := next(known, None) or max(
            with_op, key=lambda each: sum(map(bool, each.header)), default=None
        ):
            return found
    sheets = [*plain_ones, *commented]
    first_data = next((i for i, sheet in enumerate(sheets) if any(map(str.isdecimal, sheet.header))), 0)
    if not first_data:
        raise ValueError("found no header; start the file with a line such as name,op,dtype,m,n,k")
    return sheets[first_data - 1]


def has_header(text: str) -> bool:
    sheet = _sheet_in(text)
    return sheet is not None and (len(sheet.header) > 1 or _is_known(sheet.header[0]))


def is_table(text: str) -> bool:
    """Whether it has a layer file's header, or any other that most of the rows below fit."""
    if not (sheet := _sheet_in(text)):
        return False
    known = sum(map(_is_known, sheet.header))
    if len(sheet.header) > 1 and any(map(is_op, sheet.header)):
        return True
    try:
        rows = [cells for _, cells in islice(sheet.rows(), _ROWS_THAT_TELL)]
    except ValueError:
        return known >= _LABELS_OF_A_HEADER
    # A layer has three sizes or more. A log's lines have commas too, but fewer cells with a whole number.
    fitting = sum(sum(map(_is_number, cells[: len(sheet.header)])) >= 3 for cells in rows)
    return 2 * fitting >= len(rows)


def _sheet_in(text: str) -> Sheet | None:
    try:
        return find_header(text, _is_known)
    except (ValueError, csv.Error):
        return None


def _is_known(label: str) -> bool:
    return is_field(label) or is_published_label(label)


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*\d+(\.0)?\s*", cell) is not None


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
        found = {field: index for index, label in rest.items() if (field := field_named(label))}
        given = (*self.fields, *found, *options.values)
        lacking = [name for name in ("op", "dtype") if name not in given and not dialect]
        if lacking or unread(rest.values(), options.columns):
            raise ValueError(refusal(list(rest.values()), kind, options, lacking))
        self.fields |= found

    def read(self, cells: Sequence[object], separator: str = "") -> Row:
        values = {name: cells[index] for name, index in self.fields.items() if index < len(cells)}
        row = Row(read_values(values, separator), self.options.values)
        if self.dialect:
            own = {word: cells[index] for word, index in self.own.items() if index < len(cells)}
            self.dialect.complete(row, {word: cell for word, cell in own.items() if cell not in ("", None)})
        return row


def read_sheet(text: str, file_name: str, options: ListOptions, ops: Signatures) -> ModelLayers:
    sheet = find_header(text, lambda label: _is_known(label) or options.names(label))
    labels = list(sheet.header)
    # Many of SCALE-Sim's own files have this slip, which it never sees: it reads columns by position.
    if list(map(plain, labels[1:3])) == ["ifmapwidth", "ifmapwidth"]:
        labels[1] = "IFMAP Height"
    header, dialect, mixed = tuple(labels), dialect_of(labels, file_name), MixedRows(options, ops)
    rows = list(islice(_layer_rows(sheet, dialect, mixed), MAX_LAYERS + 1))
    is_mixed = not dialect and mixed.are_needed((header, cells) for _, cells in rows)
    try:
        options.check_headers(labels)
        if is_mixed:
            read = partial(mixed.read, header)
        else:
            labels = labels if dialect else _in_use(labels, [cells for _, cells in rows], options)
            read = partial(_Columns(labels, "column", dialect, options).read)
    except ValueError as error:
        raise ValueError(f"line {sheet.line}: {error}") from None

    def row(cells: list[str]) -> Row:
        _check_unnamed_columns(cells, sheet, dialect)
        return read(cells, sheet.separator)

    entries = ((f"line {line}", partial(row, cells)) for line, cells in rows)
    found = mixed.collect(entries) if is_mixed else collect(entries, published=dialect is not None)
    return replace(found, notes=(*found.notes, *_numbers_in_comments(header, rows[0][1], options)))


def _numbers_in_comments(header: Sequence[str], cells: Sequence[str], options: ListOptions) -> list[str]:
    """A # also stands for "number of", as in `# calls`."""
    return [
        f"The column {label[:60]!r} is taken for a comment. If it holds a field, read it with --column."
        for label, cell in zip(header, cells, strict=False)
        if re.match("#.", label) and _is_number(cell) and not options.names(label)
    ]


def _in_use(labels: Sequence[str], rows: Sequence[Sequence[object]], options: ListOptions) -> list[str]:
    """Without the labels of unknown columns that are blank, as when the rows of an op function are gone."""

    def is_left_over(column: int, label: str) -> bool:
        cells = (row[column] for row in rows if column < len(row))
        return bool(rows) and not is_field(label) and not options.names(label) and all(map(is_blank, cells))

    return ["" if is_left_over(column, label) else label for column, label in enumerate(labels)]


def _layer_rows(sheet: Sheet, dialect: Dialect | None, mixed: MixedRows) -> Iterator[tuple[int, list[str]]]:
    header = tuple(sheet.header)
    for line, raw in sheet.rows():
        cells = [re.sub("^'(?='*#)", "", csv_cell_text(cell)) for cell in raw]
        # A layer may be called Total too, but then the row has an op.
        is_total = cells[0].lower().rstrip(":") in ("total", "totals", "sum")
        is_subtitle = dialect and not any(cells[1:])
        if not (is_total and not mixed.has_op(header, cells)) and not is_subtitle:
            yield line, cells


def _check_unnamed_columns(cells: list[str], sheet: Sheet, dialect: Dialect | None) -> None:
    for column, (label, cell) in enumerate(zip_longest(sheet.header, cells)):
        is_remark = cell and (_is_comment(cell) or (dialect and not re.search("[0-9]", cell)))
        if cell and not label and column > sheet.margin and not is_remark:
            raise ValueError(
                f"{cell[:40]!r} is in column {column + 1}, which has no name; "
                f"name the column, or put quotes around a value that holds {sheet.separator!r}"
            )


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
    mixed = MixedRows(options, ops)
    objects = (_labels_and_cells(pairs) for pairs in records[: MAX_LAYERS + 1] if isinstance(pairs, tuple))
    is_mixed = not dialect and mixed.are_needed(objects)

    def read(pairs: object) -> Row:
        if not isinstance(pairs, tuple):
            raise ValueError('expected an object such as {"name": ..., "op": ..., "dtype": ...}')
        if is_mixed:
            return mixed.read(*_labels_and_cells(pairs))
        labels, cells = _labels_and_cells(pairs)
        return columns_for(labels if dialect else tuple(_in_use(labels, [cells], options))).read(cells)

    entries = ((f"layer {number}", partial(read, pairs)) for number, pairs in enumerate(records, 1))
    return mixed.collect(entries) if is_mixed else collect(entries, published=dialect is not None)


def _labels_and_cells(pairs: Sequence[tuple[str, object]]) -> tuple[tuple[str, ...], list[object]]:
    return tuple(key for key, _ in pairs), [value for _, value in pairs]
