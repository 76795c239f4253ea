"""A command's Dask client, on an event loop of its own, so that nothing here can block the command."""

import asyncio
import pickle
import time
import uuid
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from itertools import chain, count
from threading import Thread
from typing import Any, NamedTuple, TypeVar

import dask
from dask.utils import parse_timedelta
from distributed import Client, Scheduler

from tilewatch.cluster import worker as on_worker
from tilewatch.cluster.address import scheduler_at, why_unconnected
from tilewatch.cluster.cards import cards_here
from tilewatch.cluster.worker import LEASE, LOOPBACK, NAME, SHARES, quiet_dask, workers_for
from tilewatch.model.errors import TilewatchError
from tilewatch.model.progress import result_of
from tilewatch.model.settings import LOCAL_CLUSTER

_SECONDS_TO_CONNECT = 5
_SECONDS_TO_CLOSE = 5
SECONDS_BETWEEN_LOOKS = 0.5

_Result = TypeVar("_Result")


class Member(NamedTuple):
    """A worker that `tilewatch worker` has started."""

    card: str
    version: str
    cores: int


class _Call(NamedTuple):
    """Unpickling it makes the call. A scheduler would import a task's function, and may lack tilewatch."""

    function: Callable[..., object]
    arguments: tuple[object, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


class Link:
    """`answer` replies to a site's request. `members` and `failure` follow the cluster."""

    def __init__(self, address: str, answer: Callable[[bytes], bytes]) -> None:
        is_local = address.strip().casefold() == LOCAL_CLUSTER
        self._cards = cards_here() if is_local else []
        self._endpoint = None if is_local else scheduler_at(address, "client")
        self.name = self._endpoint.address if self._endpoint else "this machine"
        self.members: dict[str, Member] = {}  # by address
        self.strangers = 0  # plain Dask workers
        self.failure: TilewatchError | None = None
        # After this, a worker or the scheduler counts as lost.
        self._silence = parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
        self._answer, self._command, self._numbers = answer, uuid.uuid4().hex, count()
        self._leases: dict[str, Any] = {}
        self._tasks: dict[object, Any] = {}
        self._heard: dict[str, tuple[float, float]] = {}  # each one's last heartbeat, and when we saw that
        self._dismissed: set[str] = set()
        self._connected: Future[None] = Future()
        self._closing: Future[None] = Future()
        self._thread = Thread(target=lambda: asyncio.run(self._live()), daemon=True)
        self._thread.start()
        try:
            # Dask's own limit does not cover a scheduler that takes the connection and then says nothing.
            result_of(self._connected, None if is_local else time.monotonic() + _SECONDS_TO_CONNECT + 1)
        except BaseException as error:
            self.close()
            if not isinstance(error, Exception):
                raise
            raise TilewatchError(
                f"no Dask scheduler answers at {self.name} ({why_unconnected(error)}). Start one with "
                "`dask scheduler`, check the address and any TLS files, or pass --cluster none."
            ) from None

    def open_site(self, worker: str) -> Future[None]:
        return self._soon(self._open_site(worker))

    def submit(
        self, order: bytes, workers: Sequence[str], *, alone: bool
    ) -> Future[tuple[str, bytes | None]]:
        """To whichever of the workers Dask picks; see `worker.carry_out`."""
        return self._soon(self._submit(order, workers, alone))

    def dismiss(self, worker: str) -> None:
        """Ends the command's site there."""
        self._loop.call_soon_threadsafe(self._dismiss, worker)

    def close(self) -> None:
        self._closing.set_result(None)
        self._thread.join(_SECONDS_TO_CLOSE)

    def _soon(self, work: Coroutine[Any, Any, _Result]) -> Future[_Result]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _live(self) -> None:
        self._loop = asyncio.get_running_loop()
        async with AsyncExitStack() as running:
            running.enter_context(quiet_dask())
            following = asyncio.create_task(self._follow(running))
            await asyncio.wrap_future(self._closing)
            following.cancel()

    async def _follow(self, running: AsyncExitStack) -> None:
        try:
            await self._connect(running)
        except Exception as error:
            self._connected.set_exception(error)
        else:
            self._connected.set_result(None)
            await self._watch()

    async def _connect(self, running: AsyncExitStack) -> None:
        if self._endpoint:
            address, security = self._endpoint.address, self._endpoint.security
        else:
            # Within this process, so that no other user of the machine can send it anything.
            scheduler = Scheduler(protocol="inproc", dashboard_address=f"{LOOPBACK}:0")
            address, security = (await running.enter_async_context(scheduler)).address, None
            await running.enter_async_context(workers_for(self._cards, address))
        client = Client(
            address, security=security, asynchronous=True, set_as_default=False, timeout=_SECONDS_TO_CONNECT
        )
        running.push_async_callback(client.close)  # also one that never connects
        self._client = await client
        self._client.subscribe_topic(NAME, self._hear)
        await self._look()

    async def _watch(self) -> None:
        with suppress(Exception):
            while self._client.status == "running":
                await asyncio.wait_for(self._look(), self._silence)
                await asyncio.sleep(SECONDS_BETWEEN_LOOKS)
        self.failure = TilewatchError(
            f"lost the scheduler at {self.name}, so no commit is blamed. The next run goes on from here."
        )

    async def _look(self) -> None:
        listed, now = (await self._client.scheduler.identity(n_workers=-1))["workers"], time.monotonic()
        for address, each in listed.items():
            if each["last_seen"] != self._heard.get(address, [None])[0]:
                self._heard[address] = each["last_seen"], now
        self.strangers = sum(NAME not in each for each in listed.values())
        self.members = {
            address: Member(each[NAME]["card"], each[NAME]["version"], each["nthreads"])
            for address, each in listed.items()
            if NAME in each and now - self._heard[address][1] < self._silence
        }
        # Dask itself gives a silent worker five minutes, and may hand it more tasks meanwhile.
        if given_up := [*self._dismissed & listed.keys()]:
            for places in (await self._client.processing(given_up), await self._client.has_what(given_up)):
                for task in filter(None, map(self._tasks.get, chain(*places.values()))):
                    task.cancel()

    async def _open_site(self, worker: str) -> None:
        # Results come through a connection from the scheduler, which a firewall may stop.
        await asyncio.wait_for(self._client.run(int, workers=[worker]), self._silence)
        key = LEASE, self._command, next(self._numbers)
        self._leases[worker] = self._task(key, _Call(on_worker.open_site, (self._command,)), [worker])
        await self._leases[worker]

    async def _submit(self, order: bytes, workers: Sequence[str], alone: bool) -> tuple[str, bytes | None]:
        key = f"tilewatch-{'measure' if alone else 'ask'}", self._command, next(self._numbers)
        call, resources = _Call(on_worker.carry_out, (self._command, order)), {NAME: SHARES if alone else 1}
        task, self._tasks[key] = self._task(key, call, workers, resources=resources), asyncio.current_task()
        try:
            worker, reply = await task
        finally:
            del self._tasks[key]
            task.release()
        return worker, reply

    def _task(self, key: object, call: _Call, workers: Sequence[str], **options: Any) -> Any:
        return self._client.submit(pickle.loads, pickle.dumps(call), key=key, workers=[*workers], **options)

    def _dismiss(self, worker: str) -> None:
        self._dismissed.add(worker)
        if lease := self._leases.pop(worker, None):
            lease.release()

    def _hear(self, event: tuple[float, tuple[str, str, bytes]]) -> None:
        command, worker, request = event[1]

        def reply() -> None:
            parcel = self._answer(request)
            with suppress(RuntimeError):  # the command is over
                self._loop.call_soon_threadsafe(lambda: self._soon(self._deliver(worker, parcel)))

        if command == self._command:
            Thread(target=reply, daemon=True).start()

    async def _deliver(self, worker: str, parcel: bytes) -> None:
        try:
            await self._client.run(on_worker.deliver, self._command, parcel, workers=[worker])
        except Exception:
            self._dismiss(worker)  # or its site would wait for ever
