"""`tilewatch worker`."""

from typing import Annotated

import typer

from tilewatch.cli.progress import Lines


def worker(
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="The scheduler's: tcp://127.0.0.1:8786.")],
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Listen here. Beyond loopback it needs TLS.")
    ] = "127.0.0.1",
    cores: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=4096, help="Builds at once. Default: one for each core."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Of this machine, in the records. Default: the host's."),
    ] = None,
) -> None:
    """Offer this machine's cores and cards to the commands on a Dask cluster."""
    from tilewatch.cluster import require_dask

    require_dask()
    from tilewatch.cluster.worker import serve

    serve(address, host, name, cores, Lines())
