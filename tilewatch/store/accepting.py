"""Accepts and reopens findings on record. Needs no git."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from tilewatch.analysis.finding import Finding, Place
from tilewatch.model.acceptance import Acceptance
from tilewatch.store.acceptances import Revision, accept, editing, reason, revise
from tilewatch.store.store import Store


class Accepted(NamedTuple):
    accepted: list[Acceptance]
    changed: list[str]  # the ids that no longer name an open finding


def accept_findings(store: Store, ids: Iterable[str], why: str, *, every_device: bool = True) -> Accepted:
    """Accepts the findings of these `Finding.id`s that are still open, and no others."""
    why, ids = reason(why, "an acceptance"), list(dict.fromkeys(ids))
    with editing:
        store = store.with_current_decisions()
        pressing = {f.id: f for f in [*store.raised, *store.findings] if f.pressing}
        entries = [entry_for(store, pressing[each], why, every_device) for each in ids if each in pressing]
        return Accepted(accept(store.folders.acceptances, entries), [e for e in ids if e not in pressing])


def reopen_findings(
    store: Store, findings: Sequence[Finding], whole: Collection[Acceptance] = (), *, keep: bool = False
) -> Revision:
    """Removes the entries in `whole`. Any other that covers one of the findings goes on covering the rest.

    If it covers no other finding on record, it is removed too, unless `keep` saves it for other devices.
    """
    going = {finding.place for finding in findings}
    staying = [finding for finding in accepted_findings(store) if finding.place not in going]
    changes: dict[Acceptance, Acceptance | None] = dict.fromkeys(whole)
    for finding in findings:
        for entry in finding.acceptances:
            devices = {other.device for other in staying if entry in other.acceptances}
            narrowed = changes.get(entry, entry) if devices or (keep and not entry.device) else None
            commit = finding.commit if finding.device in devices else None
            changes[entry] = narrowed and narrowed.reopened_at(commit, finding.device)
    return revise(store.folders.acceptances, changes)


def distinct(findings: Iterable[Finding], without: Iterable[Finding] = ()) -> list[Finding]:
    """The first for each place, unless one of `without` has that place."""
    found, taken = dict[Place, Finding](), {finding.place for finding in without}
    for finding in findings:
        if finding.place not in taken:
            found.setdefault(finding.place, finding)
    return list(found.values())


def accepted_findings(store: Store) -> list[Finding]:
    return distinct(finding for finding in [*store.findings, *store.raised] if finding.status == "accepted")


def entry_for(store: Store, finding: Finding, why: str, every_device: bool) -> Acceptance:
    shape, target, before, after = finding.change_key
    return Acceptance(
        why=why,
        commit=finding.commit,
        layer=finding.layer.name if finding.layer else "",
        device="" if every_device else finding.device,
        shape=shape,
        target=target,
        before=before,
        after=after,
        base=(finding.base or "") if finding.layer else "",
        patches=_patches(store, finding) if finding.layer and finding.base else (),
        undone_by=finding.undone_by or "",
    )


def _patches(store: Store, finding: Finding) -> tuple[str, ...]:
    for entry in reversed(store.stored.comparisons):
        if entry.command == "compare" and (entry.base, entry.commits[0]) == (finding.base, finding.commit):
            return entry.patch_ids
    own = store.stored.patch_ids.get(finding.commit)
    return (own, own) if own and not finding.commits else ()


def entries_for_format_1(
    store: Store, commit: str, why: str, every_device: bool
) -> list[tuple[list[str], str, Acceptance]]:
    """With their layers and device. Format 1 kept no more of a comparison than the keys of its programs."""
    found = []
    for flag in store.stored.flags:
        if flag.commit == commit:
            where = {"layer": "".join(flag.layers[:1]), "device": "" if every_device else flag.device}
            change = dict(zip(("shape", "target", "before", "after"), flag.key, strict=True))
            entry = Acceptance.model_validate({"why": why, "commit": commit, **where, **change})
            found.append(([*flag.layers], flag.device, entry))
    return found
