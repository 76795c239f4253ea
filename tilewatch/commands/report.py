"""What a command has to tell, before it is put into a format."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewatch.analysis.blame import unread_commits
from tilewatch.analysis.conditions import Conditions, PairReading, pair_json
from tilewatch.analysis.environment import EnvironmentEvent
from tilewatch.analysis.finding import Finding, by_commit
from tilewatch.analysis.headroom import Headroom, network_headroom
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.networks import NetworkEffect, NetworkEffects
from tilewatch.analysis.outcome import Outcome, everything
from tilewatch.analysis.tip import TipLayer
from tilewatch.analysis.wording import (
    culprit,
    device_name,
    edited_notes,
    import_notes,
    is_range,
    left_open_notes,
    out_of_scope_notes,
    unread_note,
)
from tilewatch.model.commit import Commit, short
from tilewatch.model.errors import TilewatchError, suggestion
from tilewatch.model.hardware import OWN_TARGETS, Target
from tilewatch.model.settings import AUTO_TARGET
from tilewatch.model.text import in_brief
from tilewatch.store.asv.names import case_name
from tilewatch.store.asv.nearby_git import NearbyGit
from tilewatch.store.asv.results import is_listed, write_results
from tilewatch.store.commit_names import commits_named
from tilewatch.store.comparisons import ComparisonRecord
from tilewatch.store.device_record import Coverage, DeviceRecord, effects_on
from tilewatch.store.folders import Folders
from tilewatch.store.store import Store, asv_environment_of
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import ROW, ModelLayers
from tilewatch.workloads.op_layer import Signatures
from tilewatch.workloads.stand_ins import with_all_stand_ins
from tilewatch.workloads.suites import read_suite

if TYPE_CHECKING:  # it imports git, and `report` needs none
    from tilewatch.commands.probe import Probe


@dataclass
class Report:
    findings: list[Finding]
    commits: Mapping[str, Commit]
    patches: Mapping[str, str]
    effects: Callable[[Sequence[Finding]], list[NetworkEffect]]  # from one commit's findings
    outcome: Outcome
    notes: list[str] = field(default_factory=list)
    # Changes that `bisect` passed on its way and that are no culprits.
    other_changes: list[Finding] = field(default_factory=list)
    events: list[EnvironmentEvent] = field(default_factory=list)
    coverage: list[Coverage] = field(default_factory=list)
    tip_layers: list[TipLayer] = field(default_factory=list)
    headroom: list[Headroom] = field(default_factory=list)
    probe: "Probe | None" = None
    unread_commits: int = 0  # that `--search` passed over
    span: str | None = None  # what `compare` judged, if that is more than one commit
    conditions: Mapping[str, Conditions] = field(default_factory=dict)  # by device
    commit: str | None = None  # if it is about one alone, as that of `compare` is
    raised: "list[Report]" = field(default_factory=list)  # of comparisons that no nightly has judged
    origin: str = ""  # which comparison, for one of those
    options: tuple[str, ...] = ()  # with which `tilewatch report` comes to the same findings

    @property
    def exit_status(self) -> int:
        return self.outcome.exit_status

    @property
    def doubt(self) -> str | None:
        """The first reason why it could not tell, if there is any."""
        return next(iter(self.outcome.doubts), None)

    def culprit(self, findings: Sequence[Finding]) -> tuple[str, str]:
        """For findings of one commit: what to call the change, and what to say of it."""
        return (self.span, "") if self.span else culprit(findings, self.commits[findings[0].commit])

    def own_commit(self, findings: Sequence[Finding]) -> Commit | None:
        """None for a range, whose last commit has no more to do with the change than the others."""
        return None if self.span or is_range(*findings) else self.commits[findings[0].commit]

    def title(self, findings: Sequence[Finding]) -> str:
        if not (commit := self.own_commit(findings)):
            return " ".join(self.culprit(findings)).rstrip()
        return f"{commit.label} {commit.subject}" + (f" ({commit.author})" if commit.author else "")

    def about(self, commit: str) -> "Report":
        """Only what that commit did, merged, or may have had a part in. The outcome stays the whole one."""
        findings = [f for f in self.findings if commit in (f.commit, f.merged_by, *f.commits, *f.suspects)]
        raised = [narrowed for each in self.raised if (narrowed := each.about(commit)).findings]
        lack = [] if findings or raised else [f"{short(commit)} has no finding on record."]
        return replace(self, findings=findings, raised=raised, commit=commit, notes=[*lack, *self.notes])

    def device_name(self, label: str) -> str:
        """As little as tells it from the others, which is nothing if there are none."""
        name = device_name(label)
        others = [device_name(each) for each in self.conditions if each != label]
        return "" if not others else label if name in others else name

    def pair_of(self, finding: Finding) -> PairReading | None:
        return self.conditions[finding.device].of(finding) if finding.device in self.conditions else None

    def with_conditions_of(self, history: DeviceHistory) -> "Report":
        """For a gate, which has one device and times no tip."""
        conditions = Conditions(history)
        notes = [*self.notes, *conditions.gate_notes(self.findings)]
        return replace(self, notes=notes, conditions={history.device: conditions})

    def with_probe(self, probe: "Probe") -> "Report":
        return replace(
            self,
            # Generated layers are in no network.
            effects=lambda findings: self.effects([finding for finding in findings if not finding.probe]),
            notes=[*self.notes, *probe.notes],
            probe=probe,
        )

    def to_json(self) -> dict[str, Any]:
        groups = by_commit([*self.findings, *self.other_changes])
        raised = [(each, finding) for each in self.raised for finding in each.findings]
        return {
            "findings": [f.to_json() | pair_json(self.pair_of(f)) for f in self.findings],
            "other_changes": [f.to_json() | pair_json(self.pair_of(f)) for f in self.other_changes],
            "raised": [f.to_json() | pair_json(each.pair_of(f)) for each, f in raised],
            "commits": {c: asdict(self.commits[c]) for c in [*groups, *(f.commit for _, f in raised)]},
            "networks": [
                effect.to_json() for findings in groups.values() for effect in self.effects(findings)
            ],
            "events": [event.to_json() for event in self.events],
            "coverage": [asdict(coverage) for coverage in self.coverage],
            "cache": {device: each.testbed.cache for device, each in self.conditions.items()},
            "throughput": [row.to_json() for row in self.tip_layers],
            "headroom": [row.to_json() for row in self.headroom],
            "network_headroom": [row.to_json() for row in network_headroom(self.headroom, self.tip_layers)],
            "probe": self.probe.to_json(self.findings) if self.probe else None,
            "unread_commits": self.unread_commits,
            "outcome": self.outcome.to_json(),
            "doubt": self.doubt,
            "notes": self.notes,
        }


def report_on(
    store: Store, devices: Sequence[DeviceRecord], selects: Callable[[Target, Layer], bool] = everything
) -> Report:
    report = Report(
        store.without_echoes(
            finding
            for device in devices
            for finding in device.findings
            if not finding.layer or selects(finding.scope.target, finding.layer)
        ),
        store.commits,
        store.patches,
        partial(effects_on, devices),
        store.outcome(devices, selects),
        notes=list(store.warnings),
        events=store.events_of(devices),
        coverage=[device.coverage for device in devices],
        tip_layers=[
            row for device in devices for row in device.tip_layers if selects(row.scope.target, row.layer)
        ],
        headroom=[
            row for device in devices for row in device.headroom if selects(row.scope.target, row.layer)
        ],
        conditions={device.label: device.effects.conditions for device in devices},
    )
    report.unread_commits = len({commit for device in devices for commit in unread_commits(device.history)})
    if report.unread_commits:
        report.notes.append(unread_note(report.unread_commits))
    report.notes += out_of_scope_notes(*report.outcome.out_of_scope)
    lacking_ops = (op for device in devices if not device.retired for op in device.runs[-1].lacking_ops)
    report.notes += import_notes((row.layer for row in report.tip_layers), lacking_ops)
    report.notes += left_open_notes(report.findings)
    report.notes += edited_notes(sorted({name for device in devices for name in device.newly_edited}))
    for device in (device for device in devices if not device.retired):
        notes = report.conditions[device.label].nightly_notes(
            (finding for finding in report.findings if finding.device == device.label),
            [row.reading for row in report.tip_layers if row.device == device.label and row.reading],
        )
        report.notes += (f"{device.label}: {note}" if len(devices) > 1 else note for note in notes)
    return report


def recorded_report(
    folder: Path,
    revision: str | None,
    suite: str | None,
    targets: Sequence[str],
    device: str | None,
    threshold: float | None,
) -> Report:
    """Needs no repository, so it also reads copied records. The arguments narrow what is shown."""
    store = Store.open(Folders.around(folder), threshold)
    wanted = (device or "").casefold()

    def is_wanted(history: DeviceHistory) -> bool:
        return wanted in history.device.casefold() or wanted == history.testbed.device.kind

    devices = [each for each in store.devices if is_wanted(each.history)]
    if store.devices and not devices:
        raise TilewatchError(
            f"no device {device!r} is on record; {suggestion(wanted, (d.label for d in store.devices))}"
        )
    raised = [(finding, record) for finding, record in store.raised_by.values() if is_wanted(record.history)]
    on_record = {timeline.scope.target for record in devices for timeline in record.history.timelines}
    on_record |= {finding.scope.target for finding, _ in raised}
    chosen = {target for name in targets if on_record for target in _named(name, on_record)} or on_record
    listed = _suite_on_record(suite, folder, devices) if suite and devices else None
    shapes = {layer.shape for layer in with_all_stand_ins(listed.layers)} if listed else None

    def selects(target: Target, layer: Layer) -> bool:
        return target in chosen and (shapes is None or layer.shape in shapes)

    report = report_on(store, devices, selects)
    by_record: dict[ComparisonRecord, list[Finding]] = defaultdict(list)
    for finding, record in raised:
        if not finding.layer or selects(finding.scope.target, finding.layer):
            by_record[record].append(finding)
    report.raised = [_raised_report(store, *each) for each in by_record.items()]
    for each in (report, *report.raised):
        each.options = (f"--threshold={threshold:g}",) if threshold else ()
    if listed and (unknown := [row.node for row in listed.skipped if row.op == ROW]):
        report.notes.append(f"Nothing is on record for {', '.join(unknown[:10])} of {suite}.")
    _list_merged_results(store)
    return report.about(_commit_named(store, folder, revision)) if revision else report


def _raised_report(store: Store, record: ComparisonRecord, findings: list[Finding]) -> Report:
    history, ends = record.history, f"{short(record.base)}..{short(record.tip)}"
    several = record.command == "compare" and store.commits[record.tip].parents[:1] != (record.base,)
    return Report(
        findings,
        store.commits,
        record.patches,
        NetworkEffects(history).of_commit,
        Outcome(),
        span=ends if several else None,
        conditions={history.device: Conditions(history)},
        origin=f"found by {record.command} on {history.device}",
    )


def _commit_named(store: Store, folder: Path, revision: str) -> str:
    """A range, as a report prints it, stands for its end."""
    name = revision.rpartition("..")[2]
    found = commits_named(store, NearbyGit(folder, store.folders.results), name)
    if len(found) > 1:
        listed = in_brief([short(commit) for commit in found], 5)
        raise TilewatchError(f"{name!r} fits {listed}; name one of them")
    if not found or found[0] not in store.commits:
        way = f"`tilewatch compare {short(found[0])}^!` measures it" if found else "give a hash or a tag"
        raise TilewatchError(f"no commit {name!r} is on record; {way}")
    return found[0]


def _suite_on_record(suite: str, folder: Path, devices: Sequence[DeviceRecord]) -> ModelLayers:
    """The layers on record stand in for the ops file, which may be absent and must not be run."""
    newest_first = sorted(devices, key=lambda device: device.runs[-1].at, reverse=True)
    timelines = (timeline for device in newest_first for timeline in device.history.timelines)
    ops = Signatures.on_record(layer for timeline in timelines for layer in timeline.scope.layers)
    return read_suite(suite, folder, {}, ops=ops)


def _list_merged_results(store: Store) -> None:
    """Copying folders together keeps one host's `benchmarks.json`, and `asv publish` shows what it lists."""
    if len(store.devices) < 2:
        return
    newest = max(store.devices, key=lambda device: device.runs[-1].at).history.testbed
    histories = [device.history for device in store.devices]
    timed = {
        case_name(*series)
        for history in histories
        for series, steps in history.steps.items()
        if history.owners[series].timed
        if any(step.choice.runnable in history.evidence.timings[series.layer] for step in steps)
    }
    if not is_listed(store.folders.results, timed, {history.testbed.kernels for history in histories}):
        with suppress(TilewatchError):  # records that are read-only can still be reported
            write_results(store.folders.results, asv_environment_of(newest), [])


def _named(name: str, on_record: set[Target]) -> list[Target]:
    names = OWN_TARGETS if name == AUTO_TARGET else (name,)
    if found := [target for target in on_record if target.name in names or target.key in names]:
        return found
    raise TilewatchError(
        f"no target {name!r} is on record; {suggestion(name, {target.name for target in on_record})}"
    )
