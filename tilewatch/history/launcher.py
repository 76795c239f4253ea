"""Forks a process for each command that tilewatch orders: `launcher.py BYTECODE_FOLDER`.

Starting Python takes longer than most heuristics do, so it is done once for many commits. The fork bounds
the command's output, and keeps `python -m` from loading an installed copy. Nothing of tilewatch is imported.
"""

import contextlib
import gc
import json  # noqa: F401 (so that no command has to load it)
import marshal
import os
import resource
import runpy
import signal
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import source_hash
from types import CodeType
from typing import Any


class _CompiledOnce(SourceFileLoader):
    """Most files are the same at the next commit. Python's own cache goes by path, which never recurs."""

    folder = ""

    def get_code(self, fullname: str) -> CodeType:
        source, name = self.get_data(self.path), os.path.relpath(self.path)
        key = source_hash(b"%b %d %b" % (os.fsencode(name), sys.flags.optimize, source)).hex()
        kept = os.path.join(self.folder, key)
        try:
            code: CodeType = marshal.loads(self.get_data(kept))
        except (OSError, EOFError, ValueError, TypeError):
            code = compile(source, name, "exec", dont_inherit=True)
            self.set_data(kept, marshal.dumps(code))  # atomic, and silent where it cannot write
        return code


class _ExportOnly:
    """Finds one package and its submodules in the exported tree, or not at all."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._root = os.path.realpath(os.curdir) + os.sep

    def find_spec(self, name: str, path: list[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != self._package:
            return None
        spec = PathFinder.find_spec(name, path)
        places = (
            ([spec.origin] if spec.origin else list(spec.submodule_search_locations or ())) if spec else []
        )
        if places and os.path.realpath(places[0]).startswith(self._root):
            if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
                spec.loader = _CompiledOnce(name, spec.origin)
            return spec
        raise ModuleNotFoundError(f"this commit has no module {name!r}, or lacks its __init__.py", name=name)


def _serve() -> Any:
    """Answers each order with a process id, and then its status. Returns the order, in that process only."""
    gc.freeze()  # or each fork would copy the pages that its collector touches
    with open(0, "rb", closefd=False) as orders:
        while True:
            order = marshal.load(orders)
            if not (process := os.fork()):
                return order
            with contextlib.suppress(OSError):  # the fork does so too; whichever is first counts
                os.setpgid(process, order[4])
            os.write(1, b"%d\n" % process)
            os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))


def _enter(tree: str, search_path: list[str], streams: list[str], group: int, output_limit: int) -> None:
    for number, path in enumerate(streams):
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY)
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.setpgid(0, group)
    os.chdir(tree)
    os.environ["PYTHONPATH"] = os.pathsep.join(search_path)
    sys.path[:0] = map(os.path.abspath, search_path)
    allowed, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if output_limit and not 0 <= allowed < output_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (output_limit, output_limit))


def _run(command: list[str]) -> None:
    if command[:2] == [sys.executable, "-m"] and len(command) > 2:
        sys.meta_path.insert(0, _ExportOnly(command[2].partition(".")[0]))  # type: ignore[arg-type]
        sys.argv = command[2:]
        runpy.run_module(command[2], run_name="__main__", alter_sys=True)
        return
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"cannot start {command[0]!r}: {error.strerror}")


if __name__ == "__main__":
    _CompiledOnce.folder = sys.argv[1]
    _command, *_surroundings = _serve()
    _enter(*_surroundings)
    _run(_command)
