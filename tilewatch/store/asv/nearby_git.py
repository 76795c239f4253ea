"""What a repository beside the records can add to them. Without one, or without git, it answers nothing."""

import contextlib
import re
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

_SECONDS = 30
# A partial clone would ask its remote for each commit that it lacks.
_OFFLINE = {"GIT_ALLOW_PROTOCOL": ""}
_REPO_SETTING = re.compile(r'^(?!\s*//).*"repo"\s*:\s*"([^"]+)"', re.MULTILINE)


class NearbyGit:
    def __init__(self, root: Path, results: Path) -> None:
        # Results often have a repository of their own, whose asv.conf.json names the project's.
        self._folders = [results, *_named_in_asv_conf(results.parents[:2]), root]

    def resolve(self, revision: str, known: Sequence[str]) -> str | None:
        """In the first repository that holds one of the commits `known`."""
        return _commit(folder, revision) if (folder := self._holder_of(known)) else None

    def tags(self, known: Sequence[str]) -> dict[str, str]:
        """The commit of each tag, in the first repository that holds one of the commits `known`."""
        words = (
            _git(folder, "show-ref", "--tags", "--dereference") if (folder := self._holder_of(known)) else []
        )
        # An annotated tag has a second line, which names its commit.
        names = (name.removeprefix("refs/tags/").removesuffix("^{}") for name in words[1::2])
        return dict(zip(names, words[::2], strict=True))

    def _holder_of(self, commits: Sequence[str]) -> Path | None:
        return next((folder for folder in self._folders if any(_commit(folder, c) for c in commits)), None)


def clone_with(commits: Set[str], folder: Path) -> Path | None:
    """The root of the clone around the folder, if one of the commits is in the history of its HEAD.

    To know such a commit is not enough: a checkout of the results branch does too.
    """
    if commits.isdisjoint(_git(folder, "rev-list", "HEAD", "--")):
        return None
    return folder.joinpath(*_git(folder, "rev-parse", "--show-cdup")).resolve()


def _commit(folder: Path, revision: str) -> str | None:
    found = _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return found[0] if found else None


def _git(folder: Path, *arguments: str) -> list[str]:
    with contextlib.suppress(ImportError, OSError, ValueError):
        import git  # fails on a machine without the program

        # With -C, as GitPython would take the current folder for one that is missing.
        command = ["git", "-C", str(folder), *arguments]
        with contextlib.suppress(git.GitError):
            return str(git.Git().execute(command, env=_OFFLINE, kill_after_timeout=_SECONDS)).split()
    return []


def _named_in_asv_conf(folders: Sequence[Path]) -> Iterator[Path]:
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):
            # Not parsed: the file may have comments, and asv's own reader is slow to import.
            if named := _REPO_SETTING.search((folder / "asv.conf.json").read_text(encoding="utf-8")):
                yield folder / named[1]
