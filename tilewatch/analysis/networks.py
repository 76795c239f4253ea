"""What a commit does to whole networks, with each layer weighted by its count."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewatch.analysis.conditions import Conditions
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.levels import Levels
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.measurements import Testbed
from tilewatch.programs.choices import Scope, Timeline
from tilewatch.workloads.layer import Layer

UNNAMED_NETWORK = "(no network)"


def network_of(layer: Layer) -> str:
    return layer.network or UNNAMED_NETWORK


def by_network(layers: Iterable[Layer]) -> dict[str, list[Layer]]:
    networks: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        networks[network_of(layer)].append(layer)
    return dict(networks)


@dataclass(frozen=True)
class NetworkEffect:
    """Over the network's layers in the suite that have a time; `wins` and `losses` are seconds a pass."""

    commit: str
    device: str
    scope: Scope
    network: str
    proxy: bool
    before_seconds: float
    wins: float
    losses: float
    timed_layers: int
    layers: int

    @property
    def time_ratio(self) -> float:
        return 1 + (self.losses - self.wins) / self.before_seconds

    def to_json(self) -> dict[str, Any]:
        return {
            "commit": None if self.commit == WORKING_TREE else self.commit,
            "device": self.device,
            "target": self.scope.target.name,
            "network": self.network,
            "proxy": self.proxy,
            "time_ratio": self.time_ratio,
            "before_seconds": self.before_seconds,
            "seconds_won": self.wins,
            "seconds_lost": self.losses,
            "timed_layers": self.timed_layers,
            "layers": self.layers,
        }


class NetworkEffects:
    def __init__(self, history: DeviceHistory, testbeds: Mapping[str, Testbed] | None = None) -> None:
        self._history, self.conditions = history, Conditions(history, testbeds)
        self._timelines = {timeline.scope: timeline for timeline in history.timelines}
        self._levels: dict[str, Levels] = {}

    def levels(self, testbed: str) -> Levels:
        if testbed not in self._levels:
            self._levels[testbed] = Levels(self._history.evidence, self.conditions.testbeds[testbed])
        return self._levels[testbed]

    def of_commit(self, findings: Sequence[Finding]) -> list[NetworkEffect]:
        """Worst first. `findings` are those of one commit; other devices' are passed over."""
        groups: dict[tuple[Scope, str], dict[str, Finding]] = defaultdict(dict)
        # A cumulative finding comes last and replaces its final step: it is what this commit is flagged for.
        for finding in sorted(findings, key=lambda finding: bool(finding.commits)):
            pair = self.conditions.of(finding) if finding.scope in self._timelines else None
            # A ratio is weighed only by times that were taken as its own were.
            if pair and pair.judgement.decided and not pair.stayed_warm:
                groups[finding.scope, pair.judgement.testbed][finding.series.layer] = finding
        effects = [
            self._effect(self._timelines[scope], self.levels(testbed), network, layers, changed)
            for (scope, testbed), changed in groups.items()
            for network, layers in by_network(scope.layers).items()
            if any(layer.key in changed for layer in layers)
        ]
        return sorted(effects, key=lambda effect: -effect.time_ratio)

    def _effect(
        self,
        timeline: Timeline,
        levels: Levels,
        network: str,
        layers: list[Layer],
        changed: dict[str, Finding],
    ) -> NetworkEffect:
        example = next(iter(changed.values()))
        total = wins = losses = 0.0
        timed = 0
        for layer in layers:
            finding = changed.get(layer.key)
            choice = finding.before if finding else timeline.choice(example.commit, layer.key)
            level = levels.of(layer.key).get(choice.identity) if choice else None
            if level is None:
                continue
            timed += 1
            total += layer.count * level
            change = layer.count * level * ((finding.time_ratio or 1) - 1) if finding else 0.0
            wins, losses = wins + max(-change, 0), losses + max(change, 0)
        return NetworkEffect(
            example.commit,
            example.device,
            timeline.scope,
            network,
            example.proxy,
            total,
            wins,
            losses,
            timed,
            len(layers),
        )
