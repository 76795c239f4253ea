"""`tilewatch dashboard`."""

from pathlib import Path
from typing import Annotated

import typer


def dashboard(
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=65535, help="Default: the first free port from 8501."),
    ] = None,
    results: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Show this asv results folder, of any project.")
    ] = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Listen here. Beyond loopback the pages are read-only.")
    ] = "127.0.0.1",
    allow_edits: Annotated[
        bool, typer.Option("--allow-edits", help="Let visitors accept and reopen findings on any address.")
    ] = False,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open a browser.")] = False,
) -> None:
    """Show what is on record in a browser. Needs neither git nor a device."""
    from tilewatch.commands.dashboard import serve_dashboard

    serve_dashboard(
        Path.cwd(),
        port=port,
        results=results,
        host=host,
        allow_edits=allow_edits,
        open_browser=not no_browser,
    )
