"""The text of OpenCL C: what is left of it without comments and white space, and its `#line` marks."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from tilewatch.model.files import digest

_MAX_MARKED_LINE = 20_000
_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LINE = re.compile(r'^[ \t]*#line +(\d{1,9})(?: +"([^"\n]*)")?[^\n]*\n', re.M)
# A macro's name takes its parenthesis along: with a space between them, it has no parameters.
_TOKEN = re.compile(
    rf"#[ \t]*define[ \t]+\w+\(?|{_STRING}|\.?\d(?:[eEpP][-+]|[\w.])*|\w+"
    r"|<<=|>>=|\.\.\.|->|\+\+|--|&&|\|\||<<|>>|##|[-+*/%&|^<>=!]=|\S"
)


def line_mark(name: str, number: int = 1) -> str:
    """Keeps the team's own file name in the compiler's messages."""
    quotable = re.sub(r'["\\?]', "_", name)
    return f'#line {number} "{quotable}"\n'


def marked_place(source: str, line: int) -> str | None:
    """The "file:line" that the `#line` marks give a line of the text. None if none before it names a file."""
    before = "".join(f"{each}\n" for each in source.split("\n")[: line - 1])
    name = None
    for mark in _LINE.finditer(before):
        name, line = mark[2] or name, int(mark[1]) + before.count("\n", mark.end())
    return name and f"{name}:{line}"


def by_marked_file(sources: Mapping[str, str]) -> dict[str, list[str]]:
    """The lines of each file. A `#line` with a name moves the text after it to that file and line."""
    files: dict[str, list[str]] = defaultdict(list)
    for name, text in sources.items():
        first, *marked = _LINE.split(text)
        files[name] += first.splitlines()
        current = name
        for number, named, part in zip(marked[::3], marked[1::3], marked[2::3], strict=True):
            lines = files[current := named or current]
            lines += [""] * (min(int(number), _MAX_MARKED_LINE) - 1 - len(lines)) + part.splitlines()
    return {name: lines for name, lines in files.items() if lines}


def blanked(text: str) -> str:
    """Spaces stand for comments and continuations, so that a directive is one line and nothing moves."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or " " * len(found[0]), text).replace("\\\n", "  ")


@lru_cache(maxsize=256)
def code_digest(source: str) -> str:
    """Equal for sources that differ only in comments, white space and file names."""
    code = _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", source.replace("\\\n", ""))
    tokens: list[str] = []
    for line in map(str.strip, code.split("\n")):
        if not line.startswith("#"):
            tokens += _TOKEN.findall(line)
        elif not line.startswith("#line "):
            words = [re.sub(r"\s", "", word) if word[0] == "#" else word for word in _TOKEN.findall(line)]
            tokens += ["\n", *words, "\n"]
    return digest(tokens)
