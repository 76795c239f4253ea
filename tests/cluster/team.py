"""A team with a build and a pretend GPU. Variables of a worker make its card or its toolchain differ."""

from tests.lab import Lab
from tests.runners.team import CHOOSE
from tilewatch.store.evidence_files import read_store
from tilewatch.store.folders import Folders

BUILD = """\
import json, os, sys, time

table = json.load(open("heuristics/table.json"))
with open(os.environ.get("BUILD_LOG", os.devnull), "a") as log:
    print(os.environ.get("WORKER"), table.get("step"), file=log, flush=True)
time.sleep(table.get("build_seconds", 0))
exec(os.environ.get("TOOLCHAIN", ""))
if table.get("fails"):
    sys.exit("error: expected ';'")
json.dump(table, open("heuristics/table.json", "w"))
"""
RUNNER = """\
import json, os, random, sys, time
import numpy as np

specs = {}
for line in sys.stdin:
    [(name, body)] = json.loads(line).items()
    reply = {}
    if name == "describe":
        name, driver = os.environ.get("CARD", "Pretend"), os.environ.get("DRIVER", "1")
        reply = {"device": {"name": name, "kind": "gpu", "driver": driver}}
    elif name == "load":
        spec = specs[body["id"]] = body["program"]["spec"]
        np.save(body["output"], np.load(body["input"]) @ np.load(body["weights"]) + spec.get("error", 0))
    elif name == "time":
        spec, start = specs[body["id"]], time.time()
        time.sleep(spec.get("waits", 0))
        # Identical cards differ far more than the threshold here, which only a pair on two cards would show.
        speed = float(os.environ.get("SPEED", 1)) * random.lognormvariate(0, 0.002)
        reply = {"seconds": 0.02 * spec["cost"] * speed}
        with open(os.environ.get("TIME_LOG", os.devnull), "a") as log:
            print(start, time.time(), os.environ.get("CUDA_VISIBLE_DEVICES"), file=log)
    print(json.dumps(reply), flush=True)
"""
SETTINGS = """\
machine = "pool"
[heuristics]
build = ["{python}", "-S", "heuristics/build.py"]
command = ["{python}", "-S", "heuristics/__main__.py"]
[tune]
cost = [0.5, 1, 2, 3]
[runner]
command = ["{python}", "runner.py"]
paths = ["runner.py"]
"""
FINDING = ("commit", "layer", "verdict", "status", "base", "cause")


class PoolLab(Lab):
    def __init__(self, root):
        super().__init__(root, SETTINGS)
        self.table = {}
        for name, text in {
            "heuristics/__main__.py": CHOOSE,
            "heuristics/build.py": BUILD,
            "heuristics/module.txt": "first\n",
            "heuristics/table.json": "{}",
            "runner.py": RUNNER,
        }.items():
            self.write(name, text)
        self.git("add", "--all")
        self.git("commit", "--amend", "--no-edit")
        self.first = self.git("rev-parse", "HEAD")

    def step(self, whole=(), **configs):
        """A commit with a content of its own. `whole` sets entries of the table that are for the build."""
        self.table |= {"step": self.table.get("step", 0) + 1, **dict(whole)}
        return self.choose(**configs)

    @property
    def records(self):
        return read_store(Folders.of_project(self.root).evidence)[0]


def timed_spans(log):
    return sorted(
        (float(start), float(end)) for start, end, _ in map(str.split, log.read_text().splitlines())
    )
