"""Looks in a patch for the values and the words of two choices. Each search gives all that fit best."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tilewatch.analysis.diffs.hunks import Hunk
from tilewatch.programs import runner_edits
from tilewatch.programs.choices import Choice

# Fewer values than these are found together by chance.
_FEWEST_IN_A_ROW = 4
_SHORTEST_PHRASE = 12
_MOST_LINES_AROUND_A_PHRASE = 12
_STRING = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_VALUE = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?|true|false)[ulf]*(?![\w.])", re.I)
_STRING_OR_VALUE = re.compile(rf"({_STRING.pattern})|{_VALUE.pattern}", re.I)
# A shorter name could be anything's.
_ASSIGNMENT = re.compile(r"[-+]\s*(?:\w+ )*(\w{4,}) = ")
_BOOLEANS = {"true": "1", "false": "0"}

Values = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class _Line:
    hunk: Hunk
    text: str
    values: Values  # its numbers and booleans, outside strings
    rest: str  # what is left without those and white space, such as a device's name

    @property
    def is_added(self) -> bool:
        return self.text[0] == "+"


class Clues:
    """The changed lines of a patch, but for those that only moved within their hunk or were laid out anew."""

    def __init__(self, hunks: Sequence[Hunk]) -> None:
        self._hunks = hunks
        self._found: dict[str, list[list[Hunk]]] = {}

    @cached_property
    def _lines(self) -> list[_Line]:
        found: list[_Line] = []
        for hunk in self._hunks:
            lines = [_line(hunk, text) for text in hunk.lines]
            sides = {(line.is_added, line.values, line.rest) for line in lines}
            found += (line for line in lines if (not line.is_added, line.values, line.rest) not in sides)
        return found

    @cached_property
    def _pairs(self) -> list[tuple[_Line, _Line]]:
        """Lines in which only values changed. Of several that read alike, the first goes with the first."""
        alike: dict[object, tuple[list[_Line], list[_Line]]] = defaultdict(lambda: ([], []))
        for line in self._lines:
            alike[line.hunk.place, line.rest, len(line.values)][line.is_added].append(line)
        return [pair for removed, added in alike.values() for pair in zip(removed, added, strict=False)]

    @cached_property
    def _by_length(self) -> dict[int, list[tuple[_Line, Counter[str]]]]:
        found = defaultdict(list)
        for line in self._lines:
            found[len(line.values)].append((line, Counter(line.values)))
        return found

    def runner(self, before: Choice, after: Choice) -> list[Hunk]:
        """The edits to those of a runner's files that differ between the two."""
        old, new = before.team_program, after.team_program
        names = tuple(f"{name}/" for name in runner_edits(old, new).files) if old and new else ()
        return [hunk for hunk in self._hunks if f"{hunk.file}/".startswith(names)] if names else []

    def values(self, before: Choice, after: Choice) -> list[list[Hunk]]:
        """Places to choose from, for all the changed fields together or else for each."""
        old, new = _fields(before), _fields(after)
        if (key := json.dumps([old, new])) not in self._found:
            rows = self._rows(_values(old.values()), _values(new.values()))
            self._found[key] = [rows] if rows else self._settings(old, new)
        return self._found[key]

    def _rows(self, old: Values, new: Values) -> list[Hunk]:
        """Rows of a table that had all the old values, or have all the new ones."""
        if old == new or not (fits := self._fits(old, added=False) | self._fits(new, added=True)):
            return []
        replaced = [pair for pair in self._pairs if all(line in fits for line in pair)]
        # A row that was replaced, and that has only one side's values, is another layer's.
        paired = {line for pair in self._pairs for line in pair}
        found: list[tuple[_Line, ...]] = [*replaced, *((line,) for line in fits if line not in paired)]
        ranks = [(sum(fits[line] for line in lines), len(lines)) for lines in found]
        best = max(ranks, default=None)
        return [_hunk(lines) for lines, rank in zip(found, ranks, strict=True) if rank == best]

    def _fits(self, values: Values, *, added: bool) -> dict[_Line, bool]:
        """The lines that have these values and few others, and whether they are in the same order."""
        lengths = range(len(values), 2 * len(values)) if len(values) >= _FEWEST_IN_A_ROW else ()
        wanted, in_order = Counter(values), f" {' '.join(values)} "
        return {
            line: in_order in f" {' '.join(line.values)} "
            for length in lengths
            for line, counts in self._by_length.get(length, ())
            if line.is_added == added and wanted <= counts
        }

    def _settings(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> list[list[Hunk]]:
        """Lines that go from a field's old value to its new one.

        Such a line names the field, or else its values change in just the way that all the fields do.
        """
        changed = _changed(old, new)
        steps = {name: _steps(_values([old.get(name)]), _values([new.get(name)])) for name in changed}
        moved = [(pair, _steps(pair[0].values, pair[1].values)) for pair in self._pairs] if steps else []
        named = [
            [_hunk(pair) for pair, own in moved if each and each <= own and _names(pair[1].text, name)]
            for name, each in steps.items()
        ]
        if any(named) or not all(steps.values()):
            return named
        whole = sum(steps.values(), Counter[tuple[str, str]]())
        return [[_hunk(pair) for pair, own in moved if own == whole]]

    def mentions(self, before: Choice, after: Choice) -> list[list[Hunk]]:
        """Places to choose from, for each side's reason and for each changed field."""
        return [*filter(None, [*self._reasons(before, after), *self._assignments(before, after)])]

    def _assignments(self, before: Choice, after: Choice) -> list[list[Hunk]]:
        """Statements that give a value to a variable with a changed field's very name."""
        changed = _changed(_fields(before), _fields(after))
        return [[_hunk([line]) for line in self._by_variable.get(name, ())] for name in changed]

    @cached_property
    def _by_variable(self) -> dict[str, list[_Line]]:
        found = defaultdict(list)
        for line in self._lines:
            if assignment := _ASSIGNMENT.match(line.text):
                found[assignment[1]].append(line)
        return found

    def _reasons(self, before: Choice, after: Choice) -> list[list[Hunk]]:
        """Where a phrase of the old reason was removed, and where one of the new reason was added."""
        said = [f"{each.rule} {each.why} {each.unsupported or ''}" for each in (before, after)]
        found: tuple[list[Hunk], list[Hunk]] = [], []
        for line, phrase in self._phrases:
            if phrase in said[line.is_added] and phrase not in said[not line.is_added]:
                is_short = len(line.hunk.lines) <= _MOST_LINES_AROUND_A_PHRASE
                found[line.is_added].append(line.hunk if is_short else _hunk([line]))
        return [[*dict.fromkeys(each)] for each in found]

    @cached_property
    def _phrases(self) -> list[tuple[_Line, str]]:
        """The pieces of quoted text between escapes, and the places where values are filled in."""
        return [
            (line, piece.strip())
            for line in self._lines
            for string in _STRING.findall(line.text)
            for piece in re.split(r"\{[^}]*\}|%\w+|\\(?:u\w{4}|x\w\w|.)", string[1:-1])
            if len(piece.strip()) >= _SHORTEST_PHRASE
        ]


def _line(hunk: Hunk, text: str) -> _Line:
    values = (value.lower() for _, value in _STRING_OR_VALUE.findall(text) if value)
    rest = _STRING_OR_VALUE.sub(lambda found: found[1] or "", text[1:])
    return _Line(hunk, text, tuple(_BOOLEANS.get(value, value) for value in values), "".join(rest.split()))


def _hunk(lines: Sequence[_Line]) -> Hunk:
    return lines[0].hunk.only([line.text for line in lines])


def _fields(choice: Choice) -> Mapping[str, Any]:
    return choice.program.stated_fields() if choice.program else {}


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [name for name in {**old, **new} if old.get(name) != new.get(name)]


def _values(values: Iterable[object]) -> Values:
    return tuple(_BOOLEANS.get(value, value) for value in _VALUE.findall(json.dumps([*values])))


def _steps(old: Values, new: Values) -> Counter[tuple[str, str]]:
    return Counter((was, now) for was, now in zip(old, new, strict=False) if was != now)


def _names(line: str, field: str) -> bool:
    """`thread_tile.m` is named by `m`, and `rows` by `ROWS` or `_MOST_ROWS`."""
    name = re.escape(field.rpartition(".")[2])
    return bool(re.search(rf"(?<![a-z\d]){name}(?![a-z\d])", line, re.I))
