"""A real Dask scheduler and real workers on 127.0.0.1, as a team would start them, for tests and benchmarks.

Each worker has its own folder, cache and temporary files, as if it were another machine.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

TILEWATCH = (sys.executable, "-P", "-m", "tilewatch")
_SECONDS_TO_START = 120


class Process(subprocess.Popen[bytes]):
    def __init__(self, command: Sequence[str], folder: Path, variables: Mapping[str, str]) -> None:
        (folder / "tmp").mkdir(parents=True)
        self.folder = folder
        own = {"TMPDIR": str(folder / "tmp"), "TILEWATCH_CACHE": str(folder / "cache")}
        with (folder / "log").open("w") as log:
            environment = {**os.environ, **own, **variables}
            super().__init__(
                command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
            )

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text()

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while not condition():
            if self.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.args!r} did not get ready:\n{self.log}")
            time.sleep(0.05)

    def children(self) -> list[int]:
        """All other processes that work in its folder."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (entry / "cwd").readlink().is_relative_to(self.folder) and int(entry.name) != self.pid:
                    found.append(int(entry.name))
        return found


class Cluster:
    """`variables` are for the scheduler and every worker, and `options` for `dask scheduler`."""

    def __init__(
        self, folder: Path, variables: Mapping[str, str] | None = None, options: Sequence[str] = ()
    ) -> None:
        self._folder, self._variables = folder.resolve(), variables or {}
        self.workers: dict[str, Process] = {}
        file = self._folder / "scheduler/address.json"
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_scheduler",
            "--host",
            "127.0.0.1",
            "--port",
            "0",
        ]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", str(file)]
        self.scheduler = Process([*command, *options], file.parent, self._variables)
        self.scheduler.wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address: str = json.loads(file.read_text())["address"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in (*self.workers.values(), self.scheduler):
            with suppress(ProcessLookupError):
                process.send_signal(signal.SIGKILL)
            process.wait()

    def add(self, variables_by_name: Mapping[str, Mapping[str, str]], cores: int = 1) -> None:
        """Starts a worker with one card for each name, and waits until all have joined."""
        for name, variables in variables_by_name.items():
            command = [
                *TILEWATCH,
                "worker",
                self.address,
                "--host",
                "127.0.0.1",
                "--name",
                name,
                "--cores",
                str(cores),
            ]
            own = {"CUDA_VISIBLE_DEVICES": "0", **self._variables, **variables}
            self.workers[name] = Process(command, self._folder / name, own)
        for worker in map(self.workers.__getitem__, variables_by_name):
            worker.wait_until(lambda: "has joined" in worker.log)  # noqa: B023 (it is called at once)
