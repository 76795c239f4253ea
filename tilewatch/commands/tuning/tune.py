"""`tilewatch tune`: how far the working tree's choices are from the best programs that a search finds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tilewatch.analysis.conditions import Reading, reading_notes
from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.headroom import Headroom, network_headroom
from tilewatch.commands.nightly.recording import record_head
from tilewatch.commands.tuning.tuner import Subject, Tuner, Winner
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import TilewatchError
from tilewatch.model.measurements import Testbed
from tilewatch.model.progress import Budget, Progress
from tilewatch.programs.choices import Choice, Scope, variants_in
from tilewatch.tracking.choice_reader import ChoiceReader
from tilewatch.tracking.history_reader import told_apart
from tilewatch.tracking.project import Project
from tilewatch.tracking.session import Session, open_session
from tilewatch.workloads.layer import Layer

_SET_AT_THE_LAUNCH = (
    "Params were set at the launch. A grid that is computed before it does not follow them, and may hide "
    "headroom. To confirm a gain, write its params into the code and run `tilewatch compare HEAD`."
)


@dataclass(frozen=True)
class TunedLayer:
    headroom: Headroom
    outcome: Winner

    def to_json(self) -> dict[str, Any]:
        return self.headroom.to_json() | {
            "trials": self.outcome.trials,
            "caveat": self.outcome.caveat or None,
        }


@dataclass(frozen=True)
class Untuned:
    scope: Scope
    layer: Layer
    reason: str

    def to_json(self) -> dict[str, Any]:
        return {"layer": self.layer.name, "target": self.scope.target.name, "reason": self.reason}


@dataclass(frozen=True)
class Tuning:
    layers: list[TunedLayer]  # largest saving first
    untuned: list[Untuned]
    cut_short: bool  # by the budget
    testbed: Testbed
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "layers": [row.to_json() for row in self.layers],
            "networks": [row.to_json() for row in network_headroom(row.headroom for row in self.layers)],
            "untuned": [row.to_json() for row in self.untuned],
            "cut_short": self.cut_short,
            "cache": self.testbed.cache,
            "notes": self.notes,
        }


def tune(project: Project, budget: Budget, progress: Progress) -> Tuning:
    with open_session(project, budget, progress) as session:
        testbed = session.testbed
        reader = project.reader(testbed.device)
        scopes = [*_with_needed_problems(project, reader, _scopes(session))]
        choices = list(_working_choices(reader, scopes))
        evidence = session.store.evidence(testbed, project.threshold, variants_in(scopes))
        _introduce(session, scopes)

        def is_timed(subject: Subject) -> bool:
            kernel = (subject.layer.key, subject.chosen)
            return bool(evidence.timings_on(testbed.id, *kernel)) and not evidence.failure(*kernel)

        # Before any search, so that a short budget still gives each layer a row.
        runnable = [Subject(scope, layer, c.runnable) for scope, layer, c in choices if c.runnable]
        session.time_kernels(evidence, [(s.layer, s.chosen) for s in runnable if not is_timed(s)])
        subjects = [subject for subject in runnable if is_timed(subject)]
        tuner = Tuner(session, evidence, subjects)
        converged = tuner.explore()
        tuner.confirm()
        outcomes = {subject: tuner.conclude(subject) for subject in subjects if subject not in tuner.refused}
        tuned, untuned = _rows(session, evidence, choices, outcomes, tuner.refused)
        rows = (each.headroom for each in tuned)
        readings = [Reading.of(evidence, testbed, row.layer, row.chosen, row.chosen_seconds) for row in rows]
        notes = reading_notes(testbed, readings)
        if testbed.times_calls and tuned:
            notes.append(_SET_AT_THE_LAUNCH)
        return Tuning(tuned, untuned, budget.spent or not converged, testbed, notes)


def _scopes(session: Session) -> list[Scope]:
    """Tuning a rule that was written for other hardware says little, so it takes --target."""
    project, device = session.project, session.testbed.device
    scopes = project.selected_scopes(device)
    own = [scope for scope in scopes if scope.target.name == device.kind]
    return own if own and not project.overrides.targets else scopes


def _with_needed_problems(project: Project, reader: ChoiceReader, scopes: Sequence[Scope]) -> Iterator[Scope]:
    """No op is run for a layer that has no program."""
    for scope, snapshot in reader.read([WORKING_TREE], scopes)[WORKING_TREE].items():
        if snapshot.failure:
            raise TilewatchError(f"the heuristics do not run in the working tree: {snapshot.failure}")
        needed = {
            layer.key
            for column, layer in enumerate(scope.shapes)
            if snapshot.choices[column].runnable or column in snapshot.disputed
        }
        layers = tuple(project.ops.made(layer) if layer.key in needed else layer for layer in scope.layers)
        yield scope if layers == scope.layers else replace(scope, layers=layers)


def _working_choices(reader: ChoiceReader, scopes: Sequence[Scope]) -> Iterator[tuple[Scope, Layer, Choice]]:
    scopes = [
        told_apart(scope, [each]) for scope, each in reader.read([WORKING_TREE], scopes)[WORKING_TREE].items()
    ]
    for scope, snapshot in reader.read([WORKING_TREE], scopes)[WORKING_TREE].items():
        if snapshot.failure:
            raise TilewatchError(f"the heuristics do not run in the working tree: {snapshot.failure}")
        for layer in scope.layers:
            yield scope, layer, snapshot.choices[scope.columns[layer.key]]


def _introduce(session: Session, scopes: Sequence[Scope]) -> None:
    """`report` shows headroom against the choices on record. Before the first run there are none."""
    project, store = session.project, session.store
    if not any(
        timeline.covered for timeline in store.choices(session.testbed.device_label).timelines.values()
    ):
        whole = [
            replace(scope, layers=layers) for scope in scopes if (layers := _whole_suite(session, scope))
        ]
        with suppress(TilewatchError):  # there may be no commit yet
            session.writer.write(record_head(project, store, session.testbed, whole, session.run_id))


def _whole_suite(session: Session, scope: Scope) -> tuple[Layer, ...]:
    """Without the layers whose op has never run."""
    tuned = {layer.json_text: layer for layer in scope.layers}
    layers = (
        layer if layer.is_made else session.as_recorded(tuned.get(layer.json_text, layer))
        for layer in session.project.in_force(scope.suite, scope.target, session.testbed.device)
    )
    return tuple(layer for layer in layers if layer.is_made)


def _rows(
    session: Session,
    evidence: Evidence,
    choices: Sequence[tuple[Scope, Layer, Choice]],
    outcomes: dict[Subject, Winner],
    refused: dict[Subject, str],
) -> tuple[list[TunedLayer], list[Untuned]]:
    tuned, untuned = [], []
    for scope, layer, choice in choices:
        chosen = choice.identity
        if outcome := outcomes.get(Subject(scope, layer, chosen)):
            programs = session.program(chosen), session.program(outcome.best)
            row = Headroom.between(programs, scope, layer, session.testbed, evidence)
            tuned.append(TunedLayer(row, outcome))
        elif not choice.runnable:
            untuned.append(Untuned(scope, layer, choice.problem or f"unsupported: {choice.unsupported}"))
        else:
            fault = evidence.failure(layer.key, chosen)
            otherwise = refused.get(Subject(scope, layer, chosen), "the budget ended first")
            untuned.append(Untuned(scope, layer, fault.reason if fault else otherwise))
    return sorted(tuned, key=lambda row: -row.headroom.seconds_saved), untuned
