"""All that one device's findings are derived from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property

from tilewatch.analysis.changes import Change, Step, changes_in, mainline_steps
from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.lineage import Lineage
from tilewatch.choice import Choice, Series, Track
from tilewatch.commit import Commit
from tilewatch.finding import ChangeKey
from tilewatch.layer import Layer
from tilewatch.measurement import Rig


@dataclass(eq=False)
class Ledger:
    """Once a ledger is in use, only `evidence` may grow and only `accepted` may be replaced."""

    rig: Rig  # the newest
    commits: Mapping[str, Commit]
    tip: str
    tracks: Sequence[Track]  # the most recently read first
    evidence: Evidence
    accepted: Mapping[ChangeKey, str] = field(default_factory=dict)
    # Series whose layer or target has left the settings.
    removed: Set[Series] = frozenset()
    # Commits that stock asv timed and no run has visited.
    unjudged: Set[str] = frozenset()
    # A gate answers for its own range; the nightly also reports what was broken before it.
    reports_inherited: bool = True

    @property
    def device(self) -> str:
        return self.rig.device_label

    @cached_property
    def lineage(self) -> Lineage:
        return Lineage(self.commits, self.tip)

    @cached_property
    def owners(self) -> dict[Series, Track]:
        """The track that last read each series."""
        return {series: track for track in reversed(self.tracks) for series in track.scope.series}

    @cached_property
    def current_tracks(self) -> list[Track]:
        """Tracks that still speak for a series in the settings."""
        current = {track for series, track in self.owners.items() if series not in self.removed}
        return [track for track in self.tracks if track in current]

    @cached_property
    def changes(self) -> dict[Series, list[Change]]:
        """Per series, oldest first. Commits that the tip no longer contains come before the others."""
        found: dict[Series, list[Change]] = defaultdict(list)
        covered: dict[Series, list[Track]] = defaultdict(list)
        for track in self.tracks:
            newer = {series: covered[series][:] for series in track.scope.series}
            supersets = {other for others in newer.values() for other in others}
            supersets = {other for other in supersets if other.visited >= track.visited}
            if all(supersets.intersection(others) for others in newer.values()):
                continue
            for change in changes_in(track, self.commits, self.lineage):
                series = Series(track.scope.target.key, change.layer.key)
                if not any(change.commit in other.visited for other in newer[series]):
                    found[series].append(change)
            for series in newer:
                covered[series].append(track)
        for changes in found.values():
            changes.sort(key=lambda change: (self.lineage.order.get(change.commit, -1), change.commit))
        return dict(found)

    @cached_property
    def steps(self) -> dict[Series, list[Step]]:
        """Per series, the choices that the mainline went through."""
        return {
            series: steps
            for track in set(self.owners.values())
            for series, steps in zip(track.scope.series, mainline_steps(track, self.lineage), strict=True)
            if self.owners[series] is track
        }

    def tip_choice(self, series: Series) -> Choice | None:
        """The choice of the newest mainline commit that gave one."""
        steps = self.steps.get(series)
        return steps[-1].choice if steps else None

    def defect(self, layer: Layer, choice: Choice) -> str | None:
        """Why a choice does not work. One that is merely beyond this device has no defect."""
        if not choice.config or choice.problem:
            return choice.problem or f"no longer supported: {choice.unsupported}"
        fault = self.evidence.fault(layer.key, choice.config)
        return fault.reason if fault and not fault.beyond_device else None
