"""The text of an ops file and of the modules beside it that it imports, read once for every commit."""

import ast
import importlib.util
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from tilewatch.calls.brief import OPS_MODULE
from tilewatch.device.python.code import Code, code_of, parsed, summary
from tilewatch.history.export import is_within
from tilewatch.model.errors import OpError
from tilewatch.model.files import digest
from tilewatch.model.settings import SETTINGS_FILE
from tilewatch.programs.tree import fingerprint_of


class OpsSource:
    """What lies in the `tracked` paths is each commit's own, and so is no part of it."""

    def __init__(self, root: Path, file: str, tracked: Sequence[str]) -> None:
        self.root, self.file, self.tracked = root.resolve(), file, tracked
        self._path = self.root / file

    @cached_property
    def modules(self) -> dict[str, tuple[str, str]]:
        """The path and text of each, by its name. The ops file comes first."""
        if not self._path.is_file():
            raise OpError(f"there is no file {self.file}; correct `ops` in {SETTINGS_FILE}")
        found, waiting = {}, [(OPS_MODULE, self._path)]
        while waiting:
            name, path = waiting.pop()
            if name not in found:
                found[name] = str(path), _text_of(path)
                imports = sorted(code_of(found[name][1].encode()).imports)
                waiting += [(each, file) for each in imports if (file := self._beside(f"{each}.py"))]
        return found

    @property
    def is_tracked(self) -> bool:
        return any(is_within(os.path.relpath(self._path, self.root), each) for each in self.tracked)

    @cached_property
    def whole(self) -> list[Code]:
        return [code_of(text.encode()) for _, text in self.modules.values()]

    @cached_property
    def id(self) -> str:
        return self._digest(self.whole)

    @property
    def files(self) -> set[str]:
        """From the root."""
        paths = [*(Path(path) for path, _ in self.modules.values()), *self._data(self.whole)]
        return {path.relative_to(self.root).as_posix() for path in paths if path.is_relative_to(self.root)}

    def digest_of(self, op: str, fields: Iterable[object]) -> str:
        """Of all that its problem may depend on. An edit to another op leaves it alone."""
        return self._digest(self.code_of(op), [field for field in fields if isinstance(field, str)])

    def code_of(self, op: str) -> list[Code]:
        if not (tree := parsed(self.modules[OPS_MODULE][1])):
            return self.whole
        functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        used = [node for node in tree.body if not isinstance(node, ast.FunctionDef) or node.name == op]
        for node in used:  # it grows
            names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            used += [functions[name] for name in sorted(names & {*functions}) if functions[name] not in used]
        return [summary(ast.Module(used, [])), *self.whole[1:]]

    def _digest(self, code: Sequence[Code], names: Sequence[str] = ()) -> str:
        data = [fingerprint_of(file.parent, [file.name]) for file in self._data(code, names)]
        return digest([each.digest for each in code], data)

    def _data(self, code: Sequence[Code], names: Sequence[str] = ()) -> list[Path]:
        """The files beside it that its text names, such as a model."""
        strings = sorted({*names, *(string for each in code for string in each.strings)})
        return [file.resolve() for string in strings if (file := self._beside(string))]

    def _beside(self, name: str) -> Path | None:
        path = self._path.parent / name
        relative = os.path.relpath(path, self.root) if name.isprintable() else ""
        if not relative or any(is_within(relative, each) for each in self.tracked):
            return None
        return path if os.path.isfile(path) else None  # noqa: PTH113 (Path's raises for a long name)


def _text_of(path: Path) -> str:
    try:
        return importlib.util.decode_source(path.read_bytes())
    except (SyntaxError, UnicodeError) as error:
        raise OpError(f"{path} is not UTF-8 text ({error}); save it as UTF-8") from None
