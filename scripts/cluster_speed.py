"""What a cluster gains, and what each piece of work costs: `python -m scripts.cluster_speed`.

The scheduler and the workers are real. The cards are pretend, with made-up times, and the builds only wait,
so that one small machine can stand for several. It fails unless four workers are three times as fast as one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

import git
import psutil

from scripts.planted_history import start_repository
from scripts.pretend_cluster import TILEWATCH, Cluster
from tilewatch.crew.asks import AskWithParams
from tilewatch.crew.crew import Shift
from tilewatch.crew.measures import TimeKernels
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.progress import Budget, Progress
from tilewatch.tracking.project import Overrides, Project

_WANTED_GAIN = 3
_LAYERS = "abcd"
_PIECES = 400
_SETTINGS = """\
suite = "layers.csv"
cache = "warm"
[heuristics]
paths = ["choose.py", "table.json"]
command = ["{python}", "-S", "choose.py"]
build = ["sh", "-c", "echo >> $BUILD_LOG; sleep SECONDS"]
[runner]
command = ["{python}", "runner.py"]
"""
_CHOOSE = """\
import json, sys
table = json.load(open("table.json"))
for line in sys.stdin:
    name = json.loads(line)["layer"]["name"]
    spec = {"layer": name, "cost": table[name]}
    print(json.dumps({"program": {"params": spec, "spec": spec}}))
"""
_RUNNER = """\
import random
from tilewatch.serving import serve

def load(layer, program, first, second):
    use = lambda: first @ second
    use.seconds = 0.02 * program["spec"]["cost"]
    return use

card = {"name": "Pretend GPU", "kind": "gpu", "driver": "1"}
serve(card, load, lambda use, _: use.seconds * random.gauss(1, 0.002))
"""


def _repository(root: Path, commits: int, build_seconds: float, *, every_commit: bool) -> Path:
    """Three of its commits slow a layer. With `every_commit`, the others change all programs too."""
    root.mkdir()
    rows = (f"{name},matmul,f32,{8 + at},8,8" for at, name in enumerate(_LAYERS))
    settings = _SETTINGS.replace("SECONDS", str(build_seconds)) + 'paths = ["runner.py"]\n' * (
        not every_commit
    )
    table = dict.fromkeys(_LAYERS, 1)
    files = {
        "tilewatch.toml": settings,
        "choose.py": _CHOOSE,
        "runner.py": _RUNNER,
        "table.json": json.dumps(table),
    }
    for name, text in (files | {"layers.csv": "\n".join(["name,op,dtype,m,n,k", *rows])}).items():
        (root / name).write_text(text)
    start_repository(root)
    slowed = {commits * (at + 1) // 4: name for at, name in enumerate(_LAYERS[:3])}
    for step in range(1, commits):
        table |= {"step": step} | ({slowed[step]: 2} if step in slowed else {})
        (root / "table.json").write_text(json.dumps(table))
        git.Git(root)(c=["user.name=B", "user.email=b@b"]).commit(all=True, message=f"Step {step}")
    return root


def nightly(folder: Path, origin: Path, workers: int) -> tuple[float, list[tuple[str, str]]]:
    """The seconds of a first run, and its regressions. Each worker builds one commit at a time."""
    git.Repo.clone_from(origin, root := folder / "clone")
    with Cluster(folder, {"BUILD_LOG": str(builds := folder / "builds")}) as cluster:
        cluster.add({f"worker{number}": {} for number in range(workers)})
        command, started = [*TILEWATCH, "run", "--json", "--cluster", cluster.address], time.monotonic()
        done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
        seconds = time.monotonic() - started
    if done.returncode != 1:
        sys.exit(f"the run exited {done.returncode}:\n{done.stderr}")
    findings = json.loads(done.stdout)["findings"]
    found = sorted((each["commit"], each["layer"]) for each in findings if each["verdict"] == "regressed")
    print(f"| {workers} | {seconds:.1f} s | {len(builds.read_bytes())} | {len(found)} |", flush=True)
    return seconds, found


def overhead(folder: Path, workers: int) -> None:
    """Of pieces with nothing in them, and of reading commits that take no time to build."""
    root = _repository(folder / "instant", commits := max(40, 2 * workers), 0, every_commit=False)
    with Cluster(folder, {"BUILD_LOG": os.devnull}) as cluster:
        cluster.add({"all": {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(workers)))}}, cores=workers)
        cluster.workers["all"].wait_until(lambda: cluster.workers["all"].log.count("has joined") == workers)
        with closing(Project(root, Overrides(cluster=cluster.address))) as project:
            started = time.monotonic()
            device, crew = project.crew.select_device(), project.crew
            print(f"\n{crew.workers} workers were ready after {time.monotonic() - started:.1f} s.\n")
            ask = partial(crew.ask, AskWithParams(project.clone.version_of(WORKING_TREE), device, []))

            def measure(times: int, budget: Budget) -> None:
                for _ in range(times):
                    list(crew.measure(TimeKernels(()), budget, Progress()))

            def on_all_cards(budget: Budget) -> None:
                crew.on_cards([Shift(partial(measure, _PIECES // workers, budget))] * workers)

            reader, scopes = project.reader(device), project.timed_scopes(device)
            history, one = [*project.repository.ancestry("HEAD")], Shift(partial(measure, 1, Budget()))
            reader.read(history[:1], scopes)  # the first also has every worker read the working tree
            print(f"A round trip takes {_milliseconds(ask):.0f} ms for an ask, and ", end="")
            print(f"{_milliseconds(partial(crew.on_cards, [one])):.0f} ms for a measurement.\n")
            print("| Piece | The command's CPU | The scheduler's CPU | Pieces a second, on all workers |")
            print("|---|--:|--:|--:|")
            row, pieces = partial(_row, psutil.Process(cluster.scheduler.pid)), _PIECES // workers * workers
            row("An empty measurement", pieces, partial(on_all_cards, Budget()))
            row("The same, under a budget", pieces, partial(on_all_cards, Budget(3600)))
            row("Reading a small commit", commits - 1, partial(reader.read, history[1:], scopes))


def _milliseconds(call: Callable[[], object]) -> float:
    def once() -> float:
        started = time.perf_counter()
        call()
        return 1e3 * (time.perf_counter() - started)

    return median(once() for _ in range(50))


def _row(scheduler: psutil.Process, name: str, pieces: int, work: Callable[[], object]) -> None:
    def clocks() -> tuple[float, float, float]:
        return sum(os.times()[:4]), sum(scheduler.cpu_times()[:2]), time.monotonic()

    before = clocks()
    work()
    own, theirs, wall = ((new - old) / pieces for old, new in zip(before, clocks(), strict=True))
    print(f"| {name} | {1e3 * own:.1f} ms | {1e3 * theirs:.1f} ms | {1 / wall:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=40)
    parser.add_argument("--build-seconds", type=float, default=8)
    parser.add_argument("--every-commit", action="store_true", help="each commit changes every program")
    parser.add_argument("--overhead-only", type=int, metavar="WORKERS", help="with that many workers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["TILEWATCH_CACHE"] = str(folder / "cache")
        if options.overhead_only:
            overhead(folder, options.overhead_only)
            return
        root = _repository(
            folder / "origin", options.commits, options.build_seconds, every_commit=options.every_commit
        )
        print("| Workers | A first `run` | Builds | Regressions |\n|--:|--:|--:|--:|")
        (one, alone), (four, together) = (nightly(folder / str(count), root, count) for count in (1, 4))
        print(f"\nFour workers are {one / four:.2f} times as fast as one.")
        overhead(folder, 4)
    if alone != together or len(alone) != 3:
        sys.exit(f"one worker found {alone}, and four found {together}")
    if one / four < _WANTED_GAIN:
        sys.exit(f"four workers should be {_WANTED_GAIN} times as fast as one")


if __name__ == "__main__":
    main()
