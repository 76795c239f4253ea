"""The child's end of a `DriverProcess`: calls methods of one object for the parent."""

import gc
import os
import pkgutil
import signal
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

_PARENT_POLL_SECONDS = 0.1


class Failure(Exception):
    """A call that raised, crashed or hung. Whose fault it is has yet to be found out."""


class Exhausted(Failure):
    """A call that needed more memory, registers or threads than there are."""


class Refused(Exhausted):
    """A launch past a limit that the driver states for that kernel. It leaves no doubt and does no harm."""


class OpFailure(Failure):
    """An op function is at fault. The message starts with its file and line."""


class WrongOutput(Failure):
    """A program ran on sound operands and computed something else. No second try can clear it."""

    def __init__(self, program: str, reason: str) -> None:
        super().__init__(program, reason)
        self.program, self.reason = program, reason  # the first is a key

    def __str__(self) -> str:
        return self.reason


def serve(descriptor: int, parent: int) -> None:
    """Answers each (method, arguments) with a value or a `Failure`. A "module:name" is a constructor."""
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    connection = Connection(descriptor)
    served: Any = None
    while True:
        method, arguments = connection.recv()
        reply = None
        try:
            if ":" in method:
                gc.disable()  # it would take a tenth of the time of the imports, which leave no garbage
                served = pkgutil.resolve_name(method)(*arguments)
                gc.freeze()
                gc.enable()
            else:
                reply = getattr(served, method)(*arguments)
        except Failure as failure:
            reply = failure
        except MemoryError:
            reply = Exhausted("the host ran out of memory")
        except Exception as error:
            reply = Failure(f"{type(error).__name__}: {error}")
        connection.send(reply)


def _die_with(parent: int) -> None:
    """In a thread of its own, since a hung kernel blocks the main one. The group includes the linker."""
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_SECONDS)
    os.killpg(0, signal.SIGKILL)
