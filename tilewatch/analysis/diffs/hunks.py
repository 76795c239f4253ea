"""Unified diffs as runs of changed lines, which can be picked and trimmed one by one."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

_CONTEXT = 2
_LONGEST_LINE = 400
_PROSE = (".md", ".rst")
FILE_HEADER = re.compile(r"(?m)^--- (.*)\n\+\+\+ (.*)\n(?=@@ )")
_HUNK = re.compile(r"(?m)^@@ -(\d+)(,0)?\S* \+(\d+)(,0)?\S* @@ ?(.*)\n((?:[-+ \\].*\n)*)")


@dataclass(frozen=True)
class Hunk:
    """Each line starts with its sign, or with a space."""

    file: str
    # The numbers of its first changed line, before and after.
    old: int
    new: int
    heading: str  # the function or table that it is in
    above: tuple[str, ...]
    lines: tuple[str, ...]
    below: tuple[str, ...]

    @property
    def place(self) -> tuple[str, int, int]:
        return self.file, self.old, self.new

    @property
    def is_code(self) -> bool:
        """False if it changes only prose, blank lines or whole lines of comment."""
        comment = "#" if self.file.endswith((".py", "()", ".toml", ".sh")) else "//"
        texts = (line[1:].strip() for line in self.lines)
        return not self.file.endswith(_PROSE) and any(text and not text.startswith(comment) for text in texts)

    def only(self, lines: Collection[str]) -> "Hunk":
        return replace(self, lines=tuple(line for line in self.lines if line in lines))


def hunks_in(diff: str) -> list[Hunk]:
    _, *parts = FILE_HEADER.split(f"{diff}\n")
    return [
        hunk
        for old, new, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
        for found in _HUNK.finditer(body)
        for hunk in _runs(_name(old, new), found)
    ]


def _name(old: str, new: str) -> str:
    """git starts its two names with `a/` and `b/`."""
    old, new = (name.rstrip("\t").strip('"') for name in (old, new))
    if old.startswith(("a/", "/dev/null")) and new.startswith(("b/", "/dev/null")):
        return (old if new == "/dev/null" else new)[2:]
    return new


def _runs(file: str, found: re.Match[str]) -> Iterator[Hunk]:
    # A side without lines has the number of the line before.
    old, new, heading = int(found[1]) + bool(found[2]), int(found[3]) + bool(found[4]), found[5]
    lines = (_clipped(line.rstrip("\r")) for line in found[6].split("\n")[:-1] if line[0] != "\\")
    runs = [(), *(tuple(run) for _, run in groupby(lines, lambda line: line[0] == " ")), ()]
    for above, run, below in zip(runs, runs[1:], runs[2:], strict=False):
        if run[0][0] != " ":
            yield Hunk(file, old, new, heading, above[-_CONTEXT:], run, below[:_CONTEXT])
        old, new = old + _count(run, "-"), new + _count(run, "+")
        heading = next((line[1:81] for line in reversed(run) if re.match(r"[ +][A-Za-z_]", line)), heading)


def _clipped(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"


def _count(lines: Iterable[str], sign: str) -> int:
    """How many of them the side with that sign has."""
    return sum(line[0] in (sign, " ") for line in lines)


def united(hunks: Iterable[Hunk]) -> list[Hunk]:
    """One for each place, in the order of their files' lines."""
    files: dict[str, dict[tuple[str, int, int], Hunk]] = {}
    for hunk in hunks:
        known = files.setdefault(hunk.file, {}).setdefault(hunk.place, hunk)
        if more := [line for line in hunk.lines if known is not hunk and line not in known.lines]:
            lines = sorted([*known.lines, *more], key=lambda line: line[0] == "+")
            files[hunk.file][hunk.place] = replace(known, lines=tuple(lines))
    return [places[place] for places in files.values() for place in sorted(places)]


def as_diff(hunks: Iterable[Hunk], *, stored: bool = False) -> str:
    """To be read by a person, or if it is `stored`, by `hunks_in`."""
    text: list[str] = []
    for file, own in groupby(hunks, lambda hunk: hunk.file):
        text += [f"--- {file}"] * stored + [f"+++ {file}"]
        for hunk in own if stored else _joined(own):
            lines = (*hunk.above, *hunk.lines, *hunk.below)
            old, new = (
                f"{sign}{start - len(hunk.above) - (not _count(lines, sign))},{_count(lines, sign)}"
                for sign, start in (("-", hunk.old), ("+", hunk.new))
            )
            text += [f"@@ {old} {new} @@ {hunk.heading}".rstrip(), *lines]
    return "\n".join(text)


def _joined(hunks: Iterable[Hunk]) -> Iterator[Hunk]:
    """Where the context of one reaches that of the next, they become one."""
    last, *others = hunks
    for hunk in others:
        gap = hunk.old - last.old - _count(last.lines, "-")
        touches = 0 < gap <= len(last.below) + len(hunk.above)
        if touches and gap == hunk.new - last.new - _count(last.lines, "+"):
            between = (*last.below, *hunk.above[len(last.below) + len(hunk.above) - gap :])
            last = replace(last, lines=(*last.lines, *between, *hunk.lines), below=hunk.below)
        else:
            yield last
            last = hunk
    yield last
