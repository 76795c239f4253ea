"""One time for each distinct kernel, so that a trend that returns to a program ends where it began."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from statistics import median

import numpy as np
from numpy.typing import NDArray

from tilewatch.analysis.changes import Step
from tilewatch.analysis.evidence import Evidence
from tilewatch.model.measurements import Setup, Testbed
from tilewatch.programs.choices import Scope
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.work import Work

# Raw times only place a group of paired kernels on the scale; within it, the pairs decide.
_RAW_WEIGHT = 1e-6


class Levels:
    """Fits each layer once, on first use."""

    def __init__(self, evidence: Evidence, testbed: Testbed) -> None:
        self.testbed, self._cold = testbed.id, testbed.cache == "cold"
        self.evidence = evidence
        self._fitted: dict[str, dict[str, float]] = {}

    def of(self, layer: str) -> dict[str, float]:
        """Seconds by program, for the programs of a layer that were measured on this testbed."""
        if layer not in self._fitted:
            self._fitted[layer] = self._fit(layer)
        return self._fitted[layer]

    def around(self, layer: str, program: str) -> dict[str, float]:
        """Scaled so that this program sits on its newest time. The others keep their ratios to it."""
        fitted, timing = self.of(layer), self.evidence.newest_timing(self.testbed, layer, program)
        if not timing or program not in fitted:
            return fitted
        return {key: timing.seconds * (level / fitted[program]) for key, level in fitted.items()}

    def _stayed_warm(self, layer: str, program: str) -> bool:
        """Its times, and both sides of its pairs, are then not on this testbed's scale."""
        return self._cold and self.evidence.setups.get((self.testbed, layer, program), Setup()).stays_warm

    def _fit(self, layer: str) -> dict[str, float]:
        """Least squares on log times."""
        raw: dict[str, list[float]] = defaultdict(list)
        for program, timings in self.evidence.timings[layer].items():
            for timing in timings:
                if timing.testbed == self.testbed and not self._stayed_warm(layer, program):
                    raw[program].append(timing.seconds)
        links = []
        for judgement in self.evidence.judgements_on(self.testbed, layer):
            before, after = judgement.paired_runs[0].before, judgement.paired_runs[0].after
            if self._stayed_warm(layer, before) or self._stayed_warm(layer, after):
                continue
            links.append((before, after, log(judgement.estimate.ratio)))
            raw.setdefault(before, [judgement.before_seconds])
            raw.setdefault(after, [judgement.before_seconds * judgement.estimate.ratio])
        if not links:
            return {program: median(seconds) for program, seconds in raw.items()}
        index = {program: position for position, program in enumerate(raw)}
        normal = _RAW_WEIGHT * np.eye(len(raw))
        target = _RAW_WEIGHT * np.log([median(seconds) for seconds in raw.values()])
        for before, after, step in links:
            old, new = index[before], index[after]
            for this, other, sign in ((new, old, 1), (old, new, -1)):
                normal[this, this] += 1
                normal[this, other] -= 1
                target[this] += sign * step
        return dict(zip(raw, np.exp(np.linalg.solve(normal, target)).tolist(), strict=True))


@dataclass(frozen=True)
class Trend:
    """One scope on one testbed. Trends of different testbeds are never joined into one line."""

    scope: Scope
    testbed: str
    positions: range  # mainline indices, one for each row
    seconds: NDArray[np.float64]  # a column for each of the scope's shapes; NaN where there is no time

    def throughput(self, layer: Layer) -> NDArray[np.float64]:
        """On the scale that the layer leads with."""
        return Work.of(layer).leading.amount / self.seconds[:, self.scope.columns[layer.key]] / 1e9

    def network_throughput(self, layers: Sequence[Layer], *, in_bytes: bool) -> NDArray[np.float64]:
        """Over one pass. Layers that never had a time are left out."""
        seconds = self.seconds[:, [self.scope.columns[layer.key] for layer in layers]]
        known = ~np.isnan(seconds).all(axis=0)
        if not known.any():
            return np.full(len(self.positions), np.nan)
        counts = np.array([layer.count for layer in layers], dtype=float)[known]
        amount = (
            Work.of_pass(layers[at] for at in np.flatnonzero(known).tolist()).scale(in_bytes=in_bytes).amount
        )
        throughput: NDArray[np.float64] = amount / (seconds[:, known] @ counts) / 1e9
        return throughput


def trend_of(
    scope: Scope, steps: Sequence[Sequence[Step]], answered: Sequence[bool], levels: Levels, positions: range
) -> Trend:
    """`steps` has an entry for each shape; `answered` says for each position whether the heuristics ran.

    Each line ends on the newest time of its last kernel, which is the time that a report gives.
    """
    seconds = np.full((len(positions), len(scope.shapes)), np.nan)
    for column, (layer, layer_steps) in enumerate(zip(scope.shapes, steps, strict=True)):
        programs = ["", *(step.choice.runnable or "" for step in layer_steps)]
        starts = [step.position for step in layer_steps]
        held = np.searchsorted(starts, np.arange(positions.start, positions.stop), "right")
        last = programs[held[-1]]
        by_program = levels.around(layer.key, last)
        seconds[:, column] = np.array([by_program.get(program, np.nan) for program in programs])[held]
        if (fault := levels.evidence.nightly_failure(layer.key, last)) and fault.testbed == levels.testbed:
            seconds[-1, column] = np.nan
    seconds[~np.array(answered, dtype=bool)] = np.nan
    return Trend(scope, levels.testbed, positions, seconds)
