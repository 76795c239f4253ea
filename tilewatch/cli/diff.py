"""`tilewatch diff`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from tilewatch import api
from tilewatch.cli import options
from tilewatch.cli.document import Block, Heading, Lines, Table, print_blocks
from tilewatch.model.text import terminal_text

if TYPE_CHECKING:
    from tilewatch.commands.diff import Diff

_MOST_ROWS = 60


def diff(
    first: Annotated[str, typer.Argument(metavar="A", help="The base; or A...B, from their merge base.")],
    second: Annotated[str | None, typer.Argument(metavar="[B]", help="Default: the working tree.")] = None,
    suite: options.Suite = None,
    target: options.Targets = None,
    layer: options.Layers = None,
    device: options.Device = None,
    probe: Annotated[
        bool, typer.Option("--probe", help="Also give the share of generated layers whose choice changed.")
    ] = False,
    probe_pool: options.ProbePool = api.PROBE_POOL,
    everything: options.Everything = False,
    as_json: options.Json = False,
) -> None:
    """List the choices that differ between two revisions, for all targets. Times nothing."""
    result = api.diff(
        ".",
        first,
        second,
        probe=probe,
        probe_pool=probe_pool,
        suite=suite,
        targets=target or (),
        layers=layer or (),
        device=device,
    )
    for note in result.notes:
        typer.echo(terminal_text(note), err=True)
    if as_json:
        changes = [change.to_json() for change in result.changes]
        probed = {"probe": {"targets": [each.to_json() for each in result.probe]}} if probe else {}
        print(json.dumps({"changes": changes, "notes": result.notes, **probed}))
    else:
        print_blocks(_blocks(result, len(result.changes) if everything else _MOST_ROWS))


def _blocks(result: "Diff", most: int) -> Iterator[Block]:
    from collections import Counter

    from tilewatch.analysis.field_wording import choice_change
    from tilewatch.analysis.wording import counted
    from tilewatch.programs import CallProgram
    from tilewatch.programs.call import CANDIDATES, PICKS_NOTE

    shown = result.changes[:most]
    # A call gives no reason. Its `why` says what it launches.
    of_calls = any(isinstance(side.program, CallProgram) for c in shown for side in (c.before, c.after))
    yield Table(
        ("Target", "Layer", "Change", "The call now" if of_calls else "Now because"),
        [(c.target.key, c.layer.name, choice_change(c.before, c.after), c.after.why) for c in shown],
    )
    ends = f"from {result.before.label} to {result.after.label}"
    yield Heading(
        f"{counted(len(result.changes), 'choice')} changed {ends}, of {counted(result.targets, 'target')}"
    )
    if len(shown) < len(result.changes):
        per_target = Counter(change.target.key for change in result.changes)
        listed = ", ".join(f"{target} {number}" for target, number in per_target.items())
        yield Lines([f"By target: {listed}. Only {len(shown)} are shown; --all shows the rest."])
    if of_calls and any(CANDIDATES in change.fields for change in shown):
        yield Lines([PICKS_NOTE])
    yield Lines([f"Probe of {each}" for each in result.probe])
