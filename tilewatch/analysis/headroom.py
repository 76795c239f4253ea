"""How much speed the tip's choices leave unused, against the fastest programs that were measured."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.levels import Levels
from tilewatch.analysis.networks import network_of
from tilewatch.analysis.statistics import Judgement
from tilewatch.model.hardware import Target
from tilewatch.model.measurements import Testbed
from tilewatch.programs import Program, problem_with
from tilewatch.programs.choices import Scope, Series
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.work import Work


@dataclass(frozen=True)
class Headroom:
    device: str
    scope: Scope
    proxy: bool
    layer: Layer
    chosen: str
    best: str
    chosen_seconds: float
    best_seconds: float
    programs: tuple[Program, Program]  # chosen and best

    @classmethod
    def against(
        cls, rival: str, chosen: str, scope: Scope, layer: Layer, testbed: Testbed, levels: Levels
    ) -> "Headroom":
        """`rival` and `chosen` are the keys of programs that have a level."""
        seconds, proxy = levels.of(layer.key), scope.target.is_proxy_on(testbed.device)
        best = min(chosen, rival, key=seconds.__getitem__)
        programs = levels.evidence.program(chosen), levels.evidence.program(best)
        return cls(
            testbed.device_label, scope, proxy, layer, chosen, best, seconds[chosen], seconds[best], programs
        )

    @property
    def ratio(self) -> float:
        """Chosen time over best time."""
        return self.chosen_seconds / self.best_seconds

    @property
    def seconds_saved(self) -> float:
        """In one pass of the layer's network."""
        return self.layer.count * (self.chosen_seconds - self.best_seconds)

    def to_json(self) -> dict[str, Any]:
        return {
            "layer": self.layer.name,
            "target": self.scope.target.name,
            "device": self.device,
            "proxy": self.proxy,
            "network": self.layer.network,
            "chosen_seconds": self.chosen_seconds,
            "best_seconds": self.best_seconds,
            "best_bytes_per_second": Work.of(self.layer).bytes_per_second(self.best_seconds),
            "chosen": self.programs[0].to_json(),
            "best": self.programs[1].to_json(),
        }


@dataclass(frozen=True)
class NetworkHeadroom:
    """Over the network's tuned layers, weighted by their counts."""

    device: str
    target: Target
    proxy: bool
    network: str
    layers: int
    chosen_seconds: float
    best_seconds: float

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"target": self.target.name}


def headroom_of(history: DeviceHistory, levels: Levels) -> list[Headroom]:
    """For the tuned layers that run at the tip. Largest saving first."""
    rows = []
    for timeline in history.current_timelines:
        scope = timeline.scope
        for layer in scope.layers:
            series = Series(scope.target.key, layer.key)
            tuned = (levels.testbed, *series) in history.evidence.best
            choice = timeline.choice(history.tip, layer.key)
            if not tuned or not choice or history.owners[series] is not timeline:
                continue
            if choice.identity in levels.of(layer.key) and not history.defect(layer, choice):
                best = _fastest(history, levels, scope, layer, choice.identity)
                rows.append(Headroom.against(best, choice.identity, scope, layer, history.testbed, levels))
    return sorted(rows, key=lambda row: -row.seconds_saved)


def _fastest(history: DeviceHistory, levels: Levels, scope: Scope, layer: Layer, chosen: str) -> str:
    """Whoever had it measured: the tuner, an earlier commit, or another target's rule."""
    evidence, seconds = history.evidence, levels.of(layer.key)
    limits = scope.target.limits(history.testbed.device)
    winner = evidence.best[levels.testbed, scope.target.key, layer.key].program
    in_doubt = set(_not_shown_faster(levels, layer, chosen, winner, history.testbed.times_calls))
    return next(
        key
        for key in sorted(seconds, key=seconds.__getitem__)
        if key == chosen
        or not (
            key in in_doubt
            or evidence.failure(layer.key, key)
            or problem_with(evidence.program(key), layer, limits)
        )
    )


def _not_shown_faster(
    levels: Levels, layer: Layer, chosen: str, winner: str, of_calls: bool
) -> Iterator[str]:
    """Rivals that were paired with the choice. As in `tune`, a lead that may be noise is none."""
    for judgement in levels.evidence.judgements_on(levels.testbed, layer.key):
        taken, estimate = judgement.paired_runs[0], judgement.estimate
        of_winner = {taken.before, taken.after} == {chosen, winner}
        if of_winner and taken.sampling_version == 1 and not estimate.interval:
            continue  # that version confirmed its winners with too few processes for an interval
        if chosen in (sides := {taken.before, taken.after}):
            yield from (
                rival for rival in sides - {chosen} if not lead_of(rival, judgement, of_calls=of_calls)
            )


def lead_of(rival: str, judgement: Judgement, *, of_calls: bool) -> float | None:
    """The time of one side over that of the other, if the pairs show it to be faster.

    A call's variant shares a process with it, where each keeps its place in memory. So a small lead may be
    steady there and yet be gone between two commits, and only one that `compare` would report counts.
    """
    shown, is_after = judgement.estimate, judgement.paired_runs[0].after == rival
    if of_calls:
        leads = judgement.verdict == ("improved" if is_after else "regressed")
    else:
        leads = shown.high < 1 if is_after else shown.low > 1
    return (shown.ratio if is_after else 1 / shown.ratio) if leads else None


def network_headroom(rows: Iterable[Headroom]) -> list[NetworkHeadroom]:
    groups: dict[tuple[str, Target, bool, str], list[Headroom]] = defaultdict(list)
    for row in rows:
        groups[row.device, row.scope.target, row.proxy, network_of(row.layer)].append(row)
    return [
        NetworkHeadroom(
            *key,
            len(group),
            sum(row.layer.count * row.chosen_seconds for row in group),
            sum(row.layer.count * row.best_seconds for row in group),
        )
        for key, group in groups.items()
    ]
