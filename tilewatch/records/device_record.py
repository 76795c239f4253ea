"""Everything on record for one device, with what follows from it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tilewatch.analysis.environment import EnvironmentEvent, Outing, environment_events
from tilewatch.analysis.headroom import Headroom, headroom_of
from tilewatch.analysis.ledger import Ledger
from tilewatch.analysis.networks import NetworkEffects
from tilewatch.analysis.review import review
from tilewatch.analysis.tip import TipLayer, tip_layers
from tilewatch.analysis.trends import Trend, trend_of
from tilewatch.finding import Finding
from tilewatch.measurement import Rig
from tilewatch.records.bundle import Cells, Visit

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

    def is_stale(self, now: float) -> bool:
        return now - self.last_run > STALE_SECONDS


@dataclass(eq=False)
class DeviceRecord:
    ledger: Ledger
    rigs: dict[str, Rig]
    visits: Sequence[Visit]  # oldest first
    cells: Sequence[Cells]

    @property
    def label(self) -> str:
        return self.ledger.device

    @cached_property
    def findings(self) -> list[Finding]:
        return review(self.ledger).findings

    @cached_property
    def effects(self) -> NetworkEffects:
        return NetworkEffects(self.ledger)

    @cached_property
    def outings(self) -> list[Outing]:
        return [Outing(visit.id, visit.at, self.rigs[visit.rig], visit.tip) for visit in self.visits]

    @cached_property
    def events(self) -> list[EnvironmentEvent]:
        return environment_events(self.outings, self.ledger.evidence)

    @cached_property
    def tip_layers(self) -> list[TipLayer]:
        return tip_layers(self.ledger)

    @cached_property
    def headroom(self) -> list[Headroom]:
        return headroom_of(self.ledger, self.effects.levels(self.ledger.rig.id))

    @cached_property
    def coverage(self) -> Coverage:
        runs = [visit for visit in self.visits if visit.by == "run"]
        last = (runs or self.visits)[-1]
        timings = {row.series: row.timing for row in self.tip_layers}
        return Coverage(
            self.label,
            last.at,
            self.ledger.tip,
            len(
                set().union(*(track.visited for track in self.ledger.tracks))
                & self.ledger.lineage.order.keys()
            ),
            len(self.ledger.unjudged),
            len(timings),
            sum(timing is not None for timing in timings.values()),
            sum(timing is not None and (timing.at >= last.at or not runs) for timing in timings.values()),
        )

    @cached_property
    def trends(self) -> list[Trend]:
        """For each timed scope and each rig, over the commits that were recorded on that rig."""
        ledger = self.ledger
        mainline = ledger.lineage.mainline
        trends = []
        for track in ledger.current_tracks:
            if track.scope.timed:
                steps = [ledger.steps[series] for series in track.scope.series]
                answered = [
                    commit in track.sheets and not track.sheets[commit].failure for commit in mainline
                ]
                for rig, span in self._spans().items():
                    levels = self.effects.levels(rig)
                    trends.append(
                        trend_of(track.scope, steps, answered[span.start : span.stop], levels, span)
                    )
        return trends

    def _spans(self) -> dict[str, range]:
        landing = self.ledger.lineage.landing
        commits: dict[str, set[str]] = defaultdict(set)
        seen: set[str] = set()
        for visit in self.visits:
            commits[visit.rig].update([visit.tip], set(visit.commits) - seen)
            seen.update(visit.commits)
        for written in self.cells:
            commits[written.rig].update(written.commits)
        positions = {rig: [landing[c] for c in group if c in landing] for rig, group in commits.items()}
        return {rig: range(min(found), max(found) + 1) for rig, found in positions.items() if found}
