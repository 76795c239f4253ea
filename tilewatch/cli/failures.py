"""How a failure ends: with its cause and fix, and never with the status that means a regression."""

import json
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import typer

from tilewatch.model.errors import TilewatchError, describe_system_error
from tilewatch.model.text import terminal_text

# `git bisect run` skips a commit on this status.
SKIP_STATUS = 125
# The last two are the shell's own for SIGINT and SIGPIPE.
_CANNOT_TELL, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141

# Typer exports only this subclass.
UsageError: Any = typer.BadParameter.__base__


def explaining_failures(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def guarded(**arguments: Any) -> None:
        status = _status(git_bisect=bool(arguments.get("git_bisect")))
        try:
            try:
                return command(**arguments)
            finally:
                _flush()
        except (typer.Exit, UsageError):
            raise
        except BrokenPipeError:
            raise typer.Exit(_PIPE_CLOSED) from None
        except KeyboardInterrupt:
            message = "interrupted. Finished measurements are kept; run it again to go on."
            status = _INTERRUPTED
        except TilewatchError as error:
            message = str(error)
        except OSError as error:
            message = describe_system_error(error)
        except Exception as error:
            traceback.print_exc()
            message = f"this is a bug in tilewatch ({error!r}); please report it with the lines above."
        _tell(message, as_json=bool(arguments.get("as_json")))
        raise typer.Exit(status)

    return guarded


def explain_usage(error: Any, words: list[str]) -> int:
    """For a command line that could not be parsed. Returns the exit status."""
    error.show()
    if "--json" in words:
        print(json.dumps({"error": error.format_message()}))
    return _status(git_bisect="--git-bisect" in words)


def explain_before_parsing(error: TilewatchError, words: list[str]) -> int:
    """Returns the exit status."""
    _tell(str(error), as_json="--json" in words)
    return _status(git_bisect="--git-bisect" in words)


def _tell(message: str, *, as_json: bool) -> None:
    with suppress(OSError):  # the output may be what failed
        print("\n".join(map(terminal_text, f"tilewatch: {message}".split("\n"))), file=sys.stderr)
        if as_json:
            print(json.dumps({"error": message}))


def _status(*, git_bisect: bool) -> int:
    """`git bisect run` would take 2 for a bad commit."""
    return SKIP_STATUS if git_bisect else _CANNOT_TELL


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python would try again as it exits, and replace the status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
