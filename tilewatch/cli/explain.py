"""`tilewatch explain`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from tilewatch import api
from tilewatch.cli import options
from tilewatch.cli.document import Block, Code, Heading, Lines, Table, print_blocks
from tilewatch.cli.experiments import Revision, Target
from tilewatch.model.commit import short

if TYPE_CHECKING:
    from tilewatch.commands.explain import Explanation


def explain(
    layer: Annotated[str, typer.Argument(metavar="LAYER", help="A name from `tilewatch layers`.")],
    target: Target = None,
    suite: options.Suite = None,
    commit: Revision = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Show a layer's config or program, the rule's reason, the grid and the kernel source. Times nothing."""
    result = api.explain(".", layer, commit, suite=suite, targets=[target] if target else (), device=device)
    if as_json:
        print(json.dumps(result.to_json()))
    else:
        print_blocks(_blocks(result))
    raise typer.Exit(2 if result.choice.problem else 0)


def _blocks(result: "Explanation") -> Iterator[Block]:
    """The source comes first: in a terminal the last lines are the ones on screen."""
    from tilewatch.programs import ConfigProgram

    choice, program = result.choice, result.choice.program
    if program and result.plan:
        for name, source in (program.sources or {"Kernel source": result.plan.source}).items():
            yield Heading(name)
            yield Code(source, "c")
        yield Heading("Grid, in threads")
        launches = [
            (
                launch.kernel,
                *(" x ".join(map(str, size)) or "any" for size in (launch.global_size, launch.local_size)),
            )
            for launch in result.plan.launches
        ]
        yield Table(("Kernel", "Global", "Workgroup"), launches)
    yield Heading(f"{result.layer.name} on {result.target.key}, at {short(result.commit)}")
    facts = {
        "Shape": result.layer.key,
        "Rule": choice.rule,
        "Why": choice.why,
        "Unsupported": choice.unsupported,
        "Illegal": choice.problem,
    }
    yield Lines([*(f"{name}: {text}" for name, text in facts.items() if text), *result.notes])
    if spelling := program.spelling if program else choice.malformed:
        yield Lines([(program or ConfigProgram).words.spelling])
        yield Code(spelling, "json")
