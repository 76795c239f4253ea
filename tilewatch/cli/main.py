"""The `tilewatch` program: its commands, and how failures end."""

import errno
import json
import signal
import sys
import traceback
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from tilewatch import __version__
from tilewatch.cli import accept, adopt, dashboard, demo, diff, explain, layers, tracking, tune
from tilewatch.errors import TilewatchError
from tilewatch.text import terminal_text

_CANNOT_TELL, _INTERRUPTED = 2, 130
_COMMANDS: tuple[Callable[..., None], ...] = (
    demo.demo,
    tracking.run,
    tracking.report,
    diff.diff,
    tracking.compare,
    tracking.bisect,
    explain.explain,
    tune.tune,
    accept.accept,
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


def _explaining_failures(command: Callable[..., None]) -> Callable[..., None]:
    """No failure may exit with 1, which means a regression, or mark a commit as bad for `git bisect`."""

    @wraps(command)
    def guarded(**arguments: Any) -> None:
        status = tracking.SKIP_STATUS if arguments.get("git_bisect") else _CANNOT_TELL
        try:
            return command(**arguments)
        except (typer.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            message, status = (
                "interrupted. Finished measurements are kept; run it again to go on.",
                _INTERRUPTED,
            )
        except TilewatchError as error:
            message = str(error)
        except OSError as error:
            message = _describe(error)
        except Exception as error:
            traceback.print_exc()
            message = f"this is a bug in tilewatch ({error!r}); please report it with the lines above."
        print("\n".join(map(terminal_text, f"tilewatch: {message}".split("\n"))), file=sys.stderr)
        if arguments.get("as_json"):
            print(json.dumps({"error": message}))
        raise typer.Exit(status)

    return guarded


def _describe(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        fix = " Free some disk space and run again; finished measurements are kept."
    elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        fix = " Make that folder writable, or run as a user who may write it."
    else:
        fix = ""
    return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.{fix}"


for _command in _COMMANDS:
    app.command()(_explaining_failures(_command))


def main() -> None:
    # A scheduler's stop signal gets the same orderly end as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="tilewatch")
