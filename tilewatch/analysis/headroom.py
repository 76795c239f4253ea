"""How much speed the tip's choices leave unused, against the fastest programs that were measured."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import reduce
from itertools import pairwise, starmap
from typing import Any, Literal

from tilewatch.analysis.changes import mainline_readings
from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.levels import Levels
from tilewatch.analysis.networks import network_of
from tilewatch.analysis.statistics import Estimate, Judgement
from tilewatch.analysis.tip import TipLayer
from tilewatch.model.commit import short
from tilewatch.model.hardware import Target
from tilewatch.model.measurements import Testbed
from tilewatch.programs import CallProgram, Program, TeamProgram, changed_fields, problem_with
from tilewatch.programs.choices import Scope, Series
from tilewatch.programs.team import SOURCE, renamed_params
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.work import Work

BestFrom = Literal["tune", "commit", "comparison"]
_Network = tuple[str, Target, bool, str]  # the first fields of a `NetworkHeadroom`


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
    best_from: BestFrom = "tune"
    best_commit: str | None = None  # the last that went over to it
    is_tuned: bool = True  # with the tip's code

    @classmethod
    def between(
        cls,
        programs: tuple[Program, Program],
        scope: Scope,
        layer: Layer,
        testbed: Testbed,
        evidence: Evidence,
    ) -> "Headroom":
        """The chosen program takes its newest time, and the best is placed by the pairs that lead to it."""
        chosen, best = (program.key for program in programs)
        seconds = evidence.timings_on(testbed.id, layer.key, chosen)[-1].seconds
        ratio = _along(evidence.chain_on(testbed.id, layer.key, chosen, best)).ratio
        proxy = scope.target.is_proxy_on(testbed.device)
        return cls(
            testbed.device_label, scope, proxy, layer, chosen, best, seconds, seconds * ratio, programs
        )

    @property
    def provenance(self) -> str:
        """Where the best came from, in words."""
        if self.best == self.chosen:
            return "the choice itself"
        if self.best_commit:
            return f"chosen at {short(self.best_commit)}"
        return "found by tune" if self.best_from == "tune" else "tried in a comparison"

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
            "best_from": self.best_from,
            "best_commit": self.best_commit,
        }


@dataclass(frozen=True)
class NetworkHeadroom:
    """Over the network's layers that have a row, weighted by their counts."""

    device: str
    target: Target
    proxy: bool
    network: str
    layers: int
    chosen_seconds: float
    best_seconds: float
    pass_seconds: float  # with its other timed layers, where those are known

    @property
    def whole(self) -> "NetworkHeadroom":
        """Over the whole pass, in which the other layers stay as they are."""
        others = self.pass_seconds - self.chosen_seconds
        return replace(self, chosen_seconds=self.pass_seconds, best_seconds=self.best_seconds + others)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"target": self.target.name}


def headroom_of(history: DeviceHistory, levels: Levels, at_tip: Iterable[TipLayer]) -> list[Headroom]:
    """For the layers that have a faster program on record, or were tuned. Largest saving first."""
    rows = (_headroom(history, levels, row) for row in at_tip if row.timing)
    return sorted(filter(None, rows), key=lambda row: -row.seconds_saved)


def _headroom(history: DeviceHistory, levels: Levels, row: TipLayer) -> Headroom | None:
    evidence, testbed, series = history.evidence, history.testbed, row.series
    if not (choice := history.tip_choice(series)) or not (chosen := choice.program):
        return None
    winner = _winner(history, series, chosen)
    if not (key := next(_faster(history, levels, row, chosen, winner), winner and chosen.key)):
        return None
    best = chosen if key == chosen.key else _renamed(evidence.program(key), chosen, history, series)
    found = Headroom.between((chosen, best), row.scope, row.layer, testbed, evidence)
    positions = [step.position for step in history.line(series) if step.choice.program_key == key]
    commit = history.lineage.mainline[positions[-1]] if positions else None
    was_tried = key in (winner, *evidence.trials[testbed.id, series.layer])
    best_from: BestFrom = "commit" if commit else "tune" if was_tried else "comparison"
    return replace(found, best_from=best_from, best_commit=commit, is_tuned=bool(winner))


def _winner(history: DeviceHistory, series: Series, chosen: Program) -> str | None:
    """Of the last search, if that says anything about this choice."""
    evidence, testbed = history.evidence, history.testbed.id
    if not (tuned := evidence.best.get((testbed, *series))):
        return None
    # Params may generate code, so a search from this very program counts whatever its winner's source is.
    if chosen.key in (tuned.chosen, tuned.program):
        return tuned.program
    is_linked = evidence.chain_on(testbed, series.layer, chosen.key, tuned.program)
    return tuned.program if is_linked and _same_code(chosen, evidence.program(tuned.program)) else None


def _faster(
    history: DeviceHistory, levels: Levels, row: TipLayer, chosen: Program, winner: str | None
) -> Iterator[str]:
    """The programs that the tip could choose and that pairs show to be faster, the fastest first."""
    evidence, seconds = history.evidence, levels.of(row.layer.key)
    limits = row.scope.target.limits(history.testbed.device)
    ahead = (key for key in seconds if seconds[key] < seconds.get(chosen.key, 0))
    for key in [*sorted(ahead, key=seconds.__getitem__), *filter(None, [winner])]:
        program = evidence.program(key)
        if (
            (key == winner or _same_code(chosen, program))
            and not evidence.failure(row.layer.key, key)
            and not problem_with(program, row.layer, limits)
            and _leads(history, row.series, chosen.key, key, is_winner=key == winner)
        ):
            yield key


def _same_code(chosen: Program, rival: Program) -> bool:
    """A time that was taken with another source, runner or library says nothing about today's."""
    if (
        isinstance(chosen, CallProgram)
        and isinstance(rival, CallProgram)
        and chosen.libraries != rival.libraries
    ):
        return False
    return SOURCE not in changed_fields(chosen, rival)


def _leads(history: DeviceHistory, series: Series, chosen: str, rival: str, *, is_winner: bool) -> bool:
    """A rival must gain more than the threshold. The tuner's winner is held to the tuner's own rule."""
    testbed = history.testbed
    chain = history.evidence.chain_on(testbed.id, series.layer, chosen, rival)
    if is_winner and len(chain) == 1:
        # The first release confirmed its winners with too few processes for an interval.
        if chain[0].paired_runs[0].sampling_version == 1 and not chain[0].estimate.interval:
            return chain[0].estimate.ratio < 1
        return bool(lead_of(rival, chain[0], of_calls=testbed.times_calls))
    if not chain:
        return False
    shown = _along(chain)
    limit = 1 + history.thresholds[series].at(chain[0].before_seconds * shown.ratio)
    return shown.ratio * limit < 1 and (shown.high * limit < 1 or [j.verdict for j in chain] == ["improved"])


def _along(chain: Iterable[Judgement]) -> Estimate:
    return reduce(Estimate.times, (link.estimate for link in chain), Estimate(1, 1, 1))


def _renamed(best: Program, chosen: Program, history: DeviceHistory, series: Series) -> Program:
    """With the names that the tip gives its params."""
    if not isinstance(best, TeamProgram) or best.flat().keys() <= chosen.flat().keys():
        return best
    params = best.definition.get("params", {})
    for renames in _renames(history, series):
        params = {renames.get(name, name): value for name, value in params.items()}
    return replace(best, definition=best.definition | {"params": params})


def _renames(history: DeviceHistory, series: Series) -> Iterator[dict[str, str]]:
    """Oldest first."""
    timeline = history.owners[series]
    column = timeline.scope.columns[series.layer]
    replies = (
        each.choices[column].team_program for *_, each in mainline_readings([timeline], history.lineage)
    )
    return starmap(renamed_params, pairwise(reply.flat() for reply in replies if reply))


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


def network_headroom(rows: Iterable[Headroom], at_tip: Iterable[TipLayer] = ()) -> list[NetworkHeadroom]:
    groups: dict[_Network, list[Headroom]] = defaultdict(list)
    for row in rows:
        groups[_network(row)].append(row)
    passes: dict[_Network, float] = defaultdict(float)
    for each in at_tip:
        passes[_network(each)] += each.layer.count * each.timing.seconds if each.timing else 0
    return [
        NetworkHeadroom(
            *key,
            len(group),
            chosen := sum(row.layer.count * row.chosen_seconds for row in group),
            sum(row.layer.count * row.best_seconds for row in group),
            passes.get(key, chosen),
        )
        for key, group in groups.items()
    ]


def _network(row: Headroom | TipLayer) -> _Network:
    return row.device, row.scope.target, row.proxy, network_of(row.layer)
