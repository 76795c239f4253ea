"""The working tree's ops file, run against the code of one commit."""

import importlib.util
import inspect
import linecache
import os
import random
import site
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np

from tilewatch.calls import tensors
from tilewatch.calls.brief import OPS_MODULE, Brief
from tilewatch.calls.call import Call
from tilewatch.calls.launches import Launches
from tilewatch.calls.reads import Reads
from tilewatch.serving import operands_in, output_paths
from tilewatch.workloads.op_functions import BadProblem, Op, bounds_of, ops_in, signature_of, validated
from tilewatch.workloads.problem import Problem
from tilewatch.workloads.signature import COMMON_FIELDS


class OpsFile:
    """The current folder is the export. `on_setting` is called before the team's code sets a variable."""

    def __init__(self, brief: Brief, on_setting: Callable[[], None]) -> None:
        self.brief, self._root, self._export = brief, Path(brief.root), Path.cwd()
        self._own_files = {path for path, _ in brief.modules.values()}
        self._ops: dict[str, Op] | None = None
        self._running: Op | None = None
        self.reads = Reads(self._export, self._is_own, on_setting)
        sys.meta_path.insert(0, self)
        if brief.tracks_ops_file:  # so the modules beside it are each commit's own
            sys.path.append(self._in_export(str(Path(brief.modules[OPS_MODULE][0]).parent)))
        if brief.libraries:
            site.addsitedir(brief.libraries)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Before each import. A search path that leads into the working tree is turned to the export."""
        sys.path[:] = map(self._in_export, sys.path)
        if name in self.brief.modules:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        # An editable install may bring a finder of its own, which no search path stops.
        own = PathFinder.find_spec(name, path, target)
        if own and (self.is_exported(own.origin) or self._is_stub(own.origin)):
            return None if name in sys.stdlib_module_names else own
        if not own and self._is_of_export(sys.modules.get(name.rpartition(".")[0])):
            specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
            if any(spec and spec.has_location and not self.is_exported(spec.origin) for spec in specs):
                raise ModuleNotFoundError(f"this commit has no module {name!r}", name=name)
        return None

    def _is_stub(self, path: str | None) -> bool:
        return Path(path or "").is_relative_to(self._export.with_name("stubs"))

    def create_module(self, _: ModuleSpec) -> None:
        """The usual kind will do."""

    def exec_module(self, module: ModuleType) -> None:
        """From the text as it was when the command began."""
        path, text = self.brief.modules[module.__name__]
        module.__file__ = path
        linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))

    def _in_export(self, entry: str) -> str:
        inside = isinstance(entry, str) and self._is_in_working_tree(entry)
        return str(self._export / Path(os.path.normpath(entry)).relative_to(self._root)) if inside else entry

    def _is_in_working_tree(self, path: str) -> bool:
        """An environment, tilewatch or its temporary folders may lie there too."""
        inside = os.path.normpath(path) + os.sep
        others = [sys.prefix, sys.base_prefix, self._export.parent, Path(__file__).parents[1]]
        return (
            inside.startswith(f"{self._root}{os.sep}")
            and not inside.startswith(tuple(f"{each}{os.sep}" for each in (*others, self.brief.libraries)))
            and "site-packages" not in inside
        )

    def is_exported(self, path: str | None) -> bool:
        return bool(path and path.startswith(f"{self._export}{os.sep}"))

    def _is_own(self, path: str) -> bool:
        return path in self._own_files or self.is_exported(path)

    def load(self) -> dict[str, Op]:
        if self._ops is None:
            _seed()
            self._ops = ops_in(__import__(OPS_MODULE))
        return self._ops

    def role_of(self, op: str) -> Literal["defines", "implements"] | None:
        """What the file does for an op of that name."""
        if not (function := self.load().get(op)):
            return None
        if [*inspect.signature(function).parameters][:1] == ["layer"]:
            return "implements"
        return None if signature_of(op, function, "").fault else "defines"

    def signatures(self) -> list[dict[str, Any]]:
        return [
            asdict(signature_of(name, op, self._place_of(op)))
            for name, op in self.load().items()
            if self.role_of(name) != "implements"
        ]

    def call(self, request: dict[str, Any], launches: Launches) -> Call:
        """For one of tilewatch's own ops, the request has the arrays."""
        layer = request["layer"]
        if self.role_of(layer["op"]) == "defines":
            return Call(self._problem(layer, launches), launches)
        if request.get("types") and not importlib.util.find_spec("ml_dtypes"):
            self._running = self.load()[layer["op"]]
            raise BadProblem(f"gets {min(request['types'].values())} arrays; install ml_dtypes in its Python")
        operands = operands_in(request)
        function = self._run(layer["op"], launches, lambda op: op(layer, *operands.values()))
        if not callable(function):
            raise BadProblem(f"returned {type(function).__name__}; return a function that runs the kernel")
        weights = request.get("constant", ["weights"])
        inputs = {name: array for name, array in operands.items() if name not in weights}
        unknown = dict.fromkeys(output_paths(request), np.empty(0))
        return Call(Problem(inputs=inputs, outputs=unknown, call=function), launches)

    def describe_problem(self, layer: dict[str, Any]) -> dict[str, Any]:
        problem = self._problem(layer, Launches(tunes=False))
        roles = {role: getattr(problem, role) for role in ("inputs", "weights", "outputs")}
        stand_ins = {name: tensors.stand_in(each) for name, each in roles["inputs"].items()}
        weights = {name: tensors.stand_in(each) for name, each in roles["weights"].items()}
        outputs = {name: tensors.as_numpy(each) for name, each in roles["outputs"].items()}
        validated(replace(problem, inputs=stand_ins, weights=weights, outputs=outputs, call=None))
        borrowed = (os.path.relpath(file, self._root) for file in self._borrowed())
        is_stated = problem.rtol is not None or problem.atol is not None
        return {
            "behind_tolerances": [*self.reads.exported(), *borrowed] if is_stated else [],
            "arrays": [[tensors.spec_of(*each) for each in role.items()] for role in roles.values()],
            "bounds": bounds_of(problem),
            "operations": int(problem.operations or 0),
        }

    def _problem(self, layer: dict[str, Any], launches: Launches) -> Problem:
        fields = {name: value for name, value in layer.items() if name not in COMMON_FIELDS}
        problem = self._run(layer["op"], launches, lambda op: op(**fields))
        if not isinstance(problem, Problem):
            raise BadProblem(f"returned {type(problem).__name__}; return a tilewatch.Problem")
        if problem.call is None:
            raise BadProblem("gives no call; add one to its Problem, such as call=lambda: kernel(x)")
        if not callable(problem.call):
            raise BadProblem("gives a result as its call; give a function, such as call=lambda: kernel(x)")
        roles: dict[str, Any] = {
            role: tensors.by_name(role, getattr(problem, role)) for role in ("inputs", "weights", "outputs")
        }
        return replace(problem, **roles)

    def _run(self, name: str, launches: Launches, run: Callable[[Op], object]) -> object:
        self._running = self.load()[name]
        seeds_torch = _seed()
        with launches.intercepted():
            made = run(self._running)
            if not seeds_torch and _seed():  # the function itself has imported it
                made = run(self._running)
        self.refuse_other_copies()
        return made

    def _borrowed(self) -> list[str]:
        """The files that were taken from the working tree, but for the ops file's own."""
        suspects = (file for file in self.reads.files() if file.startswith(self.brief.root))
        return sorted(file for file in suspects if self._is_in_working_tree(file) and not self._is_own(file))

    def refuse_other_copies(self) -> None:
        """A file of the working tree would stand in for every commit's own."""
        for file in self._borrowed():
            name = Path(file).relative_to(self._root)
            # Without narrower `paths`, data beside the ops file cannot be told from the commit's.
            is_code = name.suffix in (".py", ".so", ".dylib") or os.access(file, os.X_OK)
            if (self._export / name).is_file() and (is_code or not self.brief.tracks_ops_file):
                raise BadProblem(
                    f"took {name} from the working tree, though each commit has its own. "
                    f'Name it as "{name}", since the current folder is the root of that commit'
                )
            if file in self.reads.module_files():
                raise BadProblem(
                    f"imported {name} from the working tree, so every commit would run the same code. "
                    "List it in `paths` under [python]"
                )

    def fault_of(self, error: BaseException) -> dict[str, Any]:
        """Its place and words, and what kind of fault it is."""
        frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            frames.append((error.filename or "", error.lineno))
        own = [self._place(file, line or 1) for file, line in frames if self._is_own(file)]
        subject = self._running.__name__ if self._running else "the ops file"
        place = own[-1] if own else self._place_of(self._running) if self._running else "ops"
        said = str(error.msg if isinstance(error, SyntaxError) else error)
        said = " ".join(said.replace(f"{self._export}{os.sep}", "").split())
        # A compiler's message starts with the source, and ends with the reason.
        said = said if len(said) < 360 else f"{said[:120]} ... {said[-230:]}"
        words = said if isinstance(error, BadProblem) else f"raised {type(error).__name__}: {said}"
        lacking = self._is_lacking(error, frames[-1][0])
        if isinstance(error, ModuleNotFoundError) and not lacking:
            words += ". Install it, or name an `interpreter` or `requirements` under [python] that has it"
        in_export = any(self.is_exported(file) for file, _ in frames)
        return {
            "reason": f"{place}: {subject} {words.removesuffix(': ')}",
            "type": type(error).__name__,
            "in_ops_file": self._ops is None,
            "unsupported": lacking or isinstance(error, NotImplementedError),
            "out_of_memory": isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError",
            "may_be_the_commit": in_export or isinstance(error, ImportError | AttributeError | TypeError),
        }

    def _is_lacking(self, error: BaseException, raised_in: str) -> bool:
        """Whether the commit has no such module or function, as before it was written."""
        if isinstance(error, ImportError):
            package = sys.modules.get((error.name or "").partition(".")[0])
            return self._is_stub(raised_in) or self._is_of_export(package)
        return isinstance(error, AttributeError) and self._is_of_export(error.obj)

    def _is_of_export(self, module: object) -> bool:
        known = vars(module) if isinstance(module, ModuleType) else {}
        return any(map(self.is_exported, [known.get("__file__"), *known.get("__path__", ())]))

    def _place_of(self, op: Op) -> str:
        code = inspect.unwrap(op).__code__
        return self._place(code.co_filename, code.co_firstlineno)

    def _place(self, file: str, line: int) -> str:
        path = Path(file)
        homes = [home for home in (self._export, self._root) if path.is_relative_to(home)]
        return f"{path.relative_to(homes[0]) if homes else path}, line {line}"


def _seed() -> bool:
    """Returns whether PyTorch was there to be seeded."""
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    return bool(torch)
