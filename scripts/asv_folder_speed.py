"""Times the dashboard in headless Chromium on a large plain asv folder.

The results are made up; the times are real. Needs what dashboard_speed.py needs.
"""

import argparse
import json
import math
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from scripts.dashboard_server import running_dashboard
from scripts.dashboard_speed import Stopwatch
from tilewatch.store.asv.format import BENCHMARKS_FILE, FORMAT, ResultFile, save_json

_GRIDS = [[], [["1", "2", "3"]], [["1", "2", "3", "4"], ["'a'", "'b'"]], [["1", "2", "3", "4"]] * 2]
_BENCHMARKS = {f"suite.time_{at}": _GRIDS[at % len(_GRIDS)] for at in range(300)}
_VERSION = "0" * 64
_CHARTED = """text => document.querySelector("[data-testid=stVegaLiteChart] .marks")
    && document.querySelector("[data-testid=stMain]").textContent.includes(text)"""


def write_commits(root: Path, count: int) -> list[str]:
    commit = "commit refs/heads/main\ncommitter Nobody <nobody@example.org> {} +0000\ndata 0\n"
    stream = "".join(commit.format(1_600_000_000 + 86400 * day) for day in range(count))
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", root], check=True)
    subprocess.run(["git", "fast-import", "--quiet"], input=stream, text=True, cwd=root, check=True)
    return subprocess.check_output(["git", "rev-list", "--reverse", "main"], text=True, cwd=root).split()


def write_project(root: Path, commits: int) -> None:
    """The noise is 2%, and each series becomes 1.5 times as slow about once in 5,000 commits."""
    chance = np.random.default_rng(0)
    hashes = write_commits(root, commits)
    (root / "asv.conf.json").write_text(json.dumps({"version": 1, "repo": ".", "branches": ["main"]}))
    listed = {name: {"unit": "seconds", "version": _VERSION, "params": g} for name, g in _BENCHMARKS.items()}
    save_json(root / "results" / BENCHMARKS_FILE, listed, FORMAT)
    levels = {name: chance.uniform(1e-4, 1e-2, math.prod(map(len, g))) for name, g in _BENCHMARKS.items()}
    for day, commit in enumerate(hashes):
        date = 1000 * (1_600_000_000 + 86400 * day)
        file = ResultFile(commit_hash=commit, env_name="virtualenv-py3.12", date=date, params={})
        for name, level in levels.items():
            level *= np.where(chance.random(len(level)) < 1 / 5000, 1.5, 1)
            times = level * chance.normal(1, 0.02, len(level))
            spread = [(times * factor).round(8).tolist() for factor in (0.97, 1.03, 0.99, 1.01)]
            counts = [[10] * len(level)] * 2
            file.results[name] = [times.tolist(), _BENCHMARKS[name], _VERSION, date, 1.0, *spread, *counts]
        file.save(root / "results" / "machine" / f"{commit[:8]}-{file.env_name}.json")
    print(f"{commits:,} synthetic commits, {commits * sum(map(len, levels.values())):,} values", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=1240)
    parser.add_argument("--folder", type=Path, help="keep the results here, or use those that are here")
    parser.add_argument("--to-the-end", action="store_true", help="wait until every series is searched")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        root = (options.folder or Path(scratch, "project")).absolute()
        if not root.exists():
            write_project(root, options.commits)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        with running_dashboard(root, "--results=.") as (address, server):
            watch = Stopwatch(page, server, _CHARTED)
            watch.time("first chart", lambda: page.goto(address), "measured")
            watch.time("first steps", lambda: None, "still stand")
            if options.to_the_end:
                watch.time("all steps", lambda: None, "on this machine")
            print(f"  peak memory {watch.peak_megabytes():,.0f} MB")


if __name__ == "__main__":
    main()
