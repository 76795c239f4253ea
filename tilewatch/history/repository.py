"""Read-only access to a git repository: revisions, ancestry and commit details."""

import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from tilewatch.commit import WORKING_TREE, Commit
from tilewatch.errors import TilewatchError

try:
    import git
except ImportError:  # GitPython looks for the program as it loads
    raise TilewatchError("this command needs git, which is not on PATH. Install git.") from None

MAX_PATCH_CHARACTERS = 20_000
# Git accepts author dates that no calendar library does.
_LAST_DATE = 2**32

# Parents by commit, newest first: every commit comes before its parents.
Ancestry = dict[str, tuple[str, ...]]

_WEB_REMOTE = re.compile(
    r"(?:\w+://)?(?:[^@/]+@)?(?P<host>[\w.-]*(?:github|gitlab)[\w.-]*)(?::\d+)?[:/](?P<path>[\w./-]+?)(?:\.git)?/?"
)


class Repository:
    def __init__(self, folder: Path) -> None:
        try:
            self._repo = git.Repo(folder, search_parent_directories=True, expand_vars=False)
        except (git.InvalidGitRepositoryError, git.NoSuchPathError):
            raise TilewatchError(
                f"{folder} is not in a git repository. Change to your heuristics' repository, "
                "or try `tilewatch demo`."
            ) from None
        if self._repo.working_tree_dir is None:
            raise TilewatchError(f"{folder} is a bare repository. Run tilewatch in a clone of it.")
        self.root = Path(self._repo.working_tree_dir)
        self._repo.git.update_environment(GIT_OPTIONAL_LOCKS="0", GIT_LITERAL_PATHSPECS="1")

    def run_git(self, *arguments: str, lines: Iterable[str] = ()) -> bytes:
        """Standard output of a git command that reads `lines`."""
        with tempfile.TemporaryFile() as standard_input:
            standard_input.write(os.fsencode("".join(f"{line}\n" for line in lines)))
            standard_input.seek(0)
            status, output, errors = self._repo.git.execute(
                ["git", "-c", "log.showSignature=false", *arguments],
                istream=standard_input,
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
            )
        if status:
            raise TilewatchError(f"git {arguments[0]} failed: {errors or f'exit status {status}'}")
        return bytes(output)

    def _text(self, *arguments: str, lines: Iterable[str] = ()) -> str:
        return self.run_git(*arguments, lines=lines).decode(errors="replace")

    @property
    def shallow(self) -> bool:
        return self._text("rev-parse", "--is-shallow-repository").strip() == "true"

    def resolve(self, revision: str) -> str:
        found = self._text(
            "cat-file", "--batch-check=%(objectname)", lines=[f"{revision}^{{commit}}"]
        ).strip()
        if re.fullmatch(r"[0-9a-f]{40,}", found):
            return found
        if revision == "HEAD":
            raise TilewatchError("This repository has no commits yet. Commit the heuristics first.")
        raise TilewatchError(f"{revision!r} does not name one commit. {self._missing_history_fix()}")

    def _missing_history_fix(self) -> str:
        if self.shallow:
            return "This clone is shallow: run `git fetch --unshallow`."
        return "Check it against `git log --all`, or fetch it."

    def merge_base(self, first: str, second: str) -> str:
        try:
            return self._text("merge-base", first, second).strip()
        except TilewatchError:
            raise TilewatchError(
                f"{first[:8]} and {second[:8]} share no ancestor. {self._missing_history_fix()}"
            ) from None

    def resolve_range(self, text: str) -> tuple[list[str], str]:
        """The commits that a range leaves out with their ancestors, and its tip."""
        if text.endswith("^!"):
            tip = self.resolve(text.removesuffix("^!"))
            return list(self.describe([tip])[0].parents), tip
        first, dots, second = text.partition("..." if "..." in text else "..")
        if not dots:
            return [], self.resolve(text)
        start, tip = self.resolve(first or "HEAD"), self.resolve(second or "HEAD")
        return [self.merge_base(start, tip) if dots == "..." else start], tip

    def ancestry(self, tip: str, excluding: Sequence[str] = ()) -> Ancestry:
        listing = self._text(
            "rev-list", "--date-order", "--parents", tip, *(f"^{c}" for c in excluding), "--"
        )
        return {commit: tuple(parents) for commit, *parents in map(str.split, listing.splitlines())}

    def describe(self, commits: Sequence[str]) -> list[Commit]:
        if not commits:
            return []
        listing = self._text(
            "log",
            "--no-walk=unsorted",
            "--stdin",
            "--encoding=UTF-8",
            "--format=%H%x00%P%x00%s%x00%an%x00%at",
            lines=commits,
        )
        tags = self.tags()
        rows = (line.split("\0") for line in listing.split("\n") if line)
        return [
            Commit(commit, tuple(parents.split()), subject, author, _date(date), tags.get(commit, ()))
            for commit, parents, subject, author, date in rows
        ]

    def tags(self) -> dict[str, tuple[str, ...]]:
        listing = self._text(
            "for-each-ref", "--format=%(refname:strip=2) %(objectname) %(*objectname)", "refs/tags"
        )
        tags: dict[str, tuple[str, ...]] = {}
        for name, *objects in map(str.split, listing.splitlines()):
            tags[objects[-1]] = (*tags.get(objects[-1], ()), name)
        return tags

    def patch(self, base: str, commit: str, paths: Sequence[str]) -> str:
        """The diff hunks in `paths`, cut to a length that is worth storing."""
        if commit == WORKING_TREE:
            text = self._text("diff-index", "--patch", base, "--", *paths)
        else:
            text = self._text("diff-tree", "--patch", base, commit, "--", *paths)
        return text if len(text) <= MAX_PATCH_CHARACTERS else f"{text[:MAX_PATCH_CHARACTERS]}\n[cut short]\n"

    def commit_url_prefix(self) -> str | None:
        """What a hash is appended to for a commit's page on GitHub or GitLab. Credentials are dropped."""
        remotes = dict(
            line.split()[:2] for line in self._text("remote", "--verbose").splitlines() if " " in line
        )
        match = _WEB_REMOTE.fullmatch(remotes.get("origin") or next(iter(remotes.values()), ""))
        if not match:
            return None
        page = "commit" if "github" in match["host"] else "-/commit"
        return f"https://{match['host']}/{match['path']}/{page}/"


def _date(text: str) -> int:
    return min(int(text or 0), _LAST_DATE)
