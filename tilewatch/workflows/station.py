"""A device held for one command, with the journal that its measurements go to."""

import platform
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilewatch.analysis.evidence import Evidence, Measurement
from tilewatch.config import Config, config_from_key
from tilewatch.device.discovery import select_device
from tilewatch.device.faults import BeyondDevice, KernelFault
from tilewatch.device.identity import harness_digest
from tilewatch.device.lock import device_lock
from tilewatch.device.precompile import precompile
from tilewatch.device.worker import Worker
from tilewatch.hardware import DeviceInfo
from tilewatch.layer import Layer
from tilewatch.measurement import Fault, Rig, Timing
from tilewatch.records.archive import Archive
from tilewatch.records.bundle import Bundle
from tilewatch.records.store import Journal
from tilewatch.workflows.progress import Budget, Progress
from tilewatch.workflows.project import Project

SAMPLES_PER_TIMING = 11

Kernel = tuple[Layer, str]


@dataclass
class Station:
    project: Project
    rig: Rig
    journal: Journal
    worker: Worker
    budget: Budget
    progress: Progress
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    def archive(self) -> Archive:
        """What is on record now, this command's work included."""
        return Archive(
            self.project.folders,
            self.journal.on_record,
            self.journal.warnings,
            self.project.threshold,
            self.run_id,
        )

    def record(self, evidence: Evidence, measurement: Measurement) -> None:
        self.journal.write(Bundle.of(measurement))
        evidence.add(measurement)

    def record_fault(self, evidence: Evidence, layer: Layer, fault: KernelFault) -> None:
        beyond = isinstance(fault, BeyondDevice)
        self.record(
            evidence, Fault(self.rig.id, time.time(), layer.key, fault.config.key, fault.reason, beyond)
        )

    def compile(self, kernels: Sequence[tuple[Layer, Config]]) -> None:
        """On all cores, before any of them is timed. Half of the remaining budget is left for timing."""
        if kernels and not self.budget.spent:
            self.progress.stage("Compiling", len(kernels))
            precompile(self.rig.device, kernels, self.budget.deadline(0.5), self.progress.advance)

    def time_kernels(self, evidence: Evidence, kernels: Sequence[Kernel]) -> None:
        """Checks and times each distinct kernel once, layer by layer in the order given."""
        by_layer: dict[str, dict[str, tuple[Layer, Config]]] = {}
        for layer, config in kernels:
            by_layer.setdefault(layer.key, {})[config] = (layer, config_from_key(config))
        distinct = [kernel for configs in by_layer.values() for kernel in configs.values()]
        self.compile(distinct)
        self.progress.stage("Timing kernels", len(distinct))
        for layer, parsed in distinct:
            if self.budget.spent:
                return
            try:
                samples = tuple(map(rounded, self.worker.time(layer, parsed, SAMPLES_PER_TIMING)))
            except KernelFault as fault:
                self.record_fault(evidence, layer, fault)
            else:
                self.record(
                    evidence, Timing(self.rig.id, self.run_id, time.time(), layer.key, parsed.key, samples)
                )
            self.progress.advance()


def rounded(seconds: float) -> float:
    """Digits beyond these are noise, and would double the size of the records."""
    return float(f"{seconds:.5g}")


def rig_for(project: Project, device: DeviceInfo, stored: Bundle, progress: Progress) -> Rig:
    """A host that has a new name each night keeps the name under which its device is on record."""
    if project.settings.machine:
        return Rig(project.settings.machine, device, harness_digest())
    machine = platform.node() or "unnamed"
    earlier = [
        rig.machine for rig in stored.rigs.values() if rig.named_by_host and rig.device.name == device.name
    ]
    if earlier and machine not in earlier:
        progress.note(
            f"This host is named {machine}, but its device is on record under {earlier[-1]}: continuing that "
            "history. If this is another machine, set `machine` in tilewatch.toml, or TILEWATCH_MACHINE."
        )
        machine = earlier[-1]
    return Rig(machine, device, harness_digest(), named_by_host=True)


@contextmanager
def open_station(project: Project, budget: Budget, progress: Progress) -> Iterator[Station]:
    device = select_device(project.device_selector)
    project.timed_scopes(device)  # a bad suite or layer name is refused before anything is written
    with device_lock(device), Journal(project.folders.evidence) as journal, Worker(device) as worker:
        project.folders.prepare()
        rig = rig_for(project, device, journal.on_record, progress)
        if rig.id not in journal.on_record.rigs:
            journal.write(Bundle(rigs={rig.id: rig}))
        yield Station(project, rig, journal, worker, budget, progress)
