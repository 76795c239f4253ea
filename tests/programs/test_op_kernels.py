"""Planted losses and wrong outputs in kernels for a shipped op and for an op with indices, on OpenCL."""

import json

import pytest

from tests.programs.ops_team import OpsLab

# In both kernels a thread writes SPAN outputs, and first does all the work that its row shares. A span of 1
# repeats that work for every output. SPARE is never read.
ATTENTION = """\
__kernel void run(__global const float *q, __global const float *k, __global const float *v,
                  __global float *y, int group, int past, int slots) {
    const int first = get_global_id(0) * SPAN, query = get_global_id(1), head = get_global_id(2);
    const int row = (head * get_global_size(1) + query) * SIZE, cache = (head / group) * slots * SIZE;
    float most = -INFINITY, total = 0, sums[SPAN] = {0};
    for (int key = 0; key <= past + query; key++) {
        float score = 0;
        for (int i = 0; i < SIZE; i++) score += q[row + i] * k[cache + key * SIZE + i];
        score *= rsqrt((float)SIZE);
        const float now = fmax(most, score), fade = exp(most - now), share = exp(score - now);
        for (int i = 0; i < SPAN; i++) sums[i] = sums[i] * fade + share * v[cache + key * SIZE + first + i];
        total = total * fade + share;
        most = now;
    }
    for (int i = 0; i < SPAN; i++) y[row + first + i] = sums[i] / total;
}
"""
SCATTER = """\
__kernel void run(__global const int *indices, __global const float *updates, __global float *table,
                  int tokens) {
    const int first = get_global_id(0) * SPAN, row = get_global_id(1);
    for (int token = 0; token < tokens; token++)
        if (indices[token] == row)
            for (int i = first; i < first + SPAN; i++) table[row * SIZE + i] += updates[token * SIZE + i];
}
"""
OPS = """\
import numpy as np

import tilewatch


def scatter_add(tokens: int, rows: int, width: int) -> tilewatch.Problem:
    random = np.random.default_rng(0)
    indices = random.integers(rows, size=tokens, dtype=np.int32)
    updates = random.standard_normal((tokens, width), np.float32)
    table = random.standard_normal((rows, width), np.float32)
    expected = table.copy()
    np.add.at(expected, indices, updates)
    inputs = {"indices": indices, "updates": updates, "table": table}
    return tilewatch.Problem(inputs=inputs, outputs={"table": expected})
"""
LAYERS = [
    {"op": "attention", "queries": 8, "heads": 4, "kv_heads": 2, "head_size": 32, "past": 56, "spare": 8},
    {"op": "scatter_add", "tokens": 256, "rows": 128, "width": 32},
]
CHOOSE = """\
import json, sys

PARAMS = json.load(open("heuristics/params.json"))
for line in sys.stdin:
    request = json.loads(line)
    layer, params = request["layer"], request.get("params", PARAMS)
    if layer["op"] == "attention":
        size, grid = layer["head_size"], [layer["queries"], layer["heads"]]
        arrays, slots = ["q", "k", "v", "y"], layer["past"] + layer["queries"] + layer["spare"]
        scalars = [layer["heads"] // layer["kv_heads"], layer["past"], slots]
    else:
        size, grid = layer["width"], [layer["rows"], 1]
        arrays, scalars = ["indices", "updates", "table"], [layer["tokens"]]
    launch = {
        "file": f"heuristics/{layer['op']}.cl",
        "kernel": "run",
        "options": [f"-DSIZE={size}", f"-DSPAN={params['span']}", f"-DSPARE={params['spare']}"],
        "global": [size // params["span"], *grid],
        "local": [1, 1, 1],
        "args": [*arrays, *({"i32": value} for value in scalars)],
    }
    print(json.dumps({"program": {"params": params, "launches": [launch]}}))
"""


@pytest.fixture
def lab(tmp_path):
    lab = OpsLab(tmp_path / "repo")
    lab.write("ops.py", OPS)
    lab.write("layers.json", json.dumps([{"name": layer["op"], **layer} for layer in LAYERS]))
    lab.write("heuristics/__main__.py", CHOOSE)
    lab.write("heuristics/attention.cl", ATTENTION)
    lab.write("heuristics/scatter_add.cl", SCATTER)
    lab.replace("Track two other ops", "tilewatch.toml", "layers.csv", "layers.json")
    lab.set_params("Give a thread a whole row", span=32)
    return lab


def test_a_planted_loss_is_flagged_with_its_param(lab):
    culprit = lab.set_params("Give a thread one output", span=1, spare=2)
    done = lab("run", "HEAD^!", "--json")
    assert done.status == 1, done.err
    assert done.rows("layer", "commit", "verdict", "cause") == [
        ("attention", culprit, "regressed", ["span", "spare"]),
        ("scatter_add", culprit, "regressed", ["span", "spare"]),
    ]
    assert [finding["shares"][0]["fields"] for finding in done.findings] == [["span"], ["span"]]


@pytest.mark.parametrize(
    ("op", "right", "wrong", "output"),
    [
        pytest.param("attention", "key <= past + query", "key < past + 8", "y[", id="no causal mask"),
        pytest.param("attention", "head / group", "head % group", "y[", id="another head's cache"),
        pytest.param("scatter_add", "+= updates", "= updates", "table[", id="the last update wins"),
    ],
)
def test_a_wrong_kernel_is_broken(lab, op, right, wrong, output):
    base = lab.git("rev-parse", "HEAD")
    lab.replace("Simplify", f"heuristics/{op}.cl", right, wrong)
    done = lab("compare", "HEAD^", "HEAD", f"--layer={op}", "--json")
    assert (done.status, done.rows("layer", "verdict", "base")) == (1, [(op, "broken", base)]), done.err
    assert output in done.findings[0]["reason"]
