"""Output as blocks of plain text, and its two renderings. Only the renderers know any markup."""

import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tilewatch.model.text import markdown_text, terminal_text

if TYPE_CHECKING:
    from rich.console import RenderableType

_WIDTH_IN_A_PIPE = 200
_GAP = 2  # between columns
_NESTED = "  "  # starts a line that belongs to the one above
_STYLES = {"regressed": "red", "broken": "red", "improved": "cyan"} | dict.fromkeys(
    ("inconclusive", "suspected", "unmeasured"), "yellow"
)


@dataclass(frozen=True)
class Heading:
    text: str
    colour: str = ""


@dataclass(frozen=True)
class Lines:
    lines: Sequence[str]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[str] = ()  # headers of the columns to align on the right
    optional: Sequence[str] = ()  # those that a narrow terminal leaves out, in this order

    def without_empty_columns(self) -> "Table":
        used = [index for index in range(len(self.headers)) if any(row[index] for row in self.rows)]
        rows = [[row[index] for index in used] for row in self.rows]
        return replace(self, headers=[self.headers[index] for index in used], rows=rows)


@dataclass(frozen=True)
class Code:
    text: str
    language: str


Block = Heading | Lines | Table | Code


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_markdown, blocks))) + "\n"


def _markdown(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {markdown_text(text)}"
        case Lines(lines):
            return "\n".join(f"{_NESTED * line.startswith(_NESTED)}- {markdown_text(line)}" for line in lines)
        case Code(text, language):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return "\n".join([fence + language, *_code_lines(text), fence])
        case Table():
            table = block.without_empty_columns()
            rule = ["---:" if header in table.numeric else "---" for header in table.headers]
            rows = [table.headers, rule, *([markdown_text(cell) for cell in row] for row in table.rows)]
            return "\n".join(f"| {' | '.join(row)} |" for row in rows) if table.rows else ""


def _code_lines(text: str) -> list[str]:
    return [terminal_text(line.expandtabs(4)) for line in text.rstrip("\n").split("\n")]


def print_blocks(blocks: Iterable[Block]) -> None:
    """A blank line parts the blocks, unless one introduces the next."""
    from rich.console import Console

    screen = Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE, highlight=False)
    parted = False
    # Captured, because Rich would end a closed pipe with status 1, which means a regression.
    with screen.capture() as output:
        for block in filter(_has_content, blocks):
            if parted:
                screen.print()
            screen.print(_for_terminal(block, screen.width), soft_wrap=not isinstance(block, Table))
            parted = not _introduces(block)
    sys.stdout.write(re.sub(r" +\n", "\n", output.get()))


def _has_content(block: Block) -> bool:
    return bool(block.rows if isinstance(block, Table) else block.lines if isinstance(block, Lines) else True)


def _introduces(block: Block) -> bool:
    return isinstance(block, Heading) or (isinstance(block, Lines) and block.lines[-1].endswith(":"))


def _for_terminal(block: Block, width: int) -> "RenderableType":
    from rich.text import Text

    match block:
        case Heading(text, colour):
            return Text(_wrapped(text, width), f"bold {colour}")
        case Lines(lines):
            return Text("\n".join(_wrapped(line, width) for line in lines))
        case Code(text, language):
            colours = {"+": "cyan", "-": "red"} if language == "diff" else {}
            return Text("\n").join(Text(f"  {line}", colours.get(line[:1], "")) for line in _code_lines(text))
        case Table():
            return _grid(block.without_empty_columns(), width)


def _wrapped(line: str, width: int) -> str:
    """Paths and other long words stay whole."""
    indent = "    " if line.startswith(_NESTED) else "  "
    return textwrap.fill(
        terminal_text(line), width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _grid(table: Table, width: int) -> "RenderableType":
    from rich import box
    from rich.cells import cell_len
    from rich.table import Table as Grid
    from rich.text import Text

    columns = {
        header: [terminal_text(row[index]) for row in table.rows]
        for index, header in enumerate(table.headers)
    }
    widths = {header: max(map(cell_len, [header, *cells])) for header, cells in columns.items()}
    words = {
        header: max(map(cell_len, " ".join([header, *cells]).split())) for header, cells in columns.items()
    }
    widths = _fitted(widths, words, table.optional, width)
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for header, size in widths.items():
        grid.add_column(
            header, justify="right" if header in table.numeric else "left", overflow="fold", width=size
        )
    for row in zip(*(columns[header] for header in widths), strict=True):
        grid.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in row))
    return grid


def _fitted(
    widths: dict[str, int], words: dict[str, int], optional: Sequence[str], room: int
) -> dict[str, int]:
    """Optional columns go first, then the widest text wraps. A word is broken only as a last resort."""

    def too_wide() -> bool:
        return sum(widths.values()) + _GAP * (len(widths) - 1) > room

    widths = {header: min(size, room) for header, size in widths.items()}
    for header in optional:
        if too_wide():
            widths.pop(header, None)
    while too_wide() and max(widths.values()) > 1:
        wrapping = [header for header in widths if widths[header] > words[header]]
        widths[max(wrapping or widths, key=widths.__getitem__)] -= 1
    return widths
