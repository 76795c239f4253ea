"""Runs the ops file and the shipped ops. Runs in a child process, since a team's code may crash or hang."""

import importlib
import inspect
import os
import signal
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from tilewatch.device.child import OpFailure
from tilewatch.device.op_reads import ReadWatcher, is_own
from tilewatch.model.files import cache_folder, digest, write_atomically
from tilewatch.workloads.op_functions import BadProblem, Op, bounds_of, ops_in, signature_of, validated
from tilewatch.workloads.op_layer import Made, OpLayer
from tilewatch.workloads.problem_files import arrays_of, checksums, save
from tilewatch.workloads.signature import Signature


class _Hung(BaseException):
    """No `except Exception` of an op's stops it."""


class OpHost:
    def __init__(
        self, root: Path, file: str | None, environment: Mapping[str, str], limit: float, original: Path
    ) -> None:
        self._root, self._limit = root, limit
        self._file = root / file if file else None
        self._ops = ops_in(importlib.import_module("tilewatch.ops"))
        self.reads = ReadWatcher(root).reads
        if not self._file:
            return
        # An op meets the user's own environment, not a driver's.
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(root)
        # Bytecode would litter the working tree, and can hide an edit that is made within a second.
        sys.dont_write_bytecode = True
        # An editable install leads to the working tree, which must not answer for a copy of another commit.
        moved = (root / x.relative_to(original) if is_own(x, original) else x for x in map(Path, sys.path))
        sys.path[:] = [str(self._file.parent), str(root), *map(str, moved)]
        module = sys.modules["tilewatch_ops_file"] = ModuleType("tilewatch_ops_file")
        module.__file__ = str(self._file)
        with self._running("the ops file", self._place(module.__file__, 1)):
            exec(compile(self._file.read_bytes(), self._file, "exec"), vars(module))
        for name, op in ops_in(module).items():
            # A helper that happens to be called softmax does not hide the shipped op.
            if name not in self._ops or not signature_of(name, op, "").fault:
                self._ops[name] = op

    def signatures(self) -> dict[str, Signature]:
        return {name: signature_of(name, op, self._place_of(op)) for name, op in self._ops.items()}

    def make(self, layer: OpLayer, problems: Path) -> Made:
        """Saves the layer's problem in that folder."""
        op, arguments = self._ops[layer.op], dict(layer.fields)
        with self._running(layer.op, self._place_of(op)):
            problem = validated(op(**arguments))
            bounds = bounds_of(problem)
        first = checksums(problem)
        made = Made(arrays_of(problem), digest(first), bounds, int(problem.operations or 0))
        save(problem, problems / made.values)
        del problem
        # Values that an earlier command has seen twice need no second call.
        if not (repeated := cache_folder() / "problems" / made.values).exists():
            with self._running(layer.op, self._place_of(op)):
                second = checksums(validated(op(**arguments)))
                if differing := [name for name in first | second if first.get(name) != second.get(name)]:
                    raise BadProblem(
                        f"gives another {differing[0]} on a second call; make its values from a generator "
                        "that is seeded inside the function, such as np.random.default_rng(0)"
                    )
            with suppress(OSError):
                write_atomically(repeated, b"")
        return made

    @contextmanager
    def _running(self, subject: str, start: str) -> Iterator[None]:
        """`start` is the place to name if no line of the team's is to blame."""
        signal.signal(signal.SIGALRM, _give_up)
        signal.setitimer(signal.ITIMER_REAL, self._limit)
        try:
            yield
        except BaseException as error:
            lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
            if isinstance(error, SyntaxError):
                lines.append((error.filename or "", error.lineno))
            own = [self._place(file, line or 1) for file, line in lines if self._is_own(Path(file))]
            raise OpFailure(f"{own[-1] if own else start}: {subject} {self._wording(error)}") from None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _wording(self, error: BaseException) -> str:
        if isinstance(error, _Hung):
            return f"still ran after {self._limit:g} s (TILEWATCH_KERNEL_TIMEOUT sets the limit)"
        if isinstance(error, BadProblem):
            return str(error)
        return f"raised {type(error).__name__}: {getattr(error, 'msg', error)}"[:1000]

    def _is_own(self, file: Path) -> bool:
        return file == self._file or is_own(file, self._root)

    def _place_of(self, op: Op) -> str:
        code = inspect.unwrap(op).__code__
        return self._place(code.co_filename, code.co_firstlineno)

    def _place(self, file: str, line: int) -> str:
        path = Path(file)
        return f"{path.relative_to(self._root) if path.is_relative_to(self._root) else path}, line {line}"


def _give_up(*_: object) -> NoReturn:
    raise _Hung
