"""Chooses how to launch each kernel. Reads one JSON request a line, and prints one JSON reply a line."""

import json
import sys
from math import ceil
from typing import Any

TM, TN, THREADS = 4, 8, 16


def reply(layer: dict[str, Any], params: dict[str, int] | None) -> dict[str, Any]:
    """tilewatch gives params of its own to tune them, and to find which one caused a regression."""
    if layer["op"] == "matmul" and layer["dtype"] == "f32":
        return gemm(layer, params)
    if layer["op"] == "add_norm":
        return add_norm(layer, params)
    return {"unsupported": "there is no kernel for this op and type"}


def gemm(layer: dict[str, Any], params: dict[str, int] | None) -> dict[str, Any]:
    m, n, k = layer["m"], layer["n"], layer["k"]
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


def add_norm(layer: dict[str, Any], params: dict[str, int] | None) -> dict[str, Any]:
    """The layer's fields and the arrays' names are those of the function in ops.py."""
    params = params or {"threads": THREADS}
    threads, scalars = params["threads"], [{"i32": layer["width"]}, {"f32": layer["eps"]}]
    launch = {
        "file": "kernels/add_norm.cl",
        "kernel": "add_norm",
        "global": [threads, layer["rows"]],
        "local": [threads, 1],
        "args": ["x", "residual", "scale", "y", {"local": 4 * threads}, *scalars],
    }
    return {
        "program": {"params": params, "launches": [launch]},
        "rule": "add_norm",
        "why": f"{threads} threads share a row",
    }


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(reply(request["layer"], request.get("params"))))
