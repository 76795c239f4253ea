"""OpenCL C with its includes put in place, and what is left of it without comments and white space."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache

from tilewatch.model.errors import IllegalProgram
from tilewatch.model.files import digest
from tilewatch.programs.tree import MAX_SOURCE_BYTES

_MAX_INCLUDE_DEPTH = 50
_MAX_MARKED_LINE = 20_000
_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*(#[ \t]*(?:include_next|include|import)\b[ \t]*(?:"([^"\n]*)"|[^\n]*))', re.M)
_LINE = re.compile(r'^[ \t]*#line +(\d{1,9})(?: +"([^"\n]*)")?[^\n]*\n', re.M)
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.M)
# A macro's name takes its parenthesis along: with a space between them, it has no parameters.
_TOKEN = re.compile(
    rf"#[ \t]*define[ \t]+\w+\(?|{_STRING}|\.?\d(?:[eEpP][-+]|[\w.])*|\w+"
    r"|<<=|>>=|\.\.\.|->|\+\+|--|&&|\|\||<<|>>|##|[-+*/%&|^<>=!]=|\S"
)

Reader = Callable[[str], str | None]


def with_includes(name: str, text: str, read: Reader) -> str:
    """`#line` keeps the team's own file names and lines in the compiler's messages."""
    room = MAX_SOURCE_BYTES
    guards: dict[str, str] = {}

    def expand(name: str, text: str, open_files: tuple[str, ...]) -> str:
        nonlocal room
        room -= len(text) + 100
        if room < 0 or len(open_files) > _MAX_INCLUDE_DEPTH:
            raise IllegalProgram(
                f"{open_files[0]} passes the limits of a source: {MAX_SOURCE_BYTES >> 20} MiB with its "
                f"includes, {_MAX_INCLUDE_DEPTH} deep"
            )
        code, pieces, done = _without_comments(text), [_line(1, name)], 0
        for include in _INCLUDE.finditer(code):
            pieces.append(text[done : include.start(1)])
            done = include.end(1)
            path, content = _find(include[2], name, read) if include[2] else ("", None)
            if content is None:
                # Left to the compiler, since the line may stand in a branch that is not taken.
                missing = re.sub(r"[^\w ./#<>-]", "", include[1])
                pieces.append(f"#error {missing}: only quoted includes of exported files are followed")
            elif path not in open_files:
                pieces += ["\n", expand(path, content, (*open_files, path)), "\n"]
                pieces.append(_line(*_position(code, done, name)))
        whole = "".join([*pieces, text[done:]])
        if not _ONCE.search(code):
            return whole
        guard = guards.setdefault(name, f"TILEWATCH_ONCE_{len(guards)}")
        return f"#ifndef {guard}\n#define {guard}\n{_ONCE.sub('', whole)}\n#endif"

    return expand(name, text, (name,))


def _position(code: str, offset: int, name: str) -> tuple[int, str]:
    """The line and the file that the compiler would give, after any `#line` of the team's own."""
    number, start = 1, 0
    for mark in _LINE.finditer(code, 0, offset):
        number, name, start = int(mark[1]), mark[2] or name, mark.end()
    return number + code.count("\n", start, offset), name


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


def _find(wanted: str, including: str, read: Reader) -> tuple[str, str | None]:
    """Beside the including file, then at the tree's root."""
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(including), wanted))
    at_root = posixpath.normpath(wanted)
    if (content := read(beside)) is not None or at_root.startswith(".."):
        return beside, content
    return at_root, read(at_root)


def _line(number: int, name: str) -> str:
    quotable = re.sub(r'["\\?]', "_", name)
    return f'#line {number} "{quotable}"\n'


def _without_comments(text: str) -> str:
    """Everything else keeps its position."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)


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
