"""Where a project's records are."""

from dataclasses import dataclass
from pathlib import Path

from tilewatch.model.files import write_atomically


@dataclass(frozen=True)
class Folders:
    results: Path
    evidence: Path
    acceptances: Path

    @classmethod
    def of_project(cls, root: Path) -> "Folders":
        return cls(root / ".asv" / "results", root / ".asv" / "evidence", root / "tilewatch-accepted.toml")

    @classmethod
    def around(cls, folder: Path) -> "Folders":
        """Of the nearest folder, from this one up, that is a repository's root or holds copied records."""
        roots = (
            root for root in (folder, *folder.parents) if (root / ".git").exists() or (root / ".asv").is_dir()
        )
        return cls.of_project(next(roots, folder))

    def prepare(self) -> None:
        """Fails now, not after an hour of measuring, if the records cannot be written."""
        home = self.evidence.parent
        if not home.exists():
            # Keeps `git status` clean without an edit to the user's own ignore rules.
            write_atomically(home / ".gitignore", b"*\n")
        for folder in (self.results, self.evidence):
            probe = folder / ".writable"
            write_atomically(probe, b"\n")
            probe.unlink(missing_ok=True)
