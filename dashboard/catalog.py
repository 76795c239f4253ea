"""The store, indexed for the pages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tilewatch.analysis import wording
from tilewatch.analysis.blame import unread_commits
from tilewatch.analysis.conditions import Conditions, PairReading
from tilewatch.analysis.finding import Baseline, Finding, by_commit
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.lineage import ancestors
from tilewatch.analysis.networks import network_of
from tilewatch.analysis.statistics import judge
from tilewatch.analysis.tip import TipLayer
from tilewatch.model.acceptance import Acceptance
from tilewatch.model.commit import Commit
from tilewatch.programs.choices import Scope, Series
from tilewatch.store.asv.nearby_git import NearbyGit
from tilewatch.store.comparisons import ComparisonRecord
from tilewatch.store.device_record import DeviceRecord
from tilewatch.store.run_order import measured_order
from tilewatch.store.store import Store
from tilewatch.workloads.layer import Layer


def pressing(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.pressing]


@dataclass(frozen=True)
class Range(Commit):
    """Stands for its last commit wherever an earlier one may have made the change. It has no author."""

    ends: str = ""

    @property
    def label(self) -> str:
        return self.ends


class Placement(NamedTuple):
    """A layer as one device times it for one target."""

    device: DeviceRecord
    scope: Scope
    layer: Layer

    @property
    def series(self) -> Series:
        return Series(self.scope.target.key, self.layer.key)

    @property
    def at_tip(self) -> TipLayer:
        return next(r for r in self.device.tip_layers if r.scope is self.scope and r.layer is self.layer)

    @property
    def lack(self) -> str:
        """Why it has no time at the tip, if it has none."""
        return self.at_tip.lack

    @property
    def baseline(self) -> Baseline | None:
        return self.device.baselines.get(self.series)

    @property
    def retired(self) -> str | None:
        """Why, if its device or target is."""
        return self.device.history.retired_why(self.scope.target)

    @property
    def proxy(self) -> bool:
        return self.scope.target.is_proxy_on(self.device.history.testbed.device)


class Catalog:
    def __init__(self, store: Store, git: NearbyGit) -> None:
        self.store = store
        self.git = git
        self.commits = store.commits
        self.devices = {d.label: d for d in sorted(store.devices, key=lambda device: bool(device.retired))}
        self.findings = store.findings

    @cached_property
    def by_commit(self) -> dict[str, list[Finding]]:
        return by_commit(self.findings)

    def culprit(self, *findings: Finding) -> Commit:
        """The commit that these findings share, or else the range that holds their changes."""
        commit = self.commits[findings[0].commit]
        if not wording.is_range(*findings):
            return commit
        ends, subject = wording.culprit(findings, commit)
        return Range(commit.hash, subject=subject, ends=ends)

    def culprit_at(self, commit: str) -> Commit:
        """Of whatever changed there."""
        return self.culprit(*findings) if (findings := self.findings_at(commit)) else self.commits[commit]

    def merged_by(self, merge: str) -> list[list[Finding]]:
        """By commit, worst first, what the branches that it joined to its first parent had changed."""
        first, *others = self.commits[merge].parents or [""]
        brought = ancestors(self.commits, merge) - ancestors(self.commits, first) - {merge} if others else ()
        return [findings for commit, findings in self.by_commit.items() if commit in brought]

    @cached_property
    def fixes(self) -> dict[str, list[Finding]]:
        """By commit, the earlier findings that it fixed."""
        fixed: dict[str, list[Finding]] = {}
        for finding in self.findings:
            if finding.fixed_by and not finding.only_read:
                fixed.setdefault(finding.fixed_by, []).append(finding)
        return fixed

    def fix_of(self, finding: Finding) -> Finding | None:
        """The change that fixed it. A return to the last kernel that worked is none."""
        changes = self.by_commit.get(finding.fixed_by or "", ())
        return next((f for f in changes if (f.device, f.series) == (finding.device, finding.series)), None)

    def fixed_by(self, fix: Finding) -> list[Finding]:
        """The earlier findings that this change of a choice fixed."""
        fixed = self.fixes.get(fix.commit, ())
        return [finding for finding in fixed if (finding.device, finding.series) == (fix.device, fix.series)]

    @cached_property
    def raised(self) -> list[Finding]:
        """What only `compare` or `bisect` found, the newest first. It counts for no nightly's verdict."""
        return self.store.raised

    @cached_property
    def _raised_by_commit(self) -> dict[str, list[Finding]]:
        return by_commit(self.raised)

    def raised_at(self, commit: str) -> list[Finding]:
        return self._raised_by_commit.get(commit, [])

    def raised_by(self, finding: Finding) -> ComparisonRecord | None:
        origin = self.store.raised_by.get(finding.place)
        return origin[1] if origin and origin[0].id == finding.id else None

    def findings_at(self, commit: str) -> list[Finding]:
        """Whichever command found them."""
        return [*self.by_commit.get(commit, []), *self.raised_at(commit)]

    @cached_property
    def accepted(self) -> list[Finding]:
        return [finding for finding in [*self.findings, *self.raised] if finding.status == "accepted"]

    def accepted_by(self, entries: Sequence[Acceptance]) -> list[Finding]:
        return [finding for finding in self.accepted if any(each in entries for each in finding.acceptances)]

    def history_of(self, finding: Finding) -> DeviceHistory:
        return (self.raised_by(finding) or self.devices[finding.device]).history

    def pair_of(self, finding: Finding) -> PairReading | None:
        origin = self.raised_by(finding)
        conditions = Conditions(origin.history) if origin else self.devices[finding.device].effects.conditions
        return conditions.of(finding)

    @cached_property
    def shown_commits(self) -> list[str]:
        """Those that have a page: the nightly's, newest first, and then any that only a comparison saw."""
        return list(dict.fromkeys([*self.newest_first, *(finding.commit for finding in self.raised)]))

    @cached_property
    def newest_first(self) -> list[str]:
        """Every commit whose choices are on record; those that no tip contains come last."""
        histories = sorted((d.history for d in self.devices.values()), key=lambda one: len(one.lineage.order))
        order = {commit: at for history in histories for commit, at in history.lineage.order.items()}
        read = set[str]().union(
            *(timeline.snapshots for history in histories for timeline in history.timelines)
        )
        return sorted(read, key=lambda commit: (-order.get(commit, -1), -self.commits[commit].date))

    @cached_property
    def last_night(self) -> dict[str, set[str]]:
        """For each device that has run before, the commits that its last run was the first to judge."""
        news = {}
        for label, device in self.devices.items():
            nightlies = [run for run in device.runs if run.by == "run"]
            if len(nightlies) > 1:
                news[label] = set(nightlies[-1].commits).difference(*(run.commits for run in nightlies[:-1]))
        return news

    @cached_property
    def unread(self) -> dict[str, set[str]]:
        """By device, the commits that a search passed over."""
        return {label: unread_commits(device.history) for label, device in self.devices.items()}

    def is_new(self, finding: Finding) -> bool:
        """Whether the last run brought its commit, or was the first to confirm it."""
        if (commits := self.last_night.get(finding.device)) is None:
            return False
        if finding.commit in commits or finding.undone_by in commits:
            return True
        if finding.verdict != "regressed" or not finding.program_keys:
            return False
        device = self.devices[finding.device]
        last = next(run for run in reversed(device.runs) if run.by == "run")
        evidence, threshold = device.history.evidence, device.history.thresholds[finding.series]
        first = [
            each
            for each in evidence.judgements(finding.series.layer, *finding.program_keys, threshold)
            if each.decided
        ][-1:]
        taken = [each for judgement in first for each in judgement.paired_runs]
        earlier = [each for each in taken if measured_order(each) < (last.number, last.at)]
        return len(earlier) < len(taken) and not (earlier and judge(earlier, *threshold).decided)

    @cached_property
    def placements(self) -> list[Placement]:
        """The device's own targets come before proxies, and what is retired comes last."""
        found = [Placement(d, row.scope, row.layer) for d in self.devices.values() for row in d.tip_layers]
        return sorted(found, key=lambda placement: (bool(placement.retired), placement.proxy))

    @cached_property
    def filter_options(self) -> dict[str, list[str]]:
        scopes = [timeline.scope for device in self.devices.values() for timeline in device.history.timelines]
        scopes += dict.fromkeys(finding.scope for finding in self.raised)
        layers = [layer for scope in scopes for layer in scope.layers]
        return {
            "device": list(dict.fromkeys([*self.devices, *(finding.device for finding in self.raised)])),
            "target": sorted({scope.target.key for scope in scopes}),
            "network": sorted({network_of(layer) for layer in layers}),
            "op": sorted({layer.op for layer in layers}),
            "dtype": sorted({layer.shown_dtype for layer in layers}),
        }
