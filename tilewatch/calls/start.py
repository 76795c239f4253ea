"""The script that the team's Python runs: `start.py BRIEF [FORK_SERVER]`, or `start.py --fork-server ...`.

With a fork server it only stands in for the forked process: they share their streams and their end.
"""

import importlib.util
import json
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

_PARENT_POLL_SECONDS = 0.2


def _stand_in(address: str, brief: str) -> None:
    """Returns only if the server is gone."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps([str(Path.cwd()), dict(os.environ), brief]).encode() + b"\n")
        answers = server.makefile()
        if not answers.readline():
            return
        os.close(1)
        status = int(answers.readline() or -signal.SIGKILL)
        if status < 0:
            with suppress(OSError):
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        os._exit(status)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _import_tilewatch() -> None:
    """By its file, since its folder may hold other packages, which are not the team's."""
    spec = importlib.util.spec_from_file_location("tilewatch", Path(__file__).parents[1] / "__init__.py")
    assert spec and spec.loader
    spec.loader.exec_module(sys.modules.setdefault("tilewatch", importlib.util.module_from_spec(spec)))


def main(first: str, *rest: str) -> None:
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    if not importlib.util.find_spec("numpy"):
        sys.exit(
            f"{sys.executable} has no NumPy. Install it there, or list it in `requirements` under [python]."
        )
    _import_tilewatch()
    if first == "--fork-server":
        from tilewatch.calls.fork_server import serve_forks

        serve_forks(int(rest[0]), rest[1:])
        return
    threading.Thread(target=_die_with, args=(os.getppid(),), daemon=True).start()
    if rest:
        _stand_in(rest[0], first)
    from tilewatch.calls.answering import answer_requests

    answer_requests(Path(first))


if __name__ == "__main__":
    main(*sys.argv[1:])
