"""Which of a finding's changed fields cost the time, in plain, unescaped words."""

from collections import defaultdict

from tilewatch.analysis.field_wording import choice_change, field_changes
from tilewatch.analysis.finding import Finding
from tilewatch.analysis.shares import Part
from tilewatch.model.text import in_brief


def cause_in_brief(finding: Finding) -> str:
    """One line: the guilty fields with their share, or else what changed and why that is all."""
    if not finding.programs:
        return ""
    if guilty := finding.guilty_fields:
        changes = field_changes(*finding.programs, guilty)
        told = " with ".join(changes) if len(changes) <= 3 else in_brief(changes, 2)
    else:
        told = in_brief(change_lines(finding), 2)
    return f"{told} ({result})" if (result := _result(finding)) else told


def cause_lines(finding: Finding) -> list[str]:
    """Every changed field once, with what putting it back wins. The guilty ones are the first line."""
    if not (programs := finding.programs):
        return []
    if not finding.cause_parts:
        return change_lines(finding)
    measured = [
        f"{' with '.join(field_changes(*programs, part.fields))} ({_won(part, finding)})"
        for part in finding.cause_parts
    ]
    unknown = [each.field for each in finding.unmeasured]
    unmeasured = [f"{change} (not measured)" for change in field_changes(*programs, unknown)]
    return [*measured, *unmeasured] if finding.guilty_fields else [*unmeasured, *measured]


def field_remarks(finding: Finding) -> dict[str, str]:
    """What `cause_lines` says, by field. The share of several fields stands at the first of them."""
    remarks = {each.field: "not measured" for each in finding.unmeasured if finding.cause_parts}
    for part in finding.cause_parts:
        first, *others = part.fields
        remarks[first] = _won(part, finding) + (f", with {in_brief(others, 2)}" if others else "")
        remarks |= dict.fromkeys(others, f"with {first}")
    return remarks


def cause_doubt(finding: Finding) -> str:
    """Why no field is blamed, and why some have no share. Empty if there is nothing to add."""
    fields_by_reason: dict[str, list[str]] = defaultdict(list)
    for each in finding.unmeasured:
        fields_by_reason[each.reason.removeprefix(f"{each.field}: ").rstrip(".")].append(each.field)
    reasons = [f"{in_brief(fields, 4)}: {reason}" for reason, fields in fields_by_reason.items() if reason]
    if not reasons:
        return "" if finding.guilty_fields else _result(finding)
    start = "not every field's share was measured" if finding.guilty_fields else _result(finding)
    return f"{start} ({'; '.join(reasons)})"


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
    """A sentence to follow `main_change_lines`. Empty if only one field changed."""
    if not (result := _result(finding)):
        return ""
    return f"That explains {result}." if finding.guilty_fields else f"{result.capitalize()}."


def _result(finding: Finding) -> str:
    if finding.guilty_fields:
        return _won(finding.cause_parts[0], finding) if finding.cause_parts else ""
    if finding.unmeasured:
        return "the cause was not measured"
    return "nothing that was tried wins back half of the loss" if finding.cause_parts else ""


def _won(part: Part, finding: Finding) -> str:
    share = f"{min(max(part.share, 0), 1):z.0%}"  # noise can put it below nothing or above all
    if part.fields == finding.guilty_fields:
        return f"{share} of the loss"
    if part.others:
        return f"{share} {'on top of' if part.added else 'along with'} {in_brief(part.others, 2)}"
    return f"{share} {'alone' if len(part.fields) == 1 else 'together'}"
