"""Commit -> choices: has each distinct content of the tracked paths asked once, and remembers its replies."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Lock

from tilewatch.crew.asks import ReadAgain, ReadCommit, Reading, ReadWithoutTrackedPaths
from tilewatch.crew.crew import Crew
from tilewatch.history.clone import LocalClone
from tilewatch.history.command import CommandFailure
from tilewatch.history.interview import Interviewer, Snapshots
from tilewatch.history.protocol import Replier
from tilewatch.history.transcript import UNREADABLE, Transcript
from tilewatch.history.trees import Trees
from tilewatch.history.versions import Version
from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import cache_folder, digest
from tilewatch.model.hardware import DeviceInfo
from tilewatch.programs import TeamProgram
from tilewatch.programs.choices import Scope, Snapshot
from tilewatch.programs.tree import Runtime, TreeFiles


class ChoiceReader:
    """It adds the team's programs that it meets to `programs`. Without `check`, none is called illegal.

    `ends` are the two sides of a comparison, if it reads for one. `former_names` are the base's names for
    layers, by the end's name and the shape.
    """

    def __init__(
        self,
        clone: LocalClone,
        trees: Trees,
        crew: Crew,
        device: DeviceInfo | None,
        programs: dict[str, TeamProgram],
        check: bool,
        ends: Sequence[str],
        former_names: Mapping[tuple[str, str], str],
    ) -> None:
        self._former_names, self._formerly = former_names, dict[Scope, Scope]()
        self._trees, self._programs, self._ends = trees, programs, ends
        self._clone, self._crew, self._device, self._check = clone, crew, device, check
        self._interviewer = Interviewer(trees, device, check)  # for what is remembered
        self._absent = Snapshot(
            failure=f"{', '.join(trees.settings.paths)} does not exist at this commit", absent=True
        )
        self._versions: dict[str, list[Version]] = {}  # by commit
        self._answered: dict[str, Version] = {}  # by commit, the version that its snapshots are of
        self._locks: dict[str, Lock] = defaultdict(Lock)
        # By content. Those that are `_recalled` came from an earlier command, and may be out of date.
        self._snapshots: dict[tuple[str, Scope], Snapshot] = {}
        self._distinct: dict[tuple[Scope, str], Snapshot] = {}
        self._recalled: set[tuple[str, Scope]] = set()
        self._written: set[Path] = set()
        # The folders of the builds that gave those, and of those that were asked again.
        self._first_asked_in: dict[tuple[str, Scope], Path | None] = {}
        self._asked_again_in: dict[str, Path | None] = {}
        self._trusts_cache = True
        self._ruled_out_stand_in = False

    def is_costly(self, snapshots: Iterable[Snapshot] = ()) -> bool:
        return self._interviewer.is_costly(snapshots)

    def read(
        self,
        commits: Sequence[str],
        scopes: Sequence[Scope],
        on_read: Callable[[int], None] | None = None,
        on_asking: Callable[[str], None] | None = None,
        *,
        afresh: bool = False,
    ) -> dict[str, Snapshots]:
        """Every commit's snapshot for every scope. `on_read` is told how many more commits are read.

        With `afresh`, no reply that an earlier command got is used.
        """
        self._look_up(commits)
        contents = {commit: self._what_decides(commit) for commit in commits}
        examples = {content: commit for commit, content in contents.items()}
        self._clone.versions.fetch([each for commit in examples.values() for each in self._versions[commit]])
        sharing = Counter(contents.values())
        found: dict[tuple[object, ...], tuple[Version, Snapshots]] = {}

        def note(content: tuple[object, ...], reading: tuple[Version, Snapshots]) -> None:
            found[content] = reading
            if on_read:
                on_read(sharing[content])

        # What needs no asking goes first, so that the crew shares out only the builds.
        recalls = [partial(self._is_known, commit, scopes, afresh) for commit in examples.values()]
        for content, is_known in zip(examples, self._trees.in_parallel(recalls), strict=True):
            if is_known:
                note(content, self._read(examples[content], scopes, on_asking, afresh))
        left = [content for content in examples if content not in found]
        jobs = [partial(self._read, examples[content], scopes, on_asking, afresh) for content in left]
        for content, reading in zip(left, self._crew.in_parallel(jobs, in_line=True), strict=True):
            note(content, reading)
        self._answered |= {commit: found[content][0] for commit, content in contents.items()}
        self._rule_out_stand_in(scopes)
        # Commits come newest first, so a program runs in the tree of the commit that brought it.
        for snapshot in dict.fromkeys(s for content in examples for s in found[content][1].values()):
            self._programs.update({program.key: program for program in snapshot.team_programs})
        return {commit: found[content][1] for commit, content in contents.items()}

    def are_alike(self, commits: Sequence[str]) -> bool:
        """Whether they must all give the same replies."""
        return len({*map(self._what_decides, self._look_up(commits))}) < 2

    def renew(self, commits: Sequence[str], scopes: Sequence[Scope]) -> bool:
        """Asks afresh what was only remembered. Returns whether any choice has changed since.

        If one has, as after an upgrade of a compiler outside git, nothing that is remembered is used again.
        """
        old, new = (self.read(commits, scopes, afresh=afresh) for afresh in (False, True))
        if any(old[c][scope].identities != new[c][scope].identities for c in commits for scope in scopes):
            self._trusts_cache = False
            return True
        return False

    def ask_again(
        self, commit: str, scopes: Sequence[Scope], times: int, *, twice: bool
    ) -> Iterator[Snapshots]:
        """See `ReadAgain`. No earlier reply is used."""
        versions = [self._answered[commit]] if commit in self._answered else self._look_up([commit])[commit]
        asked = [self._as_named_at(commit, scope) for scope in scopes]
        readings: dict[Version, list[Snapshots]] = {}

        def first_of(version: Version) -> tuple[Version, Snapshots]:
            readings[version] = self._ask_again(version, asked, times, twice)
            return version, readings[version][0]

        for snapshots in readings[_first_that_answers(map(first_of, versions))[0]]:
            for program in (each for snapshot in snapshots.values() for each in snapshot.team_programs):
                self._programs.setdefault(program.key, program)
            yield dict(zip(scopes, map(snapshots.__getitem__, asked), strict=True))

    def first_reply(self, commit: str, scope: Scope) -> Snapshot | None:
        """What this reader was told by the very build that `ask_again` has used."""
        version = self._answered.get(commit)
        key = (version.content or "" if version else "", self._as_named_at(commit, scope))
        folder = self._first_asked_in.get(key)
        return self._snapshots[key] if folder and folder == self._asked_again_in.get(key[0]) else None

    def _look_up(self, commits: Sequence[str]) -> dict[str, list[Version]]:
        if new := [commit for commit in commits if commit not in self._versions]:
            self._versions |= self._clone.versions.of(new, self._ends)
        return {commit: self._versions[commit] for commit in commits}

    def _is_known(self, commit: str, scopes: Sequence[Scope], afresh: bool) -> bool:
        version, may_recall = self._versions[commit][0], self._trusts_cache and not afresh
        asked = (self._as_named_at(commit, scope) for scope in scopes)
        return not version.content or all(self._knows(version, scope, may_recall) for scope in asked)

    def _read(
        self, commit: str, scopes: Sequence[Scope], on_asking: Callable[[str], None] | None, afresh: bool
    ) -> tuple[Version, Snapshots]:
        asked = [self._as_named_at(commit, scope) for scope in scopes]
        readings = (
            (each, self._read_version(each, asked, on_asking, afresh)) for each in self._versions[commit]
        )
        version, snapshots = _first_that_answers(readings)
        return version, dict(zip(scopes, map(snapshots.__getitem__, asked), strict=True))

    def _what_decides(self, commit: str) -> tuple[object, ...]:
        """Equal for two commits that are asked alike and have the same content."""
        return self._knows_former_names(commit), *(version.content for version in self._versions[commit])

    def _knows_former_names(self, commit: str) -> bool:
        return bool(self._former_names) and commit not in self._ends[1:]

    def _as_named_at(self, commit: str, scope: Scope) -> Scope:
        """Heuristics may answer by name, so the base of a change that renames a layer gets the old one."""
        if not self._knows_former_names(commit):
            return scope
        if scope not in self._formerly:
            names = [self._former_names.get((layer.name, layer.shape), layer.name) for layer in scope.layers]
            layers = (x.changed(name=name) for x, name in zip(scope.layers, names, strict=True))
            self._formerly.setdefault(scope, replace(scope, layers=tuple(layers)))
        return self._formerly[scope]

    def _read_version(
        self, version: Version, scopes: Sequence[Scope], on_asking: Callable[[str], None] | None, afresh: bool
    ) -> Snapshots:
        if not (content := version.content):
            return dict.fromkeys(scopes, self._absent)
        self._clone.meet(version)
        with self._locks[content]:
            may_recall = self._trusts_cache and not afresh
            if missing := [scope for scope in scopes if not self._knows(version, scope, may_recall)]:
                if on_asking:
                    on_asking(version.commit)
                self._recalled -= {(content, scope) for scope in missing}
                self._remember(
                    version, self._crew.ask(ReadCommit(version, missing, self._device, self._check))
                )
        return {scope: self._snapshots[content, scope] for scope in scopes}

    def _remember(self, version: Version, reading: Reading) -> None:
        content = version.content or ""
        for scope, snapshot in reading.snapshots[0].items():
            self._keep(content, scope, snapshot)
            self._first_asked_in[content, scope] = reading.build
        for scope, (transcript, heading) in reading.replies.items():
            path = self._cache_path(version, scope)
            with contextlib.suppress(OSError):
                transcript.save(path, heading)
                self._written.add(path)

    def _keep(self, content: str, scope: Scope, snapshot: Snapshot) -> None:
        """Equal choices give one object, wherever they were read, so most commits compare by identity."""
        alike = scope, digest(snapshot.id, snapshot.disputed)
        self._snapshots[content, scope] = self._distinct.setdefault(alike, snapshot)

    def _ask_again(
        self, version: Version, scopes: Sequence[Scope], times: int, twice: bool
    ) -> list[Snapshots]:
        if not (content := version.content):
            return [dict.fromkeys(scopes, self._absent)]
        self._clone.meet(version)
        reading = self._crew.ask(ReadAgain(version, scopes, self._device, self._check, times, twice))
        self._asked_again_in[content] = reading.build
        return reading.snapshots

    def _rule_out_stand_in(self, scopes: Sequence[Scope]) -> None:
        """Where different contents all answer alike, the command must at least need the tracked paths."""
        if self._ruled_out_stand_in or not scopes:
            return
        scope = next((scope for scope in scopes if scope.timed), scopes[0])
        read = [each for (_, asked), each in self._snapshots.items() if asked is scope and not each.failure]
        if len(read) < 2 or any(snapshot.identities != read[0].identities for snapshot in read):
            return
        self._ruled_out_stand_in = True
        without = self._crew.ask(ReadWithoutTrackedPaths(scope, self._device, self._check))
        if (
            without
            and without.identities == read[0].identities
            and any(c.program_key for c in without.choices)
        ):
            paths = ", ".join(self._trees.settings.paths)
            if self._trees.has_calls:
                raise TilewatchError(
                    f"the calls use nothing in {paths}, so no commit can change them. Import the kernels "
                    "from files that `paths` under [python] lists."
                )
            raise TilewatchError(
                f"the heuristics command gives the same answers without {paths}, so the working tree or "
                "an installed copy stands in for every commit. Make it read its code from the current "
                "folder, where each commit is exported, and list that code in `paths`."
            )

    def _knows(self, version: Version, scope: Scope, may_recall: bool) -> bool:
        key = (version.content or "", scope)
        if key in self._snapshots:
            return may_recall or key not in self._recalled
        path = self._cache_path(version, scope)
        if may_recall or path in self._written:
            with contextlib.suppress(*UNREADABLE, KeyError, CommandFailure):
                replies, kept = Transcript.load(path)
                files, runtime = TreeFiles(None, kept["files"]), Runtime(*kept["runner"])
                replier = Replier(files, version.commit, key[0], runtime)
                self._keep(*key, self._interviewer.snapshot(scope, replies, replier))
                self._recalled |= set() if path in self._written else {key}
        return key in self._snapshots

    def _cache_path(self, version: Version, scope: Scope) -> Path:
        _, asked = self._interviewer.requests_of(scope)
        return cache_folder() / "replies" / f"{asked}-{int(scope.timed)}" / str(version.content)


def _first_that_answers(readings: Iterable[tuple[Version, Snapshots]]) -> tuple[Version, Snapshots]:
    """Or else the first. Those after it are not read."""
    failed = []
    for version, snapshots in readings:
        if not any(snapshot.failure for snapshot in islice(snapshots.values(), 1)):
            return version, snapshots
        failed.append((version, snapshots))
    return failed[0]
