"""The losses that a layer's own threshold, or `least_loss`, keeps from counting."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tilewatch.analysis.finding import Baseline, Leniency
from tilewatch.analysis.history import DeviceHistory
from tilewatch.programs.choices import Scope, Series
from tilewatch.workloads.layer import Layer


@dataclass(frozen=True)
class LetThrough:
    """A series whose tip is behind its baseline, by one step or by several."""

    device: str
    scope: Scope
    layer: Layer
    baseline: str  # its commit
    time_ratio: float
    lost_seconds: float  # in each use
    by: Leniency
    limit: float  # the layer's threshold as a fraction, or `least_loss` in seconds

    def to_json(self) -> dict[str, Any]:
        return {
            "layer": self.layer.name,
            "target": self.scope.target.name,
            "device": self.device,
            "baseline": self.baseline,
            "time_ratio": self.time_ratio,
            "lost_seconds": self.lost_seconds,
            "by": self.by,
            "limit": self.limit,
        }


def let_through(history: DeviceHistory, baselines: Mapping[Series, Baseline]) -> Iterator[LetThrough]:
    for series, baseline in baselines.items():
        by, ratio, seconds = baseline.let_through_by, baseline.tip_ratio, baseline.seconds
        scope, threshold = history.owners[series].scope, history.thresholds[series]
        watched = scope.timed and series not in history.removed and not history.retired_why(scope.target)
        if by and ratio and seconds and watched:
            limit = threshold.share if by == "threshold" else threshold.least_loss
            layer, lost = scope.shape(series.layer), seconds * (ratio - 1)
            yield LetThrough(history.device, scope, layer, baseline.commit, ratio, lost, by, limit)
