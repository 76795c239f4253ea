"""Which of a series' findings each acceptance covers: the first landing of its change after its base.

A squash or rebase changes the hashes, and another device may get other programs. So the change is
recognised by its patch ids, and where a conflict has altered those, by its programs.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from math import inf

from tilewatch.analysis.edits import EXCUSE
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.lineage import ancestors, first_parents
from tilewatch.model.acceptance import Acceptance


def with_acceptances(
    history: DeviceHistory, entries: Sequence[Acceptance], steps: Sequence[Finding]
) -> list[Finding]:
    """All of the series' single `steps`, oldest first, each with the entries that cover it."""
    marked = [*steps]
    for entry in entries:
        for index in _covered(history, entry, steps):
            step = marked[index]
            # Whoever accepts a slowdown has not accepted a wrong result.
            fits = step.verdict != "broken" or entry.after in history.names_of(step.series, step.after)
            if fits and _is_about(history, entry, step):
                marked[index] = replace(step, acceptances=(*step.acceptances, entry))
    return [
        replace(step, acceptances=(EXCUSE,)) if _is_excused(history, step) and not step.acceptances else step
        for step in marked
    ]


def acceptances_of(
    history: DeviceHistory,
    entries: Sequence[Acceptance],
    loss: Finding,
    earlier: Collection[Finding],
) -> tuple[Acceptance, ...]:
    """For a loss that is no single step. An entry that has landed on an `earlier` finding is spent."""
    spent = {entry for finding in earlier for entry in finding.acceptances}

    def covers(entry: Acceptance) -> bool:
        if not entry.base:
            return _has_programs(history, entry, loss)
        if loss.commit == entry.undone_by or (loss.commit, loss.base) == (entry.commit, entry.base):
            return loss.verdict != "broken" or entry.after in history.names_of(loss.series, loss.after)
        if _has_programs(history, entry, loss) and loss.commit == entry.commit:
            return True
        same_change = _has_programs(history, entry, loss) or _patch_of(history, loss) in entry.patches[:1]
        return same_change and entry not in spent and bool(_eligible(history, entry, [loss], earlier))

    found = tuple(entry for entry in entries if covers(entry) and _is_about(history, entry, loss))
    return (EXCUSE,) if _is_excused(history, loss) and not found else found


def _is_excused(history: DeviceHistory, finding: Finding) -> bool:
    edit = history.edits.get(finding.series)
    runs = finding.after and history.runs(finding.series, finding.after)
    return bool(edit and runs and finding.scope.timed and edit.excuses_loss(finding))


def _is_about(history: DeviceHistory, entry: Acceptance, finding: Finding) -> bool:
    """An entry names a shape. Where its layers get different programs, only the named layer's count."""
    timeline = history.owners[finding.series]
    named = next((x for x in timeline.scope.layers if (x.name, x.shape) == (entry.layer, entry.shape)), None)
    own = timeline.choice(finding.commit, named.key) if named and named.key != finding.series.layer else None
    same_layer = not own or own.identity == finding.change_key.after
    return same_layer and entry.holds_at(finding.commit, finding.device)


def _covered(history: DeviceHistory, entry: Acceptance, steps: Sequence[Finding]) -> list[int]:
    if not entry.base:
        return [index for index, step in enumerate(steps) if _has_programs(history, entry, step)]
    eligible = _eligible(history, entry, steps, steps)
    candidates, lineage = [steps[index] for index in eligible], history.lineage
    # A nightly's loss over several commits has no patch of its own, and stands for every step among them.
    if not entry.patches and {entry.base, entry.commit} <= {*lineage.mainline}:
        return [
            index for index in eligible if lineage.landing[steps[index].commit] > lineage.landing[entry.base]
        ]
    by_patch, by_program = _by_patch(history, entry, candidates), _by_program(history, entry, candidates)
    # Where the two overlap they are one landing. Otherwise the later one is the same change made again.
    separate = by_patch and by_program and by_patch.isdisjoint(by_program)
    found = min(by_patch, by_program, key=min) if separate else by_patch | by_program
    return [eligible[index] for index in sorted(found)]


def _has_programs(history: DeviceHistory, entry: Acceptance, finding: Finding) -> bool:
    before, after = (history.names_of(finding.series, side) for side in (finding.before, finding.after))
    return entry.before in before and entry.after in after


def _patch_of(history: DeviceHistory, finding: Finding) -> str:
    return history.patch_ids.get(finding.commit, "")


def _eligible(
    history: DeviceHistory, entry: Acceptance, findings: Sequence[Finding], steps: Collection[Finding]
) -> list[int]:
    """The indices of the findings after the entry's base, up to where its change landed if that is known."""
    lineage = history.lineage
    # A base that was rewritten away counts from where its line left this one.
    line = first_parents(history.commits, entry.base)
    start = next((lineage.order[commit] for commit in line if commit in lineage.order), -1)
    end = lineage.landing.get(entry.commit, _rewritten_at(history, entry, start, steps))
    return [
        index
        for index, finding in enumerate(findings)
        if lineage.order.get(finding.commit, -1) > start and lineage.landing[finding.commit] <= end
    ]


def _rewritten_at(history: DeviceHistory, entry: Acceptance, start: int, steps: Collection[Finding]) -> float:
    """A change that had landed before history was rewritten does not land again after that."""
    lineage = history.lineage
    lost = {
        step.commit
        for step in steps
        if step.commit not in lineage.order
        and (step.change_key.after == entry.after or _patch_of(history, step) in entry.patches)
    }
    landed = False
    for old_tip, new_tip, _ in history.handovers if lost else ():
        landed = landed or not lost.isdisjoint(ancestors(history.commits, old_tip))
        if landed and new_tip in lineage.order:
            if lineage.order[new_tip] > start:
                return lineage.landing[new_tip]
            landed = False
    return inf


def _by_patch(history: DeviceHistory, entry: Acceptance, steps: Sequence[Finding]) -> set[int]:
    """The first run of steps that are the change's own commits, or the one step that is all of it."""
    left, found = Counter(entry.patches[1:]), set[int]()
    for index, step in enumerate(steps):
        patch = _patch_of(history, step)
        if not found and (
            patch in entry.patches[:1] or (step.commit, step.base) == (entry.commit, entry.base)
        ):
            return {index}
        if left[patch]:
            left[patch] -= 1
            found.add(index)
        elif found:
            break
    return found


def _by_program(history: DeviceHistory, entry: Acceptance, steps: Sequence[Finding]) -> set[int]:
    """The first steps that lead from the entry's one program to its other, in no more commits than it had."""
    most = max(len(entry.patches) - 1, 1)
    for end, last in enumerate(steps):
        if entry.after in history.names_of(last.series, last.after):
            for start in range(end, max(end - most, -1), -1):
                if entry.before in history.names_of(last.series, steps[start].before):
                    return set(range(start, end + 1))
    return set()
