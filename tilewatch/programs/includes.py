"""The files that an OpenCL source can reach. Which of them it does read is up to the device's compiler."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from tilewatch.model.errors import IllegalProgram
from tilewatch.model.files import digest
from tilewatch.programs.sources import blanked, code_digest, line_mark
from tilewatch.programs.tree import MAX_SOURCE_BYTES, outside_the_tree
from tilewatch.workloads.plan import Build

_MAX_FILES = 1000
_NAME = r'"[^"\n]*"|<[^>\n]*>'
_MENTION = re.compile(
    rf"^[ \t]*#[ \t]*(?:include_next|include|import)\b[ \t]*(?:({_NAME})|[^\n]*)"
    rf"|(?<!define[ \t])\b__has_include(?:_next)?[ \t]*\([ \t]*(?:({_NAME})[ \t]*\))?",
    re.M,
)
_MACRO = re.compile(r"[ \t]*#[ \t]*define\b")
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(?:define|include|import|if|elif).*", re.M)
_QUOTED_PATH = re.compile(r'["<]([\w./-]+\.\w+)\\?[">]')


class Tree(NamedTuple):
    text: Callable[[str], str | None]  # None if there is no such file
    names: Callable[[], Iterable[str]]

    @classmethod
    def of(cls, files: Mapping[str, str]) -> "Tree":
        return cls(files.get, files.keys)

    def find(self, name: str, including: str) -> str | None:
        """A "name" is looked for beside the including file and then at the root, a <name> at the root."""
        folders = [posixpath.dirname(including), ""] if name.startswith('"') else [""]
        paths = [posixpath.normpath(posixpath.join(folder, name[1:-1])) for folder in folders]
        inside = [path for path in paths if not path.startswith(("/", "../"))]
        if not inside:
            raise outside_the_tree(name[1:-1])
        return next((path for path in inside if self.text(path) is not None), None)


class Mention(NamedTuple):
    """An `#include` or a `__has_include`."""

    start: int
    end: int
    code: str
    name: str | None  # with its quotes or angle brackets; None if a macro gives it
    in_macro: bool  # then the name is looked for beside each file that uses the macro

    @property
    def is_directive(self) -> bool:
        return self.code.startswith("#")


@lru_cache(maxsize=256)
def mentions(text: str) -> list[Mention]:
    code = blanked(text)

    def in_macro(start: int) -> bool:
        return bool(_MACRO.match(code, code.rfind("\n", 0, start) + 1))

    return [
        Mention(*each.span(), each[0].strip(), each[1] or each[2], in_macro(each.start()))
        for each in _MENTION.finditer(code)
    ]


def rewritten(text: str, code_for: Callable[[Mention], str]) -> str:
    """With other code for each mention. Every line keeps its number."""
    pieces, done = [], 0
    for each in mentions(text):
        continued = "\\\n" * text.count("\n", each.start, each.end)
        pieces += [text[done : each.start], continued, code_for(each)]
        done = each.end
    return "".join([*pieces, text[done:]])


def build_of(name: str, options: Sequence[str], tree: Tree) -> Build:
    files = _reach(name, options, tree)
    text = files[name]
    return Build(line_mark(name) + text, tuple(options), tuple(files.items()) if mentions(text) else ())


def _reach(source: str, options: Sequence[str], tree: Tree) -> dict[str, str]:
    """In the order of their first mention, on any branch of any `#if`."""
    files: dict[str, str] = {}
    waiting, room = [source], MAX_SOURCE_BYTES
    while waiting:
        if (path := waiting.pop(0)) not in files:
            files[path] = tree.text(path) or ""
            room -= len(files[path])
            if room < 0 or len(files) > _MAX_FILES:
                raise IllegalProgram(
                    f"{source} and the files that it can include pass the limit, "
                    f"{MAX_SOURCE_BYTES >> 20} MiB in {_MAX_FILES:,} files"
                )
            waiting += filter(None, _named_by(path, files[path], tree))
        if not waiting and _has_macro_names(files):
            waiting = [path for path in _spelled_by_macros(files, options, tree) if path not in files]
    return files


def _named_by(path: str, text: str, tree: Tree) -> list[str | None]:
    return [tree.find(each.name, path) for each in mentions(text) if each.name]


def _has_macro_names(files: Mapping[str, str]) -> bool:
    return any(each.in_macro or not each.name for text in files.values() for each in mentions(text))


def _spelled_by_macros(files: Mapping[str, str], options: Sequence[str], tree: Tree) -> list[str]:
    """A macro can only join words that stand in directives or options, as `tile_`, `64` and `h` do."""
    directives = "\n".join([*map(_directives, files.values()), *options])
    for path in _QUOTED_PATH.findall(directives):
        if posixpath.isabs(path):
            raise outside_the_tree(path)
    words = {*re.findall(r"\w+", re.sub(r"-D", " ", directives))}
    return [
        path
        for path in sorted(tree.names())
        if all(_is_joined(word, words) for word in re.findall(r"\w+", posixpath.basename(path))[::-1])
    ]


@lru_cache(maxsize=256)
def _directives(text: str) -> str:
    return "\n".join(_DIRECTIVE.findall(blanked(text)))


def _is_joined(word: str, parts: Collection[str]) -> bool:
    ends = [0]
    for end in range(1, len(word) + 1):
        if any(word[start:end] in parts for start in ends):
            ends.append(end)
    return ends[-1] == len(word)


def build_digest(build: Build) -> str:
    """A file counts by its code and by what includes it. Its name counts only if a macro may give that."""
    if not build.files:
        return code_digest(build.source)
    files = dict(build.files)
    places, tree = {path: place for place, path in enumerate(files)}, Tree.of(files)
    return digest(
        [_nameless_digest(text) for text in files.values()],
        [[found and places[found] for found in _named_by(path, text, tree)] for path, text in files.items()],
        [*files] if _has_macro_names(files) else [],
    )


@lru_cache(maxsize=256)
def _nameless_digest(text: str) -> str:
    return code_digest(rewritten(text, lambda each: each.code.replace(each.name or "", "")))
