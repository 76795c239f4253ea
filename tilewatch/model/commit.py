"""What is kept of a git commit, so that records can be read without the repository."""

from dataclasses import dataclass

# Stands where a hash would for uncommitted changes.
WORKING_TREE = "working tree"


@dataclass(frozen=True, slots=True)
class Commit:
    hash: str
    parents: tuple[str, ...] = ()
    subject: str = ""
    author: str = ""
    date: int = 0  # author date, in seconds since the epoch
    tags: tuple[str, ...] = ()
    version: str | None = None  # of the heuristics package

    @property
    def label(self) -> str:
        """The short hash, with the heuristics' version and any tags."""
        names = [*([f"heuristics {self.version}"] if self.version else []), *self.tags]
        return f"{short(self.hash)} ({', '.join(names)})" if names else short(self.hash)


def short(commit: str) -> str:
    return commit if commit == WORKING_TREE else commit[:8]
