"""Reads the choices along a stretch of history."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import count, repeat

from tilewatch.analysis.changes import changed_choices, edges_of
from tilewatch.analysis.diffs.stored import worth_storing
from tilewatch.history.export import TrackedPaths
from tilewatch.history.interview import Snapshots
from tilewatch.history.repository import patch_ids
from tilewatch.model.commit import WORKING_TREE, Commit, short
from tilewatch.model.hardware import OWN_TARGETS, DeviceInfo, Target
from tilewatch.model.progress import Progress
from tilewatch.model.settings import SETTINGS_FILE
from tilewatch.programs.choices import UNREAD, Choice, Scope, Snapshot, Timeline
from tilewatch.tracking.choice_reader import ChoiceReader
from tilewatch.tracking.project import Project
from tilewatch.workloads.layer import Layer

# How far to look behind a range for an ancestor that works.
MAX_ANCESTOR_DEPTH, _DEPTH_IF_COSTLY = 100, 10

_MADE_UP_TARGET = Target("no-such-target")


class HistoryReader:
    def __init__(
        self,
        project: Project,
        device: DeviceInfo | None,
        progress: Progress,
        reader: ChoiceReader | None = None,
    ) -> None:
        self._project = project
        self._device = device
        self._progress = progress
        self.choices = reader or project.reader(device)

    def decide_stand_ins_at(self, commits: Sequence[str]) -> None:
        self._project.stand_ins.consult = partial(self.read, commits)

    def scopes(self, witnesses: Sequence[str], keep: Collection[str] = ()) -> list[Scope]:
        """The timed scopes, and the untimed ones that are worth following."""
        project, device = self._project, self._device
        untimed = [*map(project.with_problems, project.untimed_scopes(device))]
        return self.known_scopes(project.timed_scopes(device), untimed, witnesses, keep)

    def known_scopes(
        self,
        main: Sequence[Scope],
        others: Sequence[Scope],
        witnesses: Sequence[str],
        keep: Collection[str] = (),
    ) -> list[Scope]:
        """`main`, and those of `others` that the settings name or the heuristics know at one of `witnesses`.

        Heuristics that ignore the target's name would otherwise report each change once per built-in name.
        """
        wanted = {*keep, *(entry.target.key for entry in self._project.settings.targets)}
        doubtful = [scope for scope in others if scope.target.key not in wanted]
        if doubtful and not self._is_costly(main, witnesses):
            made_up = replace(doubtful[0], target=_MADE_UP_TARGET)
            for snapshots in self.choices.read(witnesses, [*main, *others, made_up]).values():
                for scope in doubtful:
                    lookalikes = main if scope.target.name in OWN_TARGETS else [made_up]
                    if _stands_out(snapshots[scope], [snapshots[other] for other in lookalikes]):
                        wanted.add(scope.target.key)
        return [*main, *(scope for scope in others if scope.target.key in wanted)]

    def _is_costly(self, scopes: Sequence[Scope], witnesses: Sequence[str]) -> bool:
        """The settings may say so, and then nothing is read to find out."""
        return self.choices.is_costly() or self.choices.is_costly(
            snapshot
            for snapshots in self.choices.read(witnesses, scopes).values()
            for snapshot in snapshots.values()
        )

    def describe(self, hashes: Sequence[str]) -> dict[str, Commit]:
        committed = [commit for commit in hashes if commit != WORKING_TREE]
        versions = TrackedPaths(self._project.repository, self._project.versions.working.required).versions(
            committed
        )
        described = self._project.repository.describe(committed)
        commits = {commit.hash: replace(commit, version=versions.get(commit.hash)) for commit in described}
        if WORKING_TREE in hashes:
            commits[WORKING_TREE] = Commit(WORKING_TREE, subject="uncommitted changes")
        return commits

    def content_ids(self, commits: Sequence[str]) -> dict[str, str | None]:
        return self._project.versions.content_ids(commits)

    def read(self, commits: Sequence[str], scopes: Sequence[Scope], most: int = 0) -> dict[str, Snapshots]:
        """Names each commit that a costly command is asked at. Up to `most` may be, these included."""
        self._progress.stage("Reading choices", len(commits))
        if not self.choices.is_costly():
            return self.choices.read(commits, scopes, self._progress.advance)
        left = count(max(most, len(set(self.content_ids(commits).values()))) - 1, -1)
        return self.choices.read(commits, scopes, self._progress.advance, partial(self._announce, left))

    def _announce(self, left: Iterator[int], commit: str) -> None:
        more = next(left)
        verb = "Building and asking" if self._project.settings.chooser.build else "Asking"
        self._progress.waiting(f"{verb} {short(commit)}", f"at most {more} more to come" if more > 0 else "")

    def timelines(
        self,
        scopes: Sequence[Scope],
        commits: dict[str, Commit],
        covered: Sequence[str],
        unread: Set[str] = frozenset(),
        fails: Callable[[Layer, Choice], bool] = lambda *_: False,
    ) -> list[Timeline]:
        """Reads `covered`, and behind them the ancestors to compare with, which are added to `commits`.

        `fails` tells a choice that is known not to run on the device, and so is nothing to compare with.
        """
        while True:
            readings = self._readings(scopes, commits, covered, unread, fails)
            timelines = [
                Timeline(
                    scope,
                    {commit: snapshots[scope] for commit, snapshots in readings.items()},
                    set(covered),
                    set(covered if scope.timed else ()),
                )
                for scope in scopes
            ]
            timed = [timeline for timeline in timelines if timeline.scope.timed]
            sides = self._sides_to_renew(timed, commits)
            if not self.choices.renew(sides, [timeline.scope for timeline in timed]):
                return timelines

    def _sides_to_renew(self, timelines: Sequence[Timeline], commits: Mapping[str, Commit]) -> list[str]:
        """A reply that is remembered from before a new toolchain can make up a change, or hide one.

        So both sides of each change are asked afresh. So is the range's base, if the range edits anything.
        """
        sides: set[str] = set()
        for timeline in timelines:
            read = [commit for commit in timeline.covered if not timeline.snapshots[commit].failure]
            for commit, base in edges_of(timeline, commits):
                differ = timeline.snapshots[commit].identities != timeline.snapshots[base].identities
                if differ or (base not in timeline.covered and not self.choices.are_alike([base, *read])):
                    sides |= {commit, base}
        # Newest first, as they were read, since that decides in which commit's tree a program runs.
        return [commit for timeline in timelines[:1] for commit in timeline.snapshots if commit in sides]

    def _readings(
        self,
        scopes: Sequence[Scope],
        commits: dict[str, Commit],
        covered: Sequence[str],
        unread: Set[str],
        fails: Callable[[Layer, Choice], bool],
    ) -> dict[str, Snapshots]:
        behind = {parent for commit in covered for parent in commits[commit].parents}
        # The nearest ancestors are always needed, so they are asked at the same time.
        first = self.read([c for c in (*covered, *sorted(behind - {*covered})) if c not in unread], scopes)
        readings = {commit: first.get(commit) or dict.fromkeys(scopes, UNREAD) for commit in covered}
        for _ in range(_DEPTH_IF_COSTLY if self.choices.is_costly() else MAX_ANCESTOR_DEPTH):
            if not (ancestors := sorted(behind - readings.keys())):
                break
            commits.update(self.describe([commit for commit in ancestors if commit not in commits]))
            readings.update(dict.fromkeys(ancestors, dict.fromkeys(scopes, UNREAD)))
            readings.update(self.choices.read([c for c in ancestors if c not in unread], scopes))
            behind = {
                p
                for commit in ancestors
                if _has_defect(readings[commit], readings[covered[0]], fails)
                for p in commits[commit].parents[:1]
            }
        return readings

    def patches(self, commits: Iterable[Commit], timelines: Sequence[Timeline]) -> dict[str, str]:
        """For each commit, what is worth storing of its diff from its first parent."""
        project = self._project
        paths = [*project.versions.working.exported, SETTINGS_FILE]
        return {
            commit.hash: worth_storing(
                project.repository.patch(commit.parents[0], commit.hash, paths),
                changed_choices(commit, timelines),
            )
            for commit in commits
            if commit.parents
        }

    def patch_ids(self, spans: Sequence[tuple[str, str]]) -> list[str]:
        """For each base and commit."""
        project, ignored = self._project, self._project.folders.acceptances.name
        found = patch_ids(project.repository, spans, project.settings.chooser.tracked, ignored)
        # A change that leaves the heuristics alone is named by what it does to the runner and the settings.
        others = [span for span, patch in zip(spans, found, strict=True) if not patch]
        paths = [*project.versions.working.exported, SETTINGS_FILE]
        otherwise = iter(
            patch_ids(project.repository, others, paths, ignored) if project.settings.runner else ()
        )
        return [patch or next(otherwise, "") for patch in found]

    def own_patch_ids(self, commits: Iterable[Commit]) -> dict[str, str]:
        """For each commit that changes the tracked paths from its first parent."""
        spans = [(commit.parents[0], commit.hash) for commit in commits if commit.parents]
        return {
            commit: found for (_, commit), found in zip(spans, self.patch_ids(spans), strict=True) if found
        }


def _stands_out(snapshot: Snapshot, lookalikes: Sequence[Snapshot]) -> bool:
    chooses = any(choice.program_key for choice in snapshot.choices)
    return chooses and all(snapshot.identities != other.identities for other in lookalikes)


def _has_defect(snapshots: Snapshots, at_tip: Snapshots, fails: Callable[[Layer, Choice], bool]) -> bool:
    """A layer that is unsupported at the tip too needs no baseline."""
    timed = {scope: snapshot for scope, snapshot in snapshots.items() if scope.timed and not snapshot.absent}
    return any(snapshot.failure for snapshot in timed.values()) or any(
        choice.problem or (new.program_key and (choice.unsupported or fails(layer, choice)))
        for scope, snapshot in timed.items()
        for layer, choice, new in zip(
            scope.shapes, snapshot.choices, at_tip[scope].choices or repeat(Choice()), strict=False
        )
    )


def told_apart(scope: Scope, snapshots: Iterable[Snapshot], sharing: Collection[str] = ()) -> Scope:
    """Layers of one shape share a series only while their choices are equal. Returns `scope` if they all are.

    The series stays with the first layer whose name is among those `sharing` it so far, or the first of all.
    """
    keys = set()
    for column, identities in (each for snapshot in set(snapshots) for each in snapshot.disputed.items()):
        replies = [*zip(scope.layers_by_shape[scope.shapes[column].key], identities, strict=True)]
        _, kept = min(replies, key=lambda reply: reply[0].name not in sharing)
        keys |= {layer.key_apart for layer, identity in replies if identity != kept}
    return scope.with_apart(keys)
