"""A scratch repository whose heuristics read their choices from a table."""

import copy
import functools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import typer.main
import typer.testing
from typer.testing import CliRunner

from tilewatch.cli.main import app

# `CliRunner` would build the parsers of all commands again for each call.
typer.testing._get_command = functools.cache(typer.main.get_command)

HEURISTICS = """\
import json, pathlib, sys

table = json.loads(pathlib.Path(__file__).with_name("table.json").read_text())
for line in sys.stdin:
    request = json.loads(line)
    layer, target = request["layer"], request["target"]["name"]
    entry = table.get(f"{target}/{layer['k']}") or table.get(str(layer["k"])) or table["*"]
    print(json.dumps(entry if "unsupported" in entry else {"config": entry, "why": "listed"}))
"""

# The table knows layers by `k`, so that renaming one changes no choice.
LAYERS = {"a": 64, "b": 96, "c": 128}


def tile(m, n=8, **fields):
    return {"workgroup": [1, 1, 1], "thread_tile": {"m": m, "n": n}, **fields}


# On PoCL, SLOW takes several times as long as FAST; on the fake device, twice as long.
FAST, SLOW = tile(4), tile(1, 1)


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def findings(self):
        return self.json["findings"]

    def rows(self, *keys):
        """The findings' values for `keys`, in an order that does not depend on hashes."""
        return sorted((tuple(finding[key] for key in keys) for finding in self.findings), key=str)


class Lab:
    def __init__(self, root, settings=""):
        self.root = Path(root)
        self.root.mkdir(parents=True)
        self.table = {"*": FAST}
        self.git("init", "--initial-branch=main")
        self.write("tilewatch.toml", f'suite = "layers.csv"\n{settings}')
        self.layers(LAYERS)
        self.write("heuristics/__init__.py", '__version__ = "1.0"\n')
        self.write("heuristics/__main__.py", HEURISTICS)
        self.first = self.choose("Start")

    def copy(self, root):
        """For a test that changes a shared repository."""
        other = copy.copy(self)
        other.root = shutil.copytree(self.root, root, symlinks=True)
        return other

    def git(self, *arguments):
        identity = {
            f"GIT_{who}_{what}": "t@t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
        }
        environment = os.environ | identity | {"GIT_CONFIG_GLOBAL": os.devnull}
        done = subprocess.run(
            ["git", "-c", "maintenance.auto=false", *arguments],
            cwd=self.root,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

    def layers(self, sizes, file="layers.csv"):
        rows = [f"{name},matmul,f32,128,128,{k},net,{k // 32}" for name, k in sizes.items()]
        self.write(file, "\n".join(["name,op,dtype,m,n,k,network,count", *rows]))

    def commit(self, subject="Change something"):
        self.git("add", "--all")
        summary = self.git("-c", "core.abbrev=no", "commit", "--allow-empty", "--message", subject)
        return re.search(r" ([0-9a-f]{40,})\] ", summary)[1]

    def replace(self, subject, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))
        return self.commit(subject)

    def edit(self, target=None, **configs):
        """Sets the named layers' configs in the working tree."""
        self.table |= {f"{target}/" * bool(target) + str(LAYERS[name]): c for name, c in configs.items()}
        self.write("heuristics/table.json", json.dumps(self.table, indent=1))

    def choose(self, subject="Choose", target=None, **configs):
        self.edit(target, **configs)
        return self.commit(subject)

    def switch(self, *arguments):
        self.git("switch", *arguments)
        self.table = json.loads((self.root / "heuristics/table.json").read_text())

    def merge(self, branch, **configs):
        """A merge whose table is the current one with `configs` set."""
        self.git("merge", "--no-ff", "--no-commit", "--strategy=ours", branch)
        return self.choose(f"Merge {branch}", **configs)

    def __call__(self, *arguments):
        """Runs a command in this process, where a fake device can stand in."""
        previous = Path.cwd()
        os.chdir(self.root)
        try:
            done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        finally:
            os.chdir(previous)
        assert "Traceback" not in done.stderr, done.stderr
        return Result(done.exit_code, done.stdout, done.stderr)

    def spawn(self, *arguments, cwd=None, env=None):
        """Runs a command as a user does, on the real device."""
        command = [sys.executable, "-P", "-m", "tilewatch", *arguments]
        done = subprocess.run(
            command, cwd=cwd or self.root, env=os.environ | (env or {}), capture_output=True, text=True
        )
        return Result(done.returncode, done.stdout, done.stderr)


def costing(percent):
    """A config that takes that share of FAST's time on the fake device."""
    return tile(percent, 1)
