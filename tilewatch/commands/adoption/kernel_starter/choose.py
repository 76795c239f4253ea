"""Chooses how to launch gemm.cl. Reads one JSON request a line, and prints one JSON reply a line."""

import json
import sys
from math import ceil
from typing import Any

TM, TN, THREADS = 4, 8, 16


def reply(layer: dict[str, Any], params: dict[str, int] | None) -> dict[str, Any]:
    if (layer["op"], layer["dtype"]) != ("matmul", "f32"):
        return {"unsupported": "gemm.cl is an f32 matmul"}
    m, n, k = layer["m"], layer["n"], layer["k"]
    # tilewatch gives params of its own to tune them, and to find which one caused a regression.
    params = params or {"TM": min(TM, m), "TN": min(TN, n), "threads": THREADS}
    rows, columns, threads = params["TM"], params["TN"], params["threads"]
    if rows > m or columns > n:
        return {"unsupported": "the tile is larger than the output"}
    launch = {
        "file": "kernels/gemm.cl",
        "kernel": "gemm",
        "options": [f"-DTM={rows}", f"-DTN={columns}"],
        "global": [ceil(n / columns / threads) * threads, ceil(m / rows), layer["batch"]],
        "local": [threads, 1, 1],
        "args": ["input", "weights", "output", {"i32": m}, {"i32": n}, {"i32": k}],
    }
    return {
        "program": {"params": params, "launches": [launch]},
        "rule": "gemm",
        "why": f"each thread keeps {rows} x {columns} outputs in registers",
    }


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(reply(request["layer"], request.get("params"))))
