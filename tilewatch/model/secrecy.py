"""Whoever has the webhook's address can post to the team's chat, so it stays out of output and children."""

import os
import re

WEBHOOK_VARIABLE = "TILEWATCH_WEBHOOK"

_ADDRESS = re.compile(r"""(https?://)[^\s"']+""", re.IGNORECASE)


def without_addresses(text: str) -> str:
    """For text that quotes the settings, where a slip may have put the address under any key."""
    return _ADDRESS.sub(r"\1…", text)


def child_environment(*withheld: str) -> dict[str, str]:
    """For a process that runs the repository's code, which has no use for the address."""
    return {name: value for name, value in os.environ.items() if name not in (WEBHOOK_VARIABLE, *withheld)}
