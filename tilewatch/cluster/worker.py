"""`tilewatch worker`: a Dask worker for each card of this machine.

A command leases a site on it with a task. Dask forgets that task however the command ends,
and the site ends with it.
"""

import asyncio
import logging
import pickle
import platform
import signal
import socket
import subprocess
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from multiprocessing.connection import Pipe
from typing import Any

import dask
from distributed import Worker, WorkerPlugin, get_worker

from tilewatch.cluster.address import Endpoint, bracketed, refusal, scheduler_at, why_unconnected
from tilewatch.cluster.cards import Card, cards_here
from tilewatch.cluster.parcels import code_version
from tilewatch.device.process import python_calling
from tilewatch.model.errors import TilewatchError
from tilewatch.model.machine import is_loopback, usable_cores
from tilewatch.model.processes import Child
from tilewatch.model.progress import Progress
from tilewatch.model.secrecy import child_environment

# Of the resource, the plugin, the entry in a worker's description, and the topic of requests to home.
NAME = "tilewatch"
# An ask takes one share of the resource and one thread. A measurement takes all shares, so it runs alone.
SHARES = 4096
LEASE = "tilewatch-lease"
LOOPBACK = "127.0.0.1"

_LOGGERS = ("distributed", "distributed.client", "tornado.application")
_QUIET = {
    # These would wake every few milliseconds, on cores that may be timing.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.profile.enabled": False,
    # Dask always starts a web server, which has no TLS. It is given nothing to serve.
    "distributed.worker.http.routes": [],
    "distributed.scheduler.http.routes": [],
    "distributed.admin.large-graph-warning-threshold": "1TB",
}


@contextmanager
def quiet_dask() -> Iterator[None]:
    """For the running event loop. What matters of Dask's log, tilewatch says in its own words."""
    asyncio.get_running_loop().set_exception_handler(_unless_abandoned)
    levels = {each: each.level for each in map(logging.getLogger, _LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        with dask.config.set(_QUIET):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _unless_abandoned(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Dask leaves failed tasks of its own behind when a wait is cancelled."""
    if "future" not in context:
        loop.default_exception_handler(context)


class _SiteProcess:
    def __init__(self, worker: Worker, command: str, card: Card, cores: int) -> None:
        self._orders, orders = socket.socketpair()
        self.to_site, home = Pipe()
        with orders, home:
            descriptors = orders.fileno(), home.fileno()
            self._process = Child(
                python_calling("tilewatch.cluster.site:serve", *descriptors),
                None,
                process_group=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=child_environment() | card.variables,
            )
        self.to_site.send_bytes(pickle.dumps((card, cores)))
        threading.Thread(target=self._pass_on_requests, args=(worker, command), daemon=True).start()

    def _pass_on_requests(self, worker: Worker, command: str) -> None:
        with self.to_site, self._process, suppress(EOFError, OSError):
            while True:
                worker.log_event(NAME, [command, worker.address, self.to_site.recv_bytes()])

    def carry_out(self, order: bytes) -> bytes:
        ours, theirs = Pipe()
        with ours:
            with theirs:
                socket.send_fds(self._orders, [b"."], [theirs.fileno()])
            ours.send_bytes(order)
            return ours.recv_bytes()

    def end(self) -> None:
        self._process.kill()
        self._orders.close()


class _Sites(WorkerPlugin):
    name = NAME

    def __init__(self, card: Card, cores: int) -> None:
        self.card, self.cores = card, cores
        self.by_command: dict[str, _SiteProcess] = {}

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        is_over = finish == "forgotten" and isinstance(key, tuple) and key[0] == LEASE
        if is_over and (site := self.by_command.pop(key[1], None)):
            site.end()

    def teardown(self, worker: Worker) -> None:
        while self.by_command:
            self.by_command.popitem()[1].end()


def _sites(worker: Worker) -> _Sites:
    sites = worker.plugins[NAME]
    assert isinstance(sites, _Sites)
    return sites


def open_site(command: str) -> None:
    sites = _sites(worker := get_worker())
    sites.by_command[command] = _SiteProcess(worker, command, sites.card, sites.cores)


def carry_out(command: str, order: bytes) -> tuple[str, bytes | None]:
    """This worker's address, and the reply. There is none if the site is gone."""
    worker = get_worker()
    with suppress(KeyError, EOFError, OSError):
        return worker.address, _sites(worker).by_command[command].carry_out(order)
    return worker.address, None


async def deliver(command: str, reply: bytes, dask_worker: Worker) -> None:
    """What a site has asked of home."""
    with suppress(KeyError, OSError):
        await asyncio.to_thread(_sites(dask_worker).by_command[command].to_site.send_bytes, reply)


@asynccontextmanager
async def workers_for(
    cards: Sequence[Card], scheduler: str, name: str | None = None, cores: int | None = None, **network: Any
) -> AsyncIterator[list[Worker]]:
    """The machine's `cores` are shared out among them."""
    share = max(1, (cores or usable_cores()) // len(cards))
    async with AsyncExitStack() as running:
        workers = []
        for card in cards:
            about = {"card": f"{name or platform.node()}/{card.number}", "version": code_version()}
            worker = Worker(
                scheduler,
                nthreads=share,
                resources={NAME: SHARES},
                memory_limit=0,  # the work is in other processes
                dashboard_address=f"{LOOPBACK}:0",
                plugins=(_Sites(card, share),),
                startup_information={NAME: lambda _, about=about: about},
                **network,
            )
            workers.append(await running.enter_async_context(worker))
        yield workers


def serve(address: str, host: str, name: str | None, cores: int | None, progress: Progress) -> None:
    """Until it is told to stop. Raises `TilewatchError` if the scheduler is lost."""
    scheduler, host = scheduler_at(address, "worker"), host.strip().strip("[]").casefold()
    if scheduler.protocol != "tls" and not is_loopback(host):
        raise refusal(host, "worker")
    if is_loopback(host) and not is_loopback(scheduler.host):
        raise TilewatchError(
            f"a scheduler on {scheduler.host} cannot reach a worker that listens on loopback; give --host "
            "this machine's address"
        )
    asyncio.run(_serve(cards_here(), scheduler, host, name, cores, progress))


async def _serve(
    cards: Sequence[Card],
    scheduler: Endpoint,
    host: str,
    name: str | None,
    cores: int | None,
    progress: Progress,
) -> None:
    network = {
        "host": bracketed(host),
        "protocol": scheduler.protocol,
        "security": scheduler.security,
        "death_timeout": dask.config.get("distributed.comm.timeouts.connect"),
    }
    async with AsyncExitStack() as running:
        running.enter_context(quiet_dask())
        try:
            workers = await running.enter_async_context(
                workers_for(cards, scheduler.address, name, cores, **network)
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise TilewatchError(
                f"cannot join {scheduler.address} from {host} ({why_unconnected(error)}). Check that `dask "
                "scheduler` runs there, that --host is this machine's, and that all use one TLS authority."
            ) from None
        stopped = asyncio.Event()
        for each in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(each, stopped.set)
        for worker in workers:
            card, threads = worker.startup_information[NAME](worker)["card"], worker.state.nthreads
            progress.note(f"{card} has joined {scheduler.address} from {worker.address}; cores: {threads}.")
        ends = [stopped.wait(), *(worker.finished() for worker in workers)]
        await asyncio.wait(map(asyncio.ensure_future, ends), return_when=asyncio.FIRST_COMPLETED)
    if not stopped.is_set():
        raise TilewatchError(
            f"lost the scheduler at {scheduler.address}; start this worker again once it is back"
        )
