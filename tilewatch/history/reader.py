"""Commit -> choices: has each distinct content of the tracked paths asked once, and remembers its replies."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from threading import Lock

from tilewatch.history.command import CommandFailure
from tilewatch.history.interview import Interviewer, Snapshots
from tilewatch.history.protocol import Replier
from tilewatch.history.repository import Unreachable
from tilewatch.history.transcript import UNREADABLE, Transcript
from tilewatch.history.trees import Tree, Trees
from tilewatch.history.versions import Version
from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import cache_folder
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
        trees: Trees,
        device: DeviceInfo | None,
        programs: dict[str, TeamProgram],
        check: bool,
        ends: Sequence[str],
        former_names: Mapping[tuple[str, str], str],
    ) -> None:
        self._former_names, self._formerly = former_names, dict[Scope, Scope]()
        self._trees, self._programs, self._ends = trees, programs, ends
        self._interviewer = Interviewer(trees, device, check)
        self._absent = Snapshot(
            failure=f"{', '.join(trees.settings.paths)} does not exist at this commit", absent=True
        )
        self._versions: dict[str, list[Version]] = {}  # by commit
        self._answered: dict[str, Version] = {}  # by commit, the version that its snapshots are of
        self._locks: dict[str, Lock] = defaultdict(Lock)
        # By content. Those that are `_recalled` came from an earlier command, and may be out of date.
        self._snapshots: dict[tuple[str, Scope], Snapshot] = {}
        self._recalled: set[tuple[str, Scope]] = set()
        self._written: set[Path] = set()
        # The folders of the builds that gave those, and of those that were asked again.
        self._first_asked_in: dict[tuple[str, Scope], Path] = {}
        self._asked_again_in: dict[str, Path] = {}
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
        self._trees.versions.fetch([each for commit in examples.values() for each in self._versions[commit]])
        sharing = Counter(contents.values())
        jobs = [partial(self._read, commit, scopes, on_asking, afresh) for commit in examples.values()]
        found = {}
        for content, reading in zip(examples, self._trees.in_parallel(jobs), strict=True):
            found[content] = reading
            if on_read:
                on_read(sharing[content])
        self._answered |= {commit: found[content][0] for commit, content in contents.items()}
        self._rule_out_stand_in(scopes)
        # Commits come newest first, so a program runs in the tree of the commit that brought it.
        for snapshot in dict.fromkeys(s for _, snapshots in found.values() for s in snapshots.values()):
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
        """Up to that many times: each in a new process, with one build and no earlier reply.

        With `twice`, each time is held against a second process that is asked in reverse.
        """
        versions = [self._answered[commit]] if commit in self._answered else self._look_up([commit])[commit]
        asked = [self._as_named_at(commit, scope) for scope in scopes]
        readings = {version: self._ask_again(version, asked, times, twice) for version in versions}
        try:
            version, first = _first_that_answers((version, next(each)) for version, each in readings.items())
            for snapshots in chain([first], readings[version]):
                for program in (each for snapshot in snapshots.values() for each in snapshot.team_programs):
                    self._programs.setdefault(program.key, program)
                yield dict(zip(scopes, map(snapshots.__getitem__, asked), strict=True))
        finally:
            for each in readings.values():
                each.close()

    def first_reply(self, commit: str, scope: Scope) -> Snapshot | None:
        """What this reader was told by the very build that `ask_again` has used."""
        version = self._answered.get(commit)
        key = (version.content or "" if version else "", self._as_named_at(commit, scope))
        folder = self._first_asked_in.get(key)
        return self._snapshots[key] if folder and folder == self._asked_again_in.get(key[0]) else None

    def _look_up(self, commits: Sequence[str]) -> dict[str, list[Version]]:
        if new := [commit for commit in commits if commit not in self._versions]:
            self._versions |= self._trees.versions.of(new, self._ends)
        return {commit: self._versions[commit] for commit in commits}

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
            self._formerly[scope] = replace(scope, layers=tuple(layers))
        return self._formerly[scope]

    def _read_version(
        self, version: Version, scopes: Sequence[Scope], on_asking: Callable[[str], None] | None, afresh: bool
    ) -> Snapshots:
        if not (content := version.content):
            return dict.fromkeys(scopes, self._absent)
        self._trees.meet(version)
        with self._locks[content]:
            may_recall = self._trusts_cache and not afresh
            if missing := [scope for scope in scopes if not self._knows(version, scope, may_recall)]:
                if on_asking:
                    on_asking(version.commit)
                self._recalled -= {(content, scope) for scope in missing}
                with (
                    self._failing(version, missing) as found,
                    self._trees.built(version, in_passing=True) as tree,
                ):
                    found |= self._ask(tree, version, missing)
                    self._first_asked_in |= {(content, scope): tree.folder for scope in missing}
                self._snapshots |= {(content, scope): snapshot for scope, snapshot in found.items()}
        return {scope: self._snapshots[content, scope] for scope in scopes}

    @contextlib.contextmanager
    def _failing(self, version: Version, scopes: Sequence[Scope]) -> Iterator[Snapshots]:
        """Gives the block a mapping to fill, and fills it with the failure if the commit does not answer."""
        found: Snapshots = {}
        try:
            yield found
        except TilewatchError as error:
            # What only an old commit's own settings ask for, the user cannot mend.
            old_paths = version.recipe.heuristics.paths != self._trees.settings.paths
            if isinstance(error, Unreachable) or not (isinstance(error, CommandFailure) or old_paths):
                raise
            found |= {scope: Snapshot(failure=str(error)) for scope in scopes}

    def _ask(self, tree: Tree, version: Version, scopes: Sequence[Scope]) -> Snapshots:
        """A target that is not timed may be unknown to the heuristics, so its failure must not spread."""
        timed, untimed = ([scope for scope in scopes if scope.timed == wanted] for wanted in (True, False))
        with self._failing(version, scopes) as found:
            found |= self._ask_and_remember(tree, version, scopes)
        if not found[scopes[0]].failure or len(scopes) == 1 or not untimed:
            return found
        found |= self._ask(tree, version, timed) if timed else {}
        for scope in () if timed and found[timed[0]].failure else untimed:
            found |= self._ask(tree, version, [scope])
        return found

    def _ask_and_remember(self, tree: Tree, version: Version, scopes: Sequence[Scope]) -> Snapshots:
        """A failure is not remembered: its cause may be this machine, such as a missing compiler."""
        snapshots, replies, replier = self._interviewer.ask(tree, version, scopes)
        for scope, transcript in replies.items():
            path = self._cache_path(version, scope)
            with contextlib.suppress(OSError):
                transcript.save(path, {"files": replier.files.seen, "runner": replier.runtime})
                self._written.add(path)
        return snapshots

    def _ask_again(
        self, version: Version, scopes: Sequence[Scope], times: int, twice: bool
    ) -> Generator[Snapshots, None, None]:
        """It ends early with a failure."""
        if not (content := version.content):
            yield dict.fromkeys(scopes, self._absent)
            return
        self._trees.meet(version)
        with self._failing(version, scopes) as failure, self._trees.built(version) as tree:
            self._asked_again_in[content] = tree.folder
            yield from self._interviewer.ask_repeatedly(tree, version, scopes, times, twice)
        if failure:
            yield failure

    def _rule_out_stand_in(self, scopes: Sequence[Scope]) -> None:
        """Where different contents all answer alike, the command must at least need the tracked paths."""
        if self._ruled_out_stand_in or not scopes:
            return
        scope = next((scope for scope in scopes if scope.timed), scopes[0])
        read = [each for (_, asked), each in self._snapshots.items() if asked is scope and not each.failure]
        if len(read) < 2 or any(snapshot.identities != read[0].identities for snapshot in read):
            return
        self._ruled_out_stand_in = True
        with contextlib.suppress(CommandFailure):
            without = self._interviewer.ask_without_tracked_paths(scope)
            if without.identities == read[0].identities and any(c.program_key for c in without.choices):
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
                self._snapshots[key] = self._interviewer.snapshot(scope, replies, replier)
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
