"""Reads what is on record. Needs neither git nor OpenCL, and changes nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter

from tilewatch.analysis.environment import EnvironmentEvent, new_device_event
from tilewatch.analysis.evidence import Evidence, Measurement
from tilewatch.analysis.ledger import Ledger
from tilewatch.analysis.networks import NetworkEffect
from tilewatch.analysis.review import apply_acceptance
from tilewatch.finding import Finding
from tilewatch.measurement import Rig, Timing
from tilewatch.records.acceptances import accepted_on, read_acceptances
from tilewatch.records.asv_results import AsvSite, case_name, read_cells
from tilewatch.records.bundle import Bundle, Visit
from tilewatch.records.device_record import DeviceRecord
from tilewatch.records.folders import Folders
from tilewatch.records.store import collector_paused, read_store
from tilewatch.records.tracks import ChoiceRecord, Restorer


def site_of(rig: Rig) -> AsvSite:
    driver = f"{rig.device.driver}, {rig.device.compute_units} units"
    return AsvSite(rig.machine, rig.device.label, driver, rig.kernels)


class Archive:
    """A view of `stored` as it is now. Without a `threshold`, each device keeps that of its last run."""

    def __init__(
        self,
        folders: Folders,
        stored: Bundle,
        warnings: Sequence[str] = (),
        threshold: float | None = None,
        own_run: str | None = None,
    ) -> None:
        self.folders = folders
        self.stored = stored
        self.warnings = list(warnings)
        self.commits = stored.commits
        self.patches = stored.patches
        self.acceptances = read_acceptances(folders.acceptances)
        self._threshold = threshold
        self._own_run = own_run
        self._restorer = Restorer(stored)
        # A store copied in the middle of a run and again after it holds that run's records twice.
        self._visits: dict[str, list[Visit]] = defaultdict(list)
        for visit in sorted({visit.id: visit for visit in stored.visits}.values(), key=attrgetter("at")):
            if visit.rig in stored.rigs:
                self._visits[stored.rigs[visit.rig].device_label].append(visit)

    @classmethod
    def open(cls, folders: Folders, threshold: float | None = None) -> "Archive":
        return cls(folders, *read_store(folders.evidence), threshold)

    @cached_property
    def devices(self) -> list[DeviceRecord]:
        """The devices that `run` or stock asv has visited."""
        with collector_paused():
            return [self.device(label) for label in sorted(self._visits) if self._visits[label]]

    @cached_property
    def findings(self) -> list[Finding]:
        with collector_paused():
            return [finding for device in self.devices for finding in device.findings]

    @cached_property
    def events(self) -> list[EnvironmentEvent]:
        """Oldest first."""
        events = [event for device in self.devices for event in device.events]
        latest: dict[str, Rig] = {}
        for first in sorted((device.outings[0] for device in self.devices), key=attrgetter("at")):
            if first.rig.machine in latest:
                events.append(new_device_event(first, latest[first.rig.machine]))
            latest[first.rig.machine] = first.rig
        return sorted(events, key=attrgetter("at"))

    def reread_acceptances(self) -> None:
        """Brings the findings' status up to date without deriving them again."""
        self.acceptances = read_acceptances(self.folders.acceptances)
        for device in self.devices:
            device.ledger.accepted = accepted_on(device.label, self.acceptances)
            for finding in device.findings:
                apply_acceptance(device.ledger, finding)

    def effects(self, findings: Sequence[Finding]) -> list[NetworkEffect]:
        """Per device and network, for the findings of one commit."""
        return [effect for device in self.devices for effect in device.effects.of_commit(findings)]

    def commit_url(self, commit: str) -> str | None:
        prefix = next(
            (v.commit_url_prefix for v in reversed(self.stored.visits) if v.commit_url_prefix), None
        )
        return prefix + commit if prefix else None

    def visits(self, label: str) -> Sequence[Visit]:
        """Oldest first."""
        return self._visits[label]

    def choices(self, label: str) -> ChoiceRecord:
        return ChoiceRecord(self._visits[label], self.stored, self._restorer, self._own_run)

    def evidence(self, label: str, threshold: float, extra: Iterable[Measurement] = ()) -> Evidence:
        stored, rigs = self.stored, self._rigs(label)
        everything: Iterable[Measurement] = chain(
            stored.timings, stored.faults, stored.rounds, stored.causes, stored.trials, stored.bests, extra
        )
        distinct = {item: None for item in everything if item.rig in rigs}
        evidence = Evidence(threshold)
        for item in sorted(distinct, key=attrgetter("at")):
            evidence.add(item)
        return evidence

    def device(self, label: str) -> DeviceRecord:
        visits, choices, rigs = self._visits[label], self.choices(label), self._rigs(label)
        threshold = self._threshold or visits[-1].threshold
        ledger = Ledger(
            rigs[visits[-1].rig],
            self.commits,
            visits[-1].tip,
            list(reversed(choices.tracks.values())),
            self.evidence(label, threshold, self._stock_timings(visits, choices)),
            accepted_on(label, self.acceptances),
            choices.removed_series(),
            choices.unjudged,
        )
        return DeviceRecord(ledger, rigs, visits, [cells for cells in self.stored.cells if cells.rig in rigs])

    def _rigs(self, label: str) -> dict[str, Rig]:
        return {rig_id: rig for rig_id, rig in self.stored.rigs.items() if rig.device_label == label}

    def _stock_timings(self, visits: Sequence[Visit], choices: ChoiceRecord) -> Iterator[Timing]:
        """What stock asv measured at the commits that no run has judged."""
        unjudged = choices.unjudged
        stock = {
            (commit, v.rig): v.at
            for v in visits
            if v.by == "asv"
            for commit in v.commits
            if commit in unjudged
        }
        for (commit, rig), at in stock.items():
            cells = read_cells(self.folders.results, site_of(self.stored.rigs[rig]), commit)
            for track in choices.tracks.values():
                for series in track.scope.series:
                    samples, choice = cells.get(case_name(*series)), track.choice(commit, series.layer)
                    if samples and choice and choice.runnable:
                        yield Timing(rig, f"asv {commit}", at, series.layer, choice.runnable, tuple(samples))
