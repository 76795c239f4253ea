"""Which of a finding's changed fields cost the time, in plain, unescaped words."""

from collections import defaultdict

from tilewatch.analysis.field_wording import choice_change, field_changes
from tilewatch.analysis.finding import Finding
from tilewatch.model.measurements import Blame
from tilewatch.model.text import in_brief

_NO_CAUSE = "the cause was not measured"


def share(blame: Blame) -> str:
    """Noise can put a measured share below nothing or above all."""
    return f"{min(max(blame.share, 0), 1):z.0%}"


def cause_lines(finding: Finding) -> list[str]:
    """Most to blame first, with the share of the slowdown that putting it back wins."""
    if not finding.programs:
        return []
    if not finding.blames or (len(finding.blames) == 1 and not finding.unmeasured):
        return field_changes(*finding.programs, finding.cause)
    shares = [
        f"{' with '.join(field_changes(*finding.programs, blame.fields))} ({share(blame)})"
        for blame in finding.blames
    ]
    others = field_changes(*finding.programs, [each.field for each in finding.unmeasured])
    return [*shares, *others] if finding.guilty_fields else [*others, *shares]


def cause_doubt(finding: Finding) -> str:
    """Empty unless the part of some field in a regression is not known."""
    if not (unmeasured := finding.unmeasured):
        return ""
    fields_by_reason: dict[str, list[str]] = defaultdict(list)
    for each in unmeasured:
        fields_by_reason[each.reason.rstrip(".")].append(each.field)
    reasons = [f"{in_brief(fields, 4)}: {reason}" for reason, fields in fields_by_reason.items() if reason]
    start = "not every field's share was measured" if finding.guilty_fields else _NO_CAUSE
    return f"{start} ({'; '.join(reasons)})" if reasons else start


def change_lines(finding: Finding) -> list[str]:
    """A line for each changed field, most to blame first."""
    if finding.programs:
        return field_changes(*finding.programs, finding.cause)
    return [choice_change(finding.before, finding.after)] if finding.before and finding.after else []


def main_change_lines(finding: Finding) -> list[str]:
    """The fields that were measured to be most to blame, or else the first three."""
    lines = change_lines(finding)
    if guilty := finding.guilty_fields:
        return lines[: len(guilty)]
    return lines if len(lines) <= 4 else [*lines[:3], f"and {len(lines) - 3} more"]


def explained(finding: Finding) -> str:
    """The share of the loss that the guiltiest fields account for, unless nothing else changed."""
    if finding.unmeasured and not finding.guilty_fields:
        return "The cause was not measured."
    if not finding.blames or len(finding.blames[0].fields) == len(finding.cause):
        return ""
    blame = finding.blames[0]
    return f"That explains {'only ' if blame.share < 0.5 else ''}{share(blame)} of the loss."


def cause_in_brief(finding: Finding) -> str:
    """One line: the guilty fields with their share, or else what changed."""
    if not finding.programs:
        return ""
    changes = field_changes(*finding.programs, finding.guilty_fields or finding.cause)
    if not finding.guilty_fields:
        return in_brief(changes, 2) + (f" ({_NO_CAUSE})" if finding.unmeasured else "")
    part = f" ({share(finding.blames[0])} of the loss)" if len(changes) < len(finding.changed) else ""
    return " with ".join(changes) + part
