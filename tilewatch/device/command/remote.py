"""A runner's folder on another machine, reached through a remote shell such as ssh.

With ssh's ControlMaster, the first ssh carries all later ones. It waits for them, and they die with it. So
that must never be a copy, which we wait for, or a runner, which we kill.
"""

import select
import shlex
import subprocess
import tarfile
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from threading import Lock
from typing import IO, Any

from tilewatch.device.child import Failure
from tilewatch.model.processes import ending

# By remote shell. Each does nothing, and ends with its input, which this process holds.
_first_sessions: dict[tuple[str, ...], subprocess.Popen[bytes]] = {}
_logging_in = Lock()


def starts_elsewhere(command: Sequence[str]) -> bool:
    return Path(command[0]).name in ("ssh", "adb")


def carrying_no_other(command: Sequence[str]) -> list[str]:
    """For a runner's own command, which may begin with ssh."""
    program, *arguments = command
    return [program, *(["-o", "ControlMaster=no"] if Path(program).name == "ssh" else []), *arguments]


class RemoteFolder:
    """Methods raise what `failure` makes of their complaint. The shell prints to `log`."""

    def __init__(
        self,
        shell: tuple[str, ...],
        parent: str,
        environment: dict[str, str],
        log: IO[bytes],
        failure: Callable[[str], Failure],
    ) -> None:
        self._shell, self._failure, self._log = shell, failure, log
        self._options: dict[str, Any] = {"stderr": log, "env": environment}
        self._path = PurePosixPath(parent, f"tilewatch-{uuid.uuid4().hex}")
        self._quoted = shlex.quote(str(self._path))
        self._sent: set[Path] = set()

    def log_in(self, time_limit: float) -> None:
        """Opens the first session, unless it is open."""
        with _logging_in, self._explaining("logging in"):
            if self._shell in _first_sessions and _first_sessions[self._shell].poll() is None:
                return
            # It is never killed once it may carry others. With no terminal, ssh fails rather than prompts.
            session = subprocess.Popen(
                self._command("echo && cat"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
                **self._options,
            )
            assert session.stdout
            if not select.select([session.stdout], [], [], time_limit)[0]:
                session.kill()
                raise subprocess.TimeoutExpired(session.args, time_limit)
            if not session.stdout.read(1):
                raise subprocess.CalledProcessError(session.wait(time_limit), session.args)
            _first_sessions[self._shell] = session

    def starting(self, runner: Sequence[str]) -> list[str]:
        """The runner ends with its input, also when tilewatch is killed, and the folder goes with it."""
        tidy = shlex.quote(f"rm -rf {self._quoted}")
        return self._command(
            f"trap {tidy} EXIT; trap exit HUP TERM PIPE; cd {self._quoted} && {shlex.join(runner)}"
        )

    def path_for(self, file: Path) -> str:
        return str(self._path / f".tilewatch-{file.name}")

    def send_tree(self, tree: Path, time_limit: float) -> None:
        """What the other machine lacks of it."""
        if not (new := sorted({tree, *tree.rglob("*")} - self._sent)):
            return
        with tempfile.TemporaryFile() as packed:
            # In the default format, toybox cuts long links short, and BSD's tar refuses names beyond ASCII.
            with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
                for path in new:
                    archive.add(path, path.relative_to(tree), recursive=False, filter=_without_owner)
            packed.seek(0)
            # Without -o, older Android's tar tries to set the owner, and fails.
            there = self._quoted
            unpack = f"mkdir -p {there} && tar -xof - -C {there} || {{ rm -rf {there}; exit 1; }}"
            self._copy(unpack, time_limit, packed, self._log)
        self._sent.update(new)

    def send(self, file: Path, time_limit: float) -> None:
        with file.open("rb") as content:
            self._copy(f"cat > {shlex.quote(self.path_for(file))}", time_limit, content, self._log)

    def fetch(self, file: Path, time_limit: float) -> None:
        there = shlex.quote(self.path_for(file))
        with file.open("wb") as content:
            take = f"if [ -f {there} ]; then cat {there} && rm {there}; fi"
            self._copy(take, time_limit, subprocess.DEVNULL, content)

    def _copy(self, line: str, time_limit: float, stdin: IO[bytes] | int, stdout: IO[bytes]) -> None:
        with self._explaining("copying files"):
            subprocess.run(
                self._command(line),
                stdin=stdin,
                stdout=stdout,
                timeout=time_limit,
                check=True,
                **self._options,
            )

    def _command(self, line: str) -> list[str]:
        """The login shell there may be csh or fish."""
        return [*self._shell, shlex.join(["sh", "-c", line])]

    @contextmanager
    def _explaining(self, step: str) -> Iterator[None]:
        shell = f"{self._shell[0]}, the `remote` under [runner],"
        try:
            yield
        except OSError as error:
            raise self._failure(f"{shell} cannot be started: {error.strerror}") from None
        except subprocess.CalledProcessError as error:
            raise self._failure(f"{shell} {ending(error.returncode)} while {step}") from None
        except subprocess.TimeoutExpired as error:
            slow = "If it is only slow, raise `timeout` there"
            raise self._failure(f"{shell} was still {step} after {error.timeout:.3g} s. {slow}") from None


def _without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Older Android's tar cannot read a user's number above two million, which directory services give."""
    entry.uid = entry.gid = 0
    return entry
