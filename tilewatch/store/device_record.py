"""Everything on record for one device, with what follows from it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Self

from tilewatch.analysis.environment import EnvironmentEvent, RunInfo, environment_events, outside_loss_event
from tilewatch.analysis.finding import Baseline, Finding
from tilewatch.analysis.headroom import Headroom, headroom_of
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.levels import Trend, trend_of
from tilewatch.analysis.networks import NetworkEffect, NetworkEffects
from tilewatch.analysis.review import Review, review
from tilewatch.analysis.tip import TipLayer, tip_layers
from tilewatch.model.acceptance import Acceptance, Retirement
from tilewatch.model.measurements import Testbed, Timing
from tilewatch.programs.choices import Series
from tilewatch.store.run_order import measured_order
from tilewatch.store.schema import Exported, Run

# A nightly is late once a day and a half has passed.
STALE_SECONDS = 36 * 3600


@dataclass(frozen=True)
class Coverage:
    device: str
    last_run: float  # seconds since the epoch
    tip: str
    commits: int
    unjudged_commits: int  # timed by stock asv only
    series: int  # that are meant to be timed at the tip
    timed_series: int
    timed_in_last_run: int
    retired: str | None = None  # why

    def is_stale(self, now: float) -> bool:
        return self.retired is None and now - self.last_run > STALE_SECONDS


@dataclass(eq=False)
class DeviceRecord:
    history: DeviceHistory
    testbeds: dict[str, Testbed]
    runs: Sequence[Run]  # oldest first
    exported: Sequence[Exported]
    incomplete: bool = False  # a file is gone that its last run relied on

    @property
    def label(self) -> str:
        return self.history.device

    @cached_property
    def _review(self) -> Review:
        return review(self.history)

    @property
    def findings(self) -> list[Finding]:
        return self._review.findings

    def findings_of(self, series: Series) -> Sequence[Finding]:
        return self._review.series[series].findings

    def has_judged(self, finding: Finding) -> bool:
        """Whether its runs cover that commit and series. They cover no layer that `--probe` generated."""
        history = self.history
        if finding.device != self.label or finding.commit not in history.lineage.order:
            return False
        return any(
            finding.commit in timeline.covered
            and (not finding.layer or finding.series in timeline.scope.series)
            for timeline in history.timelines
            if timeline.scope.timed
        )

    @property
    def baselines(self) -> dict[Series, Baseline]:
        return self._review.baselines

    @property
    def retired(self) -> str | None:
        """Why, if the device is, or every target that it times."""
        return self.history.wholly_retired_why

    def revised(
        self,
        acceptances: Sequence[Acceptance],
        retirements: Sequence[Retirement],
        earlier: Review | None = None,
    ) -> Self:
        """With these decisions. What still holds of the `earlier` review, by default its own, is kept."""
        revised = copy(self)
        revised.history = self.history.with_decisions(acceptances, retirements)
        revised._review = review(revised.history, earlier or self._review)
        return revised

    @cached_property
    def effects(self) -> NetworkEffects:
        return NetworkEffects(self.history, self.testbeds)

    @cached_property
    def run_infos(self) -> list[RunInfo]:
        return [RunInfo(r.id, r.at, self.testbeds[r.testbed], r.tip, self._edited_in(r)) for r in self.runs]

    @property
    def newly_edited(self) -> list[str]:
        """The layers whose problems changed at the present tip, and that an earlier commit's kernel fails."""
        history = self.history
        edited = {Series(e.target, e.layer) for run in self.runs if run.tip == history.tip for e in run.edits}
        layers = {
            each: history.owners[each].scope.shape(each.layer) for each in edited & history.owners.keys()
        }
        return sorted(
            {
                layer.name
                for series, layer in layers.items()
                if any(
                    not step.choice.unsupported and history.defect(layer, step.choice)
                    for step in history.line(series)[:-1]
                )
            }
        )

    def _edited_in(self, run: Run) -> list[str]:
        owners, series = self.history.owners, (Series(e.target, e.layer) for e in run.edits if e.former)
        return sorted({owners[each].scope.shape(each.layer).name for each in series if each in owners})

    @property
    def events(self) -> list[EnvironmentEvent]:
        losses = [outside_loss_event(self.run_infos, loss) for loss in self._review.outside_losses]
        return [*self._environment_events, *losses]

    @cached_property
    def _environment_events(self) -> list[EnvironmentEvent]:
        """They take a pass over every timing, and no acceptance changes them."""
        return environment_events(self.run_infos, self.history.evidence)

    @cached_property
    def tip_layers(self) -> list[TipLayer]:
        return tip_layers(self.history)

    @cached_property
    def headroom(self) -> list[Headroom]:
        return headroom_of(self.history, self.effects.levels(self.history.testbed.id), self.tip_layers)

    @property
    def coverage(self) -> Coverage:
        nightlies = [run for run in self.runs if run.by == "run"]
        last = (nightlies or self.runs)[-1]
        timings = {row.series: row.timing for row in self.tip_layers}
        return Coverage(
            self.label,
            last.at,
            self.history.tip,
            self.history.judged_commits,
            len(self.history.unjudged),
            len(timings),
            sum(timing is not None for timing in timings.values()),
            sum(
                timing is not None and (measured_order(timing) >= (last.number, last.at) or not nightlies)
                for timing in timings.values()
            ),
            self.retired,
        )

    @cached_property
    def trends(self) -> list[Trend]:
        """For each timed scope and each testbed, over the commits that were recorded on that testbed."""
        history = self.history
        mainline = history.lineage.mainline
        trends = []
        for timeline in history.current_timelines:
            if timeline.scope.timed:
                steps = [history.steps[series] for series in timeline.scope.series]
                answered = [
                    commit in timeline.snapshots and not timeline.snapshots[commit].failure
                    for commit in mainline
                ]
                for testbed, span in self._spans().items():
                    levels = self.effects.levels(testbed)
                    trends.append(
                        trend_of(timeline.scope, steps, answered[span.start : span.stop], levels, span)
                    )
        return trends

    def _spans(self) -> dict[str, range]:
        landing = self.history.lineage.landing
        commits: dict[str, set[str]] = defaultdict(set)
        seen: set[str] = set()
        for run in self.runs:
            commits[run.testbed].update([run.tip], set(run.commits) - seen)
            seen.update(run.commits)
        for written in self.exported:
            commits[written.testbed].update(written.commits)
        positions = {
            testbed: [landing[c] for c in group if c in landing] for testbed, group in commits.items()
        }
        return {testbed: range(min(found), max(found) + 1) for testbed, found in positions.items() if found}


def raw_times(device: DeviceRecord, series: Series) -> Iterator[tuple[str, Timing]]:
    """Each timing with the newest commit that chose its kernel when it was taken."""
    history = device.history
    lineage, steps = history.lineage, history.steps[series]
    tips = {run.id: run.tip for run in device.run_infos}
    spans: dict[str | None, list[range]] = {}
    for step, following in zip_longest(steps, steps[1:]):
        stop = following.position if following else len(lineage.mainline)
        spans.setdefault(step.choice.program_key, []).append(range(step.position, stop))
    for program, timings in history.evidence.timings[series.layer].items():
        for timing in timings:
            # Stock asv's timings name their commit in place of a run.
            tip = lineage.landing.get(tips.get(timing.run, timing.run.removeprefix("asv ")), -1)
            if held := [span for span in spans.get(program, ()) if span.start <= tip]:
                yield lineage.mainline[min(held[-1][-1], tip)], timing


def effects_on(devices: Iterable[DeviceRecord], findings: Sequence[Finding]) -> list[NetworkEffect]:
    """Per device and network, for the findings of one commit."""
    return [effect for device in devices for effect in device.effects.of_commit(findings)]
