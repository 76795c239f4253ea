"""What a command has to tell, before it is put into a format."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tilewatch.analysis.environment import EnvironmentEvent
from tilewatch.analysis.headroom import Headroom, network_headroom
from tilewatch.analysis.networks import NetworkEffect
from tilewatch.analysis.tip import TipLayer
from tilewatch.commit import Commit
from tilewatch.errors import TilewatchError, suggestion
from tilewatch.finding import Finding, by_commit, exit_status
from tilewatch.layer import Layer
from tilewatch.records.archive import Archive, site_of
from tilewatch.records.asv_results import write_results
from tilewatch.records.device_record import Coverage, DeviceRecord
from tilewatch.records.folders import Folders
from tilewatch.settings import AUTO_TARGET
from tilewatch.suites import load_suite
from tilewatch.target import OWN_TARGETS, Target


@dataclass
class Report:
    findings: list[Finding]
    commits: Mapping[str, Commit]
    patches: Mapping[str, str]
    effects: Callable[[Sequence[Finding]], list[NetworkEffect]]  # from one commit's findings
    # Why the command could not tell, whatever its findings say.
    doubt: str | None = None
    notes: list[str] = field(default_factory=list)
    # Changes that `bisect` passed on its way and that are no culprits.
    other_changes: list[Finding] = field(default_factory=list)
    events: list[EnvironmentEvent] = field(default_factory=list)
    coverage: list[Coverage] = field(default_factory=list)
    tip_layers: list[TipLayer] = field(default_factory=list)
    headroom: list[Headroom] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        return exit_status(self.findings, measured=self.doubt is None)

    def to_json(self) -> dict[str, Any]:
        groups = by_commit([*self.findings, *self.other_changes])
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "other_changes": [finding.to_json() for finding in self.other_changes],
            "commits": {commit: asdict(self.commits[commit]) for commit in groups},
            "networks": [
                effect.to_json() for findings in groups.values() for effect in self.effects(findings)
            ],
            "events": [event.to_json() for event in self.events],
            "coverage": [asdict(coverage) for coverage in self.coverage],
            "throughput": [row.to_json() for row in self.tip_layers],
            "headroom": [row.to_json() for row in self.headroom],
            "network_headroom": [row.to_json() for row in network_headroom(self.headroom)],
            "doubt": self.doubt,
            "notes": self.notes,
        }


def report_on(archive: Archive, devices: Sequence[DeviceRecord]) -> Report:
    labels = {device.label for device in devices}
    report = Report(
        [finding for device in devices for finding in device.findings],
        archive.commits,
        archive.patches,
        archive.effects,
        notes=list(archive.warnings),
        events=[event for event in archive.events if event.device in labels],
        coverage=[device.coverage for device in devices],
        tip_layers=[row for device in devices for row in device.tip_layers],
        headroom=[row for device in devices for row in device.headroom],
    )
    if not devices:
        report.doubt = "nothing is on record yet; `tilewatch run` measures this repository's history"
    for device in devices:
        if not device.coverage.timed_series:
            lack = next((row.lack for row in device.tip_layers), "no layer is timed")
            report.doubt = f"nothing was measured at the tip on {device.label}: {lack}"
        elif not device.coverage.commits:
            report.doubt = f"no commit is judged on {device.label} yet; `tilewatch run` does that"
    return report


def recorded_report(
    folder: Path, suite: str | None, targets: Sequence[str], device: str | None, threshold: float | None
) -> Report:
    """Needs no repository, so it also reads copied records. The arguments narrow what is shown."""
    archive = Archive.open(Folders.around(folder), threshold)
    wanted = (device or "").casefold()
    devices = [
        d for d in archive.devices if wanted in d.label.casefold() or wanted == d.ledger.rig.device.kind
    ]
    if archive.devices and not devices:
        raise TilewatchError(
            f"no device {device!r} is on record; {suggestion(wanted, (d.label for d in archive.devices))}"
        )
    on_record = {track.scope.target for record in devices for track in record.ledger.tracks}
    chosen = (
        {target for name in targets for target in _named(name, on_record)}
        if targets and devices
        else on_record
    )
    shapes = {layer.key for layer in load_suite(suite, folder)} if suite else None

    def shown(target: Target, layer: Layer | None) -> bool:
        return layer is None or (target in chosen and (shapes is None or layer.key in shapes))

    report = report_on(archive, devices)
    report.findings = [finding for finding in report.findings if shown(finding.scope.target, finding.layer)]
    report.tip_layers = [row for row in report.tip_layers if shown(row.scope.target, row.layer)]
    report.headroom = [row for row in report.headroom if shown(row.scope.target, row.layer)]
    if not report.doubt and not any(row.timing for row in report.tip_layers):
        report.doubt = "nothing that --suite and --target select was measured at the tip"
    if archive.warnings:
        report.doubt = "part of the records cannot be read, and may hold findings"
    _list_merged_results(archive)
    return report


def _list_merged_results(archive: Archive) -> None:
    """Copying folders together keeps one host's `benchmarks.json`, and `asv publish` shows what it lists."""
    if len(archive.devices) > 1:
        newest = max(archive.devices, key=lambda device: device.visits[-1].at)
        with suppress(TilewatchError):  # records that are read-only can still be reported
            write_results(archive.folders.results, site_of(newest.ledger.rig), [])


def _named(name: str, on_record: set[Target]) -> list[Target]:
    names = OWN_TARGETS if name == AUTO_TARGET else (name,)
    if found := [target for target in on_record if target.name in names or target.key in names]:
        return found
    raise TilewatchError(
        f"no target {name!r} is on record; {suggestion(name, {target.name for target in on_record})}"
    )
