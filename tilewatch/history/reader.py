"""Commit -> choices: asks the heuristics once for each distinct content of the tracked paths."""

import contextlib
import json
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from threading import Event, Lock
from typing import Any, NamedTuple

from tilewatch.history.command import CommandFailure
from tilewatch.history.protocol import Replier, ReplyParser, ask_where_known, requests_for
from tilewatch.history.repository import Unreachable
from tilewatch.history.trees import Tree, Trees
from tilewatch.history.versions import Version
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import cache_folder, digest, write_atomically
from tilewatch.model.hardware import DeviceInfo
from tilewatch.programs import TeamProgram
from tilewatch.programs.choices import Scope, Snapshot
from tilewatch.programs.tree import Runtime, TreeFiles
from tilewatch.workloads.layer import Layer

# Starts the failure of a command whose replies are unstable.
UNSTABLE = "the command gave different answers to the same request"
# A small suite is asked several times over, or a random choice could repeat by luck.
_FEWEST_REPEATS = 32
# That is, unless those requests would take longer than this, as a compiler's may.
_SECONDS_FOR_REPEATS = 10
# A command that takes longer than this is worth asking several times at once.
_SLOW_SECONDS = 0.5

Snapshots = dict[Scope, Snapshot]


class _Repeat(NamedTuple):
    scope: Scope
    layer: Layer
    request: str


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
        self._trees, self._device, self._programs, self._ends = trees, device, programs, ends
        self._parser = ReplyParser(check, trees.runner, trees.has_calls)
        self._absent = Snapshot(
            failure=f"{', '.join(trees.settings.paths)} does not exist at this commit", absent=True
        )
        self._requests: dict[Scope, tuple[list[str], str]] = {}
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
        self._slowest_ask = 0.0  # in seconds
        self._snapshots_by_replies: dict[tuple[Scope, str], Snapshot] = {}
        self._ruled_out_stand_in = False

    def is_costly(self, snapshots: Iterable[Snapshot] = ()) -> bool:
        """Whether the command is taken to be a compiler, which is asked no more than is needed."""
        settings = self._trees.settings
        generates = any(snapshot.team_programs for snapshot in snapshots)
        return bool(
            settings.search or settings.adapter or self._trees.runner or self._trees.has_calls or generates
        )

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
        self._trees.versions.fetch([self._versions[commit][0] for commit in examples.values()])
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

    def _requests_of(self, scope: Scope) -> tuple[list[str], str]:
        """With a digest of them, and of all else but a commit's content that the replies depend on."""
        if scope not in self._requests:
            requests = requests_for(scope, self._device)
            self._requests[scope] = requests, digest(str(self._trees.root), self._trees.adapter_id, requests)
        return self._requests[scope]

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
        started, answered = time.monotonic(), Event()
        is_newest = version.commit == WORKING_TREE or version.content in self._contents_of_head
        with ThreadPoolExecutor(1) as thread:
            overlaps = is_newest and self.is_costly() and not tree.is_slow_to_make()
            meanwhile = thread.submit(self._repeat_if_slow, version, scopes, answered) if overlaps else None
            try:
                replier, replies = _replier(tree, version), self._replies(tree, scopes)
            finally:
                answered.set()
            self._slowest_ask = max(self._slowest_ask, time.monotonic() - started)
        snapshots = {scope: self._snapshot(scope, text, replier) for scope, text in replies.items()}
        if is_newest or not self.is_costly(snapshot for scope, snapshot in snapshots.items() if scope.timed):
            self._check_repeatable(tree, version, snapshots, meanwhile.result() if meanwhile else None)
        for scope, text in replies.items():
            remembered = {"replies": text, "files": replier.files.seen, "runner": replier.runtime}
            with contextlib.suppress(OSError):
                write_atomically(path := self._cache_path(version, scope), json.dumps(remembered).encode())
                self._written.add(path)
        return snapshots

    def _ask_again(
        self, version: Version, scopes: Sequence[Scope], times: int, twice: bool
    ) -> Generator[Snapshots, None, None]:
        """It ends early with a failure."""
        if not (content := version.content):
            yield dict.fromkeys(scopes, self._absent)
            return

        def ask() -> Snapshots:
            replier, replies = _replier(tree, version), self._replies(tree, scopes)
            found = {scope: self._snapshot(scope, text, replier) for scope, text in replies.items()}
            if twice:
                self._check_repeatable(tree, version, found)
            return found

        self._trees.meet(version)
        with self._failing(version, scopes) as failure, self._trees.built(version) as tree:
            self._asked_again_in[content] = tree.folder
            with tree.turn:
                readings = _side_by_side(tree, ask, times) if self._slowest_ask > _SLOW_SECONDS else []
            yield from readings
            for _ in range(times - len(readings)):
                with tree.turn:
                    tree.remove_leftovers()
                    reading = ask()
                yield reading
        if failure:
            yield failure

    def _replies(self, tree: Tree, scopes: Sequence[Scope]) -> dict[Scope, str]:
        requests = [line for scope in scopes for line in self._requests_of(scope)[0]]
        lines = iter(
            ask_where_known(tree.ask, [layer for scope in scopes for layer in scope.asked], requests)
        )
        return {scope: "\n".join(islice(lines, len(scope.asked))) for scope in scopes}

    @cached_property
    def _contents_of_head(self) -> list[str | None]:
        return [version.content for version in self._trees.versions.of(["HEAD"])["HEAD"]]

    def _check_repeatable(
        self, tree: Tree, version: Version, snapshots: Snapshots, meanwhile: Sequence[str] | None = None
    ) -> None:
        """A second process, asked in reverse, exposes randomness and leftover state.

        `meanwhile` is what one in another tree has chosen. That may clear the command, but not convict it.
        """
        if not (asked := self._in_reverse(snapshots)):
            return
        first = [snapshots[scope].choices[scope.columns[layer.key]].identity for scope, layer, _ in asked]
        repeats = math.ceil(_FEWEST_REPEATS / len(asked))
        seconds = min(_SECONDS_FOR_REPEATS, self._trees.settings.timeout / 2)
        quick = 0 < repeats * self._slowest_ask < seconds
        if not quick and self.is_costly(snapshot for scope, snapshot in snapshots.items() if scope.timed):
            repeats = 1
        if repeats == 1 and meanwhile == first:
            return
        second = self._identities(tree, version, asked * repeats)
        for (scope, layer, _), old, new in zip(asked * repeats, first * repeats, second, strict=True):
            if old != new:
                raise CommandFailure(
                    f"{UNSTABLE} ({layer.name!r} on {scope.target.key}), so its replies are unstable. "
                    "Choices must be deterministic, and depend on the request alone."
                )

    def _repeat_if_slow(self, version: Version, scopes: Sequence[Scope], answered: Event) -> list[str] | None:
        """In a tree of its own, since the command may write there."""
        if (asked := self._in_reverse(scopes)) and not answered.wait(_SLOW_SECONDS):
            with contextlib.suppress(CommandFailure), self._trees.built_apart(version) as tree:
                return self._identities(tree, version, asked)
        return None

    def _in_reverse(self, scopes: Iterable[Scope]) -> list[_Repeat]:
        return [
            _Repeat(scope, layer, request)
            for scope in scopes
            for layer, request in zip(scope.asked, self._requests_of(scope)[0], strict=True)
            if scope.timed and layer.name == scope.shape(layer.key).name
        ][::-1]

    def _identities(self, tree: Tree, version: Version, asked: Sequence[_Repeat]) -> list[str]:
        replies = ask_where_known(tree.ask, [each.layer for each in asked], [each.request for each in asked])
        limits = {scope: scope.target.limits(self._device) for scope in {each.scope for each in asked}}
        replier = _replier(tree, version)
        return [
            self._parser.parse(reply, layer, limits[scope], replier).identity
            for (scope, layer, _), reply in zip(asked, replies, strict=True)
        ]

    def _rule_out_stand_in(self, scopes: Sequence[Scope]) -> None:
        """Where different contents all answer alike, the command must at least need the tracked paths."""
        if self._ruled_out_stand_in or not scopes:
            return
        scope = next((scope for scope in scopes if scope.timed), scopes[0])
        read = [each for (_, asked), each in self._snapshots.items() if asked is scope and not each.failure]
        if len(read) < 2 or any(snapshot.identities != read[0].identities for snapshot in read):
            return
        self._ruled_out_stand_in = True
        with contextlib.suppress(CommandFailure), self._trees.exported(None) as tree:
            replier = Replier(TreeFiles(tree.folder), "", "", Runtime())
            without = self._snapshot(scope, self._replies(tree, [scope])[scope], replier)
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
            with contextlib.suppress(OSError, ValueError, KeyError, CommandFailure):
                kept: Mapping[str, Any] = json.loads(path.read_bytes())
                files, runtime = TreeFiles(None, kept["files"]), Runtime(*kept["runner"])
                replier = Replier(files, version.commit, key[0], runtime)
                self._snapshots[key] = self._snapshot(scope, kept["replies"], replier)
                self._recalled |= set() if path in self._written else {key}
        return key in self._snapshots

    def _cache_path(self, version: Version, scope: Scope) -> Path:
        return (
            cache_folder()
            / "replies"
            / f"{self._requests_of(scope)[1]}-{int(scope.timed)}"
            / str(version.content)
        )

    def _snapshot(self, scope: Scope, replies: str, replier: Replier) -> Snapshot:
        """Equal choices give one object, so that most commits compare by identity."""
        key = (scope, digest(replies))
        if key in self._snapshots_by_replies:
            return self._snapshots_by_replies[key]
        limits = scope.target.limits(self._device)
        asked = zip(replies.split("\n"), scope.asked, self._requests_of(scope)[0], strict=True)
        choices = {
            layer.json_text: self._parser.parse(line, layer, limits, replier, request)
            for line, layer, request in asked
        }
        groups = [[choices[layer.json_text] for layer in layers] for layers in scope.layers_by_shape.values()]
        disputed = {
            column: identities
            for column, group in enumerate(groups)
            if len(group) > 1 and len({*(identities := tuple(choice.identity for choice in group))}) > 1
        }
        snapshot = Snapshot(tuple(group[0] for group in groups), disputed=disputed)
        # The text of the replies does not tell what is in the files that they name.
        depends_on_tree = snapshot.team_programs or replier.files.seen or replier.runtime.digest
        return self._snapshots_by_replies.setdefault(
            (scope, digest(snapshot.id, disputed)) if depends_on_tree else key, snapshot
        )


def _replier(tree: Tree, version: Version) -> Replier:
    return Replier(TreeFiles(tree.folder), version.commit, version.content or "", tree.runtime)


def _side_by_side(tree: Tree, ask: Callable[[], Snapshots], times: int) -> list[Snapshots]:
    """Nothing if the processes may have got in each other's way."""
    if times < 2 or tree.leftovers():
        return []
    before = tree.last_changes()
    with contextlib.suppress(CommandFailure), ThreadPoolExecutor(times) as threads:
        readings = [*threads.map(lambda _: ask(), range(times))]
        agree = all(
            each[scope].identities == first.identities
            for each in readings
            for scope, first in readings[0].items()
        )
        if not tree.leftovers() and (agree or tree.last_changes() == before):
            return readings
    return []


def _first_that_answers(readings: Iterable[tuple[Version, Snapshots]]) -> tuple[Version, Snapshots]:
    """Or else the first. Those after it are not read."""
    failed = []
    for version, snapshots in readings:
        if not any(snapshot.failure for snapshot in islice(snapshots.values(), 1)):
            return version, snapshots
        failed.append((version, snapshots))
    return failed[0]
