"""Records of a suite with a team's op, a shipped one and a built-in one. A runner's fake clock times them."""

import json
import shutil

from tests.programs.ops_team import OPS, OpsLab

MARKUP = "<img src=x onerror=alert(1)> *a* :smile: $(id) 'é'"
LONG_NAME = "gain_of_each_column_as_the_kernel_wants_it_in_memory"
LAYERS = [
    {
        "name": f"own {MARKUP}",
        "op": "scale_rows",
        "rows": 8,
        "width": 64,
        "dtype": MARKUP,
        "network": "mixed",
    },
    {"name": "shipped", "op": "fused_matmul", "m": 64, "n": 128, "k": 128, "network": "counted"},
    {"name": "built-in", "op": "matmul", "dtype": "f32", "m": 128, "n": 128, "k": 64, "network": "mixed"},
]
_CHOOSE = """\
import json, sys

for line in sys.stdin:
    params = json.loads(line).get("params") or json.load(open("heuristics/params.json"))
    print(json.dumps({"program": {"params": params, "spec": params}}))
"""
# A use takes 24 ms over the span.
_RUNNER = """\
from tilewatch.serving import serve

KERNELS = {
    "scale_rows": lambda x, gain: x / abs(x).sum(axis=1, keepdims=True) * gain.size * gain + 0.5,
    "fused_matmul": lambda x, w, bias: (x @ w.T + bias).clip(0),
    "matmul": lambda a, b: a @ b,
}

def load(layer, program, *arrays):
    use = lambda: KERNELS[layer["op"]](*arrays)
    use.seconds = 0.024 / program["spec"]["span"]
    return use

serve({"name": "Board", "kind": "gpu", "driver": "1"}, load, lambda use, _: use.seconds)
"""


def write_mixed_records(folder):
    """Returns the repository, whose last commit halves the speed. `copy`, beside it, has its records."""
    lab = OpsLab(folder / "repo")
    runner = json.dumps(["{python}", "-c", _RUNNER])
    settings = 'suite = "layers.json"\nops = "ops.py"\n[tune]\nspan = [8, 16]\n'
    lab.write("tilewatch.toml", f"{settings}[runner]\ncommand = {runner}")
    lab.write(
        "ops.py", OPS.replace("width: int", "width: int, dtype: str").replace('"gain"', f'"{LONG_NAME}"')
    )
    lab.write("layers.json", json.dumps(LAYERS))
    lab.write("heuristics/__main__.py", _CHOOSE)
    lab.git("add", "--all")
    lab.git("commit", "--amend", "--no-edit")
    lab.set_params("Narrow the span", span=8, spare=2)
    for command, status in (("run", 1), ("tune", 0)):
        done = lab(command)
        assert done.status == status, done.out + done.err
    shutil.copytree(lab.root / ".asv", folder / "copy" / ".asv")
    return lab
