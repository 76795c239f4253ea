"""Builds the demo's git repository from the installed heuristics package."""

import os
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import tomlkit

from tilewatch.commands.adoption.init import ASV_CONFIGURATION, asv_configuration, suite_files
from tilewatch.commands.demo.story import STORY, Chapter, Kind
from tilewatch.commands.demo.variants import Variant
from tilewatch.history.repository import require_git
from tilewatch.model.errors import TilewatchError
from tilewatch.model.settings import AUTO_TARGET, SETTINGS_FILE
from tilewatch.workloads.suites import load_suite, write_layer_file

_LAYERS = Path(__file__).with_name("layers")
_AUTHOR = {"NAME": "Robin Okafor", "EMAIL": "robin@example.com"}
_BETWEEN_COMMITS = timedelta(days=2, minutes=17)
_VERSION = re.compile(r'(?<=^__version__ = ")[^"]+', re.MULTILINE)
# Git must find none of the user's settings, hooks or ignore rules, nor a repository that a hook names.
_ON_ITS_OWN = {
    "HOME": os.devnull,
    "XDG_CONFIG_HOME": os.devnull,
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
    "GIT_WORK_TREE": ".",
    "GIT_DIR": ".git",
    "GIT_COMMON_DIR": ".git",
    "GIT_INDEX_FILE": ".git/index",
    "GIT_OBJECT_DIRECTORY": ".git/objects",
}


class DemoCommit(NamedTuple):
    hash: str
    subject: str
    kind: Kind
    # None for a harmless commit; "auto" stands for both `cpu` and `gpu`.
    target: str | None


def build_history(folder: Path, full: bool) -> list[DemoCommit]:
    """Makes a repository in `folder`, which is new or empty. Returns its commits, oldest first."""
    snapshots = list(_snapshots(_installed_package()))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise TilewatchError(f"{folder} is not empty; give the demo a new or empty folder")
        _git(folder, "init", "--template=")
        _git(folder, "symbolic-ref", "HEAD", "refs/heads/main")
        _write_settings(folder, full)
        _write(folder, {ASV_CONFIGURATION: asv_configuration("heuristics", "main"), **suite_files()})
        date = datetime.now(UTC).replace(hour=9, minute=0, second=0) - len(STORY) * _BETWEEN_COMMITS
        return [
            _commit(folder, step, files, date + index * _BETWEEN_COMMITS)
            for index, (step, files) in enumerate(zip(STORY, snapshots, strict=True))
        ]
    except OSError as error:
        raise TilewatchError(f"cannot build the demo in {folder}: {error}") from None


def _installed_package() -> dict[str, str]:
    """Its files by relative path. It is located, never imported."""
    spec = find_spec("heuristics")
    if spec is None or spec.origin is None:
        raise TilewatchError("the heuristics package is not installed; reinstall tilewatch")
    root = Path(spec.origin).parent
    paths = [*root.rglob("*.py"), *root.glob("py.typed")]
    return {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in paths}


def _snapshots(package: dict[str, str]) -> Iterator[dict[str, str]]:
    """The package and the README after each step."""
    earlier_releases = sum(step.release for step in STORY) - 1
    versions = iter([f"0.0.{number + 1}" for number in range(earlier_releases)])
    active: list[Variant] = []
    readme, version = "", None
    for step in STORY:
        active = [variant for variant in (*active, *step.adds) if variant not in step.removes]
        readme += step.readme
        if step.release:
            version = next(versions, None)
        sources = _edited(package, active)
        if version:
            sources["__init__.py"] = _VERSION.sub(version, sources["__init__.py"])
        yield {"README.md": readme} | {f"heuristics/{name}": text for name, text in sources.items()}


def _edited(package: dict[str, str], variants: Iterable[Variant]) -> dict[str, str]:
    sources = dict(package)
    for edit in (edit for variant in variants for edit in variant):
        if sources.get(edit.file, "").count(edit.real) != 1:
            raise TilewatchError(
                f"the demo edits heuristics/{edit.file}, which no longer has exactly one "
                f"{edit.real.strip()[:60]!r}; restore that text, or update the demo's variants.py"
            )
        sources[edit.file] = sources[edit.file].replace(edit.real, edit.instead)
    return sources


def _write_settings(folder: Path, full: bool) -> None:
    (folder / "layers").mkdir()
    targets = dict.fromkeys([AUTO_TARGET, *(step.target for step in STORY if step.target)])
    for target in targets:
        files = [f"{target}.csv", f"{target}.more.csv"] if full else [f"{target}.csv"]
        layers = [layer for name in files for layer in load_suite(name, _LAYERS)]
        write_layer_file(folder / "layers" / f"{target}.csv", layers)
    own, *published = [{"name": target, "suite": f"layers/{target}.csv"} for target in targets]
    listed = tomlkit.item([AUTO_TARGET, *published]).multiline(True)
    settings = {"suite": own["suite"], "targets": listed}
    (folder / SETTINGS_FILE).write_text(tomlkit.dumps(settings), "utf-8")
    (folder / ".gitignore").write_text(".asv/\n__pycache__/\n", "utf-8")


def _write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def _commit(folder: Path, step: Chapter, files: dict[str, str], date: datetime) -> DemoCommit:
    _write(folder, files)
    version = _VERSION.findall(files["heuristics/__init__.py"])[0]
    subject = step.subject.format(version=version)
    signature = _AUTHOR | {"DATE": date.isoformat(timespec="seconds")}
    identity = {
        f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in signature.items()
    }
    _git(folder, "add", "--all")
    _git(folder, "commit", "--message", subject, **identity)
    if step.release:
        _git(folder, "tag", f"v{version}")
    return DemoCommit(_git(folder, "rev-parse", "HEAD"), subject, step.kind, step.target)


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    require_git()
    import git

    try:
        return str(git.Git(folder).execute(["git", *arguments], env=_ON_ITS_OWN | variables))
    except git.GitCommandError as error:
        raise TilewatchError(f"git {arguments[0]} failed in {folder}: {error.stderr.strip()}") from None
