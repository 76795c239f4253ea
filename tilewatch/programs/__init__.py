"""A reply of the heuristics as a program: a config, OpenCL launches, a runner's spec or a Python call."""

from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import Limits
from tilewatch.programs.call import CallProgram
from tilewatch.programs.config import ConfigProgram
from tilewatch.programs.launches import OpenCLProgram
from tilewatch.programs.program import Program
from tilewatch.programs.team import SOURCE, RunnerProgram, TeamProgram, runner_edits
from tilewatch.workloads.layer import Layer

__all__ = [
    "TEAM_KINDS",
    "CallProgram",
    "ConfigProgram",
    "OpenCLProgram",
    "Program",
    "RunnerProgram",
    "TeamProgram",
    "changed_fields",
    "problem_with",
    "runner_edits",
    "tree_of",
]

# By the name under which each is stored.
TEAM_KINDS: dict[str, type[TeamProgram]] = {
    each.kind: each for each in (OpenCLProgram, RunnerProgram, CallProgram)
}


def tree_of(program: Program) -> str | None:
    """Names the exported tree whose runner runs it, if a team's runner does."""
    return program.origin.content if program.origin else None


def changed_fields(before: Program, after: Program) -> list[str]:
    return after.changes_from(before) if before.kind == after.kind else [SOURCE]


def problem_with(program: Program, layer: Layer, limits: Limits) -> str | None:
    """Why the program is illegal for a target with these limits."""
    try:
        program.check(layer, limits)
    except IllegalProgram as error:
        return str(error)
    return None
