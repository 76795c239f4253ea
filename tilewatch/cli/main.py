"""The `tilewatch` program and its commands."""

import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from tilewatch.cli import (
    accept,
    adopt,
    dashboard,
    demo,
    diff,
    experiments,
    explain,
    findings,
    layers,
    tune,
    worker,
)
from tilewatch.cli.failures import UsageError, explain_usage, explaining_failures
from tilewatch.cli.options import with_groups_spelt_out
from tilewatch.model.version import __version__

_COMMANDS: tuple[Callable[..., None], ...] = (
    demo.demo,
    findings.run,
    findings.report,
    diff.diff,
    findings.compare,
    findings.bisect,
    explain.explain,
    experiments.time,
    experiments.sweep,
    tune.tune,
    worker.worker,
    accept.accept,
    accept.retire,
    accept.switch,
    dashboard.dashboard,
    layers.layers,
    adopt.doctor,
    adopt.init,
)

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tilewatch {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find the commit whose tiling choices cost throughput.

    Exit status: 1 if a regressed or broken finding is open, else 2 if it could not tell, else 0.
    """


for _command in _COMMANDS:
    # Given in full, or the list of commands would cut it short.
    _summary = (_command.__doc__ or "").partition("\n")[0]
    app.command(_command.__name__, short_help=_summary)(explaining_failures(with_groups_spelt_out(_command)))


def main() -> None:
    # A scheduler's stop signal gets the same orderly end as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(app(prog_name="tilewatch", standalone_mode=False))
    except UsageError as error:
        sys.exit(explain_usage(error, sys.argv[1:]))
