"""The result of a sweep: its points, what counts as a cliff, and all that as JSON, CSV and sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from tilewatch.analysis.field_wording import choice_change, field_changes, field_value
from tilewatch.analysis.statistics import Estimate
from tilewatch.analysis.wording import duration, figure, speed, time_change
from tilewatch.commands.experiments.asking import Experiment
from tilewatch.commands.experiments.timing import Timed
from tilewatch.model.measurements import Cache
from tilewatch.model.text import csv_text
from tilewatch.programs.choices import Choice
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.work import Work

_CSV_COLUMNS = (
    "value",
    "shape",
    "seconds",
    "throughput",
    "rule",
    "change",
    "cliff",
    "problem",
    "bytes_per_second",
)


def difference(before: Choice, after: Choice) -> str:
    """Between the choices for two sizes. A team's grid and source follow the size, so they do not count."""
    if before.team_program and after.team_program:
        old, new = before.team_program.flat(), after.team_program.flat()
        params = [name for name in old | new if field_value(old.get(name)) != field_value(new.get(name))]
        rule = [f"rule {before.rule} → {after.rule}"] if before.rule != after.rule else []
        return "; ".join([*field_changes(before.team_program, after.team_program, params), *rule])
    return choice_change(before, after) if before.program_key or after.program_key else ""


@dataclass(frozen=True)
class Point:
    value: int
    layer: Layer
    choice: Choice
    change: str  # from the choice for the point before
    seconds: float | None
    problem: str | None

    @property
    def throughput(self) -> float | None:
        return self.layer.throughput(self.seconds) if self.seconds else None

    def speed(self, *, in_bytes: bool) -> float | None:
        return Work.of(self.layer).scale(in_bytes=in_bytes).speed(self.seconds) if self.seconds else None


class Side(NamedTuple):
    value: int
    layer: Layer
    seconds: float


@dataclass(frozen=True)
class Jump:
    """Two sizes, of which `slow` takes longer than the time of `fast` accounts for."""

    fast: Side
    slow: Side

    @classmethod
    def between(cls, first: Side, second: Side) -> "Jump":
        return max(cls(first, second), cls(second, first), key=lambda step: step.excess)

    @property
    def allowance(self) -> float:
        """More work may take longer in proportion. Less need not be quicker: a launch has a fixed cost."""
        slow, fast = self.slow.layer, self.fast.layer
        return max(1, slow.arrays.bytes / fast.arrays.bytes, slow.operations / (fast.operations or inf))

    @property
    def excess(self) -> float:
        return self.slow.seconds / (self.fast.seconds * self.allowance)


@dataclass(frozen=True)
class Cliff:
    step: Jump
    excess: Estimate
    change: str  # from the fast side's choice to the slow side's
    borrowed: Timed | None  # the fast side's choice on the slow side's layer, paired with that layer's own

    def lines(self, axis: str, *, in_bytes: bool) -> list[str]:
        fast, slow = self.step.fast, self.step.slow
        old, new = (Work.of(side.layer).scale(in_bytes=in_bytes) for side in (fast, slow))
        speeds = f"{figure(old.speed(fast.seconds))} → {speed(new, slow.seconds)}, "
        lines = [
            f"From {axis}={fast.value} to {slow.value}: {speeds if Work.of(slow.layer).scales else ''}"
            f"{duration(fast.seconds)} → {duration(slow.seconds)}. "
            f"In pairs, and allowing for the work, the time is {time_change(self.excess.ratio)}.",
            f"  The choice changes: {self.change}" if self.change else "  The choice is the same.",
        ]
        if (other := self.borrowed) and other.estimate:
            doubt = " (inconclusive)" if other.verdict == "inconclusive" else ""
            change = time_change(other.estimate.ratio)
            lines.append(f"  With the choice for {fast.value}, the time at {slow.value} is {change}{doubt}.")
        elif other and other.problem:
            lines.append(f"  At {slow.value}, the choice for {fast.value} is {other.problem}")
        return lines

    def to_json(self) -> dict[str, Any]:
        fast, slow = self.step.fast, self.step.slow
        return {
            "fast": fast.value,
            "slow": slow.value,
            "fast_seconds": fast.seconds,
            "slow_seconds": slow.seconds,
            "excess": self.excess.ratio,
            "interval": self.excess.interval,
            "change": self.change,
            "with_fast_choice": self.borrowed.to_json(slow.layer) if self.borrowed else None,
        }


@dataclass(frozen=True)
class Curve:
    experiment: Experiment
    axis: str
    points: Sequence[Point]  # every value that the heuristics were asked about
    cliffs: Sequence[Cliff]
    notes: Sequence[str]
    complete: bool
    cache: Cache

    @property
    def layer(self) -> Layer:
        """Stands for them all. The op has not been run for the experiment's own."""
        return self.points[0].layer if self.points else self.experiment.layer

    @property
    def counts_operations(self) -> bool:
        return all(layer.operations for layer in (self.layer, *(point.layer for point in self.points)))

    @property
    def limited_by_memory(self) -> bool:
        """A curve has one scale, so it leads with bytes only if every size does, or one has no other."""
        every_size = all(Work.of(point.layer).limited_by_memory for point in self.points)
        return bool(self.layer.moved_bytes) and (every_size or not self.counts_operations)

    @property
    def scales_in_bytes(self) -> list[bool]:
        """For each scale that it has, the leading one first."""
        leads = self.limited_by_memory
        known = {True: self.layer.moved_bytes, False: self.counts_operations}
        return [in_bytes for in_bytes in (leads, not leads) if known[in_bytes]]

    def unit(self, *, in_bytes: bool) -> str:
        return Work.of(self.layer).scale(in_bytes=in_bytes).unit

    def _rows(self) -> list[dict[str, Any]]:
        slow = {cliff.step.slow.value for cliff in self.cliffs}
        return [
            {
                "value": point.value,
                "shape": point.layer.shape,
                "seconds": point.seconds,
                "throughput": point.throughput,
                "bytes_per_second": Work.of(point.layer).bytes_per_second(point.seconds),
                "rule": point.choice.rule,
                "change": point.change,
                "cliff": point.value in slow,
                "problem": point.problem,
                "config": point.choice.to_json(),
            }
            for point in self.points
        ]

    def to_json(self) -> dict[str, Any]:
        return self.experiment.to_json() | {
            "axis": self.axis,
            "unit": self.layer.throughput_unit,
            "limited_by_memory": self.limited_by_memory,
            "cache": self.cache,
            "points": self._rows(),
            "cliffs": [cliff.to_json() for cliff in self.cliffs],
            "notes": list(self.notes),
        }

    def to_csv(self) -> str:
        header = (self.axis, *_CSV_COLUMNS[1:])
        return csv_text([header, *([row[column] for column in _CSV_COLUMNS] for row in self._rows())])
