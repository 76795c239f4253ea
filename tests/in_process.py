"""Stand-ins for child processes, for tests of logic: Python takes longer to start than to answer."""

import io
import pkgutil
import sys
import threading
from contextlib import redirect_stdout

from tests.lab import HEURISTICS
from tilewatch.history.command import CommandFailure, HeuristicsCommand

_ASK_A_PROCESS = HeuristicsCommand.ask
_ONE_AT_A_TIME = threading.Lock()


def is_the_lab_s_own(source):
    return source == HEURISTICS


def answer_heuristics_here(monkeypatch, trusts):
    """Runs a package's `__main__.py` in this process if `trusts(source)`, and any other command as usual."""

    def ask(command, tree, requests):
        *interpreter, package = command._settings.command
        script = tree / package / "__main__.py"
        is_module = interpreter[:1] + interpreter[-1:] == ["{python}", "-m"] and script.is_file()
        if not is_module or not trusts(source := script.read_text()):
            return _ASK_A_PROCESS(command, tree, requests)
        with _ONE_AT_A_TIME, redirect_stdout(io.StringIO()) as replies, monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", iter(requests))
            try:
                exec(source, {"__name__": "__main__", "__file__": str(script)})
            except Exception as error:
                raise CommandFailure(repr(error)) from None
        return replies.getvalue().splitlines()

    monkeypatch.setattr(HeuristicsCommand, "ask", ask)
    # Otherwise a busy machine would change how often they are asked.
    monkeypatch.setattr("tilewatch.history.interview._SLOW_SECONDS", 600)


class WorkerHere:
    """A `DriverProcess` for a team's runner, which has a process of its own in any case."""

    def __init__(self, cache=None):
        self._served = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def call(self, method, *arguments, limit):
        if ":" in method:
            self._served = pkgutil.resolve_name(method)(*arguments)
            return None
        return getattr(self._served, method)(*arguments)

    def close(self):
        served, self._served = self._served, None
        if backend := getattr(served, "_backend", None):
            backend.pool.close()

    kill = close
