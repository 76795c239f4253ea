"""Tree -> choices: asks the command of one built commit, and checks that its replies repeat."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from threading import Event
from typing import NamedTuple

from tilewatch.history.command import CommandFailure
from tilewatch.history.features import ask_where_known
from tilewatch.history.protocol import Replier, ReplyParser, requests_for
from tilewatch.history.transcript import Transcript
from tilewatch.history.trees import Tree, Trees
from tilewatch.history.versions import Version
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.files import digest
from tilewatch.model.hardware import DeviceInfo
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


class Answers(NamedTuple):
    snapshots: Snapshots
    # What they were made from.
    replies: dict[Scope, Transcript]
    replier: Replier


class Interviewer:
    """Its methods raise `CommandFailure`. Without `check`, no program is called illegal."""

    def __init__(self, trees: Trees, device: DeviceInfo | None, check: bool) -> None:
        self._trees, self._device = trees, device
        self._parser = ReplyParser(check, trees.runner, trees.has_calls)
        self._requests: dict[Scope, tuple[list[str], str]] = {}
        self._slowest_ask = 0.0  # in seconds
        self._snapshots_by_replies: dict[tuple[Scope, str], Snapshot] = {}

    def is_costly(self, snapshots: Iterable[Snapshot] = ()) -> bool:
        """Whether the command is taken to be a compiler, which is asked no more than is needed."""
        settings = self._trees.settings
        generates = any(snapshot.team_programs for snapshot in snapshots)
        return bool(
            settings.search or settings.adapter or self._trees.runner or self._trees.has_calls or generates
        )

    def requests_of(self, scope: Scope) -> tuple[list[str], str]:
        """With a digest of them, and of all else but a commit's content that the replies depend on."""
        if scope not in self._requests:
            requests = requests_for(scope, self._device)
            features = [layer.features for layer in scope.asked]
            asked = digest(str(self._trees.root), self._trees.adapter_id, requests, features)
            self._requests[scope] = requests, asked
        return self._requests[scope]

    def ask(self, tree: Tree, version: Version, scopes: Sequence[Scope]) -> Answers:
        """That they repeat is checked at the newest content, and everywhere if the command is not costly."""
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
        snapshots = {scope: self.snapshot(scope, lines, replier) for scope, lines in replies.items()}
        if is_newest or not self.is_costly(snapshot for scope, snapshot in snapshots.items() if scope.timed):
            self._check_repeatable(tree, version, snapshots, meanwhile.result() if meanwhile else None)
        return Answers(snapshots, replies, replier)

    def ask_repeatedly(
        self, tree: Tree, version: Version, scopes: Sequence[Scope], times: int, twice: bool
    ) -> Iterator[Snapshots]:
        def ask() -> Snapshots:
            replier, replies = _replier(tree, version), self._replies(tree, scopes)
            found = {scope: self.snapshot(scope, lines, replier) for scope, lines in replies.items()}
            if twice:
                self._check_repeatable(tree, version, found)
            return found

        with tree.turn:
            readings = _side_by_side(tree, ask, times) if self._slowest_ask > _SLOW_SECONDS else []
        yield from readings
        for _ in range(times - len(readings)):
            with tree.turn:
                tree.remove_leftovers()
                reading = ask()
            yield reading

    def ask_without_tracked_paths(self, scope: Scope) -> Snapshot:
        with self._trees.exported(None) as tree:
            replier = Replier(TreeFiles(tree.folder), "", "", Runtime())
            return self.snapshot(scope, self._replies(tree, [scope])[scope], replier)

    def snapshot(self, scope: Scope, replies: Transcript, replier: Replier) -> Snapshot:
        """Equal choices give one object, so that most commits compare by identity."""
        key = (scope, replies.digest)
        if key in self._snapshots_by_replies:
            return self._snapshots_by_replies[key]
        limits = scope.target.limits(self._device)
        asked = zip(replies, scope.asked, self.requests_of(scope)[0], strict=True)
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

    def _replies(self, tree: Tree, scopes: Sequence[Scope]) -> dict[Scope, Transcript]:
        requests = [line for scope in scopes for line in self.requests_of(scope)[0]]
        lines = ask_where_known(tree.ask, [layer for scope in scopes for layer in scope.asked], requests)
        return {scope: Transcript.of(islice(lines, len(scope.asked))) for scope in scopes}

    @cached_property
    def _contents_of_head(self) -> list[str | None]:
        return [version.content for version in self._trees.clone.versions_of("HEAD")]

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
            for layer, request in zip(scope.asked, self.requests_of(scope)[0], strict=True)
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
