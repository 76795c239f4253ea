"""`tilewatch explain`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from tilewatch import api
from tilewatch.cli import options
from tilewatch.cli.document import Block, Code, Heading, Lines, Table, print_blocks
from tilewatch.cli.experiments import LayerName, Revision, Target
from tilewatch.model.commit import short

if TYPE_CHECKING:
    from tilewatch.commands.explain import Explanation
    from tilewatch.programs import CallProgram


def explain(
    layer: LayerName,
    target: Target = None,
    suite: options.Suite = None,
    commit: Revision = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Show a layer's arrays, its config or program, the rule's reason and the kernel. Times nothing."""
    result = api.explain(".", layer, commit, suite=suite, targets=[target] if target else (), device=device)
    if as_json:
        print(json.dumps(result.to_json()))
    else:
        print_blocks(_blocks(result))
    raise typer.Exit(2 if result.choice.problem else 0)


def _blocks(result: "Explanation") -> Iterator[Block]:
    """The source comes first: in a terminal the last lines are the ones on screen."""
    from tilewatch.programs import CallProgram, ConfigProgram

    choice, program = result.choice, result.choice.program
    if isinstance(program, CallProgram):
        yield from _call(program, result)
    if program and result.plan:
        for name, source in (program.sources or {"Kernel source": result.plan.source}).items():
            yield Heading(name)
            yield Code(source, "c")
        yield Heading("Grid, in threads")
        launches = [
            (
                launch.call,
                *(" x ".join(map(str, size)) or "any" for size in (launch.global_size, launch.local_size)),
            )
            for launch in result.plan.launches
        ]
        yield Table(("Kernel", "Global", "Workgroup"), launches)
    yield Heading("Arrays")
    yield _arrays(result)
    yield Heading(f"{result.layer.label} on {result.target.key}, at {short(result.commit)}")
    facts = {
        "Shape": result.layer.shape,
        "Unlike the model": result.layer.differs,
        "Stand-in": result.layer.stand_in,
        "Work": _work(result),
        "Rule": choice.rule,
        "Call" if isinstance(program, CallProgram) else "Why": choice.why,
        "Unsupported": choice.unsupported,
        "Illegal": choice.problem,
    }
    yield Lines([*(f"{name}: {text}" for name, text in facts.items() if text), *result.notes])
    if isinstance(program, CallProgram):
        yield from _fields(program)
    elif spelling := program.spelling if program else choice.malformed:
        yield Lines([(program or ConfigProgram).words.spelling])
        yield Code(spelling, "json")


def _call(program: "CallProgram", result: "Explanation") -> Iterator[Block]:
    for name, source in program.sources.items():
        if source.strip():
            yield Heading(name)
            yield Code(source, "python")
    for title, lines in program.outline(result.layer).listings.items():
        if lines:
            yield Heading(title.capitalize())
            yield Code("\n".join(lines), "text")


def _fields(program: "CallProgram") -> Iterator[Block]:
    """Params are spelt as `time --params` takes them."""
    libraries = ", ".join(f"{name} {version}" for name, version in program.libraries.items())
    facts = {"Libraries": libraries, "Params": json.dumps(program.params) if program.params else "none"}
    yield Lines([f"{name}: {text}" for name, text in facts.items() if text])


def _arrays(result: "Explanation") -> Table:
    from tilewatch.workloads.arrays import SHORT_TYPES

    def shown(limit: float | None) -> str:
        return "by default" if limit is None else f"{limit:.2g}"

    rows = [
        (
            spec.name,
            role,
            SHORT_TYPES.get(spec.type, spec.type),
            " x ".join(map(str, spec.shape)) or "scalar",
            f"{spec.bytes:,}",
            f"rtol {shown(allowed.rtol)}, atol {shown(allowed.atol)}" if allowed else "",
        )
        for spec, role, allowed in result.arrays
    ]
    return Table(("Name", "Role", "Type", "Shape", "Bytes", "Tolerance"), rows, ("Bytes",))


def _work(result: "Explanation") -> str:
    amounts = {"operations": result.layer.operations, "bytes": result.layer.moved_bytes}
    return ", ".join(f"{amount:,} {unit}" for unit, amount in amounts.items() if amount) or "not known"
