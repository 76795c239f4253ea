"""The archive, indexed for the pages."""

from functools import cached_property
from typing import NamedTuple

from tilewatch.analysis.networks import network_of
from tilewatch.choice import Scope, Series
from tilewatch.finding import Finding, by_commit
from tilewatch.layer import Layer
from tilewatch.records.archive import Archive
from tilewatch.records.device_record import DeviceRecord


def only_read(finding: Finding) -> bool:
    """A change for a target that is not timed. Verdicts from runs that did time it still count."""
    return finding.verdict == "unmeasured" and not finding.scope.timed


class Placement(NamedTuple):
    """A layer as one device times it for one target."""

    device: DeviceRecord
    scope: Scope
    layer: Layer

    @property
    def series(self) -> Series:
        return Series(self.scope.target.key, self.layer.key)

    @property
    def proxy(self) -> bool:
        return self.scope.target.is_proxy_on(self.device.ledger.rig.device)


class Catalog:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.commits = archive.commits
        self.devices = {device.label: device for device in archive.devices}
        # A target that one device only reads needs no word where another device times it.
        timed = {(f.commit, f.series) for f in archive.findings if not only_read(f)}
        self.findings = [f for f in archive.findings if not only_read(f) or (f.commit, f.series) not in timed]

    @cached_property
    def by_commit(self) -> dict[str, list[Finding]]:
        return by_commit(self.findings)

    @cached_property
    def newest_first(self) -> list[str]:
        """Every commit whose choices are on record; those that no tip contains come last."""
        ledgers = sorted((d.ledger for d in self.devices.values()), key=lambda one: len(one.lineage.order))
        order = {commit: at for ledger in ledgers for commit, at in ledger.lineage.order.items()}
        read = set[str]().union(*(track.sheets for ledger in ledgers for track in ledger.tracks))
        return sorted(read, key=lambda commit: (-order.get(commit, -1), -self.commits[commit].date))

    @cached_property
    def last_night(self) -> dict[str, set[str]]:
        """For each device that has run before, the commits that its last run was the first to judge."""
        news = {}
        for label, device in self.devices.items():
            runs = [visit for visit in device.visits if visit.by == "run"]
            if len(runs) > 1:
                news[label] = set(runs[-1].commits).difference(*(run.commits for run in runs[:-1]))
        return news

    def is_new(self, finding: Finding) -> bool:
        return finding.commit in self.last_night.get(finding.device, ())

    @cached_property
    def placements(self) -> list[Placement]:
        """The device's own targets come before proxies."""
        found = [Placement(d, row.scope, row.layer) for d in self.devices.values() for row in d.tip_layers]
        return sorted(found, key=lambda placement: placement.proxy)

    @cached_property
    def filter_options(self) -> dict[str, list[str]]:
        scopes = [track.scope for device in self.devices.values() for track in device.ledger.tracks]
        layers = [layer for scope in scopes for layer in scope.layers]
        return {
            "device": list(self.devices),
            "target": sorted({scope.target.key for scope in scopes}),
            "network": sorted({network_of(layer) for layer in layers}),
            "op": sorted({layer.op for layer in layers}),
            "dtype": sorted({layer.dtype for layer in layers}),
        }

    def resolve(self, revision: str) -> str | None:
        """The one recorded commit with this tag, or whose hash starts so."""
        if revision in self.commits:
            return revision
        commits = self.commits.values()
        found = [c.hash for c in commits if revision in c.tags] or [
            c.hash for c in commits if c.hash.startswith(revision.strip().lower())
        ]
        return found[0] if len(found) == 1 else None
