"""A child process that loads a driver, seen from the parent."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, Self

from tilewatch.device.child import Exhausted, Failure
from tilewatch.device.faults import DeviceError
from tilewatch.model.files import cache_folder
from tilewatch.model.processes import Child, tail
from tilewatch.model.secrecy import child_environment

STARTUP_SECONDS = 120.0
_LAST_WORDS_BYTES = 600
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; "


def python_calling(function: str, *numbers: int) -> list[str]:
    """The command for a Python that imports as this one does, and calls a "module:name"."""
    module, name = function.split(":")
    call = f"from {module} import {name}; {name}(*{numbers})"
    return [sys.executable, "-P", "-c", _BOOT + call, *_import_path()]


def kernel_cache() -> Path:
    """Where drivers keep compiled kernels."""
    return Path(os.environ.get("POCL_CACHE_DIR") or cache_folder() / "kernels")


def unusable_cache(error: object) -> DeviceError:
    return DeviceError(
        f"cannot write compiled kernels and temporary files: {error}. "
        "Free some space, or set TILEWATCH_CACHE to a folder that you can write to."
    )


@contextmanager
def empty_kernel_cache() -> Iterator[Path]:
    """Cached kernels would hide a compiler that no longer works, or be damaged themselves."""
    try:
        kernel_cache().mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(dir=kernel_cache(), ignore_cleanup_errors=True)
    except OSError as error:
        raise unusable_cache(error) from None
    with folder as name:
        yield Path(name)


class DriverProcess:
    """Calls raise `Failure`, after which the process is good only for `close`."""

    def __init__(self, cache: Path | None = None) -> None:
        cache = cache or kernel_cache()
        try:
            cache.mkdir(parents=True, exist_ok=True)
            self._log = tempfile.TemporaryFile(dir=cache)  # noqa: SIM115 (closed in `close`)
        except OSError as error:
            raise unusable_cache(error) from None
        self._connection, theirs = Pipe()
        with theirs:
            # Its input stays open and silent: PoCL 7.1's remote driver reconnects for ever if it can read.
            self._process = Child(
                python_calling("tilewatch.device.child:serve", theirs.fileno(), os.getpid()),
                self._log,
                process_group=0,  # out of reach of Ctrl-C: the parent ends it
                pass_fds=[theirs.fileno()],
                env=_environment(cache),
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, method: str, *arguments: object, limit: float | None) -> Any:
        """A "module:name" constructs the object whose methods later calls name."""
        with suppress(OSError):  # waiting for the answer finds out why
            self._connection.send((method, arguments))
        try:
            if not self._connection.poll(limit):
                advice = "" if limit == STARTUP_SECONDS else " (TILEWATCH_KERNEL_TIMEOUT sets the limit)"
                raise Failure(f"hung: no answer in {limit:.3g} s{advice}")
            reply = self._connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        if isinstance(reply, Failure):
            raise reply
        return reply

    def _death(self) -> Failure:
        status = self._process.wait()
        if status == -signal.SIGKILL:
            return Exhausted("the system killed the worker, as it does when memory runs out")
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Failure(" ".join([f"crashed ({cause})", *tail(self._log, _LAST_WORDS_BYTES).split()]))

    def kill(self) -> None:
        """Makes a call in another thread fail at once."""
        self._process.kill()

    def close(self) -> None:
        with self._process:  # kills it, and waits for it
            self._connection.close()
        self._log.close()


def _import_path() -> list[str]:
    """Ours, without the user's repository, where a file may be called numpy.py."""
    here, home = Path.cwd(), Path(__file__).resolve().parents[2]
    folders = (Path(entry).resolve() for entry in sys.path)
    return [str(folder) for folder in folders if folder != here or folder == home]


def _environment(cache: Path) -> dict[str, str]:
    defaults = {
        # After a reference, OpenBLAS threads would spin on the cores that are being timed.
        "OPENBLAS_THREAD_TIMEOUT": "4",
    }
    inherited = child_environment("PYTHONPATH")
    # The home folder may not be writable.
    folders = {
        "POCL_CACHE_DIR": cache,
        "CUDA_CACHE_PATH": cache / "nvidia",
        "XDG_CACHE_HOME": cache / "other",
    }
    paths = {name: str(folder.absolute()) for name, folder in folders.items()}
    return defaults | inherited | paths | {"PYOPENCL_NO_CACHE": "1"}  # see opencl/driver.py
