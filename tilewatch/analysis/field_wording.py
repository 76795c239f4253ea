"""How two programs differ, in plain, unescaped words."""

import json
from collections.abc import Sequence
from typing import Any

from tilewatch.analysis.call_changes import candidate_changes, launch_changes
from tilewatch.model.text import in_brief
from tilewatch.programs import CallProgram, Program, changed_fields, runner_edits
from tilewatch.programs.call import CANDIDATES
from tilewatch.programs.choices import Choice
from tilewatch.programs.team import SOURCE


def field_changes(before: Program, after: Program, fields: Sequence[str] | None = None) -> list[str]:
    """Lines such as `thread_tile.m 4 → 1`, by default for every field that differs."""
    old, new = before.flat(), after.flat()

    def line(field: str) -> str:
        if before.kind != after.kind:
            return "source: another kind of program"
        if field in old or field in new:
            return f"{field} {value_in(before, field)} → {value_in(after, field)}"
        if field == SOURCE:
            edits = zip(("source", "runner"), runner_edits(before, after), strict=True)
            named = (f"{what} edited: {in_brief(names, 3)}" for what, names in edits if names)
            return "; ".join(named) or "source edited"
        if isinstance(before, CallProgram) and isinstance(after, CallProgram):
            phrases = (candidate_changes if field == CANDIDATES else launch_changes)(before, after)
            told = (f"{start} {in_brief(listed, 2)}".rstrip() for start, listed in phrases.items())
            return f"{field}: {', '.join(told)}"
        return f"launch: {_first_difference(before, after)}"

    return [line(field) for field in (changed_fields(before, after) if fields is None else fields)]


def _first_difference(before: Program, after: Program) -> str:
    """As in `launches.0.global [96,40] → [96,20]`, for what is neither a param nor code."""
    old: Any = before.to_json()
    new: Any = after.to_json()
    path: list[str] = []
    while isinstance(old, dict) and isinstance(new, dict):
        names = (name for name in old | new if name not in ("params", "key") or path)
        if (name := next((name for name in names if old.get(name) != new.get(name)), None)) is None:
            return "changed"
        path.append(str(name))
        old, new = (
            dict(enumerate(value)) if name in ("launches", "prepare") and value else value
            for value in (old.get(name), new.get(name))
        )
    return f"{'.'.join(path)} {field_value(old)[:80]} → {field_value(new)[:80]}"


def choice_change(before: Choice, after: Choice) -> str:
    if before.program and after.program:
        changes = "; ".join(field_changes(before.program, after.program))
        return f"{changes}; illegal: {after.problem}" if after.problem else changes
    return " → ".join(
        choice.program.words.noun
        if choice.program
        else f"malformed ({choice.problem})"
        if choice.problem
        else "unsupported"
        for choice in (before, after)
    )


def value_in(program: Program, field: str) -> str:
    """A call has no defaults: what it lacks is left to its autotuner, or is not there at all."""
    flat = program.flat()
    if not isinstance(program, CallProgram) or flat.get(field) is not None:
        return field_value(flat.get(field))
    return "None" if field in flat else "autotuned" if field in program.autotuned else "absent"


def field_value(value: object) -> str:
    return (
        "default" if value is None else json.dumps(value, separators=(",", ":"), default=str).replace('"', "")
    )
