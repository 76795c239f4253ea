"""The commands that give findings: run, report, compare and bisect."""

from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from tilewatch import api
from tilewatch.cli import options
from tilewatch.cli.failures import SKIP_STATUS
from tilewatch.cli.options import Measuring, Output
from tilewatch.cli.progress import show_progress

if TYPE_CHECKING:
    from tilewatch.commands.report import Report


def run(
    measuring: Measuring,
    output: Output,
    revisions: Annotated[
        str | None, typer.Argument(metavar="[RANGE]", help="A..B, B^!, or B with all its ancestors.")
    ] = None,
    search: options.Search = False,
    cluster: options.Cluster = None,
) -> None:
    """The nightly: record and judge every commit not yet done on this device, and time the tip afresh."""
    with show_progress() as progress:
        result = api.run(
            ".",
            revisions,
            search=search,
            cluster=cluster,
            budget=measuring.budget,
            progress=progress,
            **measuring.options,
        )
    _finish(result, output)


def report(
    output: Output,
    commit: Annotated[
        str | None, typer.Argument(metavar="[COMMIT]", help="Show this commit's findings in full.")
    ] = None,
    suite: options.Suite = None,
    target: options.Targets = None,
    device: options.Device = None,
    threshold: options.Threshold = None,
) -> None:
    """Show what is on record, for every device. Measures nothing."""
    result = api.report(".", commit, suite=suite, targets=target or (), device=device, threshold=threshold)
    _finish(result, output)


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="The base; or A...B, from their merge base.")],
    measuring: Measuring,
    output: Output,
    second: Annotated[str | None, typer.Argument(metavar="[B]", help="Default: the working tree.")] = None,
    probe: Annotated[
        int, typer.Option(metavar="N", help="Also time up to N generated layers whose choice changed.")
    ] = 0,
    probe_pool: options.ProbePool = api.PROBE_POOL,
    git_bisect: Annotated[
        bool, typer.Option("--git-bisect", help="Exit 125 where it cannot tell or B is broken.")
    ] = False,
    cluster: options.Cluster = None,
) -> None:
    """The pull-request gate: time B against A."""
    with show_progress() as progress:
        result = api.compare(
            ".",
            first,
            second,
            probe=probe,
            probe_pool=probe_pool,
            cluster=cluster,
            budget=measuring.budget,
            progress=progress,
            **measuring.options,
        )
    broken = any(finding.failing and finding.verdict == "broken" for finding in result.findings)
    _finish(result, output, SKIP_STATUS if git_bisect and (broken or result.exit_status == 2) else None)


def bisect(
    good: Annotated[str, typer.Argument(metavar="GOOD", help="The older revision.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="The newer revision.")],
    measuring: Measuring,
    output: Output,
    search: options.Search = False,
    cluster: options.Cluster = None,
) -> None:
    """Name every commit after GOOD, up to BAD, that regressed."""
    with show_progress() as progress:
        result = api.bisect(
            ".",
            good,
            bad,
            search=search,
            cluster=cluster,
            budget=measuring.budget,
            progress=progress,
            **measuring.options,
        )
    _finish(result, output)


def _finish(result: "Report", output: Output, status: int | None = None) -> NoReturn:
    from tilewatch.cli.report.formats import print_report

    print_report(result, output.form, as_json=output.as_json, everything=output.everything)
    raise typer.Exit(status or result.exit_status)
