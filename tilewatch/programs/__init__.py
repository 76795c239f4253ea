"""A kind turns a reply into a program, with a key and fields. Nothing else looks inside a key."""

from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import Limits
from tilewatch.programs.base import Kind, Program
from tilewatch.programs.config import ConfigKind
from tilewatch.programs.launches import LaunchesKind
from tilewatch.programs.spec import SpecKind
from tilewatch.programs.team import SOURCE, TeamProgram
from tilewatch.workloads.layer import Layer

__all__ = [
    "CONFIG",
    "LAUNCHES",
    "SPEC",
    "Kind",
    "Program",
    "TeamProgram",
    "changed_fields",
    "kind_of",
    "problem_with",
    "source_diff",
    "tree_of",
]

CONFIG, LAUNCHES, SPEC = ConfigKind(), LaunchesKind(), SpecKind()


def kind_of(program: Program) -> Kind:
    if not isinstance(program, TeamProgram):
        return CONFIG
    return LAUNCHES if program.kind == LAUNCHES.name else SPEC


def tree_of(program: Program) -> str | None:
    """Names the exported tree whose runner runs it, if a team's runner does."""
    return program.origin.content if isinstance(program, TeamProgram) and program.origin else None


def changed_fields(before: Program, after: Program) -> list[str]:
    if kind_of(before) is not kind_of(after):
        return [SOURCE]
    if isinstance(before, TeamProgram) and isinstance(after, TeamProgram):
        return after.changes_from(before)
    old, new = before.flat(), after.flat()
    return [field for field in old | new if old.get(field) != new.get(field)]


def source_diff(before: Program, after: Program) -> str:
    """Empty unless both are a team's own programs, with different code."""
    if isinstance(before, TeamProgram) and isinstance(after, TeamProgram):
        return after.diff_from(before) if before.source_digest != after.source_digest else ""
    return ""


def problem_with(program: Program, layer: Layer, limits: Limits) -> str | None:
    """Why the program is illegal for a target with these limits."""
    try:
        kind_of(program).check(layer, program, limits)
    except IllegalProgram as error:
        return str(error)
    return None
