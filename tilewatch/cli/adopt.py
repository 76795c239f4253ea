"""`tilewatch init` and `tilewatch doctor`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tilewatch.cli import options
from tilewatch.cli.document import Code, Heading, Lines, Table, print_blocks

_AFTER_INIT = """\
tilewatch doctor     # checks the device, the settings and your code
tilewatch run        # records and judges the history
"""


def init(
    as_json: options.Json = False,
    kernels: Annotated[
        bool,
        typer.Option(
            "--kernels", help="Start from kernels and an op of your own, and a script that chooses."
        ),
    ] = False,
    python: Annotated[
        bool, typer.Option("--python", help="Start from Python functions that call your kernels.")
    ] = False,
) -> None:
    """Set up this repository: settings, the asv suite and ignore rules. Overwrites nothing."""
    from tilewatch.commands.adoption.init import set_up

    if kernels and python:
        raise typer.BadParameter("give it or --kernels, which is for OpenCL", param_hint="--python")
    setup = set_up(Path.cwd(), "python" if python else "kernels" if kernels else "configs")
    if as_json:
        print(json.dumps(asdict(setup), default=str))
        return
    files = [*(("wrote", name) for name in setup.written), *(("left", name) for name in setup.left)]
    verdict = f"To see a verdict, {setup.knob} and run `tilewatch compare HEAD`."
    print_blocks(
        [
            Heading(f"Set up {setup.root}" if setup.written else f"{setup.root} is set up already"),
            Lines([*(f"  {action:6}{name}" for action, name in files), *setup.notes]),
            Heading("Commit the new files; then" if setup.written else "Next"),
            Code(_AFTER_INIT, "sh"),
            *([Lines([verdict])] if setup.knob else []),
        ]
    )


def doctor(
    device: options.Device = None,
    as_json: options.Json = False,
    install_pocl: Annotated[
        bool, typer.Option("--install-pocl", help="First download PoCL, a driver that measures on the CPU.")
    ] = False,
    if_needed: Annotated[
        bool,
        typer.Option(
            "--if-needed", help="With --install-pocl: only if OpenCL is needed, and no device works."
        ),
    ] = False,
) -> None:
    """Check the devices, and this repository's settings, records, ops and heuristics or calls."""
    from tilewatch.cli.progress import show_progress
    from tilewatch.commands.adoption.doctor import diagnose, provide_pocl

    if install_pocl:
        with show_progress() as progress:
            provide_pocl(Path.cwd(), device, progress, if_needed=if_needed)
    elif if_needed:
        raise typer.BadParameter("it goes with --install-pocl", param_hint="--if-needed")
    diagnosis = diagnose(Path.cwd(), device)
    if as_json:
        print(json.dumps(diagnosis.to_json()))
    else:
        devices = [
            (str(index), each.label, each.listed_kind, each.driver, "selected" * (each == diagnosis.selected))
            for index, each in enumerate(diagnosis.devices)
        ]
        print_blocks(
            [
                *([Table(("Index", "Device", "Kind", "Driver", ""), devices)] if devices else []),
                Heading("Checks"),
                Lines([f"{check.status:8}{check.subject}: {check.detail}" for check in diagnosis.checks]),
                Heading("Ready" if diagnosis.ok else "Not ready: fix the problems above"),
            ]
        )
    raise typer.Exit(0 if diagnosis.ok else 2)
