"""`tilewatch switch`: moves a nightly's clone to a commit, with the acceptances that were made in it.

Git refuses to switch over an edited or untracked file, and cannot merge two lists that both grew at the end.
No settings are read, since the new commit may be the one that mends them.
"""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tilewatch.history.repository import Repository
from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import write_atomically
from tilewatch.store.acceptances import carry_over, read_decisions
from tilewatch.store.folders import Folders

# Tells the commits that were made in this clone from those that a force-push has dropped.
_LAST_SWITCH = "refs/worktree/tilewatch-switched"


class Switched(NamedTuple):
    commit: str
    unshared: Path | None  # the acceptances, if they differ from the commit's


def switch_to(folder: Path, revision: str) -> Switched:
    repository = Repository(folder)
    commit, file = repository.resolve(revision), Folders.of_project(repository.root).acceptances
    waiting = repository.git_folder / "tilewatch-acceptances"
    _set_aside(repository, file, _last_shared(repository, commit), waiting)
    try:
        repository.run_git("switch", "--quiet", "--detach", commit)
        repository.run_git("update-ref", _LAST_SWITCH, commit)
    finally:
        # With any that an earlier switch has left, because it was killed or met a damaged file.
        for edited in sorted(waiting.glob("*.toml")):
            base = repository.file_at(edited.stem.partition("-")[2], file.name)
            carry_over(edited, base or b"", file)
            edited.unlink()
    return Switched(commit, file if _differs(repository, file, commit) else None)


def _last_shared(repository: Repository, commit: str) -> str:
    """The newest ancestor of HEAD that was not committed in this clone."""
    earlier = [_LAST_SWITCH] if repository.has(_LAST_SWITCH) else []
    with suppress(TilewatchError):  # they share no ancestor
        return repository.run_git("merge-base", "HEAD", commit, *earlier).decode().strip()
    return repository.resolve("HEAD")


def _differs(repository: Repository, file: Path, commit: str) -> bool:
    return (
        file.is_file()
        and not file.is_symlink()
        and file.read_bytes() != repository.file_at(commit, file.name)
    )


def _set_aside(repository: Repository, file: Path, base: str, waiting: Path) -> None:
    """Leaves the file as HEAD has it, once its edits since `base` are safe on the disk."""
    if _differs(repository, file, base):
        read_decisions(file)  # a damaged one is refused while it is still in its place
        write_atomically(waiting / f"{time.time_ns()}-{base}.toml", file.read_bytes(), durable=True)
    if _differs(repository, file, "HEAD"):
        repository.run_git("reset", "--quiet", "HEAD", "--", file.name)
        file.unlink()
        if repository.has(f"HEAD:{file.name}"):
            repository.run_git("checkout-index", "--index", "--", file.name)
