"""Failures that a user can act on. The command line prints them without a traceback."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class TilewatchError(Exception):
    """The message names the cause and the fix."""


class IllegalProgram(TilewatchError):
    """A program that is malformed or passes a limit. The message names the field and the limit."""


class OpError(TilewatchError):
    """An op function that gives no usable problem. No commit is to blame."""


class StaleProblem(TilewatchError):
    """A layer on record whose op no longer gives the problem that it had."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause that follows "unknown ...": the nearest known word, or else the first few of them."""
    choices = sorted(known)
    if nearest := get_close_matches(word.lower(), choices, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"expected one of {', '.join(choices[:20])}{', ...' if len(choices) > 20 else ''}"


def describe_invalid(error: "ValidationError", known_keys: Iterable[str] = ()) -> str:
    """One line for the first thing pydantic rejected."""
    problem = error.errors()[0]
    field = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        return f"unknown key {field!r}; {suggestion(str(problem['loc'][-1]), known_keys)}"
    if problem["type"] == "missing":
        return f"{field} is missing"
    if problem["type"] == "value_error":
        reason = str(problem["ctx"]["error"])
    else:
        reason = f"{problem['msg']}, not {repr(problem['input'])[:60]}"
    return f"{field}: {reason}" if field else reason


def describe_system_error(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        fix = " Free some disk space and run again; finished measurements are kept."
    elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        fix = " Make that folder writable, or run as a user who may write it."
    else:
        fix = ""
    return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.{fix}"
