"""A project's configuration and branches, read by asv. Nothing here loads a plugin, clones or fetches."""

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from pathlib import Path

from asv.config import Config
from asv.plugins.git import Git
from asv.repo import NoSuchNameError
from asv.util import ProcessError, UserError

from tilewatch.model.errors import TilewatchError


def configurations(*folders: Path) -> Iterator[Config]:
    """A repository often keeps the file one folder down, beside its benchmarks."""
    for folder in folders:
        for place in ("", "*/") if (folder / ".git").exists() else ("",):
            for ending in ("json", "jsonc"):
                yield from map(_load, sorted(folder.glob(f"{place}asv.conf.{ending}")))


def _load(path: Path) -> Config:
    """With its folders as whole paths. `project` is where asv keeps its mirror of a remote repository."""
    try:
        conf = Config.load(path)
        for name in ("results_dir", "repo", "project"):
            setattr(conf, name, (path.parent / getattr(conf, name)).resolve())
        if not isinstance(conf.branches, list) or not all(isinstance(b, str | None) for b in conf.branches):
            raise UserError("branches must be a list of names")
    except (UserError, OSError, TypeError, ValueError) as error:
        raise TilewatchError(f"asv cannot use {path}, so correct it: {error}") from None
    return conf


def follow_branches(results: Path, near: Sequence[Path], commits: Set[str]) -> dict[str, list[str]]:
    """Of each branch, the first parents among `commits`, oldest first. Empty if no repository has them."""
    above = [folder for start in (results, *near) for folder in (start, *start.parents)]
    own = (conf for conf in configurations(*above) if conf.results_dir == results)
    conf = next(own, None) or next(configurations(*near), Config())
    found: list[dict[str, list[str]]] = [{}]
    folders = dict.fromkeys([conf.repo, conf.project, *above] if conf.repo else above)
    for folder in filter(Git.is_local_repo, folders):  # `Git` would clone anything else
        with suppress(ProcessError, OSError):
            repo = Git(str(folder), str(folder))
            # What a shallow clone lacks may still be part of the history.
            if not (folder / ".git/shallow").exists() or len(repo.get_revisions(commits)) == len(commits):
                lines = (_first_parents(repo, branch) for branch in conf.branches)
                found.append({name: [c for c in reversed(line) if c in commits] for name, line in lines})
    best = max(found, key=lambda branches: len(set().union(*branches.values())))
    return best if any(len(line) >= min(2, len(commits)) for line in best.values()) else {}


def _first_parents(repo: Git, branch: str | None) -> tuple[str, list[str]]:
    """With the name that git knew, since a clone for CI may have no local branches."""
    wanted = repo.get_branch_name(branch)
    for name in (wanted, f"origin/{wanted}", *([] if branch else ["main", "origin/HEAD", "HEAD"])):
        with suppress(NoSuchNameError):
            if not name.startswith("-"):  # git would take it for an option
                return name, repo.get_branch_commits(repo.get_hash_from_name(name))
    return wanted, []
