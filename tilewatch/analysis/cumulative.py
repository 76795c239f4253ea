"""Small steps that pass the threshold only together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewatch.analysis.ledger import Ledger
from tilewatch.analysis.questions import Questions
from tilewatch.analysis.verdicts import apply_judgement
from tilewatch.finding import Finding


def cumulative_findings(ledger: Ledger, steps: Sequence[Finding], questions: Questions) -> Iterator[Finding]:
    """`steps` are one series' findings, oldest first."""
    stretch: list[Finding] = []
    for step in steps:
        # A larger step ends the stretch only if the next small one starts from another config.
        if step.verdict != "equivalent" or step.commit not in ledger.lineage.order:
            continue
        if stretch and step.change_key.before != stretch[-1].change_key.after:
            yield from _creep(ledger, stretch, questions)
            stretch = []
        stretch.append(step)
    yield from _creep(ledger, stretch, questions)


def _creep(ledger: Ledger, stretch: Sequence[Finding], questions: Questions) -> Iterator[Finding]:
    """Pairs the two ends whenever the steps so far could add up to a regression.

    Upper bounds only decide what to measure; the figure reported is always a direct comparison.
    """
    threshold = ledger.evidence.threshold
    found: Finding | None = None
    start, worst_case = 0, 1.0
    for end, step in enumerate(stretch):
        worst_case *= step.interval[1] if step.interval else 1.0
        before, after = stretch[start].change_key.before, step.change_key.after
        if before == after:
            worst_case = 1.0
        elif end > start and worst_case > 1 + threshold:
            whole = _spanning(stretch[start : end + 1])
            judgement = questions.answer(whole, before, after)
            if not judgement:
                break
            worst_case = judgement.estimate.high
            # A step that costs nothing does not join, so that it cannot reopen an accepted finding.
            if judgement.verdict == "regressed" and (not found or (step.time_ratio or 1) > 1 + threshold / 5):
                apply_judgement(ledger, whole, judgement)
                found = whole
        if found and worst_case <= 1 + threshold:
            yield found
            found, worst_case = None, 1.0
        if worst_case <= 1:
            start, worst_case = end + 1, 1.0
    if found:
        yield found


def _spanning(steps: Sequence[Finding]) -> Finding:
    return replace(
        steps[-1],
        base=steps[0].base,
        before=steps[0].before,
        commits=tuple(step.commit for step in steps),
        reason=f"{len(steps)} steps, each within the threshold, add up",
    )
