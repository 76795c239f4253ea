"""Whether a later commit made a finding good again, and which one."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

from tilewatch.analysis.changes import Change, Step
from tilewatch.analysis.ledger import Ledger
from tilewatch.analysis.questions import Questions
from tilewatch.choice import Track
from tilewatch.finding import HARMLESS, Finding


def command_fixed_by(ledger: Ledger, track: Track, commit: str) -> str | None:
    """The first mainline commit after a failure at which the heuristics run again."""
    mainline = ledger.lineage.mainline
    later = (mainline[index] for index in range(ledger.lineage.landing[commit], len(mainline)))
    return next((c for c in later if c in track.sheets and not track.sheets[c].failure), None)


def fixed_by(ledger: Ledger, finding: Finding, questions: Questions) -> str | None:
    steps = ledger.steps[finding.series]
    landed = _steps_up_to(steps, ledger.lineage.landing[finding.commit])
    if _undoes_excursion(ledger, finding, steps[:landed]):
        return finding.commit
    recovery = next(_recoveries(ledger, finding, steps[max(landed - 1, 0) :], questions), None)
    if not recovery or _crept_back(
        ledger, finding, steps[_steps_up_to(steps, recovery.position) - 1 :], questions
    ):
        return None
    changes, landing_commit = ledger.changes[finding.series], ledger.lineage.mainline[recovery.position]
    config, later = finding.change_key.after, _changes_up_to(ledger, changes, finding.commit)
    if steps[-1].choice.identity == config and all(
        change.after.identity != config for change in changes[later:]
    ):
        return None  # A merge dropped the fix, and no other finding answers for that.
    authors = (
        change.commit
        for change in reversed(changes[later : _changes_up_to(ledger, changes, landing_commit)])
        if change.after.identity == recovery.choice.identity
        and ledger.lineage.landing[change.commit] == recovery.position
    )
    return next(authors, landing_commit)


def _steps_up_to(steps: Sequence[Step], position: int) -> int:
    return bisect_right(steps, position, key=lambda step: step.position)


def _changes_up_to(ledger: Ledger, changes: Sequence[Change], commit: str) -> int:
    """How many of a series' changes are no newer than `commit`."""
    order = ledger.lineage.order
    return bisect_right(changes, order[commit], key=lambda change: order.get(change.commit, -1))


def _crept_back(ledger: Ledger, finding: Finding, steps: Sequence[Step], questions: Questions) -> bool:
    """Whether small steps since a near recovery, the first of `steps`, took the tip past the threshold again.

    After a larger step, or an exact return to the old config, a later finding answers for the loss.
    """
    layer, _, before, _ = finding.change_key
    if finding.verdict != "regressed":
        return False
    worst_case = 1.0
    for old, new in pairwise(chain([before], (step.choice.identity for step in steps))):
        link = ledger.evidence.judgement(layer, old, new)
        if new == before or not link or link.verdict not in HARMLESS:
            return False
        worst_case *= link.estimate.high
    if worst_case <= 1 + ledger.evidence.threshold:
        return False
    direct = questions.answer(finding, before, steps[-1].choice.identity)
    return direct is not None and direct.verdict == "regressed"


def _undoes_excursion(ledger: Ledger, finding: Finding, steps: Sequence[Step]) -> bool:
    """A return from a config that is beyond this device to the one before it leaves nothing to measure."""
    if finding.verdict != "unmeasured" or not ledger.evidence.fault(
        finding.series.layer, finding.change_key.before
    ):
        return False
    configs = [step.choice.identity for step in steps]
    runnable = [config for config in configs if not ledger.evidence.fault(finding.series.layer, config)]
    return runnable[-2:] == [finding.change_key.after] * 2


def _recoveries(
    ledger: Ledger, finding: Finding, steps: Sequence[Step], questions: Questions
) -> Iterator[Step]:
    """The steps whose config is as good as the one before the finding."""
    layer, _, before, after = finding.change_key
    evidence = ledger.evidence
    # One new comparison at a time, and none before the finding's own: each may make the rest needless.
    may_ask = finding.verdict == "unmeasured" or evidence.judgement(layer, before, after) is not None
    previous, floor, rig = before, 1.0, None
    for step in steps:
        config = step.choice.identity
        if not finding.layer or ledger.defect(finding.layer, step.choice):
            continue
        if finding.verdict == "broken" or config == before:
            yield step
            continue
        # `floor` is the least that this config can cost against `before`, from the pairs in between.
        link = evidence.judgement(layer, previous, config)
        floor = floor * link.estimate.low if link and rig in (None, link.rig) else 0.0
        previous, rig = config, link.rig if link else rig
        direct = evidence.judgement(layer, before, config)
        if direct and config != after and direct.verdict in HARMLESS:
            yield step
        elif direct and direct.verdict == "regressed":
            floor, rig = direct.estimate.low, direct.rig
        elif config != after and floor <= 1 + evidence.threshold and may_ask:
            questions.ask(finding, before, config)
            may_ask = direct is not None or evidence.fault(layer, config) is not None
