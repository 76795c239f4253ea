"""Reads one JSON request a line on standard input, and prints one JSON reply a line."""

import json
import sys
from typing import Any

ROWS_PER_THREAD = 4
COLUMNS_PER_THREAD = 8
THREADS_PER_ROW = 16
# Layers with these are sent only to heuristics that name them. The rule below suits them all.
FEATURES = ["groups", "stride_by_axis", "dilation_by_axis", "transposed", "transpose_a", "transpose_b"]
FEATURES += ["bf16", "tf32", "unsigned_a", "unsigned_b"]


def fitted(size: int, extent: int) -> int:
    """Halves a power of two until it is no larger than the loop."""
    while size > max(extent, 1):
        size //= 2
    return size


def choose(layer: dict[str, Any], target: dict[str, Any]) -> dict[str, Any]:
    if layer["op"] == "matmul":
        row_loop, rows, column_loop, columns = "m", layer["m"], "n", layer["n"]
    elif layer["op"] in ("conv2d", "depthwise", "add"):
        row_loop, rows, column_loop, columns = (
            "ow",
            layer["width"],
            "oc",
            layer.get("filters") or layer["channels"],
        )
    else:
        return {"unsupported": f"no rule for {layer['op']}"}
    row_tile, column_tile = fitted(ROWS_PER_THREAD, rows), fitted(COLUMNS_PER_THREAD, columns)
    most_threads = target.get("max_workgroup_threads", THREADS_PER_ROW)
    return {
        "config": {
            "workgroup": [fitted(THREADS_PER_ROW, min(columns // column_tile, most_threads)), 1, 1],
            "thread_tile": {row_loop: row_tile, column_loop: column_tile},
        },
        "rule": "block",
        "why": f"each thread keeps {row_tile} x {column_tile} outputs in registers",
    }


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if request.get("ask") == "features":
            print(json.dumps({"features": FEATURES}))
        else:
            print(json.dumps(choose(request["layer"], request["target"])))
