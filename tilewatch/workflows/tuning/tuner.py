"""Searches on a station, and lets pairs decide whether a winner beats the chosen config."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.questions import Question
from tilewatch.analysis.statistics import COMMIT_ALPHA
from tilewatch.choice import Scope
from tilewatch.config import config_from_key
from tilewatch.device.precompile import CompilePool
from tilewatch.device.worker import Worker
from tilewatch.errors import IllegalConfig
from tilewatch.hardware import DeviceInfo
from tilewatch.kernels.legality import check_config, check_device
from tilewatch.layer import Layer
from tilewatch.measurement import Best, Trial
from tilewatch.workflows.pairing import answer
from tilewatch.workflows.station import Station, rounded
from tilewatch.workflows.tuning import search
from tilewatch.workflows.tuning.seeds import built_in_choices

# What is held back from the search for the final pairs: an estimate of their cost, within a share.
_PAIRING_SECONDS, _PAIRING_SECONDS_PER_LAYER, _PAIRING_USES = 4.0, 1.0, 150
_MOST_FOR_PAIRING = 0.4


@dataclass(frozen=True)
class Subject:
    """A series to tune, with the key of the config that the heuristics chose."""

    scope: Scope
    layer: Layer
    chosen: str


@dataclass(frozen=True)
class Outcome:
    best: str
    trials: int
    caveat: str  # why `best` may understate the headroom


class Tuner:
    def __init__(self, station: Station, evidence: Evidence, subjects: Sequence[Subject]) -> None:
        """The subjects' chosen configs have been timed on the station."""
        self._station, self._evidence, self._subjects = station, evidence, subjects
        self._rig = station.rig.id
        self._rules = built_in_choices([subject.layer for subject in subjects], station.rig.device)

    def explore(self) -> bool:
        """Targets with the same limits share one search. Returns whether all ended before their time did."""
        groups: dict[DeviceInfo, list[Subject]] = defaultdict(list)
        for subject in self._subjects:
            groups[self._device_for(subject)].append(subject)
        if not groups or self._station.budget.spent:
            return not groups
        self._station.worker.restart()  # its buffers would only take memory from the search's own worker
        end, waiting, converged = self._end_of_search(), len(self._subjects), True
        for device, subjects in groups.items():
            now = time.monotonic()
            deadline = end and now + (end - now) * len(subjects) / waiting
            self._search_on(device, self._tasks(subjects), deadline)
            converged &= deadline is None or time.monotonic() < deadline
            waiting -= len(subjects)
        return converged

    def _end_of_search(self) -> float | None:
        budget = self._station.budget
        end, earliest = budget.deadline(), budget.deadline(1 - _MOST_FOR_PAIRING)
        uses = sum(self._evidence.raw_seconds(self._rig, s.layer.key, s.chosen) or 0 for s in self._subjects)
        pairing = _PAIRING_SECONDS + _PAIRING_SECONDS_PER_LAYER * len(self._subjects) + _PAIRING_USES * uses
        return end and earliest and max(earliest, end - pairing)

    def _tasks(self, subjects: Sequence[Subject]) -> list[search.Task]:
        by_layer: dict[str, list[Subject]] = defaultdict(list)
        for subject in subjects:
            by_layer[subject.layer.key].append(subject)
        tasks = []
        for key, sharing in by_layer.items():
            # After a change of driver or kernels, what won before is the best guess.
            earlier = [best.config for best in self._evidence.best.values() if best.layer == key]
            # The device's own rule leads, so that even a short search is measured against it.
            rules = self._rules[key]
            seeds = dict.fromkeys([*rules[:1], *(subject.chosen for subject in sharing), *earlier, *rules])
            tasks.append(
                search.Task(
                    sharing[0].layer,
                    [config_from_key(seed) for seed in seeds if self._is_legal(sharing[0], seed)],
                    [
                        search.Trial(config_from_key(trial.config), trial.seconds, trial.reason)
                        for trial in self._trials(sharing[0])
                    ],
                )
            )
        return tasks

    def _search_on(self, device: DeviceInfo, tasks: Sequence[search.Task], deadline: float | None) -> None:
        progress, started, shown = self._station.progress, time.monotonic(), 0

        def keep(layer: Layer, trial: search.Trial) -> None:
            nonlocal shown
            seconds = trial.seconds and rounded(trial.seconds)
            stored = Trial(self._rig, time.time(), layer.key, trial.config.key, seconds, trial.fault)
            self._station.record(self._evidence, stored)
            elapsed = int(time.monotonic() - started)
            progress.advance(elapsed - shown)
            shown = elapsed

        progress.stage("Searching, in seconds at most", max(0, round((deadline or started) - started)))
        with Worker(device) as worker, CompilePool(device) as pool:
            search.search(worker, pool, tasks, keep, deadline)

    def confirm(self) -> None:
        """The lowest of many noisy times flatters a config, so only new pairs speak for it."""
        questions = [
            Question(subject.layer, subject.chosen, rival, COMMIT_ALPHA, 0, set())
            for subject in self._subjects
            for rival in self._rivals(subject)
        ]
        distinct = {question.key: question for question in questions}.values()
        unpaired_first = sorted(distinct, key=lambda q: len(self._evidence.rounds(*q.key)))
        answer(self._station, self._evidence, unpaired_first)

    def conclude(self, subject: Subject) -> Outcome:
        """Puts the best config on record, unless the budget ended before anything was learnt."""
        layer, evidence = subject.layer.key, self._evidence
        paired = {
            (j.rounds[0].before, j.rounds[0].after): j for j in evidence.judgements_on(self._rig, layer)
        }
        ratios, unclear = {subject.chosen: 1.0}, False
        for rival in self._rivals(subject):
            forwards, backwards = paired.get((subject.chosen, rival)), paired.get((rival, subject.chosen))
            if forwards and forwards.estimate.high < 1:
                ratios[rival] = forwards.estimate.ratio
            elif backwards and backwards.estimate.low > 1:
                ratios[rival] = 1 / backwards.estimate.ratio
            elif not (judgement := forwards or backwards) or not judgement.estimate.interval:
                unclear = True
        best, trials = min(ratios, key=ratios.__getitem__), len(self._trials(subject))
        if best == subject.chosen and trials < 2:
            return Outcome(best, trials, "the budget ended before its search")
        if best == subject.chosen and unclear:
            return Outcome(best, trials, "the budget ended before the winner was paired")
        self._station.record(evidence, Best(self._rig, time.time(), layer, subject.scope.target.key, best))
        return Outcome(best, trials, "")

    def _rivals(self, subject: Subject) -> list[str]:
        """The search's leader, or else the device's own rule; and the best on record, to defend it."""
        key = subject.layer.key
        ran = sorted((trial.seconds, trial.config) for trial in self._trials(subject) if trial.seconds)
        recorded = self._evidence.best.get((self._rig, subject.scope.target.key, key))
        rule = [config for config in self._rules[key][:1] if self._is_legal(subject, config)]
        configs = [*([config for _, config in ran[:1]] or rule), *([recorded.config] if recorded else [])]
        return [
            config
            for config in dict.fromkeys(configs)
            if config != subject.chosen and not self._evidence.fault(key, config)
        ]

    def _trials(self, subject: Subject) -> list[Trial]:
        trials = self._evidence.trials[self._rig, subject.layer.key].values()
        return [trial for trial in trials if self._is_legal(subject, trial.config)]

    def _is_legal(self, subject: Subject, config: str) -> bool:
        device = self._device_for(subject)
        try:
            check_config(subject.layer, config_from_key(config), device.limits)
            check_device(subject.layer, config_from_key(config), device)
        except IllegalConfig:
            return False
        return True

    def _device_for(self, subject: Subject) -> DeviceInfo:
        """The measuring device, cut down to the target's limits."""
        device = self._station.rig.device
        limits = asdict(subject.scope.target.limits(device))
        return replace(device, **{name: min(v, getattr(device, name)) for name, v in limits.items() if v})
