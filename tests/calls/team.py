"""A repository with `[python]`, whose one op sums rows with the package `kern`."""

import json
import textwrap

from tests.lab import Lab

OPS = """\
import numpy as np
import tilewatch


def row_sums(rows: int, width: int) -> tilewatch.Problem:
    from kern.sums import sums

    x = np.random.rand(rows, width).astype(np.float32)
    return tilewatch.Problem(inputs={"x": x}, outputs={"y": x.sum(1)}, call=lambda: sums(x))
"""
SUMS = "def sums(x):\n    return x.sum(1)\n"
# Hundreds of times slower than SUMS.
SLOW_SUMS = "import time\n\n\ndef sums(x):\n    time.sleep(0.004)\n    return x.sum(1)\n"
# Only a huge loss counts, and no time goes into evicting caches.
QUICK = 'cache = "warm"\nthreshold = "200%"'
# The word starts a fork server even where PyTorch is missing, and a fork is far quicker than a new Python.
FORKING_OPS = f"# torch\n{OPS}"
FILES = {
    "layers.csv": "name,op,rows,width\nsums,row_sums,8,16\n",
    "ops.py": OPS,
    "src/kern/__init__.py": "",
    "src/kern/sums.py": SUMS,
}


class CallLab(Lab):
    """`files` are added to FILES, where None leaves one out. `python` is the table of that name."""

    def __init__(self, root, files=(), settings="", **python):
        self.root = root
        root.mkdir(parents=True)
        self.git("init", "--initial-branch=main")
        self.settings(settings, **python)
        self.first = self.change("Start", FILES | dict(files))

    def settings(self, others="", **python):
        table = {"paths": ["src"]} | python
        lines = [f"{key} = {json.dumps(value)}" for key, value in table.items() if value is not None]
        head = ['suite = "layers.csv"', 'ops = "ops.py"', others, "[python]"]
        self.write("tilewatch.toml", "\n".join([*head, *lines, ""]))

    def put(self, files):
        """Writes them to the working tree, without their indentation. None deletes one."""
        for name, text in files.items():
            if text is None:
                (self.root / name).unlink(missing_ok=True)
            else:
                self.write(name, textwrap.dedent(text))

    def change(self, subject, files):
        self.put(files)
        return self.commit(subject)

    def changes(self, *arguments):
        """What `diff` lists, by layer."""
        result = self("diff", *arguments, "--json")
        assert result.status == 0, result.out
        return {change["layer"]: change for change in result.json["changes"]}


def cases(bodies, ops=OPS):
    """Files with a layer and a module of `kern` for each, whose `sums(x)` is that line or that source."""
    ops = ops.replace("rows: int, width: int", "case: str, rows: int = 8, width: int = 16")
    ops = ops.replace(
        "from kern.sums import sums", "sums = __import__(f'kern.{case}', fromlist=['sums']).sums"
    )
    layers = "name,op,case\n" + "".join(f"{name},row_sums,{name}\n" for name in bodies)
    return {"ops.py": ops, "layers.csv": layers, "src/kern/sums.py": None} | modules(bodies)


def modules(bodies):
    start = "import os, sys, time\nimport numpy as np\nSTATE = {}\n"
    return {
        f"src/kern/{name}.py": start + (textwrap.dedent(body) if "\n" in body else f"def sums(x): {body}\n")
        for name, body in bodies.items()
    }
