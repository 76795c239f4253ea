"""Reads what is on record. Needs neither git nor OpenCL, and changes nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from operator import attrgetter

from tilewatch.analysis.environment import EnvironmentEvent, RunInfo, new_device_event
from tilewatch.analysis.evidence import Evidence, Measurement
from tilewatch.analysis.finding import Finding, Place
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.outcome import Case, FailedRun, Outcome, everything, outcome_of
from tilewatch.model.hardware import Target
from tilewatch.model.measurements import Testbed, Timing
from tilewatch.programs.choices import Timeline
from tilewatch.store.acceptances import read_decisions
from tilewatch.store.asv.names import AsvEnvironment, case_name
from tilewatch.store.asv.nearby_git import NearbyGit
from tilewatch.store.asv.results import read_results
from tilewatch.store.comparisons import ComparisonRecord
from tilewatch.store.device_record import DeviceRecord
from tilewatch.store.evidence_files import collector_paused, read_store
from tilewatch.store.folders import Folders
from tilewatch.store.journal import failed_runs, is_running
from tilewatch.store.programs import StoredPrograms
from tilewatch.store.run_order import ages, in_order, measured_order
from tilewatch.store.schema import Records, Run
from tilewatch.store.timelines import ChoiceRecord, Restorer
from tilewatch.workloads.layer import Layer

_RECENT_COMPARISONS = 100


def asv_environment_of(testbed: Testbed) -> AsvEnvironment:
    driver = f"{testbed.device.driver}, {testbed.device.compute_units} units"
    return AsvEnvironment(testbed.machine, testbed.device.label, driver, testbed.kernels)


class Store:
    """Without a `threshold`, each device keeps that of its last run.

    A command that measures adds to `stored` as it goes. The methods see that; the cached properties are for
    those who only read.
    """

    def __init__(
        self,
        folders: Folders,
        stored: Records,
        warnings: Sequence[str] = (),
        threshold: float | None = None,
        own_run: str | None = None,
    ) -> None:
        self.folders = folders
        self.stored = stored
        self.warnings = warnings
        self.commits = stored.commits
        self.patches = stored.patches
        self.acceptances, self.retirements = read_decisions(folders.acceptances)
        self._threshold = threshold
        self._own_run = own_run
        self._restorer = Restorer(stored)

    @classmethod
    def open(cls, folders: Folders, threshold: float | None = None) -> "Store":
        """A tag that has moved since it was recorded is put where a repository nearby has it."""
        stored, warnings = read_store(folders.evidence)
        if recorded := {tag: key for key, commit in stored.commits.items() for tag in commit.tags}:
            known = [*(run.tip for run in stored.runs[-1:]), min(recorded.values())]
            today = NearbyGit(folders.acceptances.parent, folders.results).tags(known)
            stored.move_tags({tag: today[tag] for tag in recorded if tag in today})
        return cls(folders, stored, warnings, threshold)

    def with_current_decisions(self) -> "Store":
        """Itself, unless the acceptances file has changed."""
        if read_decisions(self.folders.acceptances) == (self.acceptances, self.retirements):
            return self
        store = Store(self.folders, self.stored, self.warnings, self._threshold, self._own_run)
        store.devices = [each.revised(store.acceptances, store.retirements) for each in self.devices]
        return store

    @cached_property
    def devices(self) -> list[DeviceRecord]:
        """The devices that `run` or stock asv has covered."""
        with collector_paused():
            return [self.device(label) for label in sorted(self._runs_by_device())]

    @property
    def findings(self) -> list[Finding]:
        with collector_paused():
            return self.without_echoes(finding for device in self.devices for finding in device.findings)

    def without_echoes(self, findings: Iterable[Finding]) -> list[Finding]:
        """Devices also read targets that they do not time. Such a change counts once, if none times it."""
        timelines_of, told, kept = cache(self._timed_timelines), set(), []
        for finding in findings:
            if finding.only_read:
                if (change := (finding.commit, finding.change_key)) in told or any(
                    finding.commit in timeline.timed and finding.series.layer in timeline.scope.columns
                    for label, timeline in timelines_of(finding.scope.target)
                    if label != finding.device
                ):
                    continue
                told.add(change)
            kept.append(finding)
        return kept

    def _timed_timelines(self, target: Target) -> list[tuple[str, Timeline]]:
        """With each one's device. This is much less work than the histories of those devices."""
        return [
            (label, timeline)
            for label, runs in self._runs_by_device().items()
            if any(each.timed and each.target == target for run in runs for each in run.timelines)
            for timeline in self.choices(label).timelines.values()
            if timeline.scope.target == target
        ]

    @cached_property
    def events(self) -> list[EnvironmentEvent]:
        return self.events_of(self.devices)

    def events_of(self, devices: Sequence[DeviceRecord]) -> list[EnvironmentEvent]:
        """Oldest first."""
        events, labels = [event for each in devices for event in each.events], {d.label for d in devices}
        latest: dict[str, Testbed] = {}
        for first in sorted((runs[0] for runs in self._runs_by_device().values()), key=attrgetter("at")):
            testbed = self.stored.testbeds[first.testbed]
            if testbed.machine in latest and testbed.device_label in labels:
                arrival = RunInfo(first.id, first.at, testbed, first.tip)
                events.append(new_device_event(arrival, latest[testbed.machine]))
            latest[testbed.machine] = testbed
        return sorted(events, key=attrgetter("at"))

    @cached_property
    def comparisons(self) -> list[ComparisonRecord]:
        """Newest first, and of those that read the same, only the newest."""

        @cache
        def evidence(testbed: str, threshold: float, variants: frozenset[tuple[str, str]]) -> Evidence:
            return self.evidence(self.stored.testbeds[testbed], threshold, dict(variants))

        found: dict[object, ComparisonRecord] = {}
        for entry in reversed(self.stored.comparisons):
            if entry.testbed in self.stored.testbeds and entry.commits and entry.commits[0] in self.commits:
                label = self.stored.testbeds[entry.testbed].device_label
                record = ComparisonRecord(
                    entry,
                    self.stored,
                    self._restorer,
                    partial(evidence, entry.testbed, self._threshold or entry.threshold),
                    self.acceptances,
                    self.retirements,
                )
                found.setdefault((label, entry.command, entry.base, entry.commits, entry.timelines), record)
        return list(found.values())

    @cached_property
    def raised_by(self) -> dict[Place, tuple[Finding, ComparisonRecord]]:
        """What the latest comparisons found wrong or doubtful, and no nightly has judged.

        Where several speak of one place, the newest does.
        """
        found: dict[Place, tuple[Finding, ComparisonRecord]] = {}
        for record in self.comparisons[:_RECENT_COMPARISONS]:
            for finding in record.findings:
                if finding.notable and not any(device.has_judged(finding) for device in self.devices):
                    found.setdefault(finding.place, (finding, record))
        return found

    @property
    def raised(self) -> list[Finding]:
        """The newest first."""
        return [finding for finding, _ in self.raised_by.values()]

    def outcome(
        self,
        devices: Sequence[DeviceRecord] | None = None,
        selects: Callable[[Target, Layer], bool] = everything,
    ) -> Outcome:
        """Of the nightlies of these devices, or of all. It is not cached: a run may die without a trace."""
        failed = self.failed_runs()
        cases = [
            Case(
                device.history,
                device.findings,
                device.baselines,
                selects,
                next((each for each in reversed(failed) if each.device == device.label), None),
                device.runs[-1].too_shallow,
                device.incomplete,
            )
            for device in (self.devices if devices is None else devices)
        ]
        return outcome_of(cases, damaged=bool(self.warnings))

    def failed_runs(self) -> list[FailedRun]:
        """Those that are over, and that no run of their device has followed."""
        found = failed_runs(self.stored, self.nightly_testbeds)
        return [each for each in found if each.error is not None or not is_running(self.folders, each.id)]

    @property
    def nightly_testbeds(self) -> list[Testbed]:
        """The last of each device that has runs on record and is not retired, the longest known first."""
        retired = {entry.device for entry in self.retirements if not entry.target}
        targets = {(entry.device, entry.target) for entry in self.retirements}
        return [
            self.stored.testbeds[runs[-1].testbed]
            for label, runs in self._runs_by_device().items()
            if any(run.commits != run.context or run.by == "run" for run in runs) and label not in retired
            if any(
                t.timed and targets.isdisjoint({(label, t.target.key), ("", t.target.key)})
                for t in runs[-1].timelines
            )
        ]

    def commit_url(self, commit: str) -> str | None:
        prefix = next((v.commit_url_prefix for v in reversed(self.stored.runs) if v.commit_url_prefix), None)
        return prefix + commit if prefix else None

    def runs(self, label: str) -> Sequence[Run]:
        """Oldest first."""
        testbeds = self._testbeds(label)
        return in_order(run for run in self.stored.runs if run.testbed in testbeds)

    def _runs_by_device(self) -> dict[str, Sequence[Run]]:
        """The longest known first."""
        testbeds = self.stored.testbeds
        labels = (testbeds[run.testbed].device_label for run in self.stored.runs if run.testbed in testbeds)
        return {label: self.runs(label) for label in dict.fromkeys(labels)}

    def choices(self, label: str) -> ChoiceRecord:
        return ChoiceRecord(self.runs(label), self._restorer, self._own_run)

    def measurements(self, label: str, extra: Iterable[Measurement] = ()) -> list[Measurement]:
        """Oldest first, and each once."""
        stored, testbeds = self.stored, self._testbeds(label)
        everything: Iterable[Measurement] = chain(
            stored.timings,
            stored.faults,
            stored.paired_runs,
            stored.causes,
            stored.trials,
            stored.bests,
            stored.loadings,
            extra,
        )
        return sorted({item: None for item in everything if item.testbed in testbeds}, key=measured_order)

    def evidence(
        self,
        testbed: Testbed,
        threshold: float,
        variants: Mapping[str, str],
        extra: Iterable[Measurement] = (),
    ) -> Evidence:
        """Of every testbed of that one's device."""
        evidence = Evidence(threshold, StoredPrograms(self.stored), testbed.id, variants)
        for item in self.measurements(testbed.device_label, extra):
            evidence.add(item)
        return evidence

    def device(self, label: str, until: Run | None = None) -> DeviceRecord:
        """With `until`, as that run left the tip and the choices, and with baselines whoever wrote it."""
        runs, testbeds = self.runs(label), self._testbeds(label)
        runs = runs[: runs.index(until) + 1] if until else runs
        choices = ChoiceRecord(runs, self._restorer, self._own_run)
        testbed, threshold = testbeds[runs[-1].testbed], self._threshold or runs[-1].threshold
        evidence = self.evidence(testbed, threshold, choices.variants, self._stock_timings(runs, choices))
        history = DeviceHistory(
            testbed,
            self.commits,
            runs[-1].tip,
            list(reversed(choices.timelines.values())),
            evidence,
            self.acceptances,
            choices.removed_series(),
            choices.unjudged,
            retirements=self.retirements,
            patch_ids=self.stored.patch_ids,
            handovers=[handover for run in runs for handover in self._restorer.handovers(run)],
            least_loss=runs[-1].least_loss,
            ages=ages(runs),
            edits=choices.edits,
            replaced=choices.replaced,
            # A run that was told to leave series out does not answer for them.
            expected=choices.last_timed | (set() if runs[-1].id == self._own_run else choices.configured),
            rechecks=self._restorer.rechecks([run.id for run in runs]),
            former_keys=choices.former_keys,
        )
        # An edit leaves asv's environment as it is, so what was written there before it is written again.
        last_edit = max((at for at, run in enumerate(runs) if run.edits), default=0)
        outdated = {run.id for run in runs[:last_edit] if run.testbed == testbed.id}
        exported = [e for e in self.stored.exported if e.testbed in testbeds and e.run not in outdated]
        current = {timeline.scope.key: timeline for timeline in history.current_timelines}
        unread = (c for key, c in choices.lost if key in current and c not in current[key].snapshots)
        incomplete = len(runs) <= runs[-1].predecessors or any(c in history.lineage.order for c in unread)
        return DeviceRecord(history, testbeds, runs, exported, incomplete)

    def _testbeds(self, label: str) -> dict[str, Testbed]:
        return {
            testbed_id: testbed
            for testbed_id, testbed in self.stored.testbeds.items()
            if testbed.device_label == label
        }

    def _stock_timings(self, runs: Sequence[Run], choices: ChoiceRecord) -> Iterator[Timing]:
        """What stock asv measured at the commits that no run has judged."""
        unjudged = choices.unjudged
        stock = {
            (commit, v.testbed): v.at
            for v in runs
            if v.by == "asv"
            for commit in v.commits
            if commit in unjudged
        }
        for (commit, testbed), at in stock.items():
            results = read_results(
                self.folders.results, asv_environment_of(self.stored.testbeds[testbed]), commit
            )
            for timeline in choices.timelines.values():
                for series, layer in zip(timeline.scope.series, timeline.scope.shapes, strict=True):
                    samples, choice = results.get(case_name(*series)), timeline.choice(commit, series.layer)
                    if samples and choice and choice.runnable:
                        kernel = layer.key, choice.runnable
                        yield Timing(
                            testbed, f"asv {commit}", at, *kernel, tuple(samples), variant=layer.variant
                        )
