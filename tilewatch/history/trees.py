"""Commits as folders: exported, with the adapter laid over them, and built."""

import contextlib
import hashlib
import math
import os
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cached_property, partial, reduce
from itertools import chain
from pathlib import Path
from threading import TIMEOUT_MAX, Lock, Timer
from typing import Protocol, TypeVar

from tilewatch.history.batches import in_batches
from tilewatch.history.clone import Clone
from tilewatch.history.command import CommandFailure, HeuristicsCommand
from tilewatch.history.crowd import Crowd
from tilewatch.history.export import is_within
from tilewatch.history.imports import ImportGuard
from tilewatch.history.versions import Recipe, Version
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import digest
from tilewatch.model.machine import usable_cores
from tilewatch.model.processes import watchdog
from tilewatch.model.progress import result_of
from tilewatch.model.settings import SETTINGS_FILE, HeuristicsSettings, RunnerSettings
from tilewatch.programs import Program
from tilewatch.programs.tree import Contents, Runtime, contents_of, entries_under, listing_of

# It tries again, since a command that is being killed may still write there.
_DELETE_FOLDER = 'rm -rf "$1" || { sleep 1; chmod -R u+w "$1"; rm -rf "$1"; }'
# Trees that nothing needs now are deleted while there are more than this many in all.
_MOST_TREES, _MOST_IF_SLOW = 8, 32
SLOW_SECONDS = 2.0
# Unless this part of the disk is free, a slow build is no reason to keep a tree.
_AMPLE_DISK = 0.1

_Result = TypeVar("_Result")


class Asker(Protocol):
    """Brings the heuristics command where a team has none of its own."""

    @property
    def id(self) -> str:
        """A digest of all that it adds to every commit."""

    def command(self, settings: HeuristicsSettings, imports: ImportGuard) -> HeuristicsCommand: ...


class Tree:
    def __init__(
        self, folder: Path, recipe: Recipe, crowd: Crowd, command: HeuristicsCommand, imports: ImportGuard
    ) -> None:
        self.folder, self.recipe, self.imports = folder, recipe, imports
        self._command, self._view = command, folder.with_name("runner") / folder.name
        self.runtime = Runtime()
        self.seconds_to_build = self.seconds_of_asks = 0.0
        self.turn = Lock()  # for callers in several threads, since the command may write here
        self._crowd = crowd
        self._as_built: set[Path] = set()
        self._for_runner: dict[Path, int] = {}  # with the time of each one's last change

    def build(self) -> None:
        self._crowd.run(partial(self._command.build, self.folder))

    def note_as_built(self, sources: Sequence[Contents]) -> None:
        """If the whole tree counts, `sources` are what it held before the build, and any stand-ins."""
        self._as_built = {*entries_under(self.folder, ["."])}
        if runner := self.recipe.runner:
            shown = entries_under(self.folder, self.recipe.runtime)
            self._for_runner = {path: path.lstat().st_mtime_ns for path in shown}
            parts = sources or [contents_of(self.folder, self.recipe.runtime)]
            commands = runner.command, self.recipe.heuristics.build
            listing = listing_of([*chain(*parts), (SETTINGS_FILE, commands)])
            self.runtime = Runtime(digest(reduce(digest, map(digest, parts)), *commands), listing)

    def ask(self, requests: Sequence[str]) -> Iterator[str]:
        """One reply line per request. The command runs as they are needed."""
        return in_batches(self._run, requests)

    def _run(self, requests: Sequence[str]) -> list[str]:
        started = time.monotonic()
        replies = self._crowd.run(partial(self._command.ask, self.folder, requests))
        self.seconds_of_asks += time.monotonic() - started
        for path, changed_at in self._for_runner.items():
            if not os.path.lexists(path) or (not path.is_dir() and path.lstat().st_mtime_ns != changed_at):
                raise CommandFailure(
                    f"the command changed {path.relative_to(self.folder)}, which is part of the runner. "
                    "Let it write a new file instead, and name that in the program's `files`."
                )
        return replies

    def leftovers(self) -> list[Path]:
        """What the command has written since the build, such as an autotuner's picks."""
        new = (path for path in entries_under(self.folder, ["."]) if path not in self._as_built)
        return [path for path in new if path.is_symlink() or path.is_file()]

    def remove_leftovers(self) -> None:
        for path in self.leftovers():
            path.unlink()

    def last_changes(self) -> dict[Path, int]:
        """A folder's time also shows a file that came and went."""
        return {path: path.lstat().st_mtime_ns for path in entries_under(self.folder, ["."])}

    def is_slow_to_make(self) -> bool:
        """With the files that its programs name, which it would take asks to write again."""
        seconds = self.seconds_to_build + self.seconds_of_asks
        return self.seconds_to_build > SLOW_SECONDS or (seconds > SLOW_SECONDS and bool(self.leftovers()))

    def has(self, file: str) -> bool:
        return (self.folder / file).exists() or (self._view / file).exists()

    def for_runner(self, files: Sequence[str]) -> Path:
        """A folder with only what counts for a program's identity, so that a runner can read nothing else."""
        view = self._view
        shown = [*(() if view.exists() else self._for_runner), *entries_under(self.folder, files)]
        view.mkdir(parents=True, exist_ok=True)
        for path in shown:
            copy = view / path.relative_to(self.folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir() and not path.is_symlink():
                copy.mkdir(exist_ok=True)
            elif not (os.path.lexists(copy) and os.path.samestat(path.lstat(), copy.lstat())):
                copy.unlink(missing_ok=True)
                os.link(path, copy, follow_symlinks=False)
        return view


class Trees:
    def __init__(
        self,
        clone: Clone,
        settings: HeuristicsSettings,
        runner: RunnerSettings | None,
        asker: Asker | None = None,
    ) -> None:
        self.clone, self.root, self.settings, self.runner = clone, clone.root, settings, runner
        self._asker, self.has_calls = asker, bool(asker)
        self._commands: dict[Recipe, tuple[HeuristicsCommand, ImportGuard]] = {}
        self._stopped = False
        self.crowd = Crowd()
        # By content. `_kept` begins with the first to go, and has what deletes each.
        self._kept: dict[str, tuple[Tree, contextlib.ExitStack]] = {}
        self._building: dict[str, Lock] = defaultdict(Lock)
        self._users, self._held, self._slow = Counter[str](), set[str](), set[str]()
        self._working: set[str] = set()  # never deleted, since the user may have edited the files by now
        self._changing = Lock()

    @cached_property
    def adapter_id(self) -> str:
        files = [
            (str(path), hashlib.sha256(data).hexdigest()) for path, (data, _) in self.clone.adapter.items()
        ]
        return digest(files, *[self._asker.id] if self._asker else ())

    @cached_property
    def setup(self) -> str:
        """A digest of what the working tree contributes to every commit's choices."""
        heuristics, runner = self.settings, self.runner and (self.runner.command, self.runner.paths)
        return digest(heuristics.paths, heuristics.command, heuristics.build, runner, self.adapter_id)

    def is_in_git(self, path: Path) -> bool:
        """Whether the working tree has it, and does not ignore it."""
        return path.as_posix() in self.clone.working_names and not (self.root / path).is_symlink()

    @property
    def build_seconds(self) -> dict[str, float]:
        """By content, for the trees that are at hand."""
        with self._changing:
            return {content: tree.seconds_to_build for content, (tree, _) in self._kept.items()}

    @contextlib.contextmanager
    def built(self, version: Version, *, in_passing: bool = False) -> Iterator[Tree]:
        """Raises `CommandFailure` if the build fails. It stays afterwards while there is room.

        What is built `in_passing` is the first to go: the newest commits are read first, and needed most.
        """
        content = version.content or ""
        with self._changing:
            self._users[content] += 1
            building = self._building[content]
        try:
            with building:
                tree = self._tree(version, content, in_passing)
            yield tree
            if content not in self._slow and tree.is_slow_to_make():
                self._slow.add(content)
        finally:
            with self._changing:
                self._users[content] -= 1
            self._delete_surplus()

    def _tree(self, version: Version, content: str, in_passing: bool) -> Tree:
        if not (kept := self._kept.get(content)):
            deletion = contextlib.ExitStack()
            kept = deletion.enter_context(self.built_apart(version)), deletion
        with self._changing:
            if in_passing and content not in self._kept:
                self._kept = {content: kept} | self._kept
            elif not in_passing:
                self._kept = {key: each for key, each in self._kept.items() if key != content} | {
                    content: kept
                }
            if version.commit == WORKING_TREE:
                self._working.add(content)
        return kept[0]

    def kept(self, version: Version) -> Tree:
        """Like `built`, but it stays at least until `keep_only` leaves it out."""
        with self.built(version) as tree:
            self._held.add(version.content or "")
            return tree

    def for_programs(self, programs: Sequence[Program]) -> Tree:
        """The `kept` tree that they come from, with their files. Raises `LostTree` or `CommandFailure`."""
        origins = {
            program.origin: program.to_json().get("files", ()) for program in programs if program.origin
        }
        first = next(iter(origins))
        tree = self.kept(self.clone.version_of(first.commit, first.content))
        if lacking := [origin.request for origin, files in origins.items() if not all(map(tree.has, files))]:
            list(tree.ask(lacking))
        return tree

    def keep_only(
        self, programs: Iterable[Program], on_building: Callable[[int], None], seconds: float = math.inf
    ) -> None:
        """Lets go of all trees but those of these programs, and builds those side by side.

        `on_building` is told how many are left. A failure is left for whoever needs the tree. Builds that
        pass the `seconds` are ended.
        """
        by_tree: dict[str, list[Program]] = defaultdict(list)
        for program in programs:
            if program.origin:
                by_tree[program.origin.content].append(program)
        self._held = {*by_tree}
        self._delete_surplus()

        def build(own: Sequence[Program]) -> None:
            with contextlib.suppress(TilewatchError, CancelledError):
                self.for_programs(own)

        if new := [content for content in by_tree if content not in self._kept]:
            on_building(len(new))
            with self._at_most(seconds, new):
                for done, _ in enumerate(
                    self.in_parallel([partial(build, by_tree[each]) for each in new]), 1
                ):
                    on_building(len(new) - done)

    @contextlib.contextmanager
    def _at_most(self, seconds: float, contents: Sequence[str]) -> Iterator[None]:
        """If the block has to be stopped, those trees are deleted, since their files may be half written."""
        timer = Timer(min(seconds, TIMEOUT_MAX), self.stop)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
        if self._stopped:
            self._stopped = False
            for command, _ in self._commands.values():
                command.resume()
            for _, deletion in filter(None, (self._kept.pop(content, None) for content in contents)):
                deletion.close()

    def _delete_surplus(self) -> None:
        disk = shutil.disk_usage(tempfile.gettempdir())
        with self._changing:
            needed = self._held | self._working
            idle = [content for content in self._kept if content not in needed and not self._users[content]]
            slow = [each for each in idle if each in self._slow and disk.free > _AMPLE_DISK * disk.total]
            quick = [each for each in idle if each not in slow]
            surplus = quick[: max(0, len(needed) + len(quick) - _MOST_TREES)]
            surplus += slow[: max(0, len(needed) + len(idle) - len(surplus) - _MOST_IF_SLOW)]
            deletions = [self._kept.pop(content)[1] for content in surplus]
        for deletion in deletions:
            deletion.close()

    def in_parallel(self, jobs: Sequence[Callable[[], _Result]]) -> Iterator[_Result]:
        """If one fails or the user interrupts, the commands of the others are ended."""
        pool = ThreadPoolExecutor(usable_cores())
        try:
            yield from map(result_of, [pool.submit(job) for job in jobs])
        except BaseException:
            self.stop()
            pool.shutdown(cancel_futures=True)
            self.close()
            raise
        pool.shutdown()

    @contextlib.contextmanager
    def built_apart(self, version: Version) -> Iterator[Tree]:
        """One that nothing else uses, and that ends with the block."""
        recipe, started = version.recipe, time.monotonic()
        with self.exported(version.commit, recipe) as tree:
            # A build may give other bytes each time, so where everything counts, its sources count instead.
            sources = [contents_of(tree.folder, ["."])] if recipe.runtime == (".",) else []
            tree.build()
            if lacking := [path for path in recipe.stand_ins if not os.path.lexists(tree.folder / path)]:
                self.clone.export(WORKING_TREE, lacking, tree.folder)
                sources = sources and [*sources, contents_of(tree.folder, lacking)]
            tree.note_as_built(sources)
            tree.seconds_to_build = time.monotonic() - started
            yield tree

    @contextlib.contextmanager
    def exported(self, commit: str | None, recipe: Recipe | None = None) -> Iterator[Tree]:
        """Without a commit, it holds the adapter alone."""
        recipe = recipe or Recipe(self.settings, self.runner)
        with scratch_folder() as scratch:
            folder = scratch / "tree"
            folder.mkdir()
            if commit:
                self.clone.export(commit, recipe.exported, folder, recipe.runtime)
            committed = () if commit == WORKING_TREE else recipe.own_parts_of_adapter
            own = [path for path in committed if os.path.lexists(folder / path)]
            for path, (content, mode) in self.clone.adapter.items():
                if not any(is_within(path.as_posix(), part) for part in own):
                    _replace(folder, path, content, mode)
            yield Tree(folder, recipe, self.crowd, *self._command(recipe))

    def _command(self, recipe: Recipe) -> tuple[HeuristicsCommand, ImportGuard]:
        if recipe not in self._commands:
            imports = ImportGuard(
                self.root, recipe.required, self.clone.working_names, ["src"] * bool(self._asker)
            )
            new_command = self._asker.command if self._asker else HeuristicsCommand
            self._commands.setdefault(recipe, (new_command(recipe.heuristics, imports), imports))
        if self._stopped:
            raise CancelledError
        return self._commands[recipe]

    def stop(self) -> None:
        """Ends the commands that other threads are waiting for, and starts no more until `close`."""
        self._stopped = True
        for command, _ in [*self._commands.values()]:
            command.stop()

    def close(self) -> None:
        self._commands.clear()
        self._stopped = False
        self._held, self._working = set(), set()
        with contextlib.ExitStack() as deletions:
            while self._kept:
                deletions.push(self._kept.popitem()[1][1])


def _replace(folder: Path, path: Path, content: bytes, mode: int) -> None:
    """Whatever the commit has in the way gives way, so that nothing is written through a link."""
    for part in [*reversed(path.parents[:-1]), path]:
        if (folder / part).is_symlink() or (folder / part).is_file():
            (folder / part).unlink()
    shutil.rmtree(folder / path, ignore_errors=True)
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    (folder / path).write_bytes(content)
    (folder / path).chmod(mode)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """It outlives neither the block nor tilewatch."""
    with (
        tempfile.TemporaryDirectory(prefix="tilewatch-", ignore_cleanup_errors=True) as name,
        watchdog(_DELETE_FOLDER, name),
    ):
        yield Path(name).resolve()
