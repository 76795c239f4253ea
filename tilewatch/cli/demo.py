"""`tilewatch demo`."""

import shlex
import shutil
import sysconfig
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewatch.cli import options
from tilewatch.cli.document import Code, Heading
from tilewatch.model.commit import short

if TYPE_CHECKING:
    from tilewatch.analysis.finding import Finding


def demo(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A new or empty folder, or an earlier demo.")
    ] = Path("tilewatch-demo"),
    no_dashboard: Annotated[bool, typer.Option("--no-dashboard", help="End after the report.")] = False,
    full: Annotated[bool, typer.Option("--full", help="More layers for each change; takes longer.")] = False,
    device: options.Device = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="For the dashboard.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object, and open no dashboard.")
    ] = False,
) -> None:
    """Build a scratch repository with a history, run on it, and open the dashboard."""
    from tilewatch.cli.progress import print_note, show_progress
    from tilewatch.cli.report.formats import print_report
    from tilewatch.commands.dashboard import serve_dashboard
    from tilewatch.commands.demo.show import run_demo

    folder = folder.absolute()
    with show_progress() as progress:
        report = run_demo(folder, device, progress, full=full)
    regression = next((finding for finding in report.outcome.failing if finding.verdict == "regressed"), None)
    closing = (Heading("Try next"), Code(_next_steps(folder, regression), "sh")) if regression else ()
    print_report(report, options.Format.TABLE, as_json=as_json, everything=False, closing=closing)
    if not regression:
        print_note(
            "tilewatch: the demo found no regression. Run it again to go on, or see `tilewatch doctor`."
        )
        raise typer.Exit(2)
    if not (as_json or no_dashboard):
        serve_dashboard(folder, port=port)


def _next_steps(folder: Path, regression: "Finding") -> str:
    commit, layer = short(regression.commit), shlex.quote(regression.layer.name if regression.layer else "")
    steps = {
        f"tilewatch report {commit}": "its causes and its diff",
        f"tilewatch explain {layer}": "the config and the kernel",
        f"tilewatch tune --layer {layer} --budget 30s": "how fast it can be",
        "tilewatch dashboard": "all of it in a browser",
    }
    programs = shlex.quote(sysconfig.get_path("scripts"))
    lines = [] if shutil.which("tilewatch") else [f'export PATH={programs}:"$PATH"']
    width = max(map(len, steps))
    lines += [f"cd {shlex.quote(str(folder))}", *(f"{step:{width}}  # {why}" for step, why in steps.items())]
    return "\n".join(lines)
