"""Finds the commits that changed a choice or broke the heuristics. No timing is involved."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from tilewatch.analysis.lineage import Lineage, first_parents
from tilewatch.model.commit import Commit
from tilewatch.programs.choices import Choice, Snapshot, Timeline
from tilewatch.workloads.layer import Layer


class Change(NamedTuple):
    commit: str
    timeline: Timeline
    layer: Layer
    after: Choice
    # The choice is older than the record, whose first commit this is.
    inherited: bool


class Step(NamedTuple):
    """A choice, and the mainline index from which it holds."""

    position: int
    choice: Choice


def steps_from(steps: Sequence[Step], position: int) -> Sequence[Step]:
    """The step that holds at a mainline position, and all later ones."""
    return steps[max(bisect_right(steps, position, key=lambda step: step.position) - 1, 0) :]


def last_answered(timeline: Timeline, commits: Mapping[str, Commit], start: str) -> str | None:
    """`start`, or its nearest first parent at which the heuristics ran."""
    for commit in first_parents(commits, start):
        if commit not in timeline.snapshots:
            break
        if not timeline.snapshots[commit].failure:
            return commit
    return None


def changes_in(timeline: Timeline, commits: Mapping[str, Commit], lineage: Lineage) -> Iterator[Change]:
    """A commit changes a choice that differs from every parent's, so a merge is rarely to blame."""
    oldest = next((commit for commit in lineage.mainline if commit in timeline.covered), None)
    for commit in timeline.covered:
        snapshot = timeline.snapshots[commit]
        if snapshot.failure:
            continue
        parents = commits[commit].parents
        if commit != oldest and parents and timeline.snapshots.get(parents[0]) is snapshot:
            continue
        answered = (last_answered(timeline, commits, parent) for parent in parents)
        changed = set(range(len(snapshot.choices)))
        for parent in filter(None, answered):
            changed.intersection_update(differing_columns(timeline.snapshots[parent], snapshot))
        for column in range(len(snapshot.choices)) if commit == oldest else sorted(changed):
            yield Change(
                commit,
                timeline,
                timeline.scope.shapes[column],
                snapshot.choices[column],
                column not in changed,
            )


def edges_of(timeline: Timeline, commits: Mapping[str, Commit]) -> Iterator[tuple[str, str]]:
    """Each covered commit that answered with each parent, or else with that one's last ancestor that did."""
    for commit in timeline.covered:
        for parent in () if timeline.snapshots[commit].failure else commits[commit].parents:
            if base := last_answered(timeline, commits, parent):
                yield commit, base


def differing_columns(before: Snapshot, after: Snapshot) -> list[int]:
    pairs = enumerate(zip(before.choices, after.choices, strict=True))
    return [column for column, (old, new) in pairs if old is not new and old.identity != new.identity]


def failures_in(timeline: Timeline, commits: Mapping[str, Commit]) -> Iterator[str]:
    """The first commit of each stretch at which the heuristics do not run."""

    def read_parents(commit: str) -> list[str]:
        lines = (first_parents(commits, parent) for parent in commits[commit].parents)
        known = (takewhile(timeline.snapshots.__contains__, line) for line in lines)
        nearest = (next((c for c in line if not timeline.snapshots[c].unread), None) for line in known)
        return [*filter(None, nearest)]

    def counts(commit: str) -> bool:
        snapshot = timeline.snapshots[commit]
        if snapshot.unread or not snapshot.absent:
            return bool(snapshot.failure) and not snapshot.unread
        # Commits from before the package existed are skipped, not broken.
        return any(not timeline.snapshots[parent].absent for parent in read_parents(commit))

    for commit in timeline.covered:
        if counts(commit) and not any(p in timeline.covered and counts(p) for p in read_parents(commit)):
            yield commit


def mainline_readings(
    timelines: Sequence[Timeline], lineage: Lineage
) -> Iterator[tuple[int, Timeline, Snapshot]]:
    """Wherever it changes along the mainline, the snapshot of the first timeline that has an answer."""
    previous = None
    for index, commit in enumerate(lineage.mainline):
        for timeline in timelines:
            if (snapshot := timeline.snapshots.get(commit)) and not snapshot.failure:
                if previous != (timeline, snapshot):
                    yield index, timeline, snapshot
                previous = (timeline, snapshot)
                break


def mainline_steps(timeline: Timeline, lineage: Lineage) -> list[list[Step]]:
    """Per shape, the choices that the mainline went through."""
    steps: list[list[Step]] = [[] for _ in timeline.scope.shapes]
    previous: Snapshot | None = None
    for index, _, snapshot in mainline_readings([timeline], lineage):
        for column in differing_columns(previous, snapshot) if previous else range(len(steps)):
            steps[column].append(Step(index, snapshot.choices[column]))
        previous = snapshot
    return steps


def changes_a_choice(commit: Commit, timelines: Sequence[Timeline]) -> bool:
    def differ(old: Snapshot, new: Snapshot) -> bool:
        if old.failure or new.failure:
            return old.failure != new.failure
        return old is not new and bool(differing_columns(old, new))

    parent = commit.parents[0] if commit.parents else ""
    return any(
        parent in t.snapshots and differ(t.snapshots[parent], t.snapshots[commit.hash]) for t in timelines
    )


def changed_choices(commit: Commit, timelines: Sequence[Timeline]) -> Iterator[tuple[Choice, Choice]]:
    """From its first parent's to its own, where both answered."""
    for timeline in timelines:
        old, new = (timeline.snapshots.get(each) for each in (commit.parents[0], commit.hash))
        if old and new and not old.failure and not new.failure:
            yield from ((old.choices[column], new.choices[column]) for column in differing_columns(old, new))
