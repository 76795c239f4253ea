"""Options that several commands share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewatch.settings import parse_duration, parse_threshold
from tilewatch.workflows.progress import Budget, Progress

if TYPE_CHECKING:
    from tilewatch.workflows.project import Project


class Format(StrEnum):
    TABLE = "table"
    MARKDOWN = "md"
    CSV = "csv"
    JUNIT = "junit"


Suite = Annotated[
    str | None, typer.Option("--suite", metavar="SUITE|FILE", help="Use these layers for every target.")
]
Targets = Annotated[
    list[str] | None, typer.Option("--target", metavar="NAME", help="Use this target only. Repeatable.")
]
Layers = Annotated[
    list[str] | None,
    typer.Option("--layer", metavar="NAME", help="This layer only; * matches any text. Repeatable."),
]
Device = Annotated[
    str | None,
    typer.Option("--device", metavar="NAME", help="cpu, gpu, an index, or part of the device's name."),
]
Threshold = Annotated[
    str | None,
    typer.Option("--threshold", metavar="SIZE", help="The smallest change that counts: 0.05 or 5%."),
]
TimeBudget = Annotated[
    str | None,
    typer.Option("--budget", metavar="TIME", help="Stop measuring after this long: 90s, 10m, 1h30m."),
]
Form = Annotated[Format, typer.Option("--format", help="How to print the result.")]
Everything = Annotated[bool, typer.Option("--all", help="Show every row and commit in full.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def open_project(
    suite: str | None = None,
    targets: Sequence[str] | None = None,
    device: str | None = None,
    threshold: str | None = None,
    layers: Sequence[str] | None = None,
) -> "Project":
    from tilewatch.workflows.project import Overrides, Project

    size = None if threshold is None else parse_threshold(threshold)
    return Project(Path.cwd(), Overrides(suite, targets or (), device, size, layers or ()))


@contextmanager
def measuring(budget: str | None) -> Iterator[tuple[Budget, Progress]]:
    """Import the workflow inside the block: the device's processes start meanwhile."""
    from tilewatch.cli.progress import show_progress
    from tilewatch.device.spares import keeping_spares

    allowed = Budget(None if budget is None else parse_duration(budget))
    with keeping_spares(), show_progress() as progress:
        yield allowed, progress
