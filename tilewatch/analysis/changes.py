"""Finds the commits that changed a choice or broke the heuristics. No timing is involved."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tilewatch.analysis.lineage import Lineage, first_parents
from tilewatch.choice import Choice, Sheet, Track
from tilewatch.commit import Commit
from tilewatch.layer import Layer


class Change(NamedTuple):
    commit: str
    track: Track
    layer: Layer
    after: Choice
    # The choice is older than the record, whose first commit this is.
    inherited: bool


class Step(NamedTuple):
    """A choice, and the mainline index from which it holds."""

    position: int
    choice: Choice


def last_answered(track: Track, commits: Mapping[str, Commit], start: str) -> str | None:
    """`start`, or its nearest first parent at which the heuristics ran."""
    for commit in first_parents(commits, start):
        if commit not in track.sheets:
            break
        if not track.sheets[commit].failure:
            return commit
    return None


def changes_in(track: Track, commits: Mapping[str, Commit], lineage: Lineage) -> Iterator[Change]:
    """A commit changes a choice that differs from every parent's, so a merge is rarely to blame."""
    oldest = next((commit for commit in lineage.mainline if commit in track.visited), None)
    for commit in track.visited:
        sheet = track.sheets[commit]
        if sheet.failure:
            continue
        parents = commits[commit].parents
        if commit != oldest and parents and track.sheets.get(parents[0]) is sheet:
            continue
        answered = (last_answered(track, commits, parent) for parent in parents)
        changed = set(range(len(sheet.choices)))
        for parent in filter(None, answered):
            changed.intersection_update(differing_columns(track.sheets[parent], sheet))
        for column in range(len(sheet.choices)) if commit == oldest else sorted(changed):
            yield Change(
                commit, track, track.scope.shapes[column], sheet.choices[column], column not in changed
            )


def differing_columns(before: Sheet, after: Sheet) -> list[int]:
    pairs = enumerate(zip(before.choices, after.choices, strict=True))
    return [column for column, (old, new) in pairs if old is not new and old.identity != new.identity]


def failures_in(track: Track, commits: Mapping[str, Commit]) -> Iterator[str]:
    """The first commit of each stretch at which the heuristics do not run."""

    def counts(commit: str) -> bool:
        sheet = track.sheets[commit]
        if not sheet.absent:
            return bool(sheet.failure)
        # Commits from before the package existed are skipped, not broken.
        return commit in removed

    removed: set[str] = set()
    for commit in track.visited:
        parents = [track.sheets.get(parent) for parent in commits[commit].parents]
        if track.sheets[commit].absent and any(sheet and not sheet.absent for sheet in parents):
            removed.add(commit)
    for commit in track.visited:
        if counts(commit) and not any(p in track.visited and counts(p) for p in commits[commit].parents):
            yield commit


def mainline_steps(track: Track, lineage: Lineage) -> list[list[Step]]:
    """Per shape, the choices that the mainline went through."""
    steps: list[list[Step]] = [[] for _ in track.scope.shapes]
    previous: Sheet | None = None
    for index, commit in enumerate(lineage.mainline):
        sheet = track.sheets.get(commit)
        if sheet and sheet is not previous and not sheet.failure:
            for column in differing_columns(previous, sheet) if previous else range(len(steps)):
                steps[column].append(Step(index, sheet.choices[column]))
            previous = sheet
    return steps
