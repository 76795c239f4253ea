"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from enum import StrEnum
from functools import wraps
from typing import Annotated, Any

import typer

from tilewatch.api import Options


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
ProbePool = Annotated[
    int, typer.Option("--probe-pool", metavar="N", help="How many layers --probe generates and asks about.")
]
Cluster = Annotated[
    str | None,
    typer.Option(
        "--cluster", metavar="ADDRESS", help="A Dask scheduler; local, for this machine's cards; or none."
    ),
]
Search = Annotated[bool, typer.Option("--search", help="Ask only at the ends, and cut ranges that lose.")]
Form = Annotated[Format, typer.Option("--format", help="How to print the result.")]
Everything = Annotated[bool, typer.Option("--all", help="Show every row and commit in full.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@dataclass(frozen=True)
class Output:
    form: Form = Format.TABLE
    everything: Everything = False
    as_json: Json = False


@dataclass(frozen=True)
class Measuring:
    budget: TimeBudget = None
    suite: Suite = None
    target: Targets = None
    layer: Layers = None
    device: Device = None
    threshold: Threshold = None

    @property
    def options(self) -> Options:
        return Options(
            suite=self.suite,
            targets=self.target or (),
            layers=self.layer or (),
            device=self.device,
            threshold=self.threshold,
        )


def with_groups_spelt_out(command: Callable[..., None]) -> Callable[..., None]:
    """Typer knows no groups of options. This shows it the fields of each dataclass that a command takes."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def flat(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{field: arguments.pop(field) for field in members[name]})
        command(**arguments)

    spelt = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, each in own.items()
        for parameter in (members[name].values() if name in groups else [each])
    ]
    vars(flat)["__signature__"] = inspect.Signature(spelt)
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in spelt}
    return flat
