"""Keeps users' text (names, commit messages, reasons) as text wherever it is shown."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# Control characters, line separators, direction overrides, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_MARKUP = re.compile(
    r"""[\\`*\[\]|~$]
    | (?<![^\W_])_ | _(?![^\W_])  # inside a word, as in ffn_up, it cannot emphasise
    | ^[-+=\#] | (?<=\ )\#(?=\#*$)  # a list, a heading or a heading's end
    """,
    re.VERBOSE,
)
_LIST_NUMBER = re.compile(r"^\d+(?=[.)](?: |$))")
# Renderers look for these after undoing escapes, so only an invisible character stops them.
_FOUND_AFTER_PARSING = re.compile(
    r"""(?<=[:@])(?=\S)  # addresses, mentions, emoji codes and directives
    | (?<=www)(?=\.) | (?<=\#)(?=\d) | (?<=\bgh-)(?=\d)  # bare links and issue numbers
    | (?=\\\$)  # math
    | (?<!\S)(?=(?:\\?--|\\?-&gt;|&lt;-(?:&gt;)?|&[lg]t;=|\\~=)(?!\S))  # Streamlit's dashes and arrows
    """,
    re.VERBOSE | re.IGNORECASE,
)
_WORD_JOINER = "\u2060"

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def terminal_text(text: str) -> str:
    """One line with its control characters spelt out, as in `\\x1b`. Also fit for XML."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> str:
    """As `terminal_text`, but tabs and the ends of lines stay."""
    return re.sub(r"[^\t\r\n]+|\r(?!\n)", lambda found: terminal_text(found[0]), text)


def markdown_text(text: str) -> str:
    """One line that GitHub and Streamlit show as it is, in a table cell too. Not for code spans."""
    line = terminal_text(" ".join(text.split())).translate(_ENTITIES)
    escaped = _LIST_NUMBER.sub(r"\g<0>\\", _MARKUP.sub(r"\\\g<0>", line))
    return _FOUND_AFTER_PARSING.sub(_WORD_JOINER, escaped)


def csv_text(rows: Iterable[Iterable[object]], separator: str = ",") -> str:
    """CSV in which an apostrophe precedes any text that a spreadsheet would run or a reader would trim."""
    table = io.StringIO()
    csv.writer(table, delimiter=separator).writerows(
        [_guarded(printable_lines(cell)) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return table.getvalue()


def csv_cell_text(cell: str) -> str:
    """The text of a cell: exactly what `csv_text` guarded, or else trimmed."""
    return cell[1:] if cell.startswith("'") and _needs_guard(cell[1:]) else cell.strip()


def _guarded(text: str) -> str:
    return f"'{text}" if _needs_guard(text) else text


def _needs_guard(text: str) -> bool:
    # Text that merely looks guarded is guarded too, so that reading it back is exact.
    bare = text.lstrip("'")
    return bare != bare.strip() or (bare.startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(bare))


def in_brief(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
