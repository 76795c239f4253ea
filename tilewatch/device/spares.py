"""Driver processes that import their libraries while the command is still busy with its own start."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewatch.device.child import Failure
from tilewatch.device.process import STARTUP_SECONDS, DriverProcess

# One takes pairs, and one confirms them.
_WANTED = 2
_spares: list[DriverProcess] = []


@contextmanager
def keeping_spares() -> Iterator[None]:
    try:
        for _ in range(_WANTED):
            _spares.append(DriverProcess())
            _spares[-1].send("importlib:import_module", "tilewatch.device.bench")
        yield
    finally:
        while _spares:
            _spares.pop().close()


def take_process() -> DriverProcess:
    """One that has run no kernel. The other spares are idle by then, so they disturb no timing."""
    for spare in list(_spares):
        try:
            spare.receive(STARTUP_SECONDS)
        except Failure:  # a new process will meet the same cause, and explain it
            _spares.remove(spare)
            spare.close()
    return _spares.pop() if _spares else DriverProcess()


@contextmanager
def borrowed_process() -> Iterator[DriverProcess]:
    """For questions to the driver. A spare is one again afterwards."""
    if not _spares:
        with DriverProcess() as process:
            yield process
        return
    _spares[0].receive(STARTUP_SECONDS)
    yield _spares[0]
