"""What is on record about the difference between any two commits. Nothing is measured for it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from typing import NamedTuple

from tilewatch.analysis.changes import differing_columns
from tilewatch.analysis.finding import FAILING, Finding
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.lineage import ancestors
from tilewatch.analysis.verdicts import judged
from tilewatch.programs.choices import Scope, Series, Snapshot


def timed_snapshots(history: DeviceHistory, commit: str) -> Iterator[tuple[Scope, Snapshot | None]]:
    """The choices of each timed target there, or None where this device has not read them."""
    for timeline in history.current_timelines:
        if timeline.scope.timed:
            snapshot = timeline.snapshots.get(commit)
            yield timeline.scope, None if snapshot and snapshot.unread else snapshot


class Difference(NamedTuple):
    net: Finding  # from one end to the other
    steps: list[Finding]  # of the commits in between that changed this series, newest first


def differences(
    history: DeviceHistory, base: str, head: str, findings: Iterable[Finding]
) -> Iterator[Difference]:
    """One for each choice that differs. Its verdict is that of pairs of the two programs themselves.

    `findings` are the device's own, newest first.
    """
    in_base, in_head = ancestors(history.commits, base), ancestors(history.commits, head)
    steps: dict[Series, list[Finding]] = defaultdict(list)
    for finding in findings:
        if (finding.commit in in_base) != (finding.commit in in_head):
            steps[finding.series].append(as_of(finding, in_head))
    for net in _net_changes(history, base, head):
        on_the_way = [step for step in steps[net.series] if step.commit in in_head]
        yield Difference(_with_status(net, on_the_way), steps[net.series])


def as_of(finding: Finding, commits: Set[str]) -> Finding:
    """As it stands at a commit that contains just these. It is not fixed there by a later `fixed_by`."""
    if finding.status != "fixed" or finding.commit not in commits or finding.fixed_by in commits:
        return finding
    if finding.acceptances:
        return replace(finding, status="accepted", accepted_why=finding.acceptances[0].why)
    return replace(finding, status="open")


def _with_status(net: Finding, steps: Iterable[Finding]) -> Finding:
    """A loss between two commits is settled when every loss that lasts to the second is."""
    losses = [step for step in steps if not step.harmless and step.status != "fixed"]
    if net.verdict not in FAILING or not losses:
        return net
    worst = min(losses, key=lambda step: (step.status != "open", step.status != "accepted"))
    if all(step.fixed_by for step in losses):
        net = replace(net, fixed_by=losses[0].fixed_by, fixed_since=losses[0].fixed_since)
    return replace(net, status=worst.status, accepted_why=worst.accepted_why)


def _net_changes(history: DeviceHistory, base: str, head: str) -> Iterator[Finding]:
    for timeline in history.current_timelines:
        scope, old, new = timeline.scope, timeline.snapshots.get(base), timeline.snapshots.get(head)
        if not old or not new or old.failure or new.failure:
            continue
        proxy = scope.target.is_proxy_on(history.testbed.device)
        for column in differing_columns(old, new):
            if history.owners[scope.series[column]] is not timeline:
                continue
            layer, before, after = scope.shapes[column], old.choices[column], new.choices[column]
            finding = Finding(
                head, scope, history.device, "unmeasured", layer, base, before, after, proxy=proxy
            )
            if scope.timed and (defect := history.defect(layer, after)):
                excused = history.excuses_failure(finding)
                finding = replace(finding, verdict="unmeasured" if excused else "broken", reason=defect)
            elif finding.program_keys and (
                judgement := history.evidence.judgement(
                    layer.key, *finding.program_keys, history.thresholds[finding.series]
                )
            ):
                finding = judged(history, finding, judgement)
            yield finding
