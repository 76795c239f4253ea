"""Python source, as far as it matters: without comments, docstrings and layout."""

import ast
import hashlib
import os
import warnings
from contextlib import suppress
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

# Neither the parser's depth count in Python 3.11 nor the filter of warnings is safe in threads.
_PARSING = Lock()


class Code(NamedTuple):
    digest: str
    modules: frozenset[str]  # that it imports
    strings: frozenset[str]  # its literals, of which some may name files

    @property
    def imports(self) -> set[str]:
        """Their top-level names."""
        return {name.partition(".")[0] for name in self.modules}


def parsed(source: str | bytes) -> ast.Module | None:
    """Without docstrings. None if this Python cannot read it, though the team's may."""
    try:
        with _PARSING, warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None
    if any(getattr(node, "attr", getattr(node, "id", "")) == "__doc__" for node in ast.walk(tree)):
        return tree  # one may hold a kernel's source
    for node in ast.walk(tree):
        is_documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        if is_documented and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return tree


@lru_cache(maxsize=4096)
def code_of(source: bytes) -> Code:
    with suppress(RecursionError):  # generated code may have a sum of hundreds of terms
        if tree := parsed(source):
            return summary(tree)
    return Code(hashed(source), frozenset(), frozenset())


def summary(tree: ast.AST) -> Code:
    nodes = [*ast.walk(tree)]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    literals = (node.value for node in nodes if isinstance(node, ast.Constant))
    strings = (os.fsdecode(each) for each in literals if isinstance(each, str | bytes))
    # Unlike a dump of the tree, its text is the same in each release of Python.
    text = ast.unparse(tree).encode(errors="backslashreplace")
    return Code(hashed(text), frozenset(modules), frozenset(strings))


def hashed(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
