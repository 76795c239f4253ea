"""Searches on a device, and lets pairs decide whether a winner beats the chosen program."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.headroom import lead_of
from tilewatch.analysis.statistics import COMMIT_ALPHA
from tilewatch.analysis.verdicts import Question
from tilewatch.commands.tuning import search
from tilewatch.commands.tuning.candidates import Candidates, Configs, TeamPrograms, built_in_choices
from tilewatch.commands.tuning.turns import Attempt, CrewCards
from tilewatch.crew.crew import Shift
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import Best, Trial
from tilewatch.programs import ConfigProgram
from tilewatch.programs.choices import Scope
from tilewatch.tracking.pairing import answer
from tilewatch.tracking.session import Session, rounded
from tilewatch.tracking.variations import Variations
from tilewatch.workloads.layer import Layer

# What is held back from the search for the final pairs: an estimate of their cost, within a share.
_PAIRING_SECONDS, _PAIRING_SECONDS_PER_LAYER, _PAIRING_USES = 4.0, 1.0, 150
_MOST_FOR_PAIRING = 0.4


@dataclass(frozen=True)
class Subject:
    """A series to tune, with the key of the program that the heuristics chose."""

    scope: Scope
    layer: Layer
    chosen: str


@dataclass(frozen=True)
class Winner:
    best: str
    trials: int
    caveat: str  # why `best` may understate the headroom


class Tuner:
    def __init__(self, session: Session, evidence: Evidence, subjects: Sequence[Subject]) -> None:
        """The subjects' chosen programs have been timed on that device."""
        self._session, self._evidence = session, evidence
        self._testbed = session.testbed.id
        self._candidates: dict[Subject, Candidates] = {}
        self.refused: dict[Subject, str] = {}  # why there is nothing to search
        configs = self._configs([s for s in subjects if isinstance(session.program(s.chosen), ConfigProgram)])

        def begin(subject: Subject) -> None:
            try:
                self._candidates[subject] = configs.get(subject) or self._team_programs(subject)
            except IllegalProgram as refusal:
                self.refused[subject] = str(refusal)

        # Asking for a team's first candidates may compile them all, so each card takes a share.
        session.project.crew.on_cards([Shift(partial(begin, subject)) for subject in subjects])
        self._subjects = [subject for subject in subjects if subject in self._candidates]

    def _configs(self, subjects: Sequence[Subject]) -> dict[Subject, Configs]:
        """They are the same for every target with the same limits, unlike a team's programs."""
        layers = [subject.layer for subject in subjects]
        rule_keys = built_in_choices(layers, self._session.testbed.device) if layers else {}
        shared: dict[tuple[str, DeviceInfo], Configs] = {}
        configs = {}
        for subject in subjects:
            layer, device = subject.layer, self._device_for(subject)
            configs[subject] = shared.setdefault(
                (layer.key, device), Configs(layer, device, rule_keys[layer.key])
            )
        return configs

    def _team_programs(self, subject: Subject) -> TeamPrograms:
        session, layer, device = self._session, subject.layer, self._device_for(subject)
        if session.budget.spent:
            raise IllegalProgram("the budget ended before its search")
        project, trials = session.project, self._evidence.trials[self._testbed, layer.key]
        variations = Variations(project, WORKING_TREE, subject.scope.target, session.testbed.device, layer)
        earlier = [session.program(key) for key in (*self._earlier_bests(layer), *trials)]
        chosen = session.program(subject.chosen)
        return TeamPrograms(layer, device, chosen, project.settings.tune, variations, earlier)

    def _earlier_bests(self, layer: Layer) -> list[str]:
        """After a change of driver or kernels, what won before is the best guess."""
        return [best.program for best in self._evidence.best.values() if best.layer == layer.key]

    def explore(self) -> bool:
        """Targets with the same limits share one search. Returns whether all ended before their time did."""
        groups: dict[DeviceInfo, list[Subject]] = defaultdict(list)
        for subject in self._subjects:
            groups[self._device_for(subject)].append(subject)
        if not groups or self._session.budget.spent:
            return not groups
        end, waiting, converged = self._end_of_search(), len(self._subjects), True
        for device, subjects in groups.items():
            now = time.monotonic()
            deadline = end and now + (end - now) * len(subjects) / waiting
            self._search_on(device, self._tasks(subjects), deadline)
            converged &= deadline is None or time.monotonic() < deadline
            waiting -= len(subjects)
        return converged

    def _end_of_search(self) -> float | None:
        budget = self._session.budget
        end, earliest = budget.deadline(), budget.deadline(1 - _MOST_FOR_PAIRING)
        uses = sum(
            self._evidence.raw_seconds(self._testbed, s.layer.key, s.chosen) or 0 for s in self._subjects
        )
        pairing = _PAIRING_SECONDS + _PAIRING_SECONDS_PER_LAYER * len(self._subjects) + _PAIRING_USES * uses
        return end and earliest and max(earliest, end - pairing)

    def _tasks(self, subjects: Sequence[Subject]) -> list[search.Task]:
        """One for the subjects that share their candidates."""
        groups: dict[Candidates, list[Subject]] = defaultdict(list)
        for subject in subjects:
            groups[self._candidates[subject]].append(subject)
        tasks = []
        for candidates, sharing in groups.items():
            layer = sharing[0].layer
            rule_keys, chosen = candidates.seeds, [subject.chosen for subject in sharing]
            # The device's own rule leads, so that even a short search is measured against it.
            seeds = dict.fromkeys([*rule_keys[:1], *chosen, *self._earlier_bests(layer), *rule_keys])
            known = [
                Attempt(candidates.legal(trial.program), trial.seconds, trial.reason)
                for trial in self._trials(sharing[0])
            ]
            legal = [program for seed in seeds if (program := candidates.legal(seed))]
            tasks.append(search.Task(layer, legal, known, candidates.space))
        return tasks

    def _search_on(self, device: DeviceInfo, tasks: Sequence[search.Task], deadline: float | None) -> None:
        progress, started, shown = self._session.progress, time.monotonic(), 0

        def keep(layer: Layer, attempt: Attempt) -> None:
            nonlocal shown
            seconds = attempt.seconds and rounded(attempt.seconds)
            stored = Trial(self._testbed, time.time(), layer.key, attempt.program.key, seconds, attempt.fault)
            self._session.record(self._evidence, layer, stored)
            elapsed = int(time.monotonic() - started)
            progress.advance(elapsed - shown)
            shown = elapsed

        progress.stage("Searching, in seconds at most", max(0, round((deadline or started) - started)))
        search.search(CrewCards(self._session.project.crew, device), tasks, keep, deadline)

    def confirm(self) -> None:
        """The lowest of many noisy times flatters a program, so only new pairs speak for it."""
        questions = [
            Question(subject.layer, subject.chosen, rival, COMMIT_ALPHA)
            for subject in self._subjects
            for rival in self._rivals(subject)
        ]
        distinct = {question.key: question for question in questions}.values()
        unpaired_first = sorted(distinct, key=lambda q: len(self._evidence.paired_runs(*q.key)))
        answer(self._session, self._evidence, unpaired_first)

    def conclude(self, subject: Subject) -> Winner:
        """Puts the best program on record, unless the budget ended before anything was learnt."""
        layer, evidence = subject.layer.key, self._evidence
        paired = {
            (j.paired_runs[0].before, j.paired_runs[0].after): j
            for j in evidence.judgements_on(self._testbed, layer)
        }
        ratios, unclear = {subject.chosen: 1.0}, False
        for rival in self._rivals(subject):
            judgement = paired.get((subject.chosen, rival)) or paired.get((rival, subject.chosen))
            if judgement and (lead := lead_of(rival, judgement, of_calls=self._session.testbed.times_calls)):
                ratios[rival] = lead
            elif not judgement or not judgement.estimate.interval:
                unclear = True
        best, trials = min(ratios, key=ratios.__getitem__), len(self._trials(subject))
        if best == subject.chosen and trials < 2:
            return Winner(best, trials, "the budget ended before its search")
        if best == subject.chosen and unclear:
            return Winner(best, trials, "the budget ended before the winner was paired")
        found = Best(self._testbed, time.time(), layer, subject.scope.target.key, best, chosen=subject.chosen)
        self._session.record(evidence, subject.layer, found)
        return Winner(best, trials, "")

    def _rivals(self, subject: Subject) -> list[str]:
        """The search's leader, or else the device's own rule; and the best on record, to defend it."""
        key = subject.layer.key
        ran = sorted((trial.seconds, trial.program) for trial in self._trials(subject) if trial.seconds)
        recorded = self._evidence.best.get((self._testbed, subject.scope.target.key, key))
        candidates = self._candidates[subject]
        rule = [program for program in candidates.seeds[:1] if candidates.legal(program)]
        programs = [*([program for _, program in ran[:1]] or rule), *([recorded.program] if recorded else [])]
        return [
            program
            for program in dict.fromkeys(programs)
            if program != subject.chosen
            and candidates.legal(program)
            and not self._evidence.failure(key, program)
        ]

    def _trials(self, subject: Subject) -> list[Trial]:
        trials = self._evidence.trials[self._testbed, subject.layer.key].values()
        return [trial for trial in trials if self._candidates[subject].legal(trial.program)]

    def _device_for(self, subject: Subject) -> DeviceInfo:
        """The measuring device, cut down to the target's limits."""
        return subject.scope.target.view_of(self._session.testbed.device)
