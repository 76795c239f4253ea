"""`--probe`: asks two revisions about generated layers, and adds those that changed to the gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import log2
from typing import Any

from tilewatch.analysis.changes import differing_columns
from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.wording import in_brief
from tilewatch.model.commit import short
from tilewatch.model.errors import OpError, TilewatchError
from tilewatch.programs import changed_fields
from tilewatch.programs.choices import Choice, Scope
from tilewatch.tracking.choice_reader import ChoiceReader
from tilewatch.tracking.session import Session
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.op_layer import Signatures
from tilewatch.workloads.probing import clarity, coordinates, departures, generate
from tilewatch.workloads.suites.layer_file import suite_row
from tilewatch.workloads.suites.readers import is_layer_file

_MOST_GENERATED = 50_000


@dataclass(frozen=True, eq=False)
class Candidate:
    scope: Scope  # with the suite's own layers
    layer: Layer
    before: Choice
    after: Choice

    @cached_property
    def change(self) -> dict[str, float]:
        return change_between(self.before, self.after)

    @cached_property
    def shape(self) -> dict[str, float]:
        return coordinates(self.layer) | {self.scope.target.key: 1.0}

    @cached_property
    def rules(self) -> tuple[str, str]:
        return self.before.rule, self.after.rule

    @cached_property
    def clarity(self) -> float:
        return clarity(self.layer, self.scope.layers)

    @cached_property
    def departures(self) -> frozenset[str]:
        return departures(self.layer, self.scope.layers)


def change_between(before: Choice, after: Choice) -> dict[str, float]:
    """For each changed field, how often its value doubled; 1 for one that is no size."""
    old, new = before.program, after.program
    if not old or not new:
        return {"program": 1.0}
    was, now = old.flat(), new.flat()
    return {field: _doublings(was.get(field), now.get(field)) for field in changed_fields(old, new)}


def _doublings(before: Any, after: Any) -> float:
    if isinstance(before, list) and isinstance(after, list):
        return sum(abs(_doublings(old, new)) for old, new in zip(before, after, strict=False) if old != new)
    is_size = all(type(value) in (int, float) and 0 < value < 2**63 for value in (before, after))
    return log2(after / before) if is_size else 1.0


def most_different(
    candidates: Sequence[Candidate], most: int, is_fair: Callable[[Candidate], bool]
) -> list[Candidate]:
    """Each is the farthest from those before it, and the first is the farthest from no change at all.

    So a few layers that a commit treats unlike the rest are found among the many that it merely retunes.
    One that is no fair test is passed over with its like. That takes seconds to find out, hence the limit.
    """
    gaps = {candidate: 1 + _apart(candidate.change, {}) for candidate in candidates}
    chosen: list[Candidate] = []
    for _ in range(8 + 4 * most):
        if not gaps or len(chosen) == most:
            break
        pick = max(gaps, key=lambda candidate: gaps[candidate] * candidate.clarity)
        del gaps[pick]
        if not is_fair(pick):
            gaps = {other: gap for other, gap in gaps.items() if not pick.departures <= other.departures}
            continue
        chosen.append(pick)
        gaps = {
            other: min(gap, _distance(pick, other)) if len(chosen) > 1 else _distance(pick, other)
            for other, gap in gaps.items()
        }
    return chosen


def _distance(first: Candidate, second: Candidate) -> float:
    unshared = len(first.change.keys() ^ second.change.keys())
    change = _apart(first.change, second.change) + 2 * unshared + 8 * (first.rules != second.rules)
    return change + _apart(first.shape, second.shape) / 2


def _apart(first: dict[str, float], second: dict[str, float]) -> float:
    return sum(abs(first.get(name, 0) - second.get(name, 0)) for name in first | second)


@dataclass(frozen=True)
class Survey:
    """Of one target."""

    scope: Scope
    changed: Sequence[Candidate] = ()
    # If the heuristics did not answer: the revisions at which, a layer that is enough to stop them, and why.
    failed_at: Sequence[str] = ()
    stopped_by: Layer | None = None
    failure: str = ""

    @property
    def share(self) -> float | None:
        return None if self.failed_at else len(self.changed) / max(len(self.scope.layers), 1)

    def __str__(self) -> str:
        target, generated = self.scope.target.key, len(self.scope.layers)
        if self.share is not None:
            changed = len(self.changed)
            return f"{target}: {changed:,} of {generated:,} generated layers changed ({self.share:.1%})"
        layer = f", as on {self.stopped_by.key}" if self.stopped_by else ""
        where = " and ".join(map(short, self.failed_at))
        return f"{target}: the heuristics fail on generated layers at {where}{layer}: {self.failure}"

    def to_json(self) -> dict[str, Any]:
        return {
            "target": self.scope.target.name,
            "target_overrides": self.scope.target.overrides,
            "generated": len(self.scope.layers),
            "changed": None if self.failed_at else len(self.changed),
            "share": self.share,
            "failure": self.failure or None,
        }


def survey(
    reader: ChoiceReader,
    ops: Signatures,
    scopes: Sequence[Scope],
    ends: Sequence[str],
    pool: int,
    has_problem: Callable[[Layer], bool] = lambda _: True,
) -> list[Survey]:
    """For each scope, up to `pool` layers in the ops and dtypes of its suite."""
    if not 1 <= pool <= _MOST_GENERATED:
        raise TilewatchError(f"--probe-pool is {pool}; give a number from 1 to {_MOST_GENERATED:,}")
    layers = {suite: tuple(generate(suite, pool, ops)) for suite in dict.fromkeys(s.layers for s in scopes)}
    # Asked once. Those that are chosen for timing are asked again, which shows whether they repeat.
    asked = {s: replace(s, layers=layers[s.layers], timed=False) for s in scopes if layers[s.layers]}
    reader.read(ends, [*asked.values()])
    return [_survey(reader, suite, scope, ends, has_problem) for suite, scope in asked.items()]


def _survey(
    reader: ChoiceReader,
    suite: Scope,
    scope: Scope,
    ends: Sequence[str],
    has_problem: Callable[[Layer], bool],
) -> Survey:
    """Heuristics need not cope with a layer that its op refuses, so they are then asked without its like."""
    while scope.layers:
        readings = reader.read(ends, [scope])
        stops = {end: _narrowed(reader, scope, end) for end in ends if readings[end][scope].failure}
        if not stops:
            old, new = (readings[end][scope] for end in ends)
            columns = differing_columns(old, new)
            changed = [Candidate(suite, scope.shapes[i], old.choices[i], new.choices[i]) for i in columns]
            return Survey(scope, changed)
        refused = next((layer for layer, _ in stops.values() if layer and not has_problem(layer)), None)
        if not refused:
            return Survey(scope, (), [*stops], *[*stops.values()][-1])
        odd = departures(refused, suite.layers)
        scope = replace(
            scope, layers=tuple(x for x in scope.layers if not odd <= departures(x, suite.layers))
        )
    return Survey(scope)


def _narrowed(reader: ChoiceReader, scope: Scope, commit: str) -> tuple[Layer | None, str]:
    """One layer that the heuristics fail on, found by halving, and how they fail."""

    def failure(part: Scope) -> str:
        return reader.read([commit], [part])[commit][part].failure or ""

    # If they take too long for so many layers, or fail only on several together, no half fails.
    while len(scope.layers) > 1:
        middle = len(scope.layers) // 2
        halves = (replace(scope, layers=layers) for layers in (scope.layers[:middle], scope.layers[middle:]))
        if not (half := next(filter(failure, halves), None)):
            return None, f"{failure(scope)} A smaller --probe-pool may help."
        scope = half
    return scope.layers[0], failure(scope)


_MOST_ILLEGAL = 3


@dataclass(frozen=True)
class Probing:
    most_timed: int
    pool: int  # how many layers to generate

    def __post_init__(self) -> None:
        if self.most_timed < 0:
            raise TilewatchError(
                f"--probe is {self.most_timed}; give the number of layers to time, such as 6"
            )


@dataclass
class Probe:
    surveys: list[Survey] = field(default_factory=list)
    layer_files: set[str] = field(default_factory=set)  # the suites to which rows can be added
    scopes: list[Scope] = field(default_factory=list)  # one for each layer to judge
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None
    rows: dict[Scope, tuple[str, str]] = field(default_factory=dict)  # the suite, and the text to add to it

    def rows_to_add(self, findings: Sequence[Finding]) -> dict[str, list[str]]:
        """By suite, a row for each generated layer that regressed or broke."""
        rows: dict[str, list[str]] = {}
        for suite, row in dict.fromkeys(
            self.rows[f.scope] for f in findings if f.scope in self.rows and f.failing
        ):
            rows.setdefault(suite, []).append(row)
        # A row in the suite's own columns must not come under another row's header.
        return {suite: sorted(some, key=lambda row: "\n" in row) for suite, some in rows.items()}

    def to_json(self, findings: Sequence[Finding]) -> dict[str, Any]:
        return {"targets": [each.to_json() for each in self.surveys], "rows": self.rows_to_add(findings)}


class _Screen:
    """Keeps out of the gate the generated layers on which a commit could be blamed unfairly."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._evidence = Evidence(session.project.threshold)
        self._refused: dict[str, None] = {}
        self._failing: dict[str, None] = {}

    def has_problem(self, layer: Layer) -> bool:
        try:
            self._session.project.ops.made(layer)
        except OpError:
            self._refused[layer.shape] = None
        return layer.shape not in self._refused

    def ran_before(self, candidate: Candidate) -> bool:
        """A kernel that is meant only for the suite's sizes is wrong here at both ends."""
        if not self.has_problem(candidate.layer):
            return False
        layer, key = self._session.project.ops.made(candidate.layer), candidate.before.identity
        self._session.time_kernels(self._evidence, [(layer, key)])
        if failed := (layer.key, key) in self._session.failed:
            self._failing[layer.shape] = None
        return not failed

    @property
    def notes(self) -> list[str]:
        reasons = {"their op refuses them": self._refused, "the base fails on them already": self._failing}
        return [
            f"Probe: passed over some layers, as {reason}: {in_brief([*shapes], 3)}."
            for reason, shapes in reasons.items()
            if shapes
        ]


def probe(
    session: Session, reader: ChoiceReader, scopes: Sequence[Scope], ends: Sequence[str], probing: Probing
) -> Probe:
    """The generated layers to time, of those whose choice differs between the two ends."""
    project, screen = session.project, _Screen(session)
    timed = [scope for scope in scopes if scope.timed]
    # Where the suite itself gets no answer, the gate says so.
    readings = reader.read(ends, timed)
    working = [scope for scope in timed if not any(readings[end][scope].failure for end in ends)]
    found = Probe(survey(reader, project.ops.signatures, working, ends, probing.pool, screen.has_problem))
    if len(working) < len(timed):
        found.notes.append("Probe: left out where the heuristics do not run at both revisions.")
    # If a runner fails on a generated layer, the suite's own show that the runner is not at fault.
    for scope in working:
        for layer, choice in zip(scope.shapes, readings[ends[0]][scope].choices, strict=True):
            if choice.runnable and choice.program:
                project.runner.add_control(layer, choice.program)
    # What had no legal choice before cannot have got worse.
    changed = [each for target in found.surveys for each in target.changed if each.before.runnable]
    legal = most_different([x for x in changed if x.after.runnable], probing.most_timed, screen.ran_before)
    illegal = most_different([x for x in changed if not x.after.runnable], _MOST_ILLEGAL, screen.ran_before)
    chosen = [(each.scope, each.layer) for each in (*illegal, *legal)]
    for target in found.surveys:
        number = sum(each in target.changed for each in legal)
        if ends[0] in target.failed_at and ends[1] in target.failed_at:
            found.doubt = (
                f"nothing was probed for {target} Let them reply `unsupported` where they have no rule."
            )
        elif ends[1] in target.failed_at and target.stopped_by:
            chosen.append((target.scope, target.stopped_by))
        elif ends[1] in target.failed_at:
            found.doubt = f"nothing was probed for {target}"
        else:
            found.notes.append(f"Probe of {target}{f'; {number} of them timed' if number else ''}.")
    found.notes += screen.notes
    found.layer_files = {scope.suite for scope in timed if is_layer_file(project.root / scope.suite)}
    for scope, layer in chosen:
        found.scopes.append(own := project.with_problems(_scope_for(scope, layer)))
        found.rows[own] = scope.suite, suite_row(layer, scope.suite, project.root)
        if any(layer is target.stopped_by for target in found.surveys):
            reader.read(ends, [own])  # by itself, or the layers that are asked with it would fail too
    return found


def _scope_for(scope: Scope, layer: Layer) -> Scope:
    """A shape is a suite of one layer, so the finding's command to measure it again works as it is."""
    return Scope(scope.target, layer.name, (layer,), timed=True)
