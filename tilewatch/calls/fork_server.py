"""Imports PyTorch once, and forks a process for each `start.py` that connects.

It never touches a device or the team's code, so each fork meets both afresh.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tilewatch.calls.answering import answer_requests

# By library, what its first use would import in every process.
_FIRST_NEEDS = {"torch": ["torch.fx.experimental.symbolic_shapes"]}


def serve_forks(listener_descriptor: int, libraries: Sequence[str]) -> None:
    """Until its input ends. The forks outlive it."""
    listener = socket.socket(fileno=listener_descriptor)
    gc.disable()
    _preload(libraries)
    if any(os.path.realpath(each) == "/dev/nvidiactl" for each in Path("/proc/self/fd").glob("*")):
        return  # an import has started CUDA, which no fork could use. Each client starts by itself
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while 0 not in select.select([listener_descriptor, 0], [], [])[0]:
        with listener.accept()[0] as client:
            if not os.fork():
                listener.close()
                _supervise(client)
    os._exit(0)


def _preload(libraries: Sequence[str]) -> None:
    for library in libraries:
        with suppress(ImportError):  # the team's code will say so, if it does need it
            for name in (library, *_FIRST_NEEDS.get(library, ())):
                importlib.import_module(name)
    # Triton hashes its own files before it looks up a kernel, once in a process.
    if hash_own_files := getattr(sys.modules.get("triton.runtime.cache"), "triton_key", None):
        hash_own_files()


def _supervise(client: socket.socket) -> NoReturn:
    """Tells the client how its process ends, and ends that process if the client does."""
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setpgid(0, 0)
        _, streams, _, _ = socket.recv_fds(client, 1, 3)
        folder, environment, brief = json.loads(client.makefile().readline())
        client.sendall(b"started\n")
        if not (process := os.fork()):
            client.close()
            _become(streams, folder, environment, Path(brief))
        for stream in streams:
            os.close(stream)
        threading.Thread(target=_end_with, args=(client,), daemon=True).start()
        client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))
    finally:
        _end_group()


def _end_with(client: socket.socket) -> None:
    with suppress(OSError):
        client.recv(1)
    _end_group()


def _end_group() -> NoReturn:
    os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def _become(streams: Sequence[int], folder: str, environment: dict[str, str], brief: Path) -> NoReturn:
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.chdir(folder)
        os.environ.update(environment)
        sys.path[:0] = environment["PYTHONPATH"].split(os.pathsep)
        answer_requests(brief, forked=True)
    except BaseException:
        traceback.print_exc()
    os._exit(1)
