"""How child processes are started, heard from and killed."""

import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any


class Child(subprocess.Popen[bytes]):
    """It prints to `log`, and is killed at the end of a `with` block.

    Its `process_group` is killed with it. 0 is a new one; with None it stays in ours, and dies alone.
    """

    def __init__(
        self, command: Sequence[str], log: IO[bytes] | None, *, process_group: int | None, **options: Any
    ) -> None:
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        super().__init__(command, process_group=process_group, **streams | options)
        self._group = self.pid if process_group == 0 else process_group
        self._is_out_of_reach = False  # it has become another user's, as through sudo

    def status_within(self, seconds: float) -> int | None:
        """None if it still runs."""
        # With a time limit, `wait` polls, and notices the end of a short command up to 50 ms late.
        waiting = threading.Thread(target=self.wait, daemon=True)
        waiting.start()
        waiting.join(min(seconds, threading.TIMEOUT_MAX))
        return self.returncode

    def kill(self) -> None:
        # Once a group's leader has been waited for, another process may get its number.
        if self._group and (self._group != self.pid or self.returncode is None):
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
                os.killpg(self._group, signal.SIGKILL)
        try:
            super().kill()  # it may have left the group
        except PermissionError:
            self._is_out_of_reach = True

    def __exit__(self, *error: Any) -> None:
        self.kill()
        if not self._is_out_of_reach:  # or the wait might never end
            super().__exit__(*error)


def watchdog(script: str, *arguments: str) -> subprocess.Popen[bytes]:
    """Leads a new group, and runs a line of shell when its block ends or tilewatch dies, however it dies."""
    command = ["/bin/sh", "-c", f"read line; {script}", "sh", *arguments]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd="/", process_group=0
    )


def tail(log: IO[bytes], most_bytes: int) -> str:
    start = max(0, os.fstat(log.fileno()).st_size - most_bytes)
    return os.pread(log.fileno(), most_bytes, start).decode(errors="replace")


def ending(status: int, by_signal: str = "crashed") -> str:
    return f"{by_signal} ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
