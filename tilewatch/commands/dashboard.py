"""Starts the dashboard's server."""

import contextlib
import errno
import importlib
import os
import socket
import sys
import threading
import time
from pathlib import Path

from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import bundled
from tilewatch.model.machine import is_loopback
from tilewatch.model.text import terminal_text
from tilewatch.store.folders import Folders
from tilewatch.store.served import (
    EDITS_VARIABLE,
    RESULTS_VARIABLE,
    ROOT_VARIABLE,
    Stamp,
    latest_store,
    locate,
)

LOOPBACK = "127.0.0.1"
_USUAL_PORTS = range(8501, 8601)
_QUIET_SECONDS = 300


def serve_dashboard(
    root: Path,
    *,
    port: int | None = None,
    results: Path | None = None,
    host: str = LOOPBACK,
    allow_edits: bool = False,
    open_browser: bool = True,
) -> None:
    """Serves the records of the project at `root`, or those in `results`, until interrupted."""
    results = results.absolute() if results else None
    folders = locate(root.absolute(), results)
    port = _free_port(host, port)
    os.environ[ROOT_VARIABLE] = str(root.absolute())
    os.environ[RESULTS_VARIABLE] = str(results or "")
    os.environ[EDITS_VARIABLE] = "1" if allow_edits else ""
    if is_loopback(host):
        # Keeps out a web page whose own host name resolves to this machine.
        os.environ.setdefault("STREAMLIT_SERVER_ALLOWED_HOSTS", f"localhost {LOOPBACK} {host}")

    threading.Thread(target=_read_ahead, args=(folders,), daemon=True).start()

    from streamlit.web.cli import main as streamlit

    # So that the first visitor does not wait for them.
    for library in ("pandas", "altair"):
        importlib.import_module(library)

    address = f"[{host}]" if ":" in host else host
    print(f"Dashboard of {terminal_text(str(folders.results))}", file=sys.stderr)
    print(f"http://{address}:{port}", flush=True)
    if not is_loopback(host):
        access = "accept and reopen findings" if allow_edits else "read it; --allow-edits permits triage"
        print(f"Anyone who can reach that address may {access}.", file=sys.stderr)
    print("Ctrl-C stops it.", file=sys.stderr)

    options: dict[str, object] = {
        "server.address": host,
        "server.port": port,
        # Also in the dashboard's config file, which the user's STREAMLIT_ variables would override.
        "server.showEmailPrompt": False,
        "browser.gatherUsageStats": False,
        # On a wildcard address, Streamlit's greeting asks a web service for this machine's public address.
        "logger.hideWelcomeMessage": True,
        "logger.level": "warning",
    }
    if not open_browser:
        options["server.headless"] = True
    flags = [f"--{name}={value}" for name, value in options.items()]
    streamlit(["run", str(bundled("dashboard") / "app.py"), *flags], standalone_mode=False)


def _read_ahead(folders: Folders) -> None:
    """At the start, and after each run, so that the morning's first visitor does not wait for the reading."""
    previous = None
    while True:
        # A failure is left for the page to meet and explain.
        with contextlib.suppress(TilewatchError, OSError):
            stamp = Stamp.of(folders)
            # While files keep changing, a run is timing kernels, perhaps on these cores.
            if previous in (None, stamp):
                for device in latest_store(folders, stamp).devices:
                    _ = device.tip_layers, device.trends
            previous = stamp
        time.sleep(_QUIET_SECONDS)


def _free_port(host: str, wanted: int | None) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in [wanted] if wanted else _USUAL_PORTS:
        try:
            # Binds without listening, or a script that waits for the port would take this for the server.
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
                probe.bind((host, port))
                return port
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise TilewatchError(
                    f"cannot listen on {host!r}, port {port}: {error.strerror}. "
                    "Give --host an address of this machine, and --port a number above 1023."
                ) from None
    raise TilewatchError(f"port {port} is in use, perhaps by another dashboard. Choose another with --port.")
