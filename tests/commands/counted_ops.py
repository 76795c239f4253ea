"""Repositories whose op refuses some widths, and notes each of its calls."""

from tests.programs.ops_team import OPS, OpsLab

COUNTED = OPS.replace(
    "shift: float = 0.5) -> tilewatch.Problem:\n",
    """shift: float = 0.5, copies: int = 1) -> tilewatch.Problem:
    with open(".git/calls", "a") as calls:
        print(rows, width, file=calls)
    if width % 4:
        raise ValueError("width must be a multiple of 4")
""",
)
LAYERS = """\
name,op,rows,width,dtype,m,n,k
norm,scale_rows,64,256,,,,
short,scale_rows,2,64,,,,
soft,softmax,4,32,f16,,,
up,fused_matmul,,,,4,8,16
"""
RULE = """\
import json, sys

for line in sys.stdin:
    request = json.loads(line)
    globals().update(dict(rows=1, width=1) | request["layer"])
    params = request.get("params") or {{"cost": None if op == "softmax" else {0}}}
    reply = {{"program": {{"params": params, "spec": params}}}}
    print(json.dumps(reply if params["cost"] else {{"unsupported": "no kernel for it"}}))
"""
# By a clock of its own, it takes as long as its params say for each element.
RUNNER = """\
import numpy as np
from tilewatch.serving import serve

def load(layer, program, x, *weights):
    def use():
        if layer["op"] == "fused_matmul":
            return np.maximum(x @ weights[0].T + weights[1], 0)
        return x / np.abs(x).sum(axis=1, keepdims=True) * layer["width"] * weights[0] + np.float32(0.5)
    use.seconds = 1e-6 * x.size * program["spec"]["cost"]
    return use

serve({"name": "Abacus", "kind": "cpu", "driver": "1"}, load, lambda use, _: use.seconds)
"""
RUNNER_SETTINGS = """\
suite = "layers.csv"
ops = "ops.py"
[tune]
cost = [1, 2, 3]
[runner]
command = ["{python}", "runtime/run.py"]
paths = ["runtime"]
"""


class CountedLab(OpsLab):
    files = ()

    def __init__(self, root):
        super().__init__(root)
        for name, text in (("ops.py", COUNTED), ("layers.csv", LAYERS), *self.files):
            self.write(name, text)
        self.git("add", "--all")
        self.git("commit", "--amend", "--no-edit")

    def calls(self, accepted=False):
        """The rows and widths of the op's calls, since this was last asked."""
        (path := self.root / ".git/calls").touch()
        calls = {tuple(map(int, line.split())) for line in path.read_text().splitlines()}
        path.unlink()
        return {(rows, width) for rows, width in calls if not accepted or width % 4 == 0}


class CountedRunnerLab(CountedLab):
    files = (
        ("tilewatch.toml", RUNNER_SETTINGS),
        ("runtime/run.py", RUNNER),
        ("heuristics/__main__.py", RULE.format(1)),
    )

    def set_rule(self, subject, cost):
        self.write("heuristics/__main__.py", RULE.format(cost))
        return self.commit(subject)
