"""tilewatch's end of `launcher.py`."""

import marshal
import subprocess
import sys
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from tilewatch.errors import TilewatchError
from tilewatch.files import cache_folder


class Launcher:
    """Starts one command at a time, each in a process of its own. It ends with this object."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("launcher.py"), cache_folder() / "bytecode"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=environment,
            process_group=0,  # out of reach of Ctrl-C
        )
        self._orders, self._answers = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        weakref.finalize(self, _end, process)

    def start(
        self,
        command: Sequence[str],
        tree: Path,
        search_path: Sequence[str],
        streams: Sequence[Path],
        group: int,
        output_limit: int,
    ) -> int:
        """Returns the process's id. `streams` are the files for its input, output and errors."""
        order = (list(command), str(tree), list(search_path), [*map(str, streams)], group, output_limit)
        with suppress(BrokenPipeError):
            self._orders.write(marshal.dumps(order))
            self._orders.flush()
        return self._answer()

    def wait(self) -> int:
        """The command's exit status, or minus the signal that ended it."""
        return self._answer()

    def _answer(self) -> int:
        if answer := self._answers.readline():
            return int(answer)
        raise TilewatchError(
            "the process that starts the heuristics ended. If memory ran out, free some; then run again."
        )


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()
