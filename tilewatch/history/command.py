"""Runs the heuristics' build and protocol commands in an exported tree."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path

from tilewatch.errors import TilewatchError
from tilewatch.files import cache_folder
from tilewatch.settings import HeuristicsSettings

MAX_OUTPUT_BYTES = 64 << 20

_LAUNCHER = Path(__file__).with_name("launcher.py")
_SHADOW = Path(__file__).with_name("shadow")
# Reads a pipe that closes when tilewatch dies, however it dies, and then ends its process group.
_WATCHDOG = ("/bin/sh", "-c", "read line; kill -9 0")


class CommandFailure(TilewatchError):
    """The heuristics could not answer at this commit."""


class HeuristicsCommand:
    def __init__(self, settings: HeuristicsSettings) -> None:
        self._settings = settings
        self._groups: set[int] = set()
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
        for group in list(self._groups):
            _kill(group)

    def _execute(self, tree: Path, requests: Sequence[str] | None) -> str:
        """The protocol command's output for `requests`; with None, the build's."""
        settings = self._settings
        if requests is None:
            name, words, limit_key, output_limit = "build", settings.build or (), "build_timeout", 0
        else:
            name, words, limit_key, output_limit = "command", settings.command, "timeout", MAX_OUTPUT_BYTES
        time_limit = getattr(settings, limit_key)
        command = [word.replace("{python}", sys.executable) for word in words]
        bytecode = cache_folder() / "bytecode"
        # Files, not pipes: the system bounds their size, and a stray grandchild cannot hold them open.
        with (
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as log,
            self._process_group() as group,
        ):
            stdin.write("".join(f"{request}\n" for request in requests or ()).encode())
            stdin.seek(0)
            process = subprocess.Popen(
                [sys.executable, "-P", str(_LAUNCHER), str(output_limit), str(bytecode), *command],
                cwd=tree,
                env=_environment(tree, settings.paths),
                stdin=stdin,
                stdout=log if requests is None else stdout,
                stderr=log,
                process_group=group,
            )
            if self._stopped:  # `stop` may have come before the process joined
                _kill(group)
            if not _finishes(process, group, time_limit):
                raise CommandFailure(
                    f"the {name} timed out after {time_limit:g} s. "
                    f"If it is only slow, raise {limit_key} under [heuristics] in tilewatch.toml."
                )
            if output_limit and max(file.seek(0, os.SEEK_END) for file in (stdout, log)) >= output_limit:
                raise CommandFailure(f"the command printed more than {output_limit >> 20} MiB of output.")
            os.write(stdout.fileno(), b"\n")  # raises on a full disk, which is no fault of the commit
            if process.returncode:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 4000))
                complaint = _last_words(log.read().decode(errors="replace").replace(f"{tree}{os.sep}", ""))
                raise CommandFailure(f"the {name} {_ending(process.returncode)}{complaint}")
            stdout.seek(0)
            return stdout.read().decode(errors="replace")

    @contextlib.contextmanager
    def _process_group(self) -> Iterator[int]:
        """Nothing that joins it outlives the block, or tilewatch."""
        with subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0) as watchdog:
            self._groups.add(watchdog.pid)
            try:
                if self._stopped:
                    raise CancelledError
                yield watchdog.pid
            finally:
                self._groups.remove(watchdog.pid)
                _kill(watchdog.pid)


def _finishes(process: subprocess.Popen[bytes], group: int, time_limit: float) -> bool:
    # A timer, because `wait(timeout)` polls and would add milliseconds to every commit.
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        _kill(group)
        process.kill()  # it may have left the group

    timer = threading.Timer(time_limit, expire)
    timer.start()
    try:
        process.wait()
    finally:
        timer.cancel()
    return not expired.is_set()


def _environment(tree: Path, paths: Sequence[str]) -> dict[str, str]:
    """The webhook's address is a secret, which the repository's code has no use for."""
    withheld = ("PYTHONSAFEPATH", "TILEWATCH_WEBHOOK")
    environment = {name: value for name, value in os.environ.items() if name not in withheld}
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    # A package of another name may use the installed one as a library.
    tracked = any(path == "." or "heuristics" in path.split("/") for path in paths)
    shadow = [str(_SHADOW)] if tracked else []
    # Relative entries lie in the export, so they go before the shadow.
    search_path = [str(tree), *sorted([*shadow, *inherited], key=os.path.isabs)]
    return environment | {"PYTHONPATH": os.pathsep.join(search_path)}


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _ending(status: int) -> str:
    return f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"


def _last_words(log: str) -> str:
    """The last line of a log, with the compiler error or the Python source line that led to it."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    if not lines:
        return "."
    where = [
        line for line in lines[:-1] if " error" in line or (line.startswith('File "') and '"/' not in line)
    ]
    return f": {lines[-1][:300]}" + (f" ({where[-1][:200]})" if where else "")
