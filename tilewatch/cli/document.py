"""Output as blocks of plain text, and its two renderings. Only the renderers know any markup."""

import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tilewatch.model.text import markdown_text, terminal_text

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_WIDTH_IN_A_PIPE = 200
_SCREEN_LINES = 46  # of 50, which leaves some for the prompt, or for the address of the dashboard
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
    most: int | None = None  # rows to show

    @property
    def rest(self) -> list[str]:
        """A line about the rows that are not shown, if there are any."""
        more = len(self.rows) - len(self.rows[: self.most])
        return [f"and {more:,} more; --all shows them"] if more else []

    def without(self, *headers: str) -> "Table":
        kept = [index for index, header in enumerate(self.headers) if header not in headers]
        rows = [[row[index] for index in kept] for row in self.rows]
        return replace(self, headers=[self.headers[index] for index in kept], rows=rows)

    def without_empty_columns(self) -> "Table":
        columns = zip(self.headers, *self.rows[: self.most], strict=False)
        return self.without(*(header for header, *cells in columns if not any(cells)))


@dataclass(frozen=True)
class Code:
    text: str
    language: str


@dataclass(frozen=True)
class Card:
    title: str
    lines: Sequence[str]
    command: str  # to go on with; it holds no user's text
    colour: str = ""


Block = Heading | Lines | Table | Code | Card


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_markdown, blocks))) + "\n"


def _markdown(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {markdown_text(text)}"
        case Lines(lines):
            return "\n".join(f"{_NESTED * line.startswith(_NESTED)}- {markdown_text(line)}" for line in lines)
        case Card(title, lines, command):
            return f"{_markdown(Heading(title))}\n\n{_markdown(Lines(lines))}\n- Next: `{command}`"
        case Code(text, language):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return "\n".join([fence + language, *_code_lines(text), fence])
        case Table():
            table = block.without_empty_columns()
            rule = ["---:" if header in table.numeric else "---" for header in table.headers]
            head, *cells = (map(markdown_text, row) for row in (table.headers, *table.rows[: table.most]))
            grid = "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *cells))
            return "\n\n".join([grid, *table.rest]) if table.rows else ""


def _code_lines(text: str) -> list[str]:
    return [terminal_text(line.expandtabs(4)) for line in text.rstrip("\n").split("\n")]


def print_blocks(blocks: Iterable[Block]) -> None:
    sys.stdout.write(_as_text(blocks))


def print_one_screen(versions: Iterable[Iterable[Block]]) -> None:
    """The first version that fits, or else the last."""
    for text in map(_as_text, versions):
        if text.count("\n") <= _SCREEN_LINES:
            break
    sys.stdout.write(text)


def _as_text(blocks: Iterable[Block]) -> str:
    """A blank line parts the blocks, unless one introduces the next."""
    from rich.console import Console

    screen = Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE, highlight=False)
    last: Block | None = None
    # Captured, because Rich would end a closed pipe with status 1, which means a regression.
    with screen.capture() as output:
        for block in filter(_has_content, blocks):
            if last and (isinstance(block, Heading | Card) or not _introduces(last)):
                screen.print()
            screen.print(_for_terminal(block, screen), soft_wrap=not isinstance(block, Table))
            last = block
    return re.sub(r" +\n", "\n", output.get())


def _has_content(block: Block) -> bool:
    return bool(block.rows if isinstance(block, Table) else block.lines if isinstance(block, Lines) else True)


def _introduces(block: Block) -> bool:
    return isinstance(block, Heading) or (isinstance(block, Lines) and block.lines[-1].endswith(":"))


def _for_terminal(block: Block, screen: "Console") -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    match block:
        case Heading(text, colour):
            return Text(_wrapped(text, screen.width), f"bold {colour}")
        case Lines(lines):
            return Text("\n".join(_wrapped(line, screen.width) for line in lines))
        case Card(title, lines, command, colour):
            body = (textwrap.indent(_wrapped(line, screen.width - 2), "  ") for line in lines)
            heading = _wrapped(title, screen.width), f"bold {colour}"
            return Text.assemble(heading, "\n", "\n".join([*body, f"  next: {command}"]))
        case Code(text, language):
            colours = {"+": "cyan", "-": "red"} if language == "diff" else {}
            return Text("\n").join(Text(f"  {line}", colours.get(line[:1], "")) for line in _code_lines(text))
        case Table():
            return Group(_grid(block.without_empty_columns(), screen), *map(Text, block.rest))


def _wrapped(line: str, width: int) -> str:
    """Paths and other long words stay whole."""
    indent = "    " if line.startswith(_NESTED) else "  "
    return textwrap.fill(
        terminal_text(line), width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _grid(table: Table, screen: "Console") -> "RenderableType":
    """Optional columns go first, then text wraps. A word is broken only as a last resort."""
    from rich import box
    from rich.table import Table as Grid
    from rich.text import Text

    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for header in table.headers:
        grid.add_column(Text(terminal_text(header)), justify="right" if header in table.numeric else "left")
    for row in table.rows[: table.most]:
        grid.add_row(*(Text(terminal_text(cell), _STYLES.get(cell, "")) for cell in row))
    needed = screen.measure(grid, options=screen.options.update_width(sys.maxsize))
    spare = [header for header in table.optional if header in table.headers]
    if spare and needed.maximum > screen.width:
        return _grid(table.without(spare[0]), screen)
    for column in grid.columns:
        column.overflow = "fold"
        column.no_wrap = needed.minimum <= screen.width and " " not in max(map(str, column.cells), key=len)
    return grid
