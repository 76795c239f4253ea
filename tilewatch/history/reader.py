"""Commit -> choices: asks the heuristics once for each distinct content of the tracked paths."""

import contextlib
import math
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from tilewatch.choice import Choice, Scope, Sheet
from tilewatch.files import cache_folder, digest, write_atomically
from tilewatch.hardware import DeviceInfo
from tilewatch.history.command import CommandFailure, HeuristicsCommand
from tilewatch.history.export import TrackedPaths
from tilewatch.history.protocol import LegalityCheck, ReplyParser, requests_for
from tilewatch.history.repository import Repository
from tilewatch.settings import HeuristicsSettings

# A small suite is asked several times over, or a random choice could repeat by luck.
_FEWEST_REPEATS = 32

Sheets = dict[Scope, Sheet]


class ChoiceReader:
    def __init__(
        self,
        repository: Repository,
        settings: HeuristicsSettings,
        device: DeviceInfo | None,
        check: LegalityCheck,
    ) -> None:
        self.paths = TrackedPaths(repository, settings.paths)
        self.command = HeuristicsCommand(settings)
        self._device = device
        self._parser = ReplyParser(check)
        self._absent = Sheet(
            failure=f"{', '.join(settings.paths)} does not exist at this commit", absent=True
        )
        self._commands_id = digest(str(repository.root), settings.command, settings.build)
        self._requests: dict[Scope, tuple[list[str], str]] = {}
        self._sheets: dict[tuple[str, Scope], Sheet] = {}
        self._sheets_by_replies: dict[tuple[Scope, str], Sheet] = {}

    def read(
        self, commits: Sequence[str], scopes: Sequence[Scope], on_read: Callable[[int], None] | None = None
    ) -> dict[str, Sheets]:
        """Every commit's sheet for every scope. `on_read` is told how many more commits are read."""
        for scope in scopes:
            if scope not in self._requests:
                requests = requests_for(scope, self._device)
                self._requests[scope] = requests, digest(self._commands_id, requests)
        contents = self.paths.content_ids(commits)
        examples = {content: commit for commit, content in contents.items() if content}
        sharing = Counter(contents.values())
        by_content: dict[str | None, Sheets] = {None: dict.fromkeys(scopes, self._absent)}
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
        try:
            readings = pool.map(
                lambda content: self._read_content(content, examples[content], scopes), examples
            )
            for content, sheets in zip(examples, readings, strict=True):
                by_content[content] = sheets
                if on_read:
                    on_read(sharing[content])
        except BaseException:
            self.command.stop()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        return {commit: by_content[content] for commit, content in contents.items()}

    def _read_content(self, content: str, commit: str, scopes: Sequence[Scope]) -> Sheets:
        if missing := [scope for scope in scopes if not self._recall(content, scope)]:
            with tempfile.TemporaryDirectory(prefix="tilewatch-", ignore_cleanup_errors=True) as folder:
                tree = Path(folder).resolve()
                self.paths.export(commit, tree)
                try:
                    self.command.build(tree)
                except CommandFailure as failure:
                    self._fail(content, missing, failure)
                else:
                    self._ask(tree, content, missing)
        return {scope: self._sheets[content, scope] for scope in scopes}

    def _ask(self, tree: Path, content: str, scopes: Sequence[Scope]) -> None:
        """A target that is not timed may be unknown to the heuristics, so its failure must not spread."""
        try:
            self._ask_together(tree, content, scopes)
        except CommandFailure as failure:
            timed = [scope for scope in scopes if scope.timed]
            if len(scopes) == 1 or len(timed) == len(scopes):
                self._fail(content, scopes, failure)
                return
            if timed:
                self._ask(tree, content, timed)
            if timed and self._sheets[content, timed[0]].failure:
                self._fail(content, [scope for scope in scopes if not scope.timed], failure)
                return
            for scope in scopes:
                if not scope.timed:
                    self._ask(tree, content, [scope])

    def _ask_together(self, tree: Path, content: str, scopes: Sequence[Scope]) -> None:
        lines = iter(self.command.ask(tree, [line for scope in scopes for line in self._requests[scope][0]]))
        replies = {scope: "\n".join(islice(lines, len(scope.shapes))) for scope in scopes}
        sheets = {scope: self._sheet(scope, text) for scope, text in replies.items()}
        self._check_repeatable(tree, {scope: sheet for scope, sheet in sheets.items() if scope.timed})
        for scope, sheet in sheets.items():
            self._sheets[content, scope] = sheet
            with contextlib.suppress(OSError):
                write_atomically(self._cache_path(content, scope), replies[scope].encode())

    def _check_repeatable(self, tree: Path, sheets: Sheets) -> None:
        """A second process, asked in reverse, exposes randomness and leftover state."""
        asked = [
            (scope, layer, request, choice)
            for scope, sheet in sheets.items()
            for layer, request, choice in zip(
                scope.shapes, self._requests[scope][0], sheet.choices, strict=True
            )
        ][::-1]
        if not asked:
            return
        asked *= math.ceil(_FEWEST_REPEATS / len(asked))
        replies = self.command.ask(tree, [request for _, _, request, _ in asked], again=True)
        limits = {scope: scope.target.limits(self._device) for scope in sheets}
        for (scope, layer, _, choice), reply in zip(asked, replies, strict=True):
            if self._parser.parse(reply, layer, limits[scope]).identity != choice.identity:
                raise CommandFailure(
                    f"the command gave different answers to the same request ({layer.name!r} on "
                    f"{scope.target.key}). Choices must be deterministic, and depend on the request alone."
                )

    def _fail(self, content: str, scopes: Sequence[Scope], failure: CommandFailure) -> None:
        """Not cached on disk: the cause may be this machine, such as a missing compiler."""
        self._sheets.update({(content, scope): Sheet(failure=str(failure)) for scope in scopes})

    def _recall(self, content: str, scope: Scope) -> bool:
        if (content, scope) not in self._sheets:
            with contextlib.suppress(OSError, ValueError, CommandFailure):
                replies = self._cache_path(content, scope).read_bytes().decode()
                self._sheets[content, scope] = self._sheet(scope, replies)
        return (content, scope) in self._sheets

    def _cache_path(self, content: str, scope: Scope) -> Path:
        return cache_folder() / "replies" / f"{self._requests[scope][1]}-{int(scope.timed)}" / content

    def _sheet(self, scope: Scope, replies: str) -> Sheet:
        """Equal replies give one object, so that most commits compare by identity."""
        key = (scope, digest(replies))
        if key not in self._sheets_by_replies:
            limits = scope.target.limits(self._device)
            pairs = zip(replies.split("\n"), scope.shapes, strict=True)
            choices: tuple[Choice, ...] = tuple(
                self._parser.parse(line, layer, limits) for line, layer in pairs
            )
            self._sheets_by_replies.setdefault(key, Sheet(choices))
        return self._sheets_by_replies[key]
