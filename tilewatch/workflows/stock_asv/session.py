"""The device, held for the whole of one asv command."""

import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import ClassVar

from tilewatch.choice import Choice, Scope, Sheet
from tilewatch.commit import short
from tilewatch.config import config_from_key
from tilewatch.device.faults import BeyondDevice, KernelFault
from tilewatch.device.lock import device_lock
from tilewatch.device.precompile import CompilePool
from tilewatch.device.worker import Worker
from tilewatch.errors import TilewatchError
from tilewatch.measurement import Fault, Rig
from tilewatch.records.archive import Archive
from tilewatch.records.bundle import Bundle
from tilewatch.records.store import Journal
from tilewatch.workflows.progress import Progress
from tilewatch.workflows.station import SAMPLES_PER_TIMING, rig_for, rounded
from tilewatch.workflows.stock_asv.suite import Suite
from tilewatch.workflows.visit import visit_window, windows_around

# Recording reads the whole history, so it is done now and then, not at each commit.
_SECONDS_BETWEEN_RECORDS = 60


class BrokenCase(TilewatchError):
    """The commit is to blame."""


class Session:
    """`machine` was asked for by name. `known_to_asv` names a machine that tilewatch has no name for yet."""

    _open: ClassVar["Session | None"] = None

    def __init__(
        self, suite: Suite, progress: Progress, machine: str | None, known_to_asv: str | None
    ) -> None:
        self.suite, self._progress = suite, progress
        self._reader = suite.project.reader(suite.device)
        self._sheets: dict[Scope, Sheet] = {}
        self._faults: dict[tuple[str, str], Fault] = {}
        self._saved: set[str] = set()
        self._recorded_at = time.monotonic()
        with ExitStack() as stack:
            stack.enter_context(device_lock(suite.device))
            suite.project.folders.prepare()
            self._journal = stack.enter_context(Journal(suite.project.folders.evidence))
            self._worker = stack.enter_context(Worker(suite.device))
            self._compilers = stack.enter_context(CompilePool(suite.device))
            self.rig = self._rig(machine, known_to_asv)
            self._resources = stack.pop_all()
        Session._open = self

    @classmethod
    def current(cls) -> "Session":
        if cls._open is None:
            raise TilewatchError(
                "this suite needs its plugin; list it under `plugins` in asv's configuration"
            )
        return cls._open

    def _rig(self, machine: str | None, known_to_asv: str | None) -> Rig:
        stored = self._journal.on_record
        rig = rig_for(self.suite.project, self.suite.device, stored, self._progress)
        if rig.named_by_host and not stored.rigs:
            return replace(rig, machine=machine or known_to_asv or rig.machine)
        if machine and machine not in (rig.machine, self.suite.site(rig.machine).machine_name):
            self._progress.note(
                f"tilewatch calls this machine {rig.machine}. To have `tilewatch run` judge what is recorded "
                f"under {machine}, set TILEWATCH_MACHINE to that name."
            )
            return replace(rig, machine=machine, named_by_host=False)
        return rig

    def turn_to(self, commit: str, cases: Sequence[str]) -> None:
        """Asks that commit's own heuristics, and compiles what `cases` need before any of them is timed."""
        self._sheets = self._reader.read([commit], self.suite.scopes)[commit]
        sheet = self._sheets[self.suite.scopes[0]]
        if sheet.failure:
            outcome = "Skipping" if sheet.absent else "The heuristics fail at"
            self._progress.note(f"{outcome} {short(commit)}: {sheet.failure}")
            return
        kernels = [
            (layer, config_from_key(config))
            for scope, layer in map(self.suite.cases.__getitem__, cases)
            if (config := self._choice(scope, layer.key).runnable) and (layer.key, config) not in self._faults
        ]
        self._compilers.compile(kernels)

    def samples(self, case: str) -> list[float] | None:
        """Taken now, after a check of the output. None for a case to skip. Raises `BrokenCase`."""
        scope, layer = self.suite.cases[case]
        choice = self._choice(scope, layer.key)
        if choice.problem:
            raise BrokenCase(choice.problem)
        if not choice.config:
            return None
        kernel = (layer.key, choice.config)
        if kernel not in self._faults:
            try:
                samples = self._worker.time(layer, config_from_key(choice.config), SAMPLES_PER_TIMING)
                return [rounded(seconds) for seconds in samples]
            except KernelFault as fault:
                beyond = isinstance(fault, BeyondDevice)
                self._faults[kernel] = Fault(self.rig.id, time.time(), *kernel, fault.reason, beyond)
        if self._faults[kernel].beyond_device:
            return None
        raise BrokenCase(self._faults[kernel].reason)

    def _choice(self, scope: Scope, layer: str) -> Choice:
        sheet = self._sheets[scope]
        if sheet.failure:
            return Choice(unsupported=sheet.failure) if sheet.absent else Choice(problem=sheet.failure)
        return sheet.choices[scope.columns[layer]]

    def note_saved(self, commit: str) -> None:
        """asv has written results for this commit."""
        self._saved.add(commit)
        if time.monotonic() - self._recorded_at > _SECONDS_BETWEEN_RECORDS:
            self._record()

    def close(self) -> None:
        Session._open = None
        with self._resources:
            self._record()

    def _record(self) -> None:
        """Puts the choices beside asv's times, which is what makes a step in them `suspected`."""
        if not self._saved:
            return
        project, journal, rig = self.suite.project, self._journal, self.rig
        faults = [fault for fault in self._faults.values() if fault not in journal.on_record.faults]
        journal.write(Bundle(rigs={} if rig.id in journal.on_record.rigs else {rig.id: rig}, faults=faults))

        def archive() -> Archive:
            return Archive(project.folders, journal.on_record, threshold=project.threshold)

        for window in windows_around(project.repository, archive(), rig, self._saved):
            visit_id = uuid.uuid4().hex[:12]
            _, news = visit_window(project, archive(), rig, window, Progress(), visit_id=visit_id, by="asv")
            journal.write(news)
        self._recorded_at = time.monotonic()
