"""How long the commands take on long histories: `python -m scripts.history_speed`.

Kernels are compiled beforehand. Each command starts with no records and no cached replies.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from statistics import median

from scripts.dense_suites import dense_suite
from scripts.planted_history import Finished, PlantedHistory
from scripts.tuned import first_choice
from tilewatch.device.opencl.discovery import select_device
from tilewatch.kernels.config import Config
from tilewatch.model.files import cache_folder

CHANGES = 10


def build(root: Path, commits: int, selector: str | None) -> tuple[PlantedHistory, list[str]]:
    """On `smoke`: one commit in ten touches the heuristics, and ten of those change a choice.

    Five layers in turn lose their thread tile's rows, and then five get them back.
    """
    layers, device = dense_suite("smoke"), select_device(selector)
    history = PlantedHistory(root, layers, selector)
    victims = [layer for layer in layers if layer.reduction_loop][: CHANGES // 2]
    planted: dict[str, Config] = {}
    history.add({})
    for number in range(1, commits + 1):
        if number % (commits // CHANGES) == 0:
            layer = victims[(number // (commits // CHANGES) - 1) % len(victims)]
            chosen = first_choice(layer, device)
            rows = dict.fromkeys({"m", "ow", "pixels"} & chosen.thread_tile.keys(), 1)
            if layer.name in planted:
                del planted[layer.name]
            else:
                planted[layer.name] = Config.parse(
                    chosen.to_json() | {"thread_tile": chosen.thread_tile | rows}, layer
                )
        history.add(planted if number % 10 == 0 else None)
    return history, history.write()


def afresh(history: PlantedHistory, *arguments: str) -> Finished:
    shutil.rmtree(history.root / ".asv", ignore_errors=True)
    shutil.rmtree(cache_folder() / "replies", ignore_errors=True)
    return history.tilewatch(*arguments, "--json")


def show(measure: str, finished: Finished) -> None:
    flagged = {f["commit"] for f in json.loads(finished.out)["findings"] if f["verdict"] == "regressed"}
    figures = f"{finished.seconds:.1f} s, {finished.peak_bytes >> 20} MiB, {len(flagged)} commits flagged"
    print(f"| {measure} | {figures} |", flush=True)


def race_asv(history: PlantedHistory, hashes: list[str], our_seconds: float) -> None:
    """As it comes, and at its best: with one round, and told which commits touch the heuristics."""
    touching = history.root / ".git" / "touching"
    touching.write_text("\n".join(hashes[::10]))
    for measure, arguments in {
        "`asv run`, the same commits": [f"{hashes[0]}..main"],
        "`asv run --quick`, only those that touch the heuristics": ["--quick", f"HASHFILE:{touching}"],
    }.items():
        shutil.rmtree(history.root / ".asv")
        history.prepare_asv()
        seconds = history.asv("run", *arguments).seconds
        print(f"| {measure} | {seconds:.1f} s, {seconds / our_seconds:.1f} times as long |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--skip", nargs="+", choices=["asv", "10000"], default=[], help="the slow parts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        short, hashes = build(Path(folder, "short"), 200, arguments.device)
        afresh(short, "run")  # fills the kernel cache
        print("| Measure | Result |\n|---|---|")
        diffs = [afresh(short, "diff", hashes[0], hashes[100], "--suite=standard").seconds for _ in range(9)]
        print(f"| `diff`, `standard`, all targets, median of 9 | {median(diffs):.2f} s |")
        runs = [afresh(short, "run", f"{hashes[0]}..main") for _ in range(5)]
        ours = sorted(runs, key=lambda finished: finished.seconds)[2]
        show("`run`, 200 commits, median of 5", ours)
        if "asv" not in arguments.skip:
            race_asv(short, hashes, ours.seconds)
        for commits in (1000,) if "10000" in arguments.skip else (1000, 10_000):
            history, hashes = build(Path(folder, str(commits)), commits, arguments.device)
            show(f"`bisect`, {commits:,} commits", afresh(history, "bisect", hashes[0], "main"))
            # The replies that `bisect` read are cached now.
            show(f"`run` after it, {commits:,} commits", history.tilewatch("run", "main", "--json"))
            show(f"The next night's `run`, {commits:,} commits", history.tilewatch("run", "--json"))
            show(f"`report`, {commits:,} commits", history.tilewatch("report", "--json"))


if __name__ == "__main__":
    main()
