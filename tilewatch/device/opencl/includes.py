"""Lets a driver's compiler read a build's files. Runs in a child process."""

import re
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import pyopencl as cl

from tilewatch.device.child import Failure, Refused
from tilewatch.model.files import digest
from tilewatch.programs.includes import Mention, Tree, rewritten
from tilewatch.programs.sources import blanked, line_mark
from tilewatch.workloads.plan import Build

Compiler = Callable[[str, tuple[str, ...]], cl.Program]

_MOST_REQUESTS = 300
# `#include TILEWATCH_ASK(3, HEADER)` fails, and the error has the 3, the position and what HEADER stands for.
_ASKING = """\
#define TILEWATCH_QUOTE(text) #text
#define TILEWATCH_EXPAND(text) TILEWATCH_QUOTE(text)
#define TILEWATCH_ASK(number, name) TILEWATCH_EXPAND(tilewatch_asks number __LINE__ __FILE__ name)
"""
_REQUEST = re.compile(r'tilewatch_asks (\d+) (\d+) "([^"\n]*)" ?("[^"\n]*"|<[^>\n]*>|)')
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.M)


class BuildError(Exception):
    """What a `Compiler` raises, with its whole log."""


class _Question(NamedTuple):
    directive: str
    name: str | None
    including: str


def built_in_folder(build: Build, compiler: Compiler) -> cl.Program:
    """From within it, since drivers also search the current folder, and some split a path at its spaces."""
    # A driver's cache may go by this text alone.
    source = f'#define TILEWATCH_FILES_{digest(build.files)}\n#include "{build.files[0][0]}"\n'
    try:
        with tempfile.TemporaryDirectory() as temporary:
            root = Path(temporary, "tree")  # so that ".." holds nothing else
            for name, text in build.files:
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(text, "utf-8")
            with chdir(root):
                return compiler(source, (*build.options, "-I", "."))
    except OSError as error:  # such as a full disk, for which no commit is to blame
        raise Refused(f"cannot write its includes to a temporary folder: {error}") from None


def built_on_request(build: Build, compiler: Compiler) -> cl.Program:
    """For `pocld`, which is sent one text and none of the headers that OpenCL can pass along.

    Its compiler stops at each include that it reaches. That file is put in place, and the build starts again.
    """
    files = dict(build.files)
    tree = Tree.of(files)
    asking: list[_Question] = []
    read_once: set[str] = set()

    def code_for(mention: Mention, path: str) -> str:
        if mention.is_directive:
            macro = '""' if mention.name else re.sub(r"#\s*\w+", "", mention.code, count=1)
            asking.append(_Question(f"#include TILEWATCH_ASK({len(asking)}, {macro})", mention.name, path))
            return asking[-1].directive
        askers = files if mention.in_macro else [path]
        answers = {tree.find(mention.name, each) is not None for each in askers} if mention.name else set()
        if len(answers) != 1:
            raise Refused(f"{path}: through pocld, put __has_include in the #if, with a file's name")
        return f"({answers.pop():d})"

    def contents(path: str) -> str:
        if path in read_once:
            return ""
        text = files[path]
        if _ONCE.search(blanked(text)):
            read_once.add(path)
        return line_mark(path) + _ONCE.sub("", rewritten(text, lambda mention: code_for(mention, path)))

    source = _ASKING + contents(build.files[0][0])
    for _ in range(_MOST_REQUESTS):
        try:
            return compiler(source, build.options)
        except BuildError as error:
            if not (request := _REQUEST.search(str(error).replace("\\", ""))):
                raise
        number, line, marked_name, expanded = request.groups()
        directive, literal, including = asking[int(number)]
        if not (name := literal or expanded):
            raise Failure(f'build failed: error: {marked_name}:{line}: expected "FILENAME" or <FILENAME>')
        if not (found := tree.find(name, including)):
            raise Failure(f"build failed: error: {marked_name}:{line}: '{name[1:-1]}' file not found")
        source = source.replace(directive, f"\n{contents(found)}\n\n{line_mark(marked_name, int(line))}")
    raise Refused(f"through pocld, a source can follow {_MOST_REQUESTS} includes, and this one has more")
