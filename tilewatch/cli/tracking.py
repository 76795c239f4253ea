"""The commands that give findings: run, report, compare and bisect."""

from pathlib import Path
from typing import Annotated

import typer

from tilewatch.cli import options
from tilewatch.cli.options import Format, measuring, open_project

# `git bisect run` skips a commit on this status.
SKIP_STATUS = 125


def run(
    revisions: Annotated[
        str | None, typer.Argument(metavar="[RANGE]", help="A..B, B^!, or B with all its ancestors.")
    ] = None,
    budget: options.TimeBudget = None,
    suite: options.Suite = None,
    target: options.Targets = None,
    device: options.Device = None,
    threshold: options.Threshold = None,
    form: options.Form = Format.TABLE,
    everything: options.Everything = False,
    as_json: options.Json = False,
) -> None:
    """The nightly: record and judge every commit not yet done on this device, and time the tip afresh."""
    with measuring(budget) as (allowed, progress):
        from tilewatch.cli.output import print_report
        from tilewatch.workflows import nightly

        result = nightly.run(open_project(suite, target, device, threshold), revisions, allowed, progress)
    print_report(result, form, as_json=as_json, everything=everything)
    raise typer.Exit(result.exit_status)


def report(
    suite: options.Suite = None,
    target: options.Targets = None,
    device: options.Device = None,
    threshold: options.Threshold = None,
    form: options.Form = Format.TABLE,
    everything: options.Everything = False,
    as_json: options.Json = False,
) -> None:
    """Show what is on record, for every device. Measures nothing."""
    from tilewatch.cli.output import print_report
    from tilewatch.settings import parse_threshold
    from tilewatch.workflows.report import recorded_report

    size = None if threshold is None else parse_threshold(threshold)
    result = recorded_report(Path.cwd(), suite, target or (), device, size)
    print_report(result, form, as_json=as_json, everything=everything)
    raise typer.Exit(result.exit_status)


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="The base; or A...B, from their merge base.")],
    second: Annotated[str | None, typer.Argument(metavar="[B]", help="Default: the working tree.")] = None,
    git_bisect: Annotated[
        bool, typer.Option("--git-bisect", help="Exit 125 where it cannot tell or B is broken.")
    ] = False,
    budget: options.TimeBudget = None,
    suite: options.Suite = None,
    target: options.Targets = None,
    layer: options.Layers = None,
    device: options.Device = None,
    threshold: options.Threshold = None,
    form: options.Form = Format.TABLE,
    everything: options.Everything = False,
    as_json: options.Json = False,
) -> None:
    """The pull-request gate: time B against A."""
    with measuring(budget) as (allowed, progress):
        from tilewatch.cli.output import print_report
        from tilewatch.workflows import gate

        result = gate.compare(
            open_project(suite, target, device, threshold, layer), first, second, allowed, progress
        )
    print_report(result, form, as_json=as_json, everything=everything)
    broken = any(finding.failing and finding.verdict == "broken" for finding in result.findings)
    raise typer.Exit(
        SKIP_STATUS if git_bisect and (broken or result.exit_status == 2) else result.exit_status
    )


def bisect(
    good: Annotated[str, typer.Argument(metavar="GOOD", help="The older revision.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="The newer revision.")],
    budget: options.TimeBudget = None,
    suite: options.Suite = None,
    target: options.Targets = None,
    layer: options.Layers = None,
    device: options.Device = None,
    threshold: options.Threshold = None,
    form: options.Form = Format.TABLE,
    everything: options.Everything = False,
    as_json: options.Json = False,
) -> None:
    """Name every commit after GOOD, up to BAD, that regressed."""
    with measuring(budget) as (allowed, progress):
        from tilewatch.cli.output import print_report
        from tilewatch.workflows import gate

        result = gate.bisect(
            open_project(suite, target, device, threshold, layer), good, bad, allowed, progress
        )
    print_report(result, form, as_json=as_json, everything=everything)
    raise typer.Exit(result.exit_status)
