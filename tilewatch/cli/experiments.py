"""`tilewatch time` and `tilewatch sweep`."""

import json
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewatch import api
from tilewatch.cli import options
from tilewatch.cli.document import Block, Heading, Lines, Table, as_markdown, print_blocks
from tilewatch.cli.progress import print_note, show_progress

if TYPE_CHECKING:
    from tilewatch.commands.experiments.curve import Curve
    from tilewatch.commands.experiments.timing import Timed, Timings

_VERDICTS = {"regressed": "slower", "improved": "faster"}

LayerName = Annotated[
    str,
    typer.Argument(
        metavar="LAYER", help="A name from `tilewatch layers`, or a shape: 'matmul f32 m64 n64 k256'."
    ),
]
Target = Annotated[
    str | None, typer.Option(metavar="NAME", help="Default: the first that is timed on the layer.")
]
Revision = Annotated[str | None, typer.Option(metavar="REVISION", help="Default: the working tree.")]


class Form(StrEnum):
    TABLE = "table"
    MARKDOWN = "md"
    CSV = "csv"


def time(
    layer: LayerName,
    config: Annotated[
        list[str] | None,
        typer.Option(metavar="JSON", help="A whole config, as `explain` prints it. Repeatable."),
    ] = None,
    params: Annotated[
        list[str] | None,
        typer.Option(
            metavar="JSON", help="The rule's choice with these params or fields replaced. Repeatable."
        ),
    ] = None,
    target: Target = None,
    suite: options.Suite = None,
    commit: Revision = None,
    device: options.Device = None,
    threshold: options.Threshold = None,
    budget: options.TimeBudget = None,
    as_json: options.Json = False,
) -> None:
    """Pair choices that you write with the rule's choice for one layer. Records nothing."""
    selected = options.Measuring(budget, suite, [target] if target else None, None, device, threshold).options
    with show_progress() as progress:
        result = api.time(
            ".",
            layer,
            configs=config or (),
            params=params or (),
            commit=commit,
            budget=budget,
            progress=progress,
            **selected,
        )
    if as_json:
        print(json.dumps(result.to_json()))
    else:
        print_blocks(_time_blocks(result))
    raise typer.Exit(0 if result.complete else 2)


def _time_blocks(result: "Timings") -> Iterator[Block]:
    from tilewatch.analysis.conditions import cache_note
    from tilewatch.analysis.picks import pick_lines
    from tilewatch.analysis.wording import PROXY_NOTE, duration, figure, time_change
    from tilewatch.workloads.work import Work

    layer, reference = result.experiment.layer, result.reference
    against = f"Against {reference.label}" if reference else "Against"
    scales = Work.of(layer).scales

    def row(timed: "Timed") -> tuple[str, ...]:
        speed = (
            (duration(timed.seconds), *(figure(scale.speed(timed.seconds)) for scale in scales))
            if timed.seconds
            else ("-",) * (1 + len(scales))
        )
        load = timed.reading.setup.load_seconds if timed.reading else None
        change = time_change(timed.estimate.ratio) if timed.estimate else ""
        if timed.estimate and timed.estimate.interval:
            change += f" ({' to '.join(map(time_change, timed.estimate.interval))})"
        verdict = _VERDICTS.get(timed.verdict, timed.verdict) if timed.verdict else ""
        if timed.seconds and not timed.verdict and timed is not reference:
            verdict = "the same program"
        return timed.label, *speed, change, verdict, duration(load) if load else "", "; ".join(timed.changes)

    yield Heading(str(result.experiment))
    numbers = ("Time", *(scale.unit for scale in scales), against)
    headers = ("Choice", *numbers, "Verdict", "Load", "Differs in")
    optional = ("Load", *(scale.unit for scale in scales[1:]))
    yield Table(headers, [*map(row, result.choices)], (*numbers, "Load"), optional)
    problems = [f"{timed.label} is {timed.problem}" for timed in result.choices if timed.problem]
    cache = [cache_note(result.experiment.testbed, result.cache, layer)] if reference else []
    picks = [
        f"Picked for {each.label}: {line}" for each in result.choices for line in pick_lines(each.picked)
    ]
    yield Lines([*problems, *picks, *result.notes, *cache, *[PROXY_NOTE] * result.experiment.proxy])


def sweep(
    layer: LayerName,
    vary: Annotated[
        str,
        typer.Option(metavar="FIELD=VALUES", help="m=1:512, m=8:512:8, m=1,16,256 or height,width=7:56."),
    ],
    points: Annotated[
        int, typer.Option(metavar="N", help="How many values to time, before it homes in on cliffs.")
    ] = api.SWEEP_POINTS,
    cliff: Annotated[
        str, typer.Option(metavar="SIZE", help="The smallest jump in time that counts as a cliff.")
    ] = api.CLIFF_SIZE,
    config: Annotated[
        str | None, typer.Option(metavar="JSON", help="Use this config at every value.")
    ] = None,
    params: Annotated[
        str | None, typer.Option(metavar="JSON", help="Hold these params or fields at every value.")
    ] = None,
    chart: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save a chart: .svg, .png, .pdf or .html.")
    ] = None,
    target: Target = None,
    suite: options.Suite = None,
    commit: Revision = None,
    device: options.Device = None,
    budget: options.TimeBudget = None,
    form: Annotated[Form, typer.Option("--format", help="How to print the result.")] = Form.TABLE,
    as_json: options.Json = False,
) -> None:
    """Show throughput along one axis of a layer, where the choice changes, and the cliffs."""
    if chart:
        from tilewatch.commands.experiments.chart import check_chart_path, save_chart

        check_chart_path(chart)
    selected = options.Measuring(budget, suite, [target] if target else None, None, device).options
    with show_progress() as progress:
        curve = api.sweep(
            ".",
            layer,
            vary,
            points=points,
            cliff=cliff,
            config=config,
            params=params,
            commit=commit,
            budget=budget,
            progress=progress,
            **selected,
        )
    if as_json:
        print(json.dumps(curve.to_json()))
    elif form == Form.CSV:
        sys.stdout.write(curve.to_csv())
        for note in curve.notes:
            print_note(note)
    elif form == Form.MARKDOWN:
        sys.stdout.write(as_markdown(_sweep_blocks(curve)))
    else:
        print_blocks(_sweep_blocks(curve))
    if chart:
        save_chart(curve, chart)
    raise typer.Exit(0 if curve.complete else 2)


def _sweep_blocks(curve: "Curve") -> Iterator[Block]:
    from tilewatch.analysis.conditions import cache_note
    from tilewatch.analysis.wording import PROXY_NOTE, counted, duration, figure
    from tilewatch.commands.experiments.curve import difference

    slow = {cliff.step.slow.value for cliff in curve.cliffs}
    leads = curve.limited_by_memory
    fastest = max((point.speed(in_bytes=leads) or 0 for point in curve.points), default=0)
    in_bytes = curve.scales_in_bytes
    rows, above = [], None
    for point in curve.points:
        # One row stands for a run of values that have no time for the same reason.
        if not point.seconds and (not point.problem or (above and above.problem == point.problem)):
            continue
        speed = ["-", *["-"] * len(in_bytes), ""]
        if point.seconds:
            speeds = [point.speed(in_bytes=each) or 0 for each in in_bytes]
            bar = "█" * round(16 * (point.speed(in_bytes=leads) or 0) / fastest)
            speed = [duration(point.seconds), *map(figure, speeds), bar]
        change = point.problem or (difference(above.choice, point.choice) if above else "")
        rows.append((str(point.value), *speed, "cliff" if point.value in slow else "", change))
        above = point
    yield Heading(str(curve.experiment))
    numbers = (curve.axis, "Time", *(curve.unit(in_bytes=each) for each in in_bytes))
    yield Table(
        (*numbers, "Speed", "Cliff", "Choice, from the row above"), rows, numbers, ("Speed", *numbers[3:])
    )
    yield Heading(f"{counted(len(curve.cliffs), 'cliff')}" if curve.cliffs else "No cliff was confirmed")
    yield Lines([line for cliff in curve.cliffs for line in cliff.lines(curve.axis, in_bytes=leads)])
    cache = [cache_note(curve.experiment.testbed, curve.cache, curve.layer)] if fastest else []
    yield Lines([*curve.notes, *cache, *[PROXY_NOTE] * curve.experiment.proxy])
