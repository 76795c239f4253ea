"""What the command's process sends to a worker on request, since that has no clone and no shared disk."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from threading import Lock, Semaphore
from typing import Any

from tilewatch.cluster.parcels import Codec, outcome_of, packed, pickled
from tilewatch.crew.measures import Kernels
from tilewatch.crew.workshop import Supplies, Workshop
from tilewatch.device.command.runner import MOST_CONTROLS, CommandRunner
from tilewatch.history.export import is_within
from tilewatch.history.trees import scratch_folder
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.machine import usable_cores
from tilewatch.model.progress import Budget
from tilewatch.model.settings import SETTINGS_FILE
from tilewatch.programs import Program
from tilewatch.programs.choices import Scope
from tilewatch.workloads.layer import Layer


class Home:
    """`answer` is called in a thread for each request. `FromHome` is the other end."""

    def __init__(self, workshop: Workshop, supplies: Supplies) -> None:
        self.codec = Codec()
        self._clone, self._runner, self._supplies = workshop.clone, workshop.runner, supplies
        self._cores, self._reading_working_tree = Semaphore(usable_cores()), Lock()
        # Each worker gets the same, even if the user edits the files meanwhile.
        self._export_once, self.ops_files = cache(self._export), cache(self._ops_files)
        self._budgets: dict[int, Budget] = {}
        self._tickets = count()
        self.begun: set[int] = set()

    def answer(self, request: bytes) -> bytes:
        name, arguments = pickle.loads(request)
        return pickled(outcome_of(lambda: getattr(self, name)(*arguments)))

    def of_clone(self, name: str, *arguments: object) -> object:
        member = getattr(self._clone, name)
        return member(*arguments) if arguments else member

    def export(self, commit: str, paths: tuple[str, ...], whole: tuple[str, ...]) -> bytes:
        if commit != WORKING_TREE:
            return self._export(commit, paths, whole)
        with self._reading_working_tree:
            return self._export_once(commit, paths, whole)

    def _export(self, commit: str, paths: Sequence[str], whole: Sequence[str]) -> bytes:
        with self._cores, scratch_folder() as scratch:
            (folder := scratch / "tree").mkdir()
            self._clone.export(commit, paths, folder, whole)
            return packed(folder)

    def _ops_files(self, root: Path, file: str) -> bytes:
        """With the files that its text names, and what git sees in its folder, less the tracked paths."""
        source, folder = self._supplies.ops_source(root, file), Path(file).parent.as_posix()
        left_out = *source.tracked, SETTINGS_FILE  # which may hold the webhook's address
        beside = (
            name
            for name in self._clone.working_names
            if is_within(name, folder) and not any(is_within(name, each) for each in left_out)
        )
        names = {*source.files, *(name for name in beside if (root / name).is_file())}
        return packed(root, sorted(names), follow_links=True)

    def problem(self, layer: Layer) -> bytes:
        with self._cores:
            return packed(self._supplies.saved(layer))

    def layer_of(self, row: Mapping[str, Any]) -> Layer:
        return self._supplies.arrays_of(row)[0]

    def devices_on_record(self) -> Sequence[DeviceInfo]:
        return self._supplies.devices_on_record()

    def scope(self, number: int) -> Scope:
        return self.codec.scopes[number]

    def meet(self, kernels: Kernels) -> None:
        """They may serve any worker as controls."""
        if isinstance(self._runner, CommandRunner):
            for kernel in kernels:
                self._runner.meet(*kernel)

    def controls(self, layer: Layer, failed: Program) -> Kernels:
        assert isinstance(self._runner, CommandRunner)
        return self._runner.likely_controls(layer, failed)[:MOST_CONTROLS]

    @contextmanager
    def ticket_for(self, budget: Budget) -> Iterator[int | None]:
        """A piece may wait in Dask's queue, and clocks differ. So it asks for its time when it begins."""
        self._budgets[ticket := next(self._tickets)] = budget
        try:
            yield ticket if budget.deadline() else None
        finally:
            del self._budgets[ticket]

    def seconds_left(self, ticket: int) -> float:
        self.begun.add(ticket)
        return self._budgets.get(ticket, Budget(0)).seconds_left
