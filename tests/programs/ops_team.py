"""A repository with an op of its own, a kernel for it, and a param that decides how fast that is."""

import json
from pathlib import Path

from tests.lab import Lab

OPS = """\
import numpy as np

import tilewatch


def scale_rows(rows: int, width: int, shift: float = 0.5) -> tilewatch.Problem:
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, width), np.float32)
    gain = random.standard_normal(width, np.float32)
    y = x / np.abs(x).sum(axis=1, keepdims=True) * width * gain + np.float32(shift)
    return tilewatch.Problem(inputs={"x": x}, weights={"gain": gain}, outputs={"y": y}, rtol=1e-3)
"""
LAYERS = "name,op,rows,width\nnorm,scale_rows,64,256\n"
# Each thread adds up its whole row and writes SPAN of it, so a span of 1 takes far longer than one of 16.
# SPARE is never read, so no driver can make it the cause.
KERNEL = """\
__kernel void scale_rows(__global const float *x, __global const float *gain, __global float *y,
                         int width, float shift) {
    const int row = get_global_id(1) * width, first = get_global_id(0) * SPAN;
    float sum = 0;
    for (int i = 0; i < width; i++) sum += fabs(x[row + i]);
    for (int i = first; i < min(first + SPAN, width); i++)
        y[row + i] = x[row + i] / sum * width * gain[i] + shift;
}
"""
CHOOSE = """\
import json, sys

PARAMS = json.load(open("heuristics/params.json"))
for line in sys.stdin:
    request = json.loads(line)
    layer, params = request["layer"], request.get("params", PARAMS)
    if layer["op"] != "scale_rows":
        print(json.dumps({"unsupported": "no kernel for it"}))
        continue
    launch = {
        "file": "heuristics/kernel.cl",
        "kernel": "scale_rows",
        "options": [f"-DSPAN={params['span']}", f"-DSPARE={params['spare']}"],
        "global": [-(-layer["width"] // params["span"]), layer["rows"]],
        "local": [1, 1],
        "args": ["x", "gain", "y", {"i32": layer["width"]}, {"f32": layer["shift"]}],
    }
    print(json.dumps({"program": {"params": params, "launches": [launch]}}))
"""
SETTINGS = """\
suite = "layers.csv"
ops = "ops.py"
device = "pocl"
machine = "lab"

[tune]
span = [1, 16]
"""


class OpsLab(Lab):
    """Its first commit has it all, with a span of 16."""

    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True)
        self.git("init", "--initial-branch=main")
        for name, text in {
            "tilewatch.toml": SETTINGS,
            "layers.csv": LAYERS,
            "ops.py": OPS,
            "heuristics/__main__.py": CHOOSE,
            "heuristics/kernel.cl": KERNEL,
        }.items():
            self.write(name, text)
        self.first = self.set_params("Start")

    def set_params(self, subject, span=16, spare=1):
        self.write("heuristics/params.json", json.dumps({"span": span, "spare": spare}))
        return self.commit(subject)
