"""From a log's lines to its layers: equal calls are counted as they stream by, and each is read once."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from tilewatch.model.text import terminal_text
from tilewatch.workloads.model_layers import ROW, ModelLayers, NoLayer, Skipped
from tilewatch.workloads.stand_ins import with_signed_stand_in
from tilewatch.workloads.suites.listing import MAX_LAYERS, ListOptions, Row, collect
from tilewatch.workloads.suites.source import Source
from tilewatch.workloads.suites.unread import UNREAD_LOGS

GRADIENT = "no kernel for a backward pass"
NO_KERNEL = "no kernel for this op"
NO_PRODUCT = "it is no matmul or convolution"
UNKNOWN = "tilewatch does not know what it computes"
DAMAGED = "the line is cut short, or mixed with other output"
HOW_TO_COUNT = "To count a call, repeat its line, or keep the spaces that uniq -c writes"

_LONGEST_CALL = 4096
_LINES_REMEMBERED = 1024
_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_COMMENT = re.compile(r"\s*#(?!\d)")  # CTest and Docker start lines of output with #12
_REPEATS = re.compile(r" +([1-9]\d*) (?<=^.{8})")  # as `uniq -c` writes them
_NUMBERED = re.compile(r'\s*"?\d{1,9}"?[\s,;]')


class Call(NamedTuple):
    op: str  # the library's own word
    # Without times and prefixes, so that repeats are equal. Empty where the op alone says enough.
    arguments: str = ""


CUT = Call(ROW)


@dataclass(frozen=True)
class Log:
    name: str  # with its article
    marks: Sequence[str]  # patterns, of which each of its lines has one
    calls_in: Callable[[str], Iterable[Call]]  # a marked line's, with `CUT` for each that is not whole
    # Raises NoLayer for what is left out of one call, which may be after it has yielded a row.
    rows_of: Callable[[Call, ListOptions], Iterator[Row]]
    note: str
    # Where a line's meaning depends on the others: of all calls, those to leave out, with the reason.
    passed_over: Callable[[Sequence[Call]], Mapping[Call, NoLayer]] = lambda calls: {}


def read_log(log: Log, source: Source, options: ListOptions, every_log: Iterable[Log]) -> ModelLayers:
    others = {other.name: other.marks for other in every_log if other is not log}
    others |= {other.name: [other.mark] for other in UNREAD_LOGS}
    uses, places, numbered = _counted(log, source, others)
    network = terminal_text(Path(source.path.name.removesuffix(".gz")).stem)[:200]
    passed_over = {**log.passed_over(list(uses)), CUT: NoLayer(DAMAGED)}
    rows, skipped, notes = [], [], [log.note]
    for call, count in uses.items():
        try:
            if call.op in others:
                notes.append(_not_read(call.op, places[call]))
                raise NoLayer("the line is of another format")
            if call in passed_over:
                raise passed_over[call]
            for row in log.rows_of(call, options):
                rows.append((places[call], _finished(row, count, network)))
        except ValueError as error:
            macs = getattr(error, "macs", None)
            # What could not be read is named by its line, where it can be looked up.
            op = call.op if isinstance(error, NoLayer) and str(error) != DAMAGED else ROW
            skipped.append(Skipped(places[call], op, str(error), macs and macs * count, count))
    if not rows:
        raise ValueError(_why_nothing(skipped, notes[1:]))
    for name, value in options.values.items():
        if any(row.values.get(name, value) != value for _, row in rows):
            raise ValueError(f"it gives its own {name}; leave out --set, and edit what --output writes")
    found = collect(((place, partial(replace, row)) for place, row in rows), published=True)
    if numbered:
        notes.append(
            f"A number before a call, as on line {numbered}, is not taken for its count. {HOW_TO_COUNT}."
        )
    return ModelLayers(found.layers, tuple(skipped), (*notes, *found.notes))


def _counted(
    log: Log, source: Source, others: Mapping[str, Sequence[str]]
) -> tuple[Counter[Call], dict[Call, str], int | None]:
    """The uses of each call, its first place, and the first line with an unread number before its call.

    The lines of another format count as one call.
    """
    searches = [
        (name, re.compile(mark).search)
        for name, marks in ({log.name: log.marks} | dict(others)).items()
        for mark in marks
    ]

    @lru_cache(maxsize=_LINES_REMEMBERED)
    def calls_in(line: str) -> list[Call]:
        name = next((name for name, search in searches if search(line)), None)
        if not name or _COMMENT.match(line):
            return []
        calls = log.calls_in(line) if name == log.name else [Call(name)]
        return [call if len(call.op) + len(call.arguments) <= _LONGEST_CALL else CUT for call in calls]

    uses, places, numbered = Counter[Call](), {}, None
    for number, line in _plain_lines(source):
        for call in calls_in(line):
            if call not in uses:
                places[call] = f"line {number}"
            repeats = _REPEATS.match(line)
            uses[call] += int(repeats[1]) if repeats else 1
            if not numbered and not repeats and _NUMBERED.match(line):
                numbered = number
        if len(uses) > MAX_LAYERS:
            raise ValueError(
                f"by line {number} it passes the limit of {MAX_LAYERS:,} different calls; split it"
            )
    return uses, places, numbered


def _plain_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Without colours, or the quotes and empty cells of a spreadsheet. A backslash continues a line."""
    lines = source.lines()
    for number, line in lines:
        while line.endswith(" \\") and len(line) < _LONGEST_CALL:
            line = line[:-1] + next(lines, (0, ""))[1].lstrip()
        yield number, (_COLOURS.sub("", line) if "\x1b" in line else line).rstrip(" \t,;\"'`")


def _finished(row: Row, count: int, network: str) -> Row:
    """With its layer made, so that one call whose sizes make no sense does not stop the others."""
    row.values |= {"count": count, "network": row.get("network", network)}
    if row.get("op") == "matmul" and row.get("batch", 1) > 1:
        row.assume(
            "A batch of products is taken to have no weights, as in attention. "
            "If it has, add --set activation_b=no.",
            activation_b=True,
        )
    layer = with_signed_stand_in(row.layer())
    return replace(row, layer_of=lambda values: layer, differs=[])


def _not_read(name: str, place: str) -> str:
    advice = {other.name: other.advice for other in UNREAD_LOGS}.get(name, "Put them in a file of their own")
    return f"The file also has lines of {name}, the first at {place}, which were not read. {advice}."


def _why_nothing(skipped: Sequence[Skipped], notes: Sequence[str]) -> str:
    if not skipped:
        return "it records no call; check that the program ran one while it was logging"
    reasons: dict[str, str] = {}
    for each in sorted(skipped, key=lambda each: each.macs == 0):
        reasons.setdefault(each.reason, f"{each.node}{f' ({each.op})' * (each.op != ROW)}: {each.reason}")
    return " ".join([f"nothing in it can be timed; {'; '.join(list(reasons.values())[:4])}.", *notes])
