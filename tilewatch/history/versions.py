"""How a commit is exported, built and asked: by the working tree's settings, or by its own."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from tilewatch.history.export import TrackedPaths, is_within
from tilewatch.history.repository import Repository
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.files import digest
from tilewatch.model.settings import (
    SETTINGS_FILE,
    HeuristicsSettings,
    PythonSettings,
    RunnerSettings,
    parse_toml,
)

_MODULE = re.compile(r"(?:^|\s)-m\s*(\w+)")
_PATH = re.compile(r"[\w.+@/-]+")


@dataclass(frozen=True)
class Recipe:
    heuristics: HeuristicsSettings
    runner: RunnerSettings | None
    own_runner: bool = False  # the commit's own settings name it
    own_adapter: bool = False  # the commit's own copy of the adapter is used, if it has one

    @cached_property
    def required(self) -> tuple[str, ...]:
        """A commit that has none of these has no heuristics."""
        return tuple(dict.fromkeys([*self.heuristics.tracked, *(self.runner.paths if self.runner else ())]))

    @cached_property
    def command_files(self) -> tuple[str, ...]:
        """Whatever in the runner's command may name a file, a folder or a Python package."""
        words = self.runner.command if self.runner else ()
        named = (path for word in words for path in _PATH.findall(word.replace("{python}", "")))
        paths = [posixpath.normpath(path) for path in named if not path.startswith(("-", "/"))]
        for module in _MODULE.findall(" ".join(words)):
            paths += [module, f"{module}.py", f"src/{module}"]
        return tuple(dict.fromkeys(path for path in paths if path.split("/")[0] not in (".", "..")))

    @cached_property
    def runtime(self) -> tuple[str, ...]:
        """What the runner is shown, and so what counts for every program."""
        if not self.runner:
            return ()
        return (
            tuple(dict.fromkeys([*self.runner.paths, *self.command_files])) if self.runner.paths else (".",)
        )

    @cached_property
    def own_parts_of_adapter(self) -> tuple[str, ...]:
        """Where the commit's files come before the adapter's. Each side runs its own committed runner."""
        adapter = self.heuristics.adapter
        if self.own_adapter:
            return adapter
        both = ((a, b) for a in adapter for b in self.runtime if is_within(a, b) or is_within(b, a))
        return tuple(dict.fromkeys(a if is_within(a, b) else b for a, b in both))

    @cached_property
    def stand_ins(self) -> tuple[str, ...]:
        """What is taken from the working tree if the commit lacks it."""
        paths = self.runner.paths if self.runner and not self.own_runner else ()
        return tuple(dict.fromkeys([*paths, *self.command_files]))

    @cached_property
    def exported(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.required, *self.command_files, *self.own_parts_of_adapter]))


@dataclass(frozen=True)
class Version:
    commit: str
    recipe: Recipe
    content: str | None  # equal for two versions that give the same tree; None if there are no heuristics


class Versions:
    """`heuristics` and `runner` are the working tree's settings."""

    def __init__(
        self, repository: Repository, heuristics: HeuristicsSettings, runner: RunnerSettings | None
    ) -> None:
        self._repository = repository
        self.working = Recipe(heuristics, runner)
        self._committed: dict[str, Recipe | None] = {}  # by the settings file's object id
        self._working_ids: dict[str, str | None] = {}

    def of(self, commits: Sequence[str], ends: Sequence[str] = ()) -> dict[str, list[Version]]:
        """Each commit's, to be tried in this order. `ends` are the two sides of a comparison, if any."""
        own = self._own_recipes([*commits, *ends, "HEAD"])
        # The working tree's settings stand for HEAD's, unless their difference is what is being compared.
        usual = self.working if WORKING_TREE in ends else own["HEAD"]
        edits_adapter = bool(ends) and self._differ_in_adapter(*ends)
        recipes = {
            commit: self._recipes(own[commit], usual, own_adapter=edits_adapter, judged=commit in ends[1:])
            for commit in commits
        }
        users: dict[Recipe, list[str]] = defaultdict(list)
        for commit, each in recipes.items():
            for recipe in each:
                users[recipe].append(commit)
        contents = {recipe: self._contents(recipe, each) for recipe, each in users.items()}
        return {
            commit: [Version(commit, recipe, contents[recipe][commit]) for recipe in each]
            for commit, each in recipes.items()
        }

    def fetch(self, versions: Sequence[Version]) -> None:
        """Ahead of their exports, each of which would ask a partial clone's remote again."""
        for recipe in {version.recipe for version in versions}:
            commits = [version.commit for version in versions if version.recipe == recipe]
            TrackedPaths(self._repository, recipe.exported).fetch(commits)

    def content_ids(self, commits: Sequence[str]) -> dict[str, str | None]:
        """Equal for commits that give the same replies. None where there are no heuristics."""
        found = {commit: [version.content for version in each] for commit, each in self.of(commits).items()}
        return {commit: digest(contents) if any(contents) else None for commit, contents in found.items()}

    def _recipes(
        self, own: Recipe | None, usual: Recipe | None, *, own_adapter: bool, judged: bool
    ) -> list[Recipe]:
        """The end of a comparison is `judged`, so nothing stands in where its own way fails."""
        working, own_runner = self.working, own.runner if own else None
        if working.runner and own_runner:
            # A path that the working tree's settings add is one that older runners may need too.
            paths = (
                tuple(dict.fromkeys([*own_runner.paths, *working.runner.paths])) if own_runner.paths else ()
            )
            runner = working.runner.model_copy(update={"command": own_runner.command, "paths": paths})
            working = Recipe(working.heuristics, runner, own_runner=True)
        theirs = _how(own.heuristics if own else _unstated(working.heuristics))
        committed = replace(working, heuristics=working.heuristics.model_copy(update=theirs))
        # Replies of a commit from before the runner came are of another kind, and of no use now.
        if own and usual and bool(own_runner) == bool(working.runner) and theirs != _how(usual.heuristics):
            return [replace(committed, own_adapter=own_adapter), *([] if judged else [working])]
        moved = [committed] if theirs["paths"] != working.heuristics.paths else []
        return [
            *dict.fromkeys(
                [
                    replace(working, own_adapter=own_adapter),
                    *([] if judged and own_adapter else [working, *moved]),
                ]
            )
        ]

    def _own_recipes(self, commits: Sequence[str]) -> dict[str, Recipe | None]:
        """None for a commit whose settings are missing, or never worked."""
        settings = TrackedPaths(self._repository, [SETTINGS_FILE])
        ids = settings.object_ids([commit for commit in commits if commit != WORKING_TREE])
        files = {commit: blob for commit, (blob,) in ids.items()}
        new = sorted({*files.values()} - {"", *self._committed})
        # Settings from before [python] came, or went, are for replies of another kind.
        kind = type(self.working.heuristics)
        for blob, recipe in zip(new, map(_recipe_in, settings.contents(new)), strict=True):
            self._committed[blob] = recipe if recipe and type(recipe.heuristics) is kind else None
        return {commit: self._committed.get(blob) for commit, blob in files.items()} | {
            WORKING_TREE: self.working
        }

    def _differ_in_adapter(self, base: str, end: str) -> bool:
        adapter, commits = self.working.heuristics.adapter, [c for c in (base, end) if c != WORKING_TREE]
        return bool(adapter and self._repository.run_git("diff", "--name-only", *commits, "--", *adapter))

    def _contents(self, recipe: Recipe, commits: Sequence[str]) -> dict[str, str | None]:
        runner = recipe.runner and (recipe.runner.command, recipe.runtime)
        how = digest(
            recipe.exported,
            recipe.own_parts_of_adapter,
            recipe.heuristics.command,
            recipe.heuristics.build,
            runner,
            *filter(None, [_how(recipe.heuristics).get("requirements")]),
        )
        contents = {}
        for commit, ids in TrackedPaths(self._repository, recipe.exported).object_ids(commits).items():
            found = dict(zip(recipe.exported, ids, strict=True))
            borrowed = [self._working_id(path) for path in recipe.stand_ins if not found[path]]
            contents[commit] = digest(how, ids, borrowed) if any(map(found.get, recipe.required)) else None
        return contents

    def _working_id(self, path: str) -> str | None:
        if path not in self._working_ids:
            [self._working_ids[path]] = TrackedPaths(self._repository, [path]).object_ids([WORKING_TREE])[
                WORKING_TREE
            ]
        return self._working_ids[path]


def _how(settings: HeuristicsSettings) -> dict[str, object]:
    """Those that decide what a commit replies."""
    return settings.model_dump(include={"paths", "command", "build", "requirements"})


def _unstated(working: HeuristicsSettings) -> HeuristicsSettings:
    """For a commit without settings. Heuristics have a usual place, but calls have none."""
    return working if isinstance(working, PythonSettings) else HeuristicsSettings()


def _recipe_in(settings_file: bytes) -> Recipe | None:
    with suppress(ValueError):
        tables = parse_toml(settings_file.decode("utf-8-sig"))
        if "python" in tables:
            return Recipe(PythonSettings.model_validate(tables["python"]), None)
        runner = RunnerSettings.model_validate(tables["runner"]) if "runner" in tables else None
        return Recipe(HeuristicsSettings.model_validate(tables.get("heuristics", {})), runner)
    return None
