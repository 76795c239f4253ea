"""One process of a team's runner, on this machine or through a remote shell."""

import json
import os
import re
import select
import shlex
import subprocess
import tarfile
import tempfile
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from tilewatch.device.child import Failure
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
        self._sent: set[Path] = set()
        command = list(launcher.command)
        self._remote_home = PurePosixPath(launcher.remote_folder, f"tilewatch-{uuid.uuid4().hex}")
        if launcher.remote:
            home = shlex.quote(str(self._remote_home))
            self.send_tree()
            # The runner ends with its input, also when tilewatch is killed, and its copy goes with it.
            tidy = shlex.quote(f"rm -rf {home}")
            command = [
                *launcher.remote,
                f"trap {tidy} EXIT; trap exit HUP TERM PIPE; cd {home} && {shlex.join(command)}",
            ]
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

    def last_words(self) -> str:
        last_lines = " ".join(tail(self._log, _LAST_WORDS_BYTES).strip().splitlines()[-_LAST_LINES:])
        return " ".join(last_lines.replace(f"{self._launcher.tree}/", "").split())

    def failure(self, request: str, what: str) -> Failure:
        words = self.last_words()
        told = f"at `{request}`, the runner {what}" + (f". Its last words: {words}" if words else "")
        return Failure(f"{told.rstrip('.')}. {_ONLY_WHAT_COUNTS}" if _LACKS_A_FILE.search(told) else told)

    def path_for(self, file: Path) -> str:
        """Where the runner finds or writes this file."""
        return str(self._remote_home / f".tilewatch-{file.name}" if self._launcher.remote else file)

    def send_tree(self) -> None:
        """What the other machine lacks of it. The tree gains each program's files as that is first used."""
        tree, home = self._launcher.tree, shlex.quote(str(self._remote_home))
        if self._launcher.remote and (new := sorted({tree, *tree.rglob("*")} - self._sent)):
            with tempfile.TemporaryFile() as packed:
                with tarfile.open(fileobj=packed, mode="w") as archive:
                    for path in new:
                        archive.add(path, path.relative_to(tree), recursive=False)
                packed.seek(0)
                self._on_remote(f"mkdir -p {home} && tar -xf - -C {home}", stdin=packed)
            self._sent.update(new)

    def send(self, file: Path) -> None:
        if self._launcher.remote:
            with file.open("rb") as content:
                self._on_remote(f"cat > {shlex.quote(self.path_for(file))}", stdin=content)

    def fetch(self, file: Path) -> None:
        """Leaves an empty file if the runner wrote none."""
        if self._launcher.remote:
            there = shlex.quote(self.path_for(file))
            with file.open("wb") as content:
                self._on_remote(f"if [ -f {there} ]; then cat {there} && rm {there}; fi", stdout=content)

    def _on_remote(self, line: str, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> None:
        command = [*(self._launcher.remote or ()), line]
        try:
            subprocess.run(
                command,
                stdin=stdin or subprocess.DEVNULL,
                stdout=stdout or self._log,
                stderr=self._log,
                env=self._launcher.environment,
                timeout=self.time_limit,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            raise self.failure("copying files", f"could not be reached ({type(error).__name__})") from None

    def close(self) -> None:
        with suppress(OSError):
            self._requests.close()
        self._process.status_within(_SECONDS_TO_END)
        self._process.kill()
        self._leader.communicate()
        self._log.close()
