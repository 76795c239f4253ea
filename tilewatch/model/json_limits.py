"""Sizes up JSON from a team's command before it is parsed: 60 MB of empty lists would take 1.7 GB."""

from itertools import accumulate

MAX_VALUES = 1_000_000
_MAX_DEPTH = 100
_MAX_DIGITS = 100

_ALIKE = bytes.maketrans(b"{}:123456789", b"[],000000000")
_ALL_BUT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]")
_STEPS = {ord("["): 1, ord("]"): -1}


class ExcessiveJSON(ValueError):
    """Its message follows "it has", and names the limit."""


def count_values(text: bytes) -> int:
    """About how many keys and values it has. Raises `ExcessiveJSON`, but does not check the syntax."""
    pieces = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 2 * MAX_VALUES)
    outside_strings = b"".join(pieces[::2]).translate(_ALIKE)
    opened = outside_strings.count(b"[")
    if (values := opened + outside_strings.count(b",")) > MAX_VALUES:
        raise ExcessiveJSON(f"more than {MAX_VALUES:,} keys and values")
    if b"0" * (_MAX_DIGITS + 1) in outside_strings:
        raise ExcessiveJSON(f"a number of more than {_MAX_DIGITS} digits")
    if opened > _MAX_DEPTH:
        brackets = outside_strings.translate(None, _ALL_BUT_BRACKETS)[: 2 * opened]
        if max(accumulate(map(_STEPS.__getitem__, brackets))) > _MAX_DEPTH:
            raise ExcessiveJSON(f"lists or objects nested more than {_MAX_DEPTH} deep")
    return values
