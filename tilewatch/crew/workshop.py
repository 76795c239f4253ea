"""What one machine has at hand for a command: built commits, a runner and its device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tilewatch.device.command.runner import CommandRunner
from tilewatch.device.precompile import CompilePool
from tilewatch.device.python.asking import CallAsker
from tilewatch.device.python.ops_caller import OpsCaller
from tilewatch.device.python.ops_source import OpsSource
from tilewatch.device.python.runner import CallRunner
from tilewatch.device.python.team_python import TeamPython
from tilewatch.device.runner import Runner
from tilewatch.device.selection import opencl_runner
from tilewatch.device.worker import Coming, Worker
from tilewatch.history.clone import Clone
from tilewatch.history.interview import Interviewer
from tilewatch.history.trees import Trees
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import Cache
from tilewatch.model.progress import Budget, Progress
from tilewatch.model.settings import Settings
from tilewatch.workloads.layer import Layer


class Supplies(Protocol):
    """What a workshop takes from the command's process, besides commits."""

    def saved(self, layer: Layer) -> Path:
        """The folder of a layer's problem. Raises `StaleProblem`."""

    def arrays_of(self, row: Mapping[str, Any]) -> tuple[Layer, Path]:
        """A request's layer, made, and the folder of its problem."""

    def ops_source(self, root: Path, file: str) -> OpsSource:
        """The ops file that lies there on the command's machine."""

    def devices_on_record(self) -> Sequence[DeviceInfo]: ...


class Searcher(NamedTuple):
    worker: Worker
    compilers: CompilePool


class Workshop:
    def __init__(self, settings: Settings, clone: Clone, supplies: Supplies, selector: str | None) -> None:
        self.settings, self.clone, self._supplies, self.device_selector = settings, clone, supplies, selector
        self._interviewers: dict[tuple[DeviceInfo | None, bool], Interviewer] = {}
        self._ops_callers: dict[Path, OpsCaller] = {}
        self._worker: Worker | None = None
        self._searcher: Searcher | None = None
        self._search = ExitStack()
        self.python: TeamPython | None = None
        self.runner: Runner
        if settings.python and settings.ops:
            source = supplies.ops_source(clone.root, settings.ops)
            self.python = python = TeamPython(clone, settings.python, source, selector)
            self.trees = Trees(clone, settings.chooser, None, CallAsker(python, supplies.arrays_of))
            own = self._ops_callers[clone.root] = OpsCaller(python, self.trees, source, WORKING_TREE)
            self.runner = CallRunner(python, self.trees, supplies.saved, own.device)
        elif settings.runner:
            self.trees = Trees(clone, settings.chooser, settings.runner)
            self.runner = CommandRunner(settings.runner, self.trees, supplies.saved)
        else:
            self.trees = Trees(clone, settings.chooser, None)
            self.runner = opencl_runner(None, supplies.devices_on_record, supplies.saved)

    def interviewer(self, device: DeviceInfo | None, check: bool) -> Interviewer:
        return self._interviewers.setdefault((device, check), Interviewer(self.trees, device, check))

    def ops_caller(self, root: Path, file: str, commit: str) -> OpsCaller:
        """For the ops file of that commit, which lies under `root` on the command's machine."""
        assert self.python
        if root not in self._ops_callers:
            source = self._supplies.ops_source(root, file)
            self._ops_callers[root] = OpsCaller(self.python, self.trees, source, commit)
        return self._ops_callers[root]

    @contextmanager
    def holding(self, device: DeviceInfo, cache: Cache) -> Iterator[None]:
        """Within the block, it has a `worker`."""
        with Worker(device, self.runner, cache) as self._worker:
            self.trees.crowd.end_bystanders = self._worker.end_spares
            try:
                yield
            finally:
                self.end_search()

    @property
    def worker(self) -> Worker:
        assert self._worker, "no device is held"
        return self._worker

    def prepare(self, coming: Sequence[Coming], rounds: int, budget: Budget, progress: Progress) -> None:
        """Before each round of a batch; see `Worker.prepare`. Other batches' trees may be deleted."""

        def waiting_for(what: str) -> Callable[[int], None]:
            return lambda left: progress.waiting(what, f"{left} left")

        if budget.spent:
            return
        self.end_search()
        programs = (program for kernels, _ in coming for _, program in kernels)
        self.trees.keep_only(programs, waiting_for("Building commits"), budget.seconds_left)
        if not budget.spent:
            self.worker.prepare(coming, rounds, waiting_for("Getting runner processes ready"))
        progress.waiting()

    def searcher(self, limits: DeviceInfo) -> Searcher:
        """On the device that it holds, cut down to those limits. It stays until other work comes."""
        device = replace(limits, ordinal=self.worker.device.ordinal)
        if not self._searcher or self._searcher.worker.device != device:
            self.end_search()
            self.worker.restart()  # its buffers would only take memory from the search
            self._searcher = Searcher(
                self._search.enter_context(Worker(device, self.runner, self.worker.cache)),
                self._search.enter_context(CompilePool(device, self.runner)),
            )
        return self._searcher

    def end_search(self) -> None:
        self._searcher = None
        self._search.close()

    def close(self) -> None:
        """Ends its processes and deletes its trees. What is needed after this is made again."""
        for caller in self._ops_callers.values():
            caller.close()
        self.trees.close()
        if self.python:
            self.python.close()
