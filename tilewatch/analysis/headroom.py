"""How much speed the tip's choices leave unused, against the best configs that the tuner found."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from tilewatch.analysis.ledger import Ledger
from tilewatch.analysis.levels import Levels
from tilewatch.analysis.networks import network_of
from tilewatch.choice import Scope, Series
from tilewatch.config import config_from_key
from tilewatch.layer import Layer
from tilewatch.target import Target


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
            "chosen": config_from_key(self.chosen).to_json(),
            "best": config_from_key(self.best).to_json(),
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


def headroom_of(ledger: Ledger, levels: Levels) -> list[Headroom]:
    """Largest saving first."""
    rows = []
    for track in ledger.current_tracks:
        target = track.scope.target
        for layer in track.scope.layers:
            series = Series(target.key, layer.key)
            tuned = ledger.evidence.best.get((levels.rig, *series))
            if not tuned or ledger.owners[series] is not track or not (choice := ledger.tip_choice(series)):
                continue
            seconds = levels.of(layer.key)
            if choice.identity in seconds and tuned.config in seconds:
                configs = (choice.identity, min(choice.identity, tuned.config, key=seconds.__getitem__))
                proxy = target.is_proxy_on(ledger.rig.device)
                rows.append(
                    Headroom(
                        ledger.device,
                        track.scope,
                        proxy,
                        layer,
                        *configs,
                        seconds[configs[0]],
                        seconds[configs[1]],
                    )
                )
    return sorted(rows, key=lambda row: -row.seconds_saved)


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
