"""`tilewatch tune`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from tilewatch import api
from tilewatch.cli import options
from tilewatch.cli.document import Block, Heading, Lines, Table, print_blocks
from tilewatch.cli.progress import print_note, show_progress

if TYPE_CHECKING:
    from tilewatch.commands.tuning.tune import Tuning
_TIMES = ("Chosen", "Best", "Headroom")


def tune(
    budget: options.TimeBudget = api.TUNE_BUDGET,
    suite: options.Suite = None,
    target: options.Targets = None,
    layer: options.Layers = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
    as_json: options.Json = False,
) -> None:
    """Search for each layer's best config or params, and compare the working tree's choice with it."""
    selected = options.Measuring(budget, suite, target, layer, device).options
    with show_progress() as progress:
        result = api.tune(cluster=cluster, budget=budget, progress=progress, **selected)
    if as_json:
        print(json.dumps(result.to_json()))
        print_note(_summary(result))
    else:
        print_blocks([*_tables(result), Heading(_summary(result))])
    raise typer.Exit(0 if result.layers else 2)


def _tables(result: "Tuning") -> Iterator[Block]:
    from tilewatch.analysis.conditions import cache_note
    from tilewatch.analysis.field_wording import field_changes
    from tilewatch.analysis.headroom import network_headroom
    from tilewatch.analysis.wording import PROXY_NOTE, duration, speeds, target_label
    from tilewatch.workloads.work import Work

    def times(chosen: float, best: float) -> tuple[str, ...]:
        return duration(chosen), duration(best), f"{chosen / best:.2f}x"

    rows = [tuned.headroom for tuned in result.layers]
    layers = [
        (
            row.layer.name,
            target_label(row.scope.target, row.proxy),
            *times(row.chosen_seconds, row.best_seconds),
            speeds(Work.of(row.layer), row.best_seconds)[0],
            str(tuned.outcome.trials),
            tuned.outcome.caveat or "; ".join(field_changes(*row.programs)),
        )
        for row, tuned in zip(rows, result.layers, strict=True)
    ]
    numbers = (*_TIMES, "Best speed", "Trials")
    yield Table(("Layer", "Target", *numbers, "From chosen to best"), layers, numbers, ("Best speed",))
    if rows:
        yield Heading("Per network, over the layers above")
    networks = [
        (row.network, target_label(row.target, row.proxy), *times(row.chosen_seconds, row.best_seconds))
        for row in network_headroom(rows)
    ]
    yield Table(("Network", "Target", *_TIMES), networks, _TIMES)
    if rows:
        yield Lines(
            [*result.notes, cache_note(result.testbed), *[PROXY_NOTE] * any(row.proxy for row in rows)]
        )
    if result.untuned:
        yield Heading("Not tuned")
        untuned = [(row.layer.name, row.scope.target.key, row.reason) for row in result.untuned]
        yield Table(("Layer", "Target", "Why"), untuned)


def _summary(result: "Tuning") -> str:
    from statistics import geometric_mean

    from tilewatch.analysis.wording import counted

    finished = [tuned.headroom for tuned in result.layers if not tuned.outcome.caveat]
    parts = [f"Tuned {len(finished)} of {counted(len(result.layers) + len(result.untuned), 'layer')}."]
    if finished:
        worst = max(finished, key=lambda row: row.ratio)
        parts.append(
            f"The choices reach {1 / geometric_mean(row.ratio for row in finished):.0%} of the best speed "
            f"(geometric mean); {worst.layer.name} reaches {1 / worst.ratio:.0%}."
        )
    if result.cut_short:
        parts.append("The budget ended the search; the next `tilewatch tune` goes on from here.")
    return " ".join(parts)
