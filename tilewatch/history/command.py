"""Runs the heuristics' build and protocol commands in an exported tree."""

import os
import resource
import shutil
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import CancelledError
from pathlib import Path

from tilewatch.history.imports import ImportGuard
from tilewatch.model.errors import TilewatchError
from tilewatch.model.processes import Child, ending, tail, watchdog
from tilewatch.model.settings import HeuristicsSettings

_MAX_OUTPUT_BYTES = 64 << 20
_LAST_WORDS_BYTES = 4000


class CommandFailure(TilewatchError):
    """The heuristics could not answer at this commit."""


class HeuristicsCommand:
    _python = sys.executable
    _table = "heuristics"  # that holds its settings

    def __init__(self, settings: HeuristicsSettings, imports: ImportGuard) -> None:
        self._settings, self._imports = settings, imports
        self._running: set[Child] = set()
        self._stopped = False

    def build(self, tree: Path) -> None:
        if self._settings.build:
            self._execute(tree, None)

    def ask(self, tree: Path, requests: Sequence[str]) -> list[str]:
        """One reply line per request."""
        replies = [line for line in self._execute(tree, requests).split("\n") if line.strip()]
        junk = next((line for line in replies if not line.lstrip().startswith("{")), None)
        if junk is not None:
            raise CommandFailure(
                f"line {replies.index(junk) + 1} of the output is not a JSON object: {junk[:80]!r}. "
                "Print only replies on standard output, and the rest on standard error."
            )
        if len(replies) != len(requests):
            raise CommandFailure(
                f"the command gave {len(replies)} replies to {len(requests)} requests. "
                "It must print exactly one line for each."
            )
        return replies

    def stop(self) -> None:
        """Ends the commands that other threads are waiting for, and starts no more."""
        self._stopped = True
        for child in list(self._running):
            child.kill()

    def _execute(self, tree: Path, requests: Sequence[str] | None) -> str:
        """The protocol command's output for `requests`; with None, the build's."""
        if self._stopped:
            raise CancelledError
        settings = self._settings
        if requests is None:
            name, words, limit_key, output_limit = "build", settings.build or (), "build_timeout", 0
        else:
            name, words, limit_key, output_limit = "command", settings.command, "timeout", _MAX_OUTPUT_BYTES
        time_limit = getattr(settings, limit_key)
        command = [word.replace("{python}", self._python) for word in words]
        # Files, not pipes: the system bounds their size, and a stray grandchild cannot hold them open.
        with (
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as log,
            watchdog("kill -9 0") as leader,
        ):
            stdin.write("".join(f"{request}\n" for request in requests or ()).encode())
            stdin.seek(0)
            if not shutil.which(tree / command[0] if os.sep in command[0] else command[0]):
                raise CommandFailure(f"cannot start {command[0]!r} for the {name}: there is no such program.")
            with Child(
                _limiting_files(command, output_limit),
                log,
                process_group=leader.pid,
                stdin=stdin,
                stdout=log if requests is None else stdout,
                cwd=tree,
                env=self._environment(tree),
            ) as child:
                status = self._status(child, time_limit)
            if status is None:
                raise CommandFailure(
                    f"the {name} timed out after {time_limit:g} s. "
                    f"If it is only slow, raise {limit_key} under [{self._table}] in tilewatch.toml."
                )
            if output_limit and max(file.seek(0, os.SEEK_END) for file in (stdout, log)) >= output_limit:
                raise CommandFailure(f"the command printed more than {output_limit >> 20} MiB of output.")
            # Raises on a full disk, which is no fault of the commit.
            os.pwrite(stdout.fileno(), b"\n", stdout.seek(0, os.SEEK_END))
            if status:
                complaint = _last_words(tail(log, _LAST_WORDS_BYTES).replace(f"{tree}{os.sep}", ""))
                raise CommandFailure(f"the {name} {ending(status, 'was killed')}{complaint}")
            stdout.seek(0)
            return stdout.read().decode(errors="replace")

    def _environment(self, tree: Path) -> dict[str, str]:
        return self._imports.environment(tree)

    def _status(self, child: Child, time_limit: float) -> int | None:
        """None if the time ran out."""
        self._running.add(child)
        try:
            if self._stopped:  # `stop` may have come while it was starting
                child.kill()
            return child.status_within(time_limit)
        finally:
            self._running.remove(child)


def _limiting_files(command: list[str], most_bytes: int) -> list[str]:
    """Through the shell, since Python cannot safely set a child's limits while it has threads."""
    allowed, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if not most_bytes or 0 <= allowed < most_bytes:
        return command
    return ["/bin/sh", "-c", f'ulimit -f {most_bytes // 512}; exec "$@"', "sh", *command]


def _last_words(log: str) -> str:
    """The last line of a log, with the compiler error or the Python source line that led to it."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    if not lines:
        return "."
    where = [
        line for line in lines[:-1] if " error" in line or (line.startswith('File "') and '"/' not in line)
    ]
    return f": {lines[-1][:300]}" + (f" ({where[-1][:200]})" if where else "")
