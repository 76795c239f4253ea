"""`tilewatch time`: hand-written choices for one layer, each paired with the rule's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from tilewatch.analysis.conditions import Reading, cache_of, reading_notes
from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.field_wording import field_changes
from tilewatch.analysis.picks import Picked, picks_in, tallied
from tilewatch.analysis.statistics import COMMIT_ALPHA, Estimate, Ruling
from tilewatch.analysis.verdicts import Question
from tilewatch.commands.experiments.asking import Experiment, Written
from tilewatch.model.measurements import Cache, PairedRun
from tilewatch.model.progress import Budget, Progress
from tilewatch.programs.choices import Choice
from tilewatch.tracking.pairing import answer
from tilewatch.tracking.project import Project
from tilewatch.tracking.session import Session, open_session
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.work import Work

OUT_OF_TIME = "not timed: the budget ended"


@dataclass(frozen=True)
class Timed:
    label: str
    choice: Choice
    seconds: float | None = None
    problem: str | None = None  # why it has no time
    # Against the reference: the first choice that runs, which is the rule's unless that does not.
    changes: Sequence[str] = ()
    verdict: Ruling | None = None
    estimate: Estimate | None = None
    reading: Reading | None = None  # of `seconds`
    picked: Sequence[Picked] = ()  # by a call's autotuner, in the processes behind `seconds`

    def to_json(self, layer: Layer) -> dict[str, Any]:
        return {
            "label": self.label,
            "config": self.choice.to_json(),
            "seconds": self.seconds,
            "throughput": layer.throughput(self.seconds) if self.seconds else None,
            "bytes_per_second": Work.of(layer).bytes_per_second(self.seconds),
            "load_seconds": self.reading.setup.load_seconds if self.reading else None,
            "problem": self.problem,
            "changes": list(self.changes),
            "verdict": self.verdict,
            "time_ratio": self.estimate.ratio if self.estimate else None,
            "interval": self.estimate.interval if self.estimate else None,
            "picked": [each._asdict() for each in self.picked],
        }


@dataclass(frozen=True)
class Timings:
    experiment: Experiment
    choices: Sequence[Timed]  # the rule's comes first

    @property
    def reference(self) -> Timed | None:
        return next((timed for timed in self.choices if timed.seconds), None)

    @property
    def complete(self) -> bool:
        """The rule may have no answer for a layer on which only written choices are tried."""
        rule, *written = self.choices
        return all(
            timed.seconds for timed in (written if written and rule.choice.unsupported else self.choices)
        )

    @property
    def _readings(self) -> list[Reading]:
        return [timed.reading._replace(name=timed.label) for timed in self.choices if timed.reading]

    @property
    def cache(self) -> Cache:
        return cache_of(self.experiment.testbed, self._readings)

    @property
    def notes(self) -> list[str]:
        return reading_notes(self.experiment.testbed, self._readings)

    def to_json(self) -> dict[str, Any]:
        return self.experiment.to_json() | {
            "cache": self.cache,
            "notes": self.notes,
            "reference": self.reference.label if self.reference else None,
            "choices": [timed.to_json(self.experiment.layer) for timed in self.choices],
        }


def time_choices(
    project: Project,
    name: str,
    written: Sequence[Written],
    revision: str | None,
    budget: Budget,
    progress: Progress,
) -> Timings:
    with open_session(project, budget, progress, to_disk=False) as session:
        experiment = Experiment(project, name, revision, session.testbed)
        experiment.make_problem()
        [chosen] = experiment.choices([experiment.layer])
        choices = {"rule": chosen}
        for index, each in enumerate(written):
            number = sum(other.option == each.option for other in written[: index + 1])
            choices[f"{each.option} {number}"] = experiment.written(experiment.layer, chosen, each)
        return Timings(experiment, pair_with_first(session, experiment.layer, choices))


def pair_with_first(session: Session, layer: Layer, choices: dict[str, Choice]) -> list[Timed]:
    """Checks and times each choice, and pairs it with the first one that runs."""
    evidence, testbed = Evidence(session.project.threshold), session.testbed.id
    keys = [choice.runnable for choice in choices.values() if choice.runnable]
    session.time_kernels(evidence, [(layer, key) for key in keys])
    working = [key for key in dict.fromkeys(keys) if evidence.raw_seconds(testbed, layer.key, key)]
    alpha = COMMIT_ALPHA / max(len(working) - 1, 1)
    answer(session, evidence, [Question(layer, working[0], key, alpha) for key in working[1:]])

    def paired_runs(key: str) -> list[PairedRun]:
        others = working[1:] if key == working[0] else working[:1]
        return [run for other in others for run in evidence.paired_runs(layer.key, key, other)]

    def seconds(key: str) -> float | None:
        """From the pairs where there are any, since only they met the same noise."""
        paired = [own for run in paired_runs(key) for own, _ in run.pairs]
        return median(paired) if paired else evidence.raw_seconds(testbed, layer.key, key)

    def timed(label: str, choice: Choice) -> Timed:
        key = choice.runnable
        first = next((each.program for each in choices.values() if each.runnable in working[:1]), None)
        changes = field_changes(first, choice.program) if first and choice.program else []
        if not key or key not in working or evidence.failure(layer.key, key):
            return Timed(label, choice, None, why_untimed(evidence, layer, choice) or OUT_OF_TIME, changes)
        if judged := evidence.judgement(layer.key, working[0], key):
            return Timed(label, choice, seconds(key), None, changes, judged.verdict, judged.estimate)
        return Timed(
            label, choice, seconds(key), None, changes, None if key == working[0] else "inconclusive"
        )

    def with_reading(each: Timed) -> Timed:
        if not each.seconds:
            return each
        key = each.choice.identity
        reading = Reading.of(evidence, session.testbed, layer, key, each.seconds)
        picked = tallied(picks_in(paired_runs(key), key) or [reading.setup.picks])
        return replace(each, reading=reading, picked=picked)

    return [with_reading(timed(label, choice)) for label, choice in choices.items()]


def why_untimed(evidence: Evidence, layer: Layer, choice: Choice) -> str | None:
    if not choice.runnable:
        return f"illegal: {choice.problem}" if choice.problem else f"unsupported: {choice.unsupported}"
    if fault := evidence.failure(layer.key, choice.runnable):
        return f"{'beyond the device' if fault.beyond_device else 'broken'}: {fault.reason}"
    return None
