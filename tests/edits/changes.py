"""Edits to the ops file of `OpsLab`, as old and new text, and what a result says."""

SEED = "default_rng(0)", "default_rng(1)"
LOOSEN = "rtol=1e-3", "rtol=0.1"
TIGHTEN = "rtol=1e-3", "rtol=1e-5"
DEFAULT = "shift: float = 0.5", "shift: float = 0.75"
ADD_ONE = 'outputs={"y": y}', 'outputs={"y": y + 1}'  # a kernel with a bias of 1 solves it
FLATTEN = 'inputs={"x": x}', 'inputs={"x": x.ravel()}'
RENAME = 'outputs={"y": y}', 'outputs={"z": y}'
RENAME_IN_KERNEL = '"gain", "y"', '"gain", "z"', "heuristics/__main__.py"


def blamed(result):
    """All that is not harmless, in the series that are in use."""
    rows = result.rows("commit", "verdict", "status")
    return {row for row in rows if row[1] not in ("equivalent", "improved") and row[2] != "obsolete"}


def events(result):
    return [event["description"] for event in result.json["events"] if event["kind"] == "problem"]


def notes(result):
    return " ".join(result.json["notes"])
