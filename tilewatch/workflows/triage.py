"""`tilewatch accept`: marks a commit's open findings as intended, or reopens them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewatch.commit import short
from tilewatch.errors import TilewatchError
from tilewatch.finding import HARMLESS
from tilewatch.records.acceptances import Acceptance, accept, reopen
from tilewatch.records.archive import Archive
from tilewatch.records.bundle import Flag
from tilewatch.workflows.project import Project, matches


@dataclass(frozen=True)
class Selection:
    commit: str
    layers: Sequence[str] = ()
    device: str | None = None

    def includes(self, layers: Sequence[str], device: str) -> bool:
        named = not self.layers or any(matches(name, pattern) for name in layers for pattern in self.layers)
        return named and (self.device or "").casefold() in device.casefold()


def accept_commit(project: Project, selection: Selection, why: str) -> list[Acceptance]:
    commit = project.repository.resolve(selection.commit)
    flags = _flags(Archive.open(project.folders), commit, ("open", "accepted"))
    chosen = [flag for flag in flags if selection.includes(flag.layers, flag.device)]
    if not flags:
        raise TilewatchError(
            f"{short(commit)} has no open finding on record. `tilewatch report` lists those that do; "
            "`tilewatch run` or `tilewatch compare` measures a new commit."
        )
    if not chosen:
        listed = sorted({f"{', '.join(flag.layers) or 'the command'} on {flag.device}" for flag in flags})
        raise TilewatchError(
            f"--layer and --device match no finding of {short(commit)}: {'; '.join(listed[:10])}"
        )
    return accept(project.folders.acceptances, chosen, why, every_device=not selection.device)


def reopen_commit(project: Project, selection: Selection) -> list[Acceptance]:
    commit = project.repository.resolve(selection.commit)
    flags = _flags(Archive.open(project.folders), commit, ("accepted",))
    flags = [flag for flag in flags if selection.includes(flag.layers, flag.device)]

    def selected(entry: Acceptance) -> bool:
        made_here = entry.commit == commit and selection.includes([entry.layer], entry.device)
        return made_here or any(entry.covers(flag) for flag in flags)

    if removed := reopen(project.folders.acceptances, selected):
        return removed
    raise TilewatchError(
        f"nothing of {short(commit)} that matches is accepted in {project.folders.acceptances.name}."
    )


def _flags(archive: Archive, commit: str, statuses: Sequence[str]) -> list[Flag]:
    """From the nightly's findings, and from what `compare` and `bisect` raised."""
    findings = [finding for finding in archive.findings if finding.commit == commit]
    flags = [Flag.of(f) for f in findings if f.status in statuses and f.verdict not in HARMLESS]
    return [*flags, *(flag for flag in archive.stored.flags if flag.commit == commit)]
