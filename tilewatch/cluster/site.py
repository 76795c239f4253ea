"""One command's workshop on one worker. It has a process of its own, whose end is the end of all its work."""

import os
import pickle
import socket
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from tilewatch.cluster.cards import Card
from tilewatch.cluster.from_home import FromHome, Line
from tilewatch.cluster.parcels import Codec, code_version, outcome_of
from tilewatch.crew.asks import Ask, AskOps
from tilewatch.crew.crew import batch_limits_of
from tilewatch.crew.measures import Measure
from tilewatch.crew.workshop import Workshop
from tilewatch.device.command.runner import CommandRunner
from tilewatch.device.faults import DeviceError
from tilewatch.device.lock import DeviceInUse, device_lock
from tilewatch.device.precompile import most_compilers
from tilewatch.history.trees import scratch_folder
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.machine import limit_cores
from tilewatch.model.measurements import Cache
from tilewatch.model.progress import Budget, Progress
from tilewatch.model.settings import Settings

# For a card that another worker of this machine, or a command without a cluster, is timing on.
_SECONDS_TO_WAIT_FOR_THE_CARD = 120.0


class Offer(NamedTuple):
    """What a worker would measure on."""

    device: DeviceInfo
    obeys_cold: bool
    compilers: int
    trees_per_batch: int
    is_shared: bool  # its runner goes to another machine, as that of every other worker does


def serve(orders: int, home: int) -> None:
    """Each order comes as a socket of its own on `orders`. It ends when that one is closed."""
    card, cores = pickle.loads((to_home := Connection(home)).recv_bytes())
    limit_cores(cores)
    with scratch_folder() as scratch:
        site, listener = Site(card, Line(to_home), scratch), socket.socket(fileno=orders)
        while descriptors := socket.recv_fds(listener, 1, 1)[1]:
            threading.Thread(target=site.carry_out, args=[Connection(descriptors[0])], daemon=True).start()
        os._exit(0)  # its children and folders are made to go with it


class Site:
    """An order is the name of a method with its arguments. `offer` is the first."""

    _workshop: Workshop

    def __init__(self, card: Card, home: Line, scratch: Path) -> None:
        self._card, self._home, self._scratch = card, home, scratch
        self._codec, self._held = Codec(partial(home, "scope")), ExitStack()
        self._cache: Cache | None = None

    def carry_out(self, connection: Connection) -> None:
        def obey() -> object:
            name, arguments = self._codec.loads(connection.recv_bytes())
            return getattr(self, name)(*arguments), self._workshop.trees.build_seconds

        with connection:
            connection.send_bytes(self._codec.dumps(outcome_of(obey)))

    def offer(self, version: str, settings: Settings, root: Path, selector: str | None) -> Offer:
        if version != code_version():
            raise DeviceError("its tilewatch was changed while it ran; start it again")
        fetcher = FromHome(self._home, root, settings.chooser.tracked, self._scratch)
        self._workshop = workshop = Workshop(settings, fetcher, fetcher, selector)
        runner = workshop.runner
        if settings.python and settings.ops:  # for the variables that the ops file sets
            self.ask(AskOps(root, settings.ops, WORKING_TREE, "signatures", {}))
        self._device = device = self._card.device(runner, selector)
        runner.admit(device)
        is_shared = False
        if isinstance(runner, CommandRunner):
            runner.other_controls, is_shared = partial(self._home, "controls"), runner.is_remote
        self._hold("cold")
        trees = batch_limits_of(workshop).trees
        return Offer(replace(device, ordinal=0), runner.obeys_cold, most_compilers(device), trees, is_shared)

    def ask(self, piece: Ask[Any]) -> object:
        return piece.do(self._workshop)

    def measure(self, piece: Measure[Any], cache: Cache, ticket: int | None) -> list[object]:
        budget = Budget(None if ticket is None else self._home("seconds_left", ticket))
        self._hold(cache)
        wait = min(_SECONDS_TO_WAIT_FOR_THE_CARD, budget.seconds_left)
        try:
            with device_lock(self._device, wait, self._card.lock_number(self._device)):
                return [*piece.do(self._workshop, budget, Progress())]
        except DeviceInUse as error:
            if budget.spent:
                return []
            raise DeviceError(str(error)) from None

    def _hold(self, cache: Cache) -> None:
        if cache != self._cache:
            self._held.close()
            self._held.enter_context(self._workshop.holding(self._device, cache))
            self._cache = cache
