"""Starts the team's Python in a commit's export, with that commit's requirements."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from threading import Lock

from tilewatch.calls.brief import Brief
from tilewatch.device.python.connection import CallLauncher
from tilewatch.device.python.ops_source import OpsSource
from tilewatch.history.clone import Clone
from tilewatch.history.export import TrackedPaths
from tilewatch.history.imports import ImportGuard
from tilewatch.history.repository import Repository
from tilewatch.history.requirements import Wait, installed
from tilewatch.history.trees import scratch_folder
from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import digest
from tilewatch.model.processes import Child
from tilewatch.model.settings import SETTINGS_FILE, HeuristicsSettings, PythonSettings

_START = str(Path(__file__).parents[2] / "calls" / "start.py")
_SLOW_TO_IMPORT, _OF_A_GPU = ("torch", "triton"), ("cuda", "cupy", "triton")
# One for each set of requirements.
_KEPT_FORK_SERVERS = 4
_SECONDS_TO_START = 60
_DEFAULTS = {
    # Idle threads sleep, and leave the cores to the other side of a pair.
    "OMP_WAIT_POLICY": "PASSIVE",
    "KMP_BLOCKTIME": "0",
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # Generated code may follow the order of a set.
    "PYTHONHASHSEED": "0",
}


class TeamPython:
    def __init__(
        self, clone: Clone, settings: PythonSettings, ops: OpsSource, device_selector: str | None
    ) -> None:
        self._clone, self.settings, self.ops = clone, settings, ops
        self.hides_gpus = (device_selector or "").strip().casefold() == "cpu"
        self._lock, self._resources = Lock(), ExitStack()
        self._folder: Path | None = None
        self._variables: dict[str, str] = {}
        # By requirements, least recently used first.
        self._servers: dict[Path | None, tuple[Child, Path]] = {}

    @cached_property
    def location(self) -> str:
        """Of the interpreter, which only the machines that run it need to have."""
        if not (named := self.settings.interpreter):
            return sys.executable
        path = str(self._clone.root / os.path.expanduser(named)) if os.sep in named else named  # noqa: PTH111
        return shutil.which(path) or path

    @cached_property
    def executable(self) -> str:
        """A link is not followed, since it may be what selects a virtual environment."""
        named, path = self.settings.interpreter, self.location
        if not named:
            return path
        fix = f"`interpreter` under [python] in {SETTINGS_FILE}"
        if not (found := shutil.which(path)):
            if (self._clone.root / path / "bin/python").exists():
                raise TilewatchError(f"{named} is a folder; give {Path(named, 'bin/python')} as {fix}")
            raise TilewatchError(f"there is no Python at {path}; correct {fix}")
        if not (version := _version_of(found)):
            raise TilewatchError(f"{found} does not run as Python; correct {fix}")
        if version < (3, 10):
            raise TilewatchError(f"{found} is Python {version[0]}.{version[1]}; give 3.10 or later as {fix}")
        return found

    @cached_property
    def _mentioned(self) -> set[str]:
        """Which of the libraries that matter here the working tree's code speaks of."""
        words = {*_SLOW_TO_IMPORT, *_OF_A_GPU}
        found = {word for word in words for _, text in self.ops.modules.values() if word in text}
        return found | self._clone.words_in(self.settings.paths, sorted(words))

    @property
    def names_a_gpu(self) -> bool:
        return not self._mentioned.isdisjoint(_OF_A_GPU) and not self.hides_gpus

    def adopt(self, variables: dict[str, str]) -> None:
        """Those that the ops file sets. A fork is only of use if they were set before its imports."""
        with self._lock:
            if new := {name: value for name, value in variables.items() if name != "PYTHONPATH"}:
                self._variables |= new
                self._servers.clear()

    def libraries(
        self, tree: Path, settings: HeuristicsSettings, wait: Wait = Child.status_within
    ) -> Path | None:
        """Where the commit's requirements are installed, if it has any. Raises `CommandFailure`."""
        name = settings.requirements if isinstance(settings, PythonSettings) else None
        if not name or not os.path.lexists(tree / name):
            return None
        return installed(tree / name, self.executable, settings.build_timeout, tree, wait)

    def environment(self, tree: Path, libraries: Path | None, imports: ImportGuard) -> dict[str, str]:
        guarded = imports.environment(tree, filter(None, [libraries]))
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if self.hides_gpus else {}
        return _DEFAULTS | guarded | self._variables | hidden

    def launcher(
        self, tree: Path, settings: HeuristicsSettings, imports: ImportGuard, ops: OpsSource | None = None
    ) -> CallLauncher:
        """`ops` stands in for the working tree's. Raises `CommandFailure`."""
        ops, libraries = ops or self.ops, self.libraries(tree, settings)
        environment = self.environment(tree, libraries, imports)
        pins = str(libraries) if libraries else None
        brief = json.dumps(asdict(Brief(str(ops.root), ops.modules, self.names_a_gpu, pins, ops.is_tracked)))
        with self._lock:
            self._folder = self._folder or self._resources.enter_context(scratch_folder())
            if not (file := self._folder / f"{digest(brief)}.json").exists():
                file.write_text(brief)
            server = self._fork_server(self._folder, libraries, tree, environment)
        command = (self.executable, _START, str(file), *filter(None, [server]))
        return CallLauncher(command, tree, environment, None, "")

    def _fork_server(
        self, folder: Path, libraries: Path | None, tree: Path, environment: dict[str, str]
    ) -> str | None:
        """Its address. It takes connections at once, and answers them when it has imported its libraries."""
        if sys.platform == "darwin":  # its system libraries crash in a fork of a process that has used them
            return None
        if not (preloaded := [name for name in _SLOW_TO_IMPORT if name in self._mentioned]):
            return None
        imported = sorted({name for code in self.ops.whole for name in code.modules})
        preloaded += [name for name in imported if name.partition(".")[0] in preloaded]
        if not (server := self._servers.pop(libraries, None)):
            address = Path(tempfile.mkdtemp(dir=folder), "s")
            outside = (tree.parent, self.ops.root)
            search_path = [
                entry
                for entry in environment["PYTHONPATH"].split(os.pathsep)
                if entry == str(libraries) or not any(map((tree / entry).is_relative_to, outside))
            ]
            with socket.socket(socket.AF_UNIX) as listener, tempfile.TemporaryFile() as log:
                try:
                    listener.bind(str(address))
                except OSError:  # the temporary folder's path is too long for a socket
                    return None
                listener.listen()
                process = Child(
                    [self.executable, _START, "--fork-server", str(listener.fileno()), *preloaded],
                    log,
                    process_group=0,
                    pass_fds=[listener.fileno()],
                    cwd=address.parent,
                    env=environment | {"PYTHONPATH": os.pathsep.join(search_path)},
                )
            server = self._resources.enter_context(process), address
        self._servers[libraries] = server
        if len(self._servers) > _KEPT_FORK_SERVERS:
            self._servers.pop(next(iter(self._servers)))[0].kill()
        return str(server[1])

    def close(self) -> None:
        self._resources.close()
        self._servers, self._folder = {}, None


def _version_of(interpreter: str) -> tuple[int, int] | None:
    command = [interpreter, "-c", "import sys; print('%d %d' % sys.version_info[:2])"]
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        printed = subprocess.run(command, input=b"", capture_output=True, timeout=_SECONDS_TO_START).stdout
        major, minor = map(int, printed.split()[-2:])
        return major, minor
    return None


def check_tracked(repository: Repository, settings: PythonSettings) -> None:
    """A misspelt name would make every commit look alike. One of `paths` may be a folder's former name."""
    for path in settings.tracked:
        key = "requirements" if path == settings.requirements else "paths"
        names = TrackedPaths(repository, [path]).working_names()
        if key == "requirements":
            if path in names and (repository.root / path).is_file():
                continue
            fault = f"there is no file {path}, or git ignores it"
        elif names or repository.ever_had(path):
            continue
        elif "*" in path:
            fault = f"{path} is a pattern, where only a file or folder will do"
        else:
            fault = f"git sees no file in {path}, here or in any commit"
        raise TilewatchError(f"{fault}; correct `{key}` under [python] in {SETTINGS_FILE}")
