"""Output as blocks of plain text, and its two renderings. Only the renderers know any markup."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tilewatch.text import markdown_text, terminal_text

_WIDTH_IN_A_PIPE = 200
_STYLES = {"regressed": "red", "broken": "red", "improved": "cyan"} | dict.fromkeys(
    ("inconclusive", "suspected", "unmeasured"), "yellow"
)


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Lines:
    lines: Sequence[str]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[str] = ()  # headers of the columns to align on the right

    def without_empty_columns(self) -> "Table":
        used = [index for index in range(len(self.headers)) if any(row[index] for row in self.rows)]
        rows = [[row[index] for index in used] for row in self.rows]
        return Table([self.headers[index] for index in used], rows, self.numeric)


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
            return "\n".join(f"- {markdown_text(line)}" for line in lines)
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
    from rich import box, console, table
    from rich.text import Text

    screen = console.Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE, highlight=False)
    for position, block in enumerate(blocks):
        match block:
            case Heading(text):
                screen.print(Text(("\n" if position else "") + terminal_text(text), "bold"))
            case Lines(lines):
                for line in lines:
                    screen.print(Text(terminal_text(line)))
            case Code(text, language):
                colours = {"+": "cyan", "-": "red"} if language == "diff" else {}
                for line in _code_lines(text):
                    screen.print(Text(f"  {line}", colours.get(line[:1], "")), soft_wrap=True)
            case Table(rows=rows) if rows:
                shown = block.without_empty_columns()
                grid = table.Table(
                    box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
                )
                for header in shown.headers:
                    grid.add_column(
                        header, justify="right" if header in shown.numeric else "left", overflow="fold"
                    )
                for row in shown.rows:
                    grid.add_row(*(Text(terminal_text(cell), _STYLES.get(cell, "")) for cell in row))
                screen.print(grid)
