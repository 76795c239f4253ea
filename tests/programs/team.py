"""A team's own GEMM, and a repository whose command replies with the programs in a table."""

import json

from tests.lab import LAYERS, Lab
from tilewatch.programs import OpenCLProgram
from tilewatch.programs.tree import TreeFiles
from tilewatch.workloads.dense.layer import DenseLayer

MATMUL = DenseLayer(name="product", op="matmul", dtype="f32", batch=2, m=5, n=6, k=7)

HEADER = "#define PRODUCT(a, b) ((a) * (b))\n"
# A thread computes WIDTH columns, so on PoCL a width of 1 takes several times as long as one of 16.
# SPARE is never read, so no driver can make it the cause.
GEMM = """\
#include "math.h"
__kernel void gemm(__global const float *a, __global const float *b, __global float *c, int n, int k) {
    const int row = get_global_id(1), left = get_global_id(0) * WIDTH;
    float sums[WIDTH] = {0};
    for (int i = 0; i < k; i++) {
        #pragma unroll
        for (int x = 0; x < WIDTH; x++) sums[x] += PRODUCT(a[row * k + i], b[i * n + left + x]);
    }
    for (int x = 0; x < WIDTH; x++) c[row * n + left + x] = sums[x];
}
"""
CHOOSE = """\
import json, sys

PARAMS = json.load(open("heuristics/params.json"))
for line in sys.stdin:
    request = json.loads(line)
    layer, params = request["layer"], request.get("params", PARAMS)
    launch = {
        "file": "heuristics/gemm.cl",
        "kernel": "gemm",
        "options": [f"-DWIDTH={params['width']}", f"-DSPARE={params['spare']}"],
        "global": [layer["n"] // params["width"], layer["m"]],
        "local": [1, 1],
        "args": ["input", "weights", "output", {"i32": layer["n"]}, {"i32": layer["k"]}],
    }
    print(json.dumps({"program": {"params": params, "launches": [launch]}}))
"""


class KernelLab(Lab):
    """Its first commit replies with a config, for the one layer `a`."""

    def __init__(self, root):
        super().__init__(root, 'device = "pocl"\nmachine = "lab"\n[tune]\nwidth = [1, 16]\n')
        self.layers({"a": LAYERS["a"]})

    def adopt_kernel(self, subject, **params):
        self.write("heuristics/__main__.py", CHOOSE)
        self.write("heuristics/math.h", HEADER)
        self.write("heuristics/gemm.cl", GEMM)
        return self.set_params(subject, **params)

    def set_params(self, subject, width=16, spare=1):
        self.write("heuristics/params.json", json.dumps({"width": width, "spare": spare}))
        return self.commit(subject)


def launch(source=None, **keys):
    given = {"source": source} if source else {}
    return {"kernel": "run", "global": [1], "args": ["input", "weights", "output"], **given, **keys}


def parsed(folder, *launches, layer=MATMUL, files=None, **keys):
    for name, text in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return OpenCLProgram.parse({"launches": [*launches], **keys}, layer, TreeFiles(folder.resolve()))
