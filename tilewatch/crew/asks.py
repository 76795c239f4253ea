"""The pieces of work that take a core: each builds one commit, unless it is at hand, and asks it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from tilewatch.crew.workshop import Workshop
from tilewatch.history.command import CommandFailure
from tilewatch.history.features import ask_where_known
from tilewatch.history.interview import UNSTABLE, Snapshots
from tilewatch.history.protocol import Replier, ReplyParser, request_with_params
from tilewatch.history.repository import Unreachable
from tilewatch.history.transcript import Transcript
from tilewatch.history.trees import Tree
from tilewatch.history.versions import Version
from tilewatch.model.errors import TilewatchError
from tilewatch.model.hardware import DeviceInfo, Target
from tilewatch.programs.choices import Choice, Scope, Snapshot
from tilewatch.programs.tree import TreeFiles
from tilewatch.workloads.layer import Layer

Result = TypeVar("Result")


class Ask(ABC, Generic[Result]):
    """It writes no record, and may be done twice. It and its result can be pickled."""

    @abstractmethod
    def do(self, workshop: Workshop) -> Result: ...

    @property
    def tree(self) -> str | None:
        """The content that it needs built."""
        return None

    def failure_in(self, result: Result) -> str | None:
        """One that may be the machine's, and not the commit's."""
        return None


class Replies(NamedTuple):
    """One scope's, as they are kept in the cache."""

    transcript: Transcript
    heading: dict[str, Any]


@dataclass
class Reading:
    snapshots: list[Snapshots] = field(default_factory=list)  # one for each time that the commit was asked
    # A failure has none: its cause may be the machine, such as a missing compiler.
    replies: dict[Scope, Replies] = field(default_factory=dict)
    build: Path | None = None  # tells two builds of one content apart


@dataclass(frozen=True)
class _Read(Ask[Reading]):
    version: Version
    scopes: Sequence[Scope]
    device: DeviceInfo | None
    check: bool

    @property
    def tree(self) -> str | None:
        return self.version.content

    def failure_in(self, result: Reading) -> str | None:
        failure = result.snapshots[-1][self.scopes[0]].failure
        return None if failure and failure.startswith(UNSTABLE) else failure

    @contextmanager
    def _failing(self, workshop: Workshop, scopes: Sequence[Scope]) -> Iterator[Snapshots]:
        """Gives the block a mapping to fill, and fills it with the failure if the commit does not answer."""
        found: Snapshots = {}
        try:
            yield found
        except TilewatchError as error:
            # What only an old commit's own settings ask for, the user cannot mend.
            old_paths = self.version.recipe.heuristics.paths != workshop.trees.settings.paths
            if isinstance(error, Unreachable) or not (isinstance(error, CommandFailure) or old_paths):
                raise
            found |= {scope: Snapshot(failure=str(error)) for scope in scopes}


@dataclass(frozen=True)
class ReadCommit(_Read):
    def do(self, workshop: Workshop) -> Reading:
        reading = Reading()
        with (
            self._failing(workshop, self.scopes) as found,
            workshop.trees.built(self.version, in_passing=True) as tree,
        ):
            found |= self._ask(workshop, tree, self.scopes, reading)
            reading.build = tree.folder
        reading.snapshots.append(found)
        return reading

    def _ask(self, workshop: Workshop, tree: Tree, scopes: Sequence[Scope], reading: Reading) -> Snapshots:
        """A target that is not timed may be unknown to the heuristics, so its failure must not spread."""
        timed, untimed = ([scope for scope in scopes if scope.timed == wanted] for wanted in (True, False))
        with self._failing(workshop, scopes) as found:
            interviewer = workshop.interviewer(self.device, self.check)
            snapshots, replies, replier = interviewer.ask(tree, self.version, scopes)
            heading = {"files": replier.files.seen, "runner": replier.runtime}
            reading.replies |= {scope: Replies(lines, heading) for scope, lines in replies.items()}
            found |= snapshots
        if not found[scopes[0]].failure or len(scopes) == 1 or not untimed:
            return found
        found |= self._ask(workshop, tree, timed, reading) if timed else {}
        for scope in () if timed and found[timed[0]].failure else untimed:
            found |= self._ask(workshop, tree, [scope], reading)
        return found


@dataclass(frozen=True)
class ReadAgain(_Read):
    """Up to that many `times`: each in a new process, with one build. It ends early with a failure.

    With `twice`, each time is held against a second process that is asked in reverse, and against the first.
    """

    times: int
    twice: bool

    def do(self, workshop: Workshop) -> Reading:
        reading, interviewer = Reading(), workshop.interviewer(self.device, self.check)
        with self._failing(workshop, self.scopes) as failure, workshop.trees.built(self.version) as tree:
            reading.build = tree.folder
            for found in interviewer.ask_repeatedly(tree, self.version, self.scopes, self.times, self.twice):
                reading.snapshots.append(found)
                first = reading.snapshots[0]
                if self.twice and any(found[scope].identities != first[scope].identities for scope in found):
                    break
        reading.snapshots += filter(None, [failure])
        return reading


@dataclass(frozen=True)
class ReadWithoutTrackedPaths(Ask[Snapshot | None]):
    """None if the command fails, as it should."""

    scope: Scope
    device: DeviceInfo | None
    check: bool

    def do(self, workshop: Workshop) -> Snapshot | None:
        try:
            return workshop.interviewer(self.device, self.check).ask_without_tracked_paths(self.scope)
        except CommandFailure:
            return None


@dataclass(frozen=True)
class AskWithParams(Ask[list[Choice]]):
    """Raises `CommandFailure`."""

    version: Version
    device: DeviceInfo | None
    wanted: Sequence[tuple[Target, Layer, Mapping[str, Any]]]

    @property
    def tree(self) -> str | None:
        return self.version.content

    def do(self, workshop: Workshop) -> list[Choice]:
        trees, version, device, wanted = workshop.trees, self.version, self.device, self.wanted
        requests = [request_with_params(layer, target, device, params) for target, layer, params in wanted]
        parser = ReplyParser(True, trees.runner, trees.has_calls)
        with trees.built(version) as tree, tree.turn:
            replier = Replier(TreeFiles(tree.folder), version.commit, version.content or "", tree.runtime)
            replies = ask_where_known(tree.ask, [layer for _, layer, _ in wanted], requests)
            return [
                parser.parse(reply, layer, target.limits(device), replier, request)
                for reply, request, (target, layer, _) in zip(replies, requests, wanted, strict=True)
            ]


@dataclass(frozen=True)
class AskOps(Ask[dict[str, Any]]):
    """A request to the ops file of a team with `[python]`. Raises `OpError`."""

    root: Path
    file: str
    commit: str
    name: str
    request: dict[str, Any]

    def do(self, workshop: Workshop) -> dict[str, Any]:
        return workshop.ops_caller(self.root, self.file, self.commit).ask(self.name, self.request)
