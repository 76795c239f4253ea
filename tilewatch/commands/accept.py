"""`tilewatch accept`: marks a commit's open findings as intended, rewords their reason, or reopens them."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewatch.analysis.finding import Finding
from tilewatch.analysis.wording import counted, in_brief, layer_label
from tilewatch.commands.gate.judge import compare
from tilewatch.model.acceptance import Acceptance
from tilewatch.model.commit import short
from tilewatch.model.errors import TilewatchError
from tilewatch.model.progress import Budget, Progress
from tilewatch.store import acceptances
from tilewatch.store.accepting import (
    accepted_findings,
    distinct,
    entries_for_format_1,
    entry_for,
    reopen_findings,
)
from tilewatch.store.store import Store
from tilewatch.tracking.project import Project, matches

_LISTED = 5


@dataclass(frozen=True)
class Selection:
    commit: str  # a whole hash
    layers: Sequence[str] = ()
    device: str | None = None
    undecided: bool = False

    def includes(self, layers: Sequence[str], device: str) -> bool:
        named = not self.layers or any(matches(name, pattern) for name in layers for pattern in self.layers)
        return named and (self.device or "").casefold() in device.casefold()

    def among(self, findings: Sequence[Finding]) -> list[Finding]:
        return [finding for finding in findings if self.includes(_names(finding), finding.device)]

    def takes(self, finding: Finding) -> bool:
        """An undecided finding must be asked for: by the option, or by its name, which a pattern is not."""
        asked = self.undecided or any(name in self.layers for name in _names(finding))
        return finding.failing or (finding.undecided and asked)

    def command(self, why: str, *options: str) -> str:
        filters = [f"--layer={pattern}" for pattern in self.layers]
        filters += [f"--device={self.device}"] if self.device else []
        return shlex.join(["tilewatch", "accept", self.commit[:12], *filters, *options, f"--why={why}"])


class Left(NamedTuple):
    """Findings that were not taken, and the command that takes them."""

    sentence: str
    command: str


@dataclass(frozen=True)
class Decided:
    entries: Sequence[Acceptance]
    findings: Sequence[Finding]  # those that were selected
    also: Sequence[Finding] = ()  # others that the same entries cover
    left: Sequence[Left] = ()

    def to_json(self, done: str) -> dict[str, Any]:
        def names(findings: Sequence[Finding]) -> list[dict[str, Any]]:
            keys = ("commit", "layer", "target", "device", "verdict", "time_ratio")
            return [{key: each[key] for key in keys} for each in map(Finding.to_json, findings)]

        return {
            done: [entry.model_dump() for entry in self.entries],
            "findings": names(self.findings),
            "also": names(self.also),
            "left": [each._asdict() for each in self.left],
        }


def accept_commit(project: Project, selection: Selection, why: str, progress: Progress) -> Decided:
    commit, file, everywhere = selection.commit, project.folders.acceptances, not selection.device
    store = Store.open(project.folders)
    if not _findings(store, commit):
        flagged = entries_for_format_1(store, commit, why, everywhere)
        if old := [entry for layers, device, entry in flagged if selection.includes(layers, device)]:
            known = {(entry.key, entry.device) for entry in store.acceptances}
            return Decided(acceptances.accept(file, [e for e in old if (e.key, e.device) not in known]), [])
        _measure(project, store, selection, progress)
        store = Store.open(project.folders)
    found = _findings(store, commit)
    if not (selected := selection.among(found)):
        raise TilewatchError(f"--layer and --device match no finding of {short(commit)}: {_in_brief(found)}")
    taken = [finding for finding in selected if selection.takes(finding)]
    entries = acceptances.accept(file, [entry_for(store, finding, why, everywhere) for finding in taken])
    covered = accepted_findings(store.with_current_decisions())
    also = distinct(covered, without=[*accepted_findings(store), *taken])
    rest = distinct(selected, without=[*taken, *also])
    left = [*_left(selection, rest, why)]
    if not taken and any(finding.undecided for finding in rest):
        raise TilewatchError(f"nothing was accepted. {left[0].sentence}:\n  {left[0].command}")
    return Decided(entries, distinct(taken), also, left)


def reword_commit(project: Project, selection: Selection, why: str) -> Decided:
    store = Store.open(project.folders)
    findings, own = _accepted(store, selection)
    entries = dict.fromkeys([*own, *(entry for finding in findings for entry in finding.acceptances)])
    changes = {entry: entry.model_copy(update={"why": why}) for entry in entries}
    acceptances.revise(project.folders.acceptances, changes)
    covered = [f for f in accepted_findings(store) if any(entry in entries for entry in f.acceptances)]
    return Decided([*changes.values()], distinct(findings), distinct(covered, without=findings))


def reopen_commit(project: Project, selection: Selection) -> Decided:
    store = Store.open(project.folders)
    findings, own = _accepted(store, selection)
    revision = reopen_findings(store, findings, own, keep=bool(selection.device))
    still = accepted_findings(store.with_current_decisions())
    also = distinct(accepted_findings(store), without=[*still, *findings])
    return Decided([*revision.changes], distinct(findings), also)


def _measure(project: Project, store: Store, selection: Selection, progress: Progress) -> None:
    """Puts on record what the commit loses against its parent. Raises if there is nothing to accept."""
    commit = selection.commit
    if not project.repository.has(f"{commit}^"):
        fix = "`git fetch --unshallow` brings it" if project.repository.shallow else "Name a later commit"
        raise TilewatchError(f"{short(commit)} has no open finding, and no parent to measure against. {fix}.")
    gate = f"tilewatch compare '{commit[:12]}^!'"
    timelines = (timeline for device in store.devices for timeline in device.history.timelines)
    judged = any(commit in each.covered and not each.snapshots[commit].unread for each in timelines)
    if judged or selection.device:
        raise TilewatchError(
            f"{short(commit)} has no open finding on record. `tilewatch report` lists the commits that do. "
            f"To measure this one, run `{gate}` on the device's machine, and then accept it there."
        )
    progress.note(f"No finding of {short(commit)} is on record, so it is measured against its parent.")
    report = compare(project, f"{commit}^!", None, Budget(), progress)
    if not any(finding.pressing or finding.status == "accepted" for finding in report.findings):
        doubt = "".join(f" It cannot tell: {each}." for each in report.outcome.doubts[:1])
        raise TilewatchError(
            f"{short(commit)} has no open finding here, against its parent.{doubt} For a loss on another "
            f"device or target, first run `{gate}` with --device or --target, or accept it on that machine. "
            "For a loss over several commits, first run `tilewatch compare BASE...TIP`, and accept TIP."
        )


def _left(selection: Selection, findings: Sequence[Finding], why: str) -> Iterator[Left]:
    if undecided := [finding for finding in findings if finding.undecided]:
        yield Left(
            f"Left open, as undecided: {_in_brief(undecided)}. Measure again, or accept with",
            selection.command(why, "--undecided"),
        )
    if accepted := [finding for finding in findings if finding.accepted_why]:
        reasons = in_brief([*dict.fromkeys(f'"{finding.accepted_why}"' for finding in accepted)], _LISTED)
        yield Left(
            f"{counted(len(accepted), 'finding')} already accepted, as {reasons}. To replace the reason",
            selection.command(why, "--reword"),
        )


def _accepted(store: Store, selection: Selection) -> tuple[list[Finding], list[Acceptance]]:
    """The selected findings that are accepted, and the selected entries that were written for the commit."""
    findings = [
        finding for finding in selection.among(_findings(store, selection.commit)) if finding.acceptances
    ]
    own = [
        e
        for e in store.acceptances
        if e.commit == selection.commit and selection.includes([e.layer], e.device)
    ]
    if not findings and not own:
        name = store.folders.acceptances.name
        raise TilewatchError(f"nothing of {short(selection.commit)} that matches is accepted in {name}.")
    return findings, own


def _findings(store: Store, commit: str) -> list[Finding]:
    """The open and accepted ones, from the nightly and from what `compare` and `bisect` raised."""
    compared = (record for record in store.comparisons if commit in record.entry.commits)
    found = [*store.findings, *(finding for record in compared for finding in record.findings)]
    return [f for f in found if f.commit == commit and (f.pressing or f.status == "accepted")]


def _names(finding: Finding) -> list[str]:
    return [layer.name for layer in finding.named_layers]


def _in_brief(findings: Sequence[Finding]) -> str:
    return in_brief([f"{layer_label(f)} on {f.device} ({f.verdict})" for f in distinct(findings)], _LISTED)
