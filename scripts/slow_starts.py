"""How long `compare` takes if processes are slow to start: `python -m scripts.slow_starts`.

The NumPy example's runner sleeps before it answers. The change slows eight layers, and edits two params, so
that the cause has to be timed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from scripts.planted_history import start_repository

_EXAMPLE = Path(__file__).parents[1] / "examples/numpy"
_LAYERS = 8


def _edit(file: Path, old: str, new: str) -> None:
    file.write_text(file.read_text().replace(old, new))


def _delay(file: Path, seconds: float, log: Path) -> None:
    start = f"import time; print({file.stem!r}, file=open({str(log)!r}, 'a')); time.sleep({seconds})\n"
    file.write_text(start + file.read_text())


def measure(folder: Path, runner_seconds: float, heuristics_seconds: float) -> str:
    """A row of the table. Nothing is cached or on record beforehand."""
    root, log = folder / "repository", folder / "starts"
    shutil.copytree(_EXAMPLE, root)
    rows = (f"layer{i},matmul,f32,{128 + 16 * i},{384 - 8 * i},256" for i in range(_LAYERS))
    (root / "layers.csv").write_text("\n".join(["name,op,dtype,m,n,k", *rows]))
    _edit(root / "choose.py", '{"rows": ROWS}', '{"rows": ROWS, "unused": 1}')
    _delay(root / "runner.py", runner_seconds, log)
    _delay(root / "choose.py", heuristics_seconds, log)
    start_repository(root)
    _edit(root / "choose.py", "ROWS = 256", "ROWS = 2")
    _edit(root / "choose.py", '"unused": 1', '"unused": 2')

    command = [sys.executable, "-P", "-m", "tilewatch", "compare", "HEAD", "--json"]
    environment = os.environ | {"TILEWATCH_CACHE": str(folder / "cache")}
    started = time.monotonic()
    done = subprocess.run(command, cwd=root, env=environment, stdout=subprocess.PIPE, check=False)
    seconds = time.monotonic() - started

    findings = json.loads(done.stdout)["findings"]
    blamed = sum(each["verdict"] == "regressed" and each["cause"][:1] == ["rows"] for each in findings)
    starts = Counter(log.read_text().split())
    figures = f"{seconds:.1f} s | {starts['runner']} | {starts['choose']} | {blamed} of {_LAYERS}"
    return f"| {runner_seconds:g} s | {heuristics_seconds:g} s | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runner", type=float, default=5, help="the seconds that it needs to start")
    parser.add_argument("--heuristics", type=float, nargs="+", default=[0, 5], help="the same, for each row")
    arguments = parser.parse_args()
    print("| Runner's start | Heuristics' start | `compare` | Runners | Asks | Right verdict and cause |")
    print("|--:|--:|--:|--:|--:|--:|")
    for seconds in arguments.heuristics:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(Path(folder), arguments.runner, seconds), flush=True)


if __name__ == "__main__":
    main()
