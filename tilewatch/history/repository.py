"""What git is asked about a repository: revisions, ancestry, branches, patches and commit pages."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from importlib import import_module
from pathlib import Path

from tilewatch.model.commit import WORKING_TREE, Commit
from tilewatch.model.errors import TilewatchError

# Git accepts author dates that no calendar library does.
_LAST_DATE = 2**32
# A single-branch clone fetches no other unless they are named.
_EVERY_BRANCH = "--tags origin '+refs/heads/*:refs/remotes/origin/*'"
_ONLY_THESE_OBJECTS = (
    "--stdin",
    "--filter=blob:none",
    "--no-tags",
    "--no-write-fetch-head",
    "--no-recurse-submodules",
    "--no-auto-gc",
)
# A remote that is told which commits the clone has takes it to have their files too.
_NO_NEGOTIATION = ("fetch.negotiationAlgorithm=noop",)

_PATH = r"(?P<path>[\w./-]+?)(?:\.git)?/?"
_HOST = r"(?:[^/]+@)?(?P<host>\w[\w.-]*)"
_WEB = re.compile(rf"(?P<scheme>https?)://{_HOST}(?P<port>:\d+)?/{_PATH}")
_SSH = re.compile(rf"(?:ssh|git|git\+ssh|ssh\+git)://{_HOST}(?::\d+)?/{_PATH}")
_SCP = re.compile(rf"{_HOST}:(?!//)/?{_PATH}")
# Not an alias such as github-work or github.com-work.
_DOMAIN = re.compile(r"[\w.-]+\.[a-z]+")
_SSH_OVER_PORT_443 = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}

# Parents by commit, newest first: every commit comes before its parents.
Ancestry = dict[str, tuple[str, ...]]


class Unreachable(TilewatchError):
    """A partial clone lacks files, and cannot fetch them. That says nothing about any commit."""

    def __init__(self, root: Path, cause: str) -> None:
        super().__init__(
            f"{root} is a partial clone, and cannot fetch the files of other commits. Make `git fetch` work "
            f"there without a prompt, or clone without --filter.\n{cause}"
        )


def require_git() -> None:
    """Not as this module loads, since a worker of a cluster needs none."""
    try:
        import_module("git")
    except ImportError:  # GitPython looks for the program as it loads
        raise TilewatchError("this command needs git, which is not on PATH. Install git.") from None


class Repository:
    def __init__(self, folder: Path) -> None:
        require_git()
        import git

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
        self.git_folder = Path(self._repo.git_dir)
        self._repo.git.update_environment(
            GIT_OPTIONAL_LOCKS="0", GIT_LITERAL_PATHSPECS="1", GIT_TERMINAL_PROMPT="0"
        )

    def has_edited(self, files: Sequence[str], tip: str, start: str | None = None) -> bool:
        """Whether the working tree, or a commit after `start` and up to `tip`, modifies one of the files."""
        only, commits = ("--diff-filter=M", "--", *files), [tip, *([f"^{start}"] if start else [])]
        if not files:
            return False
        self.fetch_folders([tip])
        return bool(
            self.run_git("diff", "--name-only", tip, *only)
            or self.run_git("log", "-1", "--format=%H", *commits, *only)
        )

    def ever_had(self, path: str) -> bool:
        self.fetch_folders([], "--all")
        return bool(self.run_git("rev-list", "--all", "--max-count=1", "--", path))

    def run_git(
        self,
        *arguments: str,
        lines: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        config: Sequence[str] = (),
    ) -> bytes:
        """Standard output of a git command that reads `lines`."""
        options = [word for setting in ("log.showSignature=false", *config) for word in ("-c", setting)]
        with tempfile.TemporaryFile() as standard_input:
            standard_input.write(os.fsencode("".join(f"{line}\n" for line in lines)))
            standard_input.seek(0)
            status, output, errors = self._repo.git.execute(
                ["git", *options, *arguments],
                istream=standard_input,
                env=env,
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
            )
        if status and "from promisor remote" in errors:
            raise Unreachable(self.root, errors)
        if status:
            raise TilewatchError(f"git {arguments[0]} failed: {errors or f'exit status {status}'}")
        return bytes(output)

    def _text(self, *arguments: str, lines: Iterable[str] = ()) -> str:
        return self.run_git(*arguments, lines=lines).decode(errors="replace")

    def fetch_files(self, commits: Iterable[str], paths: Sequence[str], *, within: bool = True) -> None:
        """What a partial clone lacks at `paths`, and `within` them. Git would ask for each file alone."""
        committed = [commit for commit in commits if commit != WORKING_TREE]
        if not (committed and paths and self._promisors):
            return
        self.fetch_folders(committed, "--no-walk")
        depth = () if within else [f"--filter=tree:{max(path.count('/') for path in paths) + 1}"]
        self._fetch_missing([f"{commit}^{{tree}}" for commit in committed], *depth, "--", *paths)

    def fetch_folders(self, commits: Sequence[str], *options: str) -> None:
        """Of these commits and their ancestors, for a clone with `--filter=tree:0`."""
        if any(not each.startswith("blob:") for each in self._promisors.values()):
            self._fetch_missing(commits, "--filter=blob:none", *options, "--")

    def _fetch_missing(self, starts: Sequence[str], *options: str) -> None:
        walk = ("rev-list", "--objects", "--quiet", "--missing=print", "--ignore-missing", "--stdin")
        missing = [line.removeprefix("?") for line in self._text(*walk, *options, lines=starts).split()]
        failures = []
        for remote in self._promisors if missing else ():
            try:
                self.run_git(
                    "fetch", *_ONLY_THESE_OBJECTS, "--", remote, lines=missing, config=_NO_NEGOTIATION
                )
                return
            except TilewatchError as error:
                failures.append(str(error))
        if failures:
            raise Unreachable(self.root, failures[0])

    @cached_property
    def _promisors(self) -> dict[str, str]:
        """The remotes that a partial clone fetches from, with the filter of each."""
        settings = self._text("config", "--list")
        return dict(re.findall(r"(?m)^remote\.(.+?)\.partialclonefilter=(.*)", settings))

    def file_at(self, commit: str, path: str) -> bytes | None:
        self.fetch_files([commit], [path], within=False)
        found = self.run_git("cat-file", "--batch=%(objecttype)", lines=[f"{commit}:{path}"])
        kind, _, content = found.partition(b"\n")
        return content[:-1] if kind == b"blob" else None

    @property
    def shallow(self) -> bool:
        return self._text("rev-parse", "--is-shallow-repository").strip() == "true"

    @cached_property
    def submodules(self) -> list[str]:
        """The paths of those in the working tree."""
        if not (self.root / ".gitmodules").exists():
            return []
        entries = os.fsdecode(self.run_git("ls-files", "--stage", "-z")).split("\0")
        return [entry.partition("\t")[2] for entry in entries if entry.startswith("160000")]

    def submodule(self, path: str) -> "Repository | None":
        """None unless it is checked out."""
        with suppress(TilewatchError):
            return Repository(self.root / path) if (self.root / path / ".git").exists() else None
        return None

    def has(self, revision: str) -> bool:
        found = self._text("cat-file", "--batch-check=%(objecttype)", lines=[revision])
        return found.strip() in ("commit", "tag", "blob")

    def resolve(self, revision: str) -> str:
        # In two steps, since `:/text` would take a suffix for part of its text.
        if (named := self._object(revision)) and (commit := self._object(f"{named}^{{commit}}")):
            return commit
        if revision == "HEAD":
            raise TilewatchError("This repository has no commits yet. Commit the heuristics first.")
        # A CI checkout has the other branches only under the remote's name.
        if not revision.startswith("refs/") and self.has(remote := f"refs/remotes/origin/{revision}"):
            return self.resolve(remote)
        raise TilewatchError(f"{revision!r} does not name one commit. {self._missing_history_fix()}")

    def _object(self, name: str) -> str | None:
        found = self._text("cat-file", "--batch-check=%(objectname)", lines=[name]).strip()
        return found if re.fullmatch(r"[0-9a-f]{40,}", found) else None

    def _missing_history_fix(self) -> str:
        if self.shallow:
            return f"This clone is shallow: run `git fetch --unshallow {_EVERY_BRANCH}`."
        return f"Check it against `git log --all`, or fetch it: `git fetch {_EVERY_BRANCH}`."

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
        # `^{}` goes through any number of tags, and for-each-ref's `*` through only one.
        listing = self._text("for-each-ref", "--format=%(objectname)^{} %(refname:strip=2)", "refs/tags")
        peeled = self._text("cat-file", "--batch-check=%(objectname) %(rest)", lines=listing.split("\n")[:-1])
        tags: dict[str, tuple[str, ...]] = {}
        for commit, name in (line.split(" ", 1) for line in peeled.split("\n")[:-1]):
            tags[commit] = (*tags.get(commit, ()), name)
        return tags

    def patch(self, base: str, commit: str, paths: Sequence[str]) -> str:
        """The diff hunks in `paths`."""
        self.fetch_files([base, commit], paths)
        command = ("diff-index", base) if commit == WORKING_TREE else ("diff-tree", base, commit)
        arguments = (*command, "--patch", "--find-renames", "--", *paths)
        return self.run_git(*arguments, config=["core.quotePath=false"]).decode(errors="replace")

    def commit_url_prefix(self) -> str | None:
        """What a hash is appended to for a commit's page on GitHub or GitLab. Credentials are dropped."""
        listing = self._text("remote", "--verbose")
        remotes = dict(re.findall(r"^(\S+)\t(\S+) \(fetch\)", listing, re.MULTILINE))
        return _commit_pages(remotes.get("origin") or next(iter(remotes.values()), ""))


def resolve_ends(repository: Repository, first: str, second: str | None) -> tuple[str, str]:
    """`A B`, `A..B`, `A...B` (from the merge base), `B^!`, or `A` against the working tree."""
    if ".." not in first and not first.endswith("^!"):
        return repository.resolve(first), repository.resolve(second) if second else WORKING_TREE
    if second:
        raise TilewatchError(f"{first!r} already names both ends; leave out {second!r}.")
    starts, end = repository.resolve_range(first)
    if not starts:
        raise TilewatchError(f"{first!r} has no parent to be compared with; name two revisions.")
    return starts[0], end


def branch_tips(repository: Repository) -> dict[str, str]:
    """By name, the one that is checked out first."""
    listing = repository.run_git(
        "for-each-ref",
        "--sort=-HEAD",
        "--format=%(refname:strip=2) %(objectname)",
        "refs/heads",
        "refs/remotes",
    )
    rows = (line.split(" ") for line in listing.decode(errors="replace").split("\n") if line)
    return {name: commit for name, commit in rows if not name.endswith("/HEAD")}


def is_on_a_branch(repository: Repository, commit: str) -> bool:
    if not repository.has(commit):
        return False
    return not repository.run_git("rev-list", "-1", commit, "--not", "--branches", "--remotes", "--")


def patch_ids(
    repository: Repository, spans: Sequence[tuple[str, str]], paths: Sequence[str], ignoring: str
) -> list[str]:
    """For each base and commit. Empty where nothing in `paths` differs, but for the file `ignoring`.

    `git patch-id` cannot leave a file out, and the acceptances themselves may lie within `paths`.
    """
    if not spans:
        return []
    repository.fetch_files({commit for span in spans for commit in span}, paths)
    options = ("--stdin", "--always", "--patch", "--unified=0", "--full-index", "--no-renames")
    lines = [f"{commit} {base}" for base, commit in spans]
    diffs = repository.run_git("diff-tree", *options, "--", *paths, lines=lines)
    return [_patch_id(diff, ignoring) for diff in re.split(rb"(?m)^[0-9a-f]{40,}\n", diffs)[1:]]


def _patch_id(diff: bytes, ignoring: str) -> str:
    changed = []
    for file in re.split(rb"(?m)^diff --git ", diff)[1:]:
        if not file.startswith(f"a/{ignoring} ".encode()):
            # Of a binary file, git shows only the ids of its contents.
            changed += re.findall(rb"(?m)^[-+].*", file) or [file]
    return sha256(b"\n".join(changed)).hexdigest()[:16] if changed else ""


def _date(text: str) -> int:
    return min(int(text or 0), _LAST_DATE)


def _commit_pages(remote: str) -> str | None:
    if match := _WEB.fullmatch(remote):
        return _pages(match["scheme"], match["host"], match["port"] or "", match["path"])
    if match := _SSH.fullmatch(remote) or _SCP.fullmatch(remote):
        for host in (_behind_alias(match["host"]), match["host"].lower()):
            host = _SSH_OVER_PORT_443.get(host, host)
            if _DOMAIN.fullmatch(host) and (pages := _pages("https", host, "", match["path"])):
                return pages
    return None


def _pages(scheme: str, host: str, port: str, path: str) -> str | None:
    for service, page in (("github", "commit"), ("gitlab", "-/commit")):
        if service in host.lower():
            return f"{scheme}://{host}{port}/{path}/{page}/"
    return None


def _behind_alias(host: str) -> str:
    """`ssh -G` prints its settings for a host, and connects to nothing."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["ssh", "-G", "-o", "CanonicalizeHostname=no", host]
        settings = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10).stdout
        if named := re.search(r"^hostname (\S+)", settings.decode(errors="replace"), re.MULTILINE):
            return named[1].lower()
    return ""
