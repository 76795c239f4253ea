"""Verdicts on equal programs whose two sides run in separate processes of the NumPy example's runner."""

import shutil
from collections import Counter
from pathlib import Path

import tilewatch
from scripts.planted_history import start_repository

_EXAMPLE = Path(__file__).parents[1] / "examples/numpy"
_LAYERS = 20


def equal_runner_verdicts(root: Path, wanted: int) -> Counter[str]:
    """A comment in the runner makes every program a change, although all of them run the same."""
    shutil.copytree(_EXAMPLE, root)
    rows = (f"layer{i},matmul,f32,{128 + 16 * i},{384 - 8 * i},256" for i in range(_LAYERS))
    (root / "layers.csv").write_text("\n".join(["name,op,dtype,m,n,k", *rows]))
    start_repository(root)
    with (root / "runner.py").open("a") as runner:
        runner.write("# Nothing else has changed.\n")
    reports = (tilewatch.compare(root, "HEAD") for _ in range(-(-wanted // _LAYERS)))
    return Counter(finding.verdict for report in reports for finding in report.findings)
