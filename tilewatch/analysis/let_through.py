"""The losses that a layer's own threshold, or `least_loss`, keeps from counting."""

from dataclasses import dataclass
from typing import Any

from tilewatch.analysis.finding import Leniency
from tilewatch.programs.choices import Scope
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
