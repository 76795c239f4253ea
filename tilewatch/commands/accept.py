"""`tilewatch accept`: marks a commit's open findings as intended, or reopens them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewatch.analysis.finding import Finding
from tilewatch.model.acceptance import Acceptance
from tilewatch.model.commit import short
from tilewatch.model.errors import TilewatchError
from tilewatch.store import acceptances
from tilewatch.store.accepting import entries_for_format_1, entry_for
from tilewatch.store.store import Store
from tilewatch.tracking.project import Project, matches


@dataclass(frozen=True)
class Selection:
    commit: str
    layers: Sequence[str] = ()
    device: str | None = None

    def includes(self, layers: Sequence[str], device: str) -> bool:
        named = not self.layers or any(matches(name, pattern) for name in layers for pattern in self.layers)
        return named and (self.device or "").casefold() in device.casefold()


def accept_commit(project: Project, selection: Selection, why: str) -> list[Acceptance]:
    commit, why = project.repository.resolve(selection.commit), acceptances.reason(why, "an acceptance")
    store = Store.open(project.folders)
    found = [
        (_names(finding), finding.device, entry_for(store, finding, why, not selection.device))
        for finding in _findings(store, commit)
        if finding.pressing or finding.status == "accepted"
    ] or entries_for_format_1(store, commit, why, not selection.device)
    if not found:
        raise TilewatchError(
            f"{short(commit)} has no open finding on record. `tilewatch report` lists those that do; "
            "`tilewatch run` or `tilewatch compare` measures a new commit."
        )
    if not (chosen := [entry for layers, device, entry in found if selection.includes(layers, device)]):
        listed = sorted({f"{', '.join(layers) or 'the command'} on {device}" for layers, device, _ in found})
        raise TilewatchError(
            f"--layer and --device match no finding of {short(commit)}: {'; '.join(listed[:10])}"
        )
    return acceptances.accept(project.folders.acceptances, chosen)


def reopen_commit(project: Project, selection: Selection) -> list[Acceptance]:
    commit = project.repository.resolve(selection.commit)
    covering = {
        entry
        for finding in _findings(Store.open(project.folders), commit)
        if selection.includes(_names(finding), finding.device)
        for entry in finding.acceptances
    }

    def selected(entry: Acceptance) -> bool:
        return entry in covering or (
            entry.commit == commit and selection.includes([entry.layer], entry.device)
        )

    if removed := acceptances.reopen(project.folders.acceptances, selected):
        return removed
    raise TilewatchError(
        f"nothing of {short(commit)} that matches is accepted in {project.folders.acceptances.name}."
    )


def _findings(store: Store, commit: str) -> list[Finding]:
    """From the nightly, and from what `compare` and `bisect` raised."""
    compared = (record for record in store.comparisons if commit in record.entry.commits)
    found = [*store.findings, *(finding for record in compared for finding in record.findings)]
    return [finding for finding in found if finding.commit == commit]


def _names(finding: Finding) -> list[str]:
    return [layer.name for layer in finding.named_layers]
