"""The device, held for the whole of one asv command."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import ClassVar

from tilewatch.commands.nightly.recording import record_window
from tilewatch.commands.nightly.window import windows_around
from tilewatch.crew.measures import SAMPLES_PER_TIMING
from tilewatch.device.faults import BeyondDevice, KernelFault
from tilewatch.device.lock import device_lock
from tilewatch.device.precompile import CompilePool
from tilewatch.device.worker import Worker
from tilewatch.model.commit import short
from tilewatch.model.errors import TilewatchError
from tilewatch.model.measurements import Fault, Testbed
from tilewatch.model.progress import Progress
from tilewatch.programs.choices import Choice, Scope, Snapshot
from tilewatch.stock_asv.suite import Suite
from tilewatch.store.evidence_files import StoreWriter
from tilewatch.store.run_order import new_run_id
from tilewatch.store.schema import Records
from tilewatch.store.store import Store
from tilewatch.tracking.session import rounded, testbed_for

# Recording reads the whole history, so it is done now and then, not at each commit.
_SECONDS_BETWEEN_RECORDS = 60


class BrokenCase(TilewatchError):
    """The commit is to blame."""


class AsvSession:
    """`machine` was asked for by name. `known_to_asv` names a machine that tilewatch has no name for yet."""

    _open: ClassVar["AsvSession | None"] = None

    def __init__(
        self, suite: Suite, progress: Progress, machine: str | None, known_to_asv: str | None
    ) -> None:
        self.suite, self._progress = suite, progress
        self._reader = suite.project.reader(suite.device)
        self._snapshots: dict[Scope, Snapshot] = {}
        self._faults: dict[tuple[str, str], Fault] = {}
        self._saved: set[str] = set()
        self._recorded_at = time.monotonic()
        with ExitStack() as stack:
            stack.enter_context(device_lock(suite.device))
            suite.project.folders.prepare()
            self._writer = stack.enter_context(StoreWriter(suite.project.folders.evidence))
            suite.project.runner.admit(suite.device)
            self._worker = stack.enter_context(
                Worker(suite.device, suite.project.runner, suite.project.cache)
            )
            self._compilers = stack.enter_context(CompilePool(suite.device, runner=suite.project.runner))
            self.testbed = self._testbed(machine, known_to_asv)
            self._resources = stack.pop_all()
        AsvSession._open = self

    @classmethod
    def current(cls) -> "AsvSession":
        if cls._open is None:
            raise TilewatchError(
                "this suite needs its plugin; list it under `plugins` in asv's configuration"
            )
        return cls._open

    def _testbed(self, machine: str | None, known_to_asv: str | None) -> Testbed:
        stored = self._writer.on_record
        testbed = testbed_for(self.suite.project, self.suite.device, stored, self._progress)
        if testbed.named_by_host and not stored.testbeds:
            return replace(testbed, machine=machine or known_to_asv or testbed.machine)
        if machine and machine not in (testbed.machine, self.suite.environment(testbed.machine).machine_name):
            self._progress.note(
                f"tilewatch calls this machine {testbed.machine}. To have `tilewatch run` judge what is "
                f"recorded under {machine}, set TILEWATCH_MACHINE to that name."
            )
            return replace(testbed, machine=machine, named_by_host=False)
        return testbed

    def turn_to(self, commit: str, cases: Sequence[str]) -> None:
        """Asks that commit's own heuristics, and compiles what `cases` need before any of them is timed."""
        self._snapshots = self._reader.read([commit], self.suite.scopes)[commit]
        snapshot = self._snapshots[self.suite.scopes[0]]
        if snapshot.failure:
            outcome = "Skipping" if snapshot.absent else "The heuristics fail at"
            self._progress.note(f"{outcome} {short(commit)}: {snapshot.failure}")
            return
        kernels = [
            (layer, choice.program)
            for scope, layer in map(self.suite.cases.__getitem__, cases)
            if (choice := self._choice(scope, layer.key)).runnable and choice.program
            if (layer.key, choice.runnable) not in self._faults
        ]
        self.suite.project.trees.keep_only((program for _, program in kernels), lambda _: None)
        self._compilers.compile(kernels)

    def samples(self, case: str) -> list[float] | None:
        """Taken now, after a check of the output. None for a case to skip. Raises `BrokenCase`."""
        scope, layer = self.suite.cases[case]
        choice = self._choice(scope, layer.key)
        if choice.problem:
            raise BrokenCase(choice.problem)
        if not choice.program:
            return None
        kernel = (layer.key, choice.program.key)
        if kernel not in self._faults:
            try:
                samples = self._worker.time(layer, choice.program, SAMPLES_PER_TIMING)
                return [rounded(seconds) for seconds in samples]
            except KernelFault as fault:
                beyond = isinstance(fault, BeyondDevice)
                self._faults[kernel] = Fault(
                    self.testbed.id, time.time(), *kernel, fault.reason, beyond, variant=layer.variant
                )
        if self._faults[kernel].beyond_device:
            return None
        raise BrokenCase(self._faults[kernel].reason)

    def _choice(self, scope: Scope, layer: str) -> Choice:
        snapshot = self._snapshots[scope]
        if snapshot.failure:
            return (
                Choice(unsupported=snapshot.failure) if snapshot.absent else Choice(problem=snapshot.failure)
            )
        return snapshot.choices[scope.columns[layer]]

    def note_saved(self, commit: str) -> None:
        """asv has written results for this commit."""
        self._saved.add(commit)
        if time.monotonic() - self._recorded_at > _SECONDS_BETWEEN_RECORDS:
            self._record()

    def close(self) -> None:
        AsvSession._open = None
        with self._resources:
            self._record()

    def _record(self) -> None:
        """Puts the choices beside asv's times, which is what makes a step in them `suspected`."""
        if not self._saved:
            return
        project, writer, testbed = self.suite.project, self._writer, self.testbed
        faults = [fault for fault in self._faults.values() if fault not in writer.on_record.faults]
        writer.write(
            Records(
                testbeds={} if testbed.id in writer.on_record.testbeds else {testbed.id: testbed},
                faults=faults,
            )
        )
        store = Store(project.folders, writer.on_record, threshold=project.threshold)
        for window in windows_around(project.repository, store, testbed, self._saved):
            run_id = new_run_id()
            writer.write(
                record_window(project, store, testbed, window, Progress(), run_id=run_id, by="asv").news
            )
        self._recorded_at = time.monotonic()
