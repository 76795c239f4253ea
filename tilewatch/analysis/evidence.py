"""One device's measurements, indexed by kernel."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from tilewatch.analysis.statistics import Judgement, judge
from tilewatch.measurement import Best, Cause, Fault, Round, Timing, Trial

Measurement = Timing | Fault | Round | Cause | Trial | Best


class Evidence:
    """Add measurements oldest first. Layers and configs are given by their keys."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.timings: dict[str, dict[str, list[Timing]]] = defaultdict(dict)  # by layer, then config
        self.trials: dict[tuple[str, str], dict[str, Trial]] = defaultdict(
            dict
        )  # by rig and layer, then config
        self.best: dict[tuple[str, str, str], Best] = {}  # by rig, target and layer
        self._rounds: dict[str, dict[tuple[str, str], list[Round]]] = defaultdict(dict)
        self._faults: dict[tuple[str, str], Fault] = {}
        self._causes: dict[tuple[str, str, str], Cause] = {}
        self._judgements: dict[tuple[str, str, str], Judgement | None] = {}

    def add(self, item: Measurement) -> None:
        match item:
            case Timing():
                self.timings[item.layer].setdefault(item.config, []).append(item)
                self._faults.pop((item.layer, item.config), None)
            case Round():
                self._rounds[item.layer].setdefault(_unordered(item.before, item.after), []).append(item)
                for first, second in ((item.before, item.after), (item.after, item.before)):
                    self._faults.pop((item.layer, first), None)
                    self._judgements.pop((item.layer, first, second), None)
            case Fault():
                self._faults[item.layer, item.config] = item
            case Cause():
                self._causes[item.layer, item.before, item.after] = item
            case Trial():
                self.trials[item.rig, item.layer][item.config] = item
            case Best():
                self.best[item.rig, item.target, item.layer] = item

    def fault(self, layer: str, config: str) -> Fault | None:
        """What went wrong when this kernel last ran, if anything did."""
        return self._faults.get((layer, config))

    def cause(self, layer: str, before: str, after: str) -> Cause | None:
        return self._causes.get((layer, before, after))

    def timings_on(self, rig: str, layer: str, config: str) -> list[Timing]:
        return [timing for timing in self.timings[layer].get(config, ()) if timing.rig == rig]

    def raw_seconds(self, rig: str, layer: str, config: str) -> float | None:
        timings = self.timings_on(rig, layer, config)
        return median(timing.seconds for timing in timings) if timings else None

    def rounds(self, layer: str, before: str, after: str) -> list[Round]:
        """Every round of the two configs, whichever way round it was taken."""
        rounds = self._rounds[layer].get(_unordered(before, after), ())
        return [taken if taken.before == before else taken.swapped() for taken in rounds]

    def judgement(self, layer: str, before: str, after: str) -> Judgement | None:
        """From the newest rig that reached a verdict, or else from the newest that took pairs."""
        key = (layer, before, after)
        if key not in self._judgements:
            rounds = self.rounds(*key)
            judgements = [
                judge([taken for taken in rounds if taken.rig == rig], self.threshold)
                for rig in dict.fromkeys(taken.rig for taken in reversed(rounds))
            ]
            self._judgements[key] = min(judgements, key=lambda j: j.verdict == "inconclusive", default=None)
        return self._judgements[key]

    def judgements_on(self, rig: str, layer: str) -> Iterator[Judgement]:
        """One for every two configs of the layer that were paired on this rig."""
        for stored in self._rounds[layer].values():
            before, after = stored[0].before, stored[0].after
            known = self.judgement(layer, before, after)
            if known and known.rig == rig:
                yield known
            elif rounds := [taken for taken in self.rounds(layer, before, after) if taken.rig == rig]:
                yield judge(rounds, self.threshold)


def _unordered(first: str, second: str) -> tuple[str, str]:
    return (first, second) if first <= second else (second, first)
