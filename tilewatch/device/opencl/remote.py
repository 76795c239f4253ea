"""PoCL's `remote` driver, which reaches a device through the server `pocld`."""

import os
import re

_PARAMETERS = re.compile(r"POCL_REMOTE\d+_PARAMETERS")


def is_asked_for() -> bool:
    return "remote" in os.environ.get("POCL_DEVICES", "").split()


def how_to_reach() -> str:
    servers = [f"{name}={value}" for name, value in sorted(os.environ.items()) if _PARAMETERS.fullmatch(name)]
    if not servers:
        return "Set POCL_REMOTE0_PARAMETERS=HOST:PORT/DEVICE to name the server, as in 127.0.0.1:10998/0."
    return f"Check that pocld runs, and that its port and the next one can be reached: {', '.join(servers)}."
