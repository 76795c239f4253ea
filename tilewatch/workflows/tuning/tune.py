"""`tilewatch tune`: how far the working tree's choices are from the best configs that a search finds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.headroom import Headroom, network_headroom
from tilewatch.analysis.levels import Levels
from tilewatch.choice import Choice, Scope
from tilewatch.commit import WORKING_TREE
from tilewatch.errors import TilewatchError
from tilewatch.layer import Layer
from tilewatch.suites import load_suite
from tilewatch.workflows.progress import Budget, Progress
from tilewatch.workflows.project import Project
from tilewatch.workflows.station import Station, open_station
from tilewatch.workflows.tuning.tuner import Outcome, Subject, Tuner
from tilewatch.workflows.visit import visit_head


@dataclass(frozen=True)
class TunedLayer:
    headroom: Headroom
    outcome: Outcome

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

    def to_json(self) -> dict[str, Any]:
        return {
            "layers": [row.to_json() for row in self.layers],
            "networks": [row.to_json() for row in network_headroom(row.headroom for row in self.layers)],
            "untuned": [row.to_json() for row in self.untuned],
            "cut_short": self.cut_short,
        }


def tune(project: Project, budget: Budget, progress: Progress) -> Tuning:
    with open_station(project, budget, progress) as station:
        rig = station.rig
        scopes = _scopes(station)
        choices = list(_working_choices(station, scopes))
        evidence = station.archive().evidence(rig.device_label, project.threshold)
        _introduce(station, scopes)

        def is_timed(subject: Subject) -> bool:
            kernel = (subject.layer.key, subject.chosen)
            return bool(evidence.timings_on(rig.id, *kernel)) and not evidence.fault(*kernel)

        # Before any search, so that a short budget still gives each layer a row.
        runnable = [Subject(scope, layer, c.runnable) for scope, layer, c in choices if c.runnable]
        station.time_kernels(evidence, [(s.layer, s.chosen) for s in runnable if not is_timed(s)])
        subjects = [subject for subject in runnable if is_timed(subject)]
        tuner = Tuner(station, evidence, subjects)
        converged = tuner.explore()
        tuner.confirm()
        outcomes = {subject: tuner.conclude(subject) for subject in subjects}
        return Tuning(*_rows(station, evidence, choices, outcomes), budget.spent or not converged)


def _scopes(station: Station) -> list[Scope]:
    """Tuning a rule that was written for other hardware says little, so it takes --target."""
    scopes = station.project.timed_scopes(station.rig.device)
    own = [scope for scope in scopes if scope.target.name == station.rig.device.kind]
    return own if own and not station.project.overrides.targets else scopes


def _working_choices(station: Station, scopes: Sequence[Scope]) -> Iterator[tuple[Scope, Layer, Choice]]:
    sheets = station.project.reader(station.rig.device).read([WORKING_TREE], scopes)[WORKING_TREE]
    for scope, sheet in sheets.items():
        if sheet.failure:
            raise TilewatchError(f"the heuristics do not run in the working tree: {sheet.failure}")
        for layer in scope.layers:
            yield scope, layer, sheet.choices[scope.columns[layer.key]]


def _introduce(station: Station, scopes: Sequence[Scope]) -> None:
    """`report` shows headroom against the choices on record. Before the first run there are none."""
    project, archive = station.project, station.archive()
    if not any(track.visited for track in archive.choices(station.rig.device_label).tracks.values()):
        whole = [replace(scope, layers=load_suite(scope.suite, project.root)) for scope in scopes]
        with suppress(TilewatchError):  # there may be no commit yet
            station.journal.write(visit_head(project, archive, station.rig, whole, station.run_id))


def _rows(
    station: Station,
    evidence: Evidence,
    choices: Sequence[tuple[Scope, Layer, Choice]],
    outcomes: dict[Subject, Outcome],
) -> tuple[list[TunedLayer], list[Untuned]]:
    rig, levels = station.rig, Levels(evidence, station.rig.id)
    tuned, untuned = [], []
    for scope, layer, choice in choices:
        chosen = choice.identity
        if outcome := outcomes.get(Subject(scope, layer, chosen)):
            seconds, proxy = levels.of(layer.key), scope.target.is_proxy_on(rig.device)
            best = min(chosen, outcome.best, key=seconds.__getitem__)
            row = Headroom(
                rig.device_label, scope, proxy, layer, chosen, best, seconds[chosen], seconds[best]
            )
            tuned.append(TunedLayer(row, outcome))
        elif not choice.runnable:
            untuned.append(Untuned(scope, layer, choice.problem or f"unsupported: {choice.unsupported}"))
        else:
            fault = evidence.fault(layer.key, chosen)
            untuned.append(Untuned(scope, layer, fault.reason if fault else "the budget ended first"))
    return sorted(tuned, key=lambda row: -row.headroom.seconds_saved), untuned
