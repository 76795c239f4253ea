"""A device held for one command, with the writer that its measurements go to."""

import platform
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, islice
from math import inf

from tilewatch.analysis.evidence import Evidence, Measurement
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.statistics import usual_spread
from tilewatch.crew.crew import Shift
from tilewatch.crew.measures import Compile, Kernels, Measure, Result, Setups, TimeKernels
from tilewatch.device.faults import BeyondDevice, DeviceError, KernelFault
from tilewatch.device.worker import Worker
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import Fault, Loading, PairedRun, Spread, Testbed, Timing, Trial
from tilewatch.model.progress import Budget, Progress
from tilewatch.model.version import timer_version
from tilewatch.programs import ConfigProgram, Program, tree_of
from tilewatch.store.evidence_files import StoreWriter
from tilewatch.store.journal import matching, on_this_machine
from tilewatch.store.programs import StoredPrograms, store_program
from tilewatch.store.run_order import last_number, new_run_id
from tilewatch.store.schema import Records
from tilewatch.store.store import Store
from tilewatch.tracking.batches import Work, batches
from tilewatch.tracking.project import Project
from tilewatch.tracking.stand_ins import OnRecord, on_record
from tilewatch.workloads.layer import Layer

_CONTROLS = 3
_MUCH_SLOWER = 1.5
_PAIRED_RUNS_FOR_SPREAD = 600

Kernel = tuple[Layer, str]


@dataclass
class Session:
    project: Project
    testbed: Testbed
    writer: StoreWriter
    budget: Budget
    progress: Progress
    run_id: str
    nightly: bool
    failed: set[tuple[str, str]] = field(default_factory=set)  # kernels that this command tries no more
    setups: Setups = field(default_factory=dict)  # what the latest load of each kernel showed

    @property
    def worker(self) -> Worker:
        """This machine's, for the experiments, which take no cluster."""
        return self.project.workshop.worker

    @cached_property
    def store(self) -> Store:
        """What is on record, this command's work included."""
        project, writer = self.project, self.writer
        return Store(project.folders, writer.on_record, writer.warnings, project.threshold, self.run_id)

    def shapes_on_record(self) -> dict[str, OnRecord]:
        label = self.testbed.device_label
        return on_record(self.store.device(label)) if self.store.runs(label) else {}

    def program(self, key: str) -> Program:
        """One that this command has read comes first, since a runner's needs a commit that still exists."""
        return self.project.programs.get(key) or self._stored_programs.get(key) or ConfigProgram.from_key(key)

    @cached_property
    def _stored_programs(self) -> StoredPrograms:
        return StoredPrograms(self.writer.on_record)

    def prefer_programs_of(self, history: DeviceHistory) -> None:
        """Equal programs may have been stored from commits that are gone. Those of the mainline are not."""
        for step in (step for steps in history.steps.values() for step in steps):
            if program := step.choice.team_program:
                self.project.programs.setdefault(program.key, program)

    def recall_controls(self) -> None:
        """Tells the runner which programs ran last time. If they fail too, no commit is to blame."""
        project = self.project
        layers = project.listed_layers(self.testbed.device)
        timings = [timing for timing in self.writer.on_record.timings if timing.testbed == self.testbed.id]
        for timing in () if project.settings.uses_opencl else timings[-_CONTROLS:]:
            alike = (self.as_recorded(layer) for layer in layers if timing.layer.startswith(layer.shape))
            made = (layer if layer.is_made else project.ops.made(layer) for layer in alike)
            layer = next((layer for layer in made if layer.key == timing.layer), None)
            if layer and (program := self._stored_programs.get(timing.program)):
                project.runner.add_control(layer, program)

    def as_recorded(self, layer: Layer) -> Layer:
        """If its op has not run, with the problem that a run had, which it may no longer give."""
        if layer.is_made:
            return layer
        timelines = self.store.choices(self.testbed.device_label).timelines.values()
        recorded = (each for timeline in reversed(timelines) for each in timeline.scope.layers)
        return next((each for each in recorded if each.json_text == layer.json_text), layer)

    def record(self, evidence: Evidence, layer: Layer, measurement: Measurement) -> None:
        """With any of the team's programs that it speaks of, which then outlive their commits."""
        measurement = replace(measurement, variant=layer.variant)
        if isinstance(measurement, Timing | Fault | PairedRun):
            measurement = replace(measurement, run_number=self.last_run_number())
        if isinstance(measurement, Timing | Fault | PairedRun | Trial):
            measurement = replace(measurement, card=self.project.crew.card)
        news = Records.of(measurement)
        for field_name in ("program", "before", "after"):
            if program := self.project.programs.get(getattr(measurement, field_name, "")):
                store_program(program, self.writer.on_record, news)
        if isinstance(measurement, Timing | PairedRun):
            news.loadings += self._new_loadings(evidence, measurement)
        self.writer.write(news)
        for each in (measurement, *news.loadings):
            evidence.add(each)

    def _new_loadings(self, evidence: Evidence, taken: Timing | PairedRun) -> Iterator[Loading]:
        """One for a kernel is enough, unless its load was much slower then than it need be."""
        for program in [taken.program] if isinstance(taken, Timing) else [taken.before, taken.after]:
            kernel = taken.layer, program
            setup, known = self.setups.get(kernel), evidence.setups.get((taken.testbed, *kernel))
            if setup and (
                not known or (setup.load_seconds or inf) * _MUCH_SLOWER < (known.load_seconds or inf)
            ):
                load, launch = (each and rounded(each) for each in (setup.load_seconds, setup.launch_seconds))
                shortened = setup._replace(load_seconds=load, launch_seconds=launch)
                yield Loading(taken.testbed, taken.at, *kernel, shortened, taken.variant)

    def last_run_number(self) -> int:
        return last_number(self.store.runs(self.testbed.device_label))

    def record_fault(self, evidence: Evidence, layer: Layer, fault: KernelFault) -> None:
        kernel, beyond = (layer.key, fault.program.key), isinstance(fault, BeyondDevice)
        self.failed.add(kernel)
        failure = Fault(self.testbed.id, time.time(), *kernel, fault.reason, beyond, by_nightly=self.nightly)
        self.record(evidence, layer, failure)

    def may_try(self, evidence: Evidence, layer: Layer, key: str) -> bool:
        failed = (layer.key, key) in self.failed or evidence.is_wrong_on(self.testbed.id, layer.key, key)
        return not failed and self.can_pose(evidence, layer)

    def can_pose(self, evidence: Evidence, layer: Layer) -> bool:
        """A layer from the records may have a problem that its op no longer gives."""
        return evidence.is_current(layer.key, layer.variant) and self.project.ops.is_current(layer)

    def usual_spread(self) -> Spread | None:
        """From the latest pairs on this testbed, those of this command included."""
        latest = (
            taken for taken in reversed(self.writer.on_record.paired_runs) if taken.testbed == self.testbed.id
        )
        return usual_spread(islice(latest, _PAIRED_RUNS_FOR_SPREAD))

    def measure(self, piece: Measure[Result]) -> Iterator[Result]:
        return self.project.crew.measure(piece, self.budget, self.progress)

    def compile(self, kernels: Kernels) -> None:
        # A team's runner compiles as it loads.
        if kernels and not self.budget.spent and self.project.settings.uses_opencl:
            list(self.measure(Compile([*dict.fromkeys(kernels)])))

    def batches(
        self, work: Sequence[Work], kernels_of: Callable[[Work], Kernels], most: int | None = None
    ) -> list[list[Work]]:
        """Each is the work for one card, of up to `most` items."""

        def trees_of(each: Work) -> set[str]:
            return {tree for _, program in kernels_of(each) if (tree := tree_of(program))}

        limits = self.project.crew.batch_limits(len(work))
        return [*batches(work, trees_of, limits.trees, min(filter(None, [most, limits.items]), default=None))]

    def in_batches(
        self,
        doing: str,
        work: Sequence[Work],
        kernels_of: Callable[[Work], Kernels],
        do: Callable[[list[Work]], None],
        most: int | None = None,
    ) -> None:
        """Compiles each batch, and then does it, on as many cards as there are."""
        crew, parts = self.project.crew, self.batches(work, kernels_of, most)

        def shift(batch: list[Work], start: int) -> Shift:
            kernels = [kernel for each in batch for kernel in kernels_of(each)]
            part = f" {start + 1} to {start + len(batch)} of {len(work)}" if len(parts) > 1 else ""

            def compile_and_do() -> None:
                self.compile(kernels)
                if crew.cards == 1:
                    self.progress.stage(doing + part, len(batch))
                do(batch)

            return Shift(compile_and_do, kernels)

        if crew.cards > 1:
            self.progress.stage(doing, len(work))
        crew.on_cards([*map(shift, parts, accumulate(map(len, parts), initial=0))])

    def grouped(self, work: Iterable[Work], kernel_of: Callable[[Work], Kernel]) -> list[Work]:
        """Keeps together what shares a runner's process, and then a layer's buffers and reference."""
        groups: dict[str | None, dict[str, list[Work]]] = {}
        for each in work:
            layer, key = kernel_of(each)
            groups.setdefault(tree_of(self.program(key)), {}).setdefault(layer.key, []).append(each)
        return [each for layers in groups.values() for same in layers.values() for each in same]

    def time_kernels(self, evidence: Evidence, kernels: Sequence[Kernel]) -> None:
        """Checks and times each distinct kernel once."""
        once = {
            (layer.key, key): (layer, key) for layer, key in kernels if self.may_try(evidence, layer, key)
        }.values()
        distinct = [(layer, self.program(key)) for layer, key in self.grouped(once, lambda kernel: kernel)]
        self.in_batches("Timing kernels", distinct, lambda kernel: [kernel], partial(self._time, evidence))

    def _time(self, evidence: Evidence, kernels: Kernels) -> None:
        for (samples, setups), (layer, program) in zip(
            self.measure(TimeKernels(kernels)), kernels, strict=False
        ):
            self.setups |= setups
            if isinstance(samples, KernelFault):
                self.record_fault(evidence, layer, samples)
            else:
                seconds = tuple(map(rounded, samples))
                self.record(
                    evidence,
                    layer,
                    Timing(self.testbed.id, self.run_id, time.time(), layer.key, program.key, seconds),
                )
            self.progress.advance()


def rounded(seconds: float) -> float:
    """Digits beyond these are noise, and would double the size of the records."""
    return float(f"{seconds:.5g}")


def timer_testbed(project: Project, device: DeviceInfo, machine: str) -> Testbed:
    cache = project.cache if project.crew.obeys_cold else "warm"
    testbed = Testbed(machine, device, timer_version(cache), cache=cache)
    return replace(
        testbed, runner_stays_warm=cache != project.cache, times_calls=bool(project.settings.python)
    )


def testbed_for(project: Project, device: DeviceInfo, stored: Records, progress: Progress) -> Testbed:
    """A host that has a new name each night keeps the name under which its device is on record."""
    if project.settings.machine:
        return timer_testbed(project, device, project.settings.machine)
    machine = platform.node() or "unnamed"
    earlier = [
        testbed.machine
        for testbed in stored.testbeds.values()
        if testbed.named_by_host and testbed.device.name == device.name
    ]
    if earlier and machine not in earlier:
        progress.note(
            f"This host is named {machine}, but its device is on record under {earlier[-1]}: continuing that "
            "history. If this is another machine, set `machine` in tilewatch.toml, or TILEWATCH_MACHINE."
        )
        machine = earlier[-1]
    return replace(timer_testbed(project, device, machine), named_by_host=True)


@contextmanager
def open_session(
    project: Project,
    budget: Budget,
    progress: Progress,
    *,
    to_disk: bool = True,
    nightly_id: str | None = None,
) -> Iterator[Session]:
    progress.waiting("" if project.settings.uses_opencl else "Asking for the device")
    device = project.crew.select_device()
    progress.waiting()
    project.listed_layers(device)  # a bad suite or layer name is refused before anything is written
    with (
        closing(project),
        project.crew.holding(device, project.cache),
        StoreWriter(project.folders.evidence, to_disk=to_disk) as writer,
    ):
        if to_disk:
            project.folders.prepare()
        project.crew.admit(device)
        testbed = testbed_for(project, device, writer.on_record, progress)
        known = writer.on_record.testbeds.get(testbed.id)
        if not known or known.runner_stays_warm != testbed.runner_stays_warm:
            writer.write(Records(testbeds={testbed.id: testbed}))
        session = Session(
            project, testbed, writer, budget, progress, nightly_id or new_run_id(), bool(nightly_id)
        )
        project.stand_ins.on_record = session.shapes_on_record
        session.recall_controls()
        yield session


class MissingGPU(DeviceError):
    def __init__(self, gone: Testbed, substitute: str) -> None:
        super().__init__(
            f"{gone.device.label} is on record for this machine, but is missing or does not work; `tilewatch "
            f"doctor` checks it. To measure on {substitute} instead, name that with --device. If the GPU is "
            f"gone for good, run `tilewatch retire {shlex.quote(gone.device_label)} --why REASON`."
        )
        self.testbed = gone


def refuse_substitute_for_gpu(session: Session) -> None:
    """If a GPU that this machine's nightly measures is gone, whatever else works must not pass for it."""
    project, chosen = session.project, session.testbed.device
    own = on_this_machine(session.store.nightly_testbeds, project.settings.machine, platform.node())
    gpus = [each for each in matching(own, project.device_selector) if each.device.listed_kind == "gpu"]
    if all(each.device.label == chosen.label for each in gpus):
        return
    selector = (project.device_selector or "").strip().casefold()
    # Unless an index asked for another kind, a GPU that is listed but was passed over does not work.
    listed = project.crew.devices() if chosen.listed_kind == "gpu" or selector.isdecimal() else []
    usable = {device.label for device in listed}
    # Text that names the chosen device in full names no other, even if it is part of another's name.
    named = selector == chosen.label.casefold()
    if not named and (gone := next((each for each in gpus if each.device.label not in usable), None)):
        raise MissingGPU(gone, chosen.label)
