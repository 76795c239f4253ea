"""Calls as they would be recorded on a GPU, for the tests of logic."""

from tilewatch.model.files import digest
from tilewatch.programs import CallProgram

SOURCE = "def mm(a, b):\n    return a @ b\n"


def launch(grid=8, n=512, kernel="mm"):
    return f"{kernel}[{grid}, 1, 1](a=float16, n={n})"


def call(launches=None, candidates=(), source=SOURCE, libraries=None, code="", **params):
    """`candidates` are of the kernel `mm`."""
    definition = {
        "params": params,
        "libraries": {"triton": "3.6.0"} if libraries is None else libraries,
        "launches": [launch()] if launches is None else launches,
        "candidates": [f"mm: {each}" for each in candidates],
        "overrides": {},
    }
    return CallProgram(definition, {"mm()": source}, digest(source), digest(definition, source, code))
