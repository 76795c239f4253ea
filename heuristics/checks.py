"""Checks on the values in a request."""

from collections.abc import Collection

from heuristics.config import Unsupported

MAX_NUMBER = 2**31 - 1


def check_number(field: str, value: object, least: int = 1, most: int = MAX_NUMBER) -> None:
    if type(value) is not int or not least <= value <= most:
        raise Unsupported(f"{field} must be a whole number from {least} to {most}, not {value!r:.60}")


def check_switch(field: str, value: object) -> None:
    if value not in (False, True):
        raise Unsupported(f"{field} must be true or false, not {value!r:.60}")


def check_name(field: str, value: object, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise Unsupported(f"unknown {field} {value!r:.60}; expected one of {', '.join(known)}")
