"""Runs the heuristics' build and protocol commands in an exported tree."""

import os
import re
import resource
import shutil
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import CancelledError
from itertools import islice
from pathlib import Path

from tilewatch.history.imports import ImportGuard
from tilewatch.model.errors import TilewatchError
from tilewatch.model.json_limits import MAX_VALUES, ExcessiveJSON, count_values
from tilewatch.model.processes import Child, ending, tail, watchdog
from tilewatch.model.settings import HeuristicsSettings

MAX_OUTPUT_BYTES = 64 << 20
_LAST_WORDS_BYTES = 4000
# The replies of one run may hold this many keys and values for each request, beyond what one reply may.
_VALUES_PER_REQUEST = 1000
_MOST_SURPLUS_LINES = 10_000  # that are counted
_LINE = re.compile(rb"\S[^\n]*")


class CommandFailure(TilewatchError):
    """The heuristics could not answer at this commit."""


class TooMuchOutput(CommandFailure):
    def __init__(self, lines: int) -> None:
        super().__init__(f"the command printed more than {MAX_OUTPUT_BYTES >> 20} MiB of output.")
        self.lines = lines  # how many it had finished by then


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
        """One reply line per request, from one run."""
        most = len(requests) + _MOST_SURPLUS_LINES
        replies = [line[0] for line in islice(_LINE.finditer(self._execute(tree, requests)), most)]
        for number, line in enumerate(replies, 1):
            if not line.startswith(b"{"):
                raise CommandFailure(
                    f"line {number} of the output is not a JSON object: {_start_of(line)}. "
                    "Print only replies on standard output, and the rest on standard error."
                )
        if len(replies) != len(requests):
            raise CommandFailure(
                f"the command gave {'at least ' * (len(replies) == most)}{len(replies)} replies to "
                f"{len(requests)} requests. It must print exactly one line for each."
            )
        _refuse_excess(replies)
        return [line.decode(errors="replace") for line in replies]

    def stop(self) -> None:
        """Ends the commands that other threads are waiting for, and starts no more."""
        self._stopped = True
        for child in list(self._running):
            child.kill()

    def resume(self) -> None:
        self._stopped = False

    def _execute(self, tree: Path, requests: Sequence[str] | None) -> bytes:
        """The protocol command's output for `requests`; with None, the build's."""
        if self._stopped:
            raise CancelledError
        settings = self._settings
        if requests is None:
            name, words, limit_key, output_limit = "build", settings.build or (), "build_timeout", 0
        else:
            name, words, limit_key, output_limit = "command", settings.command, "timeout", MAX_OUTPUT_BYTES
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
                stdout.seek(0)
                raise TooMuchOutput(stdout.read(output_limit).count(b"\n"))
            # Raises on a full disk, which is no fault of the commit.
            os.pwrite(stdout.fileno(), b"\n", stdout.seek(0, os.SEEK_END))
            if status:
                complaint = _last_words(tail(log, _LAST_WORDS_BYTES).replace(f"{tree}{os.sep}", ""))
                raise CommandFailure(f"the {name} {ending(status, 'was killed')}{complaint}")
            stdout.seek(0)
            return stdout.read()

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


def _refuse_excess(replies: Sequence[bytes]) -> None:
    advice = "Put bulk data in a file, and name that in the reply."
    values, most = 0, MAX_VALUES + _VALUES_PER_REQUEST * len(replies)
    for number, line in enumerate(replies, 1):
        try:
            values += count_values(line)
        except ExcessiveJSON as excess:
            raise CommandFailure(
                f"reply {number} passes a limit: it has {excess}. It begins {_start_of(line)}. {advice}"
            ) from None
        if values > most:
            raise CommandFailure(
                f"the {len(replies)} replies pass a limit: together they have more than {most:,} keys and "
                f"values. {advice}"
            )


def _start_of(line: bytes) -> str:
    return repr(line[:80].decode(errors="replace"))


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
