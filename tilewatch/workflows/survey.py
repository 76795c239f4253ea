"""Reads the choices along a stretch of history."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tilewatch.choice import Scope, Sheet, Track
from tilewatch.commit import WORKING_TREE, Commit
from tilewatch.hardware import DeviceInfo
from tilewatch.history.reader import ChoiceReader, Sheets
from tilewatch.target import OWN_TARGETS, Target
from tilewatch.workflows.progress import Progress
from tilewatch.workflows.project import Project

# How far to look behind a range for an ancestor that works.
MAX_BASELINE_DEPTH = 100

_MADE_UP_TARGET = Target("no-such-target")


class Survey:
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
        self.reader = reader or project.reader(device)

    def scopes(self, witnesses: Sequence[str], keep: Collection[str] = ()) -> list[Scope]:
        """The timed scopes, and the untimed ones that are worth following."""
        project, device = self._project, self._device
        return self.known_scopes(
            project.timed_scopes(device), project.untimed_scopes(device), witnesses, keep
        )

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
        if doubtful := [scope for scope in others if scope.target.key not in wanted]:
            made_up = replace(doubtful[0], target=_MADE_UP_TARGET)
            for sheets in self.reader.read(witnesses, [*main, *others, made_up]).values():
                for scope in doubtful:
                    lookalikes = main if scope.target.name in OWN_TARGETS else [made_up]
                    if _stands_out(sheets[scope], [sheets[other] for other in lookalikes]):
                        wanted.add(scope.target.key)
        return [*main, *(scope for scope in others if scope.target.key in wanted)]

    def describe(self, hashes: Sequence[str]) -> dict[str, Commit]:
        committed = [commit for commit in hashes if commit != WORKING_TREE]
        versions = self.reader.paths.versions(committed)
        described = self._project.repository.describe(committed)
        commits = {commit.hash: replace(commit, version=versions.get(commit.hash)) for commit in described}
        if WORKING_TREE in hashes:
            commits[WORKING_TREE] = Commit(WORKING_TREE, subject="uncommitted changes")
        return commits

    def tracks(
        self, scopes: Sequence[Scope], commits: dict[str, Commit], visited: Sequence[str]
    ) -> list[Track]:
        """Reads `visited`, and behind them the baselines to compare with, which are added to `commits`."""
        self._progress.stage("Reading choices", len(visited))
        readings = self.reader.read(visited, scopes, self._progress.advance)
        behind = {parent for commit in visited for parent in commits[commit].parents}
        for _ in range(MAX_BASELINE_DEPTH):
            if not (baselines := sorted(behind - readings.keys())):
                break
            commits.update(self.describe([commit for commit in baselines if commit not in commits]))
            readings.update(self.reader.read(baselines, scopes))
            behind = {
                p
                for commit in baselines
                if _has_defect(readings[commit], readings[visited[0]])
                for p in commits[commit].parents[:1]
            }
        return [
            Track(
                scope,
                {commit: sheets[scope] for commit, sheets in readings.items()},
                set(visited),
                set(visited if scope.timed else ()),
            )
            for scope in scopes
        ]

    def patches(self, bases: Mapping[str, str]) -> dict[str, str]:
        """For each commit, the diff of the tracked paths from its base."""
        paths = self._project.settings.heuristics.paths
        return {commit: self._project.repository.patch(base, commit, paths) for commit, base in bases.items()}


def _stands_out(sheet: Sheet, lookalikes: Sequence[Sheet]) -> bool:
    return any(choice.config for choice in sheet.choices) and _answers(sheet) not in map(_answers, lookalikes)


def _answers(sheet: Sheet) -> list[str]:
    return [choice.identity for choice in sheet.choices]


def _has_defect(sheets: Sheets, at_tip: Sheets) -> bool:
    """A layer that is unsupported at the tip too needs no baseline."""
    timed = [(sheet, at_tip[scope]) for scope, sheet in sheets.items() if scope.timed and not sheet.absent]
    return any(sheet.failure for sheet, _ in timed) or any(
        choice.problem or (choice.unsupported and tip.choices and tip.choices[column].config)
        for sheet, tip in timed
        for column, choice in enumerate(sheet.choices)
    )
