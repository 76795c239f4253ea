"""One process of a team's runner, on this machine or through a remote shell."""

import json
import os
import re
import select
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast

from tilewatch.device.child import Failure
from tilewatch.device.command.remote import RemoteFolder, carrying_no_other
from tilewatch.model.json_limits import ExcessiveJSON, count_values
from tilewatch.model.processes import Child, ending, tail, watchdog

_MAX_REPLY_BYTES = 1 << 20
_LAST_LINES = 4
_LAST_WORDS_BYTES = 600
_SECONDS_TO_END = 2
_LACKS_A_FILE = re.compile(
    r"no such file|not ?found|no module|cannot (open|find|import)|does not exist", re.IGNORECASE
)
_ONLY_WHAT_COUNTS = (
    "A runner is shown only its command's files, the programs' `files`, and `paths` under [runner]. "
    "List there all else that it reads, with the targets of links and what the build writes"
)


@dataclass(frozen=True)
class Launcher:
    """How to start the runner of one commit."""

    command: tuple[str, ...]
    tree: Path
    environment: dict[str, str] = field(repr=False)
    remote: tuple[str, ...] | None
    remote_folder: str

    def connect(self, time_limit: float) -> "Connection":
        return Connection(self, time_limit)


class Connection:
    """Methods raise `Failure`, which names the request and ends with what the runner last logged."""

    def __init__(self, launcher: Launcher, time_limit: float) -> None:
        self._launcher, self.time_limit = launcher, time_limit
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        self._unread = b""
        self._remote: RemoteFolder | None = None
        command = carrying_no_other(launcher.command)
        if launcher.remote:
            self._remote = RemoteFolder(
                launcher.remote,
                launcher.remote_folder,
                launcher.environment,
                self._log,
                self._with_last_words,
            )
            self._remote.log_in(time_limit)
            self.send_tree()
            command = self._remote.starting(launcher.command)
        # Whatever the runner starts ends with it, and all of that with the worker.
        self._leader = watchdog("kill -9 0")
        try:
            self._process = Child(
                command,
                self._log,
                process_group=self._leader.pid,
                stdout=subprocess.PIPE,
                cwd=launcher.tree,
                env=launcher.environment,
            )
        except OSError as error:
            self._leader.communicate()
            raise Failure(
                f"cannot start the runner {command[0]!r}: {error.strerror}. {_ONLY_WHAT_COUNTS}"
            ) from None
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout).fileno()

    def ask(self, name: str, body: dict[str, Any]) -> dict[str, Any]:
        reply = self.exchange(name, body)
        if reply.get("error") is not None:
            raise self.failure(name, f"reported: {str(reply['error'])[:500]}")
        return reply

    def exchange(self, name: str, body: dict[str, Any]) -> dict[str, Any]:
        """Like `ask`, but an `error` is a reply like any other."""
        if self._unread.strip():
            raise self.failure(name, f"printed a line that nobody asked for, {self._unread[:80]!r}")
        with suppress(OSError):  # reading finds out why
            self._requests.write(json.dumps({name: body}).encode() + b"\n")
            self._requests.flush()
        line = self._read_line(name)
        with suppress(ValueError):
            if isinstance(reply := json.loads(line), dict):
                return reply
        raise self.failure(
            name, f"printed {line[:80]!r}, which is no JSON object. Print only replies on standard output"
        )

    def _read_line(self, name: str) -> str:
        deadline = time.monotonic() + self.time_limit
        while b"\n" not in (unread := self._unread.lstrip()):
            if len(self._unread) > _MAX_REPLY_BYTES:
                raise self.failure(name, f"printed more than {_MAX_REPLY_BYTES >> 20} MiB in one line")
            if not select.select([self._replies], [], [], max(0, deadline - time.monotonic()))[0]:
                raise self.failure(
                    name,
                    f"hung: no reply in {self.time_limit:.3g} s. It must flush each reply; if it is only "
                    "slow, raise `timeout` under [runner]",
                )
            if not (chunk := os.read(self._replies, 1 << 16)):
                status = self._process.status_within(_SECONDS_TO_END)
                raise self.failure(name, "closed its output" if status is None else ending(status))
            self._unread += chunk
        line, _, self._unread = unread.partition(b"\n")
        try:
            count_values(line)
        except ExcessiveJSON as excess:
            raise self.failure(name, f"printed a reply that passes a limit: it has {excess}") from None
        return line.decode(errors="replace")

    def _with_last_words(self, complaint: str) -> Failure:
        last_lines = " ".join(tail(self._log, _LAST_WORDS_BYTES).strip().splitlines()[-_LAST_LINES:])
        words = " ".join(last_lines.replace(f"{self._launcher.tree}/", "").split())
        return Failure(complaint + (f". Its last words: {words}" if words else ""))

    def failure(self, request: str, what: str) -> Failure:
        told = str(self._with_last_words(f"at `{request}`, the runner {what}"))
        return Failure(f"{told.rstrip('.')}. {_ONLY_WHAT_COUNTS}" if _LACKS_A_FILE.search(told) else told)

    def path_for(self, file: Path) -> str:
        """Where the runner finds or writes this file."""
        return self._remote.path_for(file) if self._remote else str(file)

    def send_tree(self) -> None:
        """The tree gains each program's files as that is first used."""
        if self._remote:
            self._remote.send_tree(self._launcher.tree, self.time_limit)

    def send(self, file: Path) -> None:
        if self._remote:
            self._remote.send(file, self.time_limit)

    def fetch(self, file: Path) -> None:
        """Leaves an empty file if the runner wrote none."""
        if self._remote:
            self._remote.fetch(file, self.time_limit)

    def close(self) -> None:
        with suppress(OSError):
            self._requests.close()
        self._process.status_within(_SECONDS_TO_END)
        self._process.kill()
        self._leader.communicate()
        self._log.close()
