"""Replies with the launches that ggml-opencl.cpp makes on an Adreno X2, from llama-cpp-python 0.3.23 on."""

import json
import sys
from math import ceil
from pathlib import Path
from typing import Any

Json = dict[str, Any]

WAVE = 64
OPTIONS = ["-cl-std=CL3.0", "-cl-mad-enable"]
FAST_MATH = [*OPTIONS, "-cl-unsafe-math-optimizations", "-cl-finite-math-only", "-cl-fast-relaxed-math"]
GEMV = [*OPTIONS, f"-DSIMDGROUP_WIDTH={WAVE}"]
NO_OFFSET = {"u64": 0}
# ggml builds a kernel of its own for these Q4_0 matrices.
SPECIALISED = [(4096, 4096), (4096, 11008), (11008, 4096), (32000, 4096)]


def launch(file: str, kernel: str, args: list[Any], grid: list[int], local: list[int] | None = None) -> Json:
    return {
        "source": f'#include "half.h"\n#include "kernels/{file}.cl"\n',
        "kernel": f"kernel_{kernel}",
        "options": GEMV if file.startswith("gemv") else FAST_MATH,
        "args": [{"i32": arg} if isinstance(arg, int) else arg for arg in args],
        "global": grid,
        "local": local,
    }


def gemm(quant: str, bits: int, m: int, n: int, k: int) -> Json:
    """Tiles of 64 by 64 in local memory. Loading a model splits the blocks into weights and scales."""
    name = f"mul_mm_{quant}_f32_l4_lm"
    sizes = [k, m, 1, n, 1, k, k, m, k * m, k * n, m * n, 1, 1]
    args = ["q", "d", "x", NO_OFFSET, "y", NO_OFFSET, *sizes]
    return {
        "scratch": {"q": m * k * bits // 8, "d": m * k // 16},
        "prepare": [launch("cvt", f"convert_block_{quant}", ["blocks", "q", "d"], [m * k // 32])],
        "launches": [launch(name, name, args, [ceil(m / 64) * 128, ceil(n / 64)], [128, 1])],
    }


def gemv(quant: str, bits: int, m: int, k: int, slices: int) -> Json:
    """One token, read through images. Loading a model also transposes the weights, four at a time."""
    name = f"gemv_noshuffle_{quant}_f32"
    convert = "convert_block_q4_0_noshuffle" if bits == 4 else "convert_block_q8_0"
    sizes = {"q": m * k * bits // 8, "d": m * k // 16}
    scratch = sizes | {f"{buffer}_rows": size for buffer, size in sizes.items()}
    prepare = [
        launch("cvt", convert, ["blocks", "q_rows", "d_rows"], [m * k // 32]),
        launch("transpose", f"transpose_{4 * bits}_buf", ["q_rows", "q", k // 4, m], [k // 4, m]),
        launch("transpose", "transpose_16_buf", ["d_rows", "d", k // 32, m], [k // 32, m]),
    ]
    q = {"image": "q", "width": sizes["q"] // 4, "channels": 1, "type": "u32"}
    x = {"image": "x", "width": k // 4}
    threads = ceil(m * bits / 8 / WAVE) * WAVE  # a thread has one row of Q8_0, or two of Q4_0
    if slices == 1:
        args = [q, "d", x, NO_OFFSET, "y", NO_OFFSET, k, m, 1, k, 1, m, 1, 1, 1]
        launches = [launch(name, name, args, [threads, 4], [WAVE, 4])]
    else:
        scratch["partial"] = slices * m * 4
        total = ["partial", "y", NO_OFFSET, m, slices]
        launches = [
            launch(name, f"{name}_splitk", [q, "d", x, "partial", k, m], [threads, 8 * slices], [WAVE, 8]),
            launch("gemv_noshuffle_q4_k_f32", "gemv_splitk_reduce_f32", total, [threads], [WAVE]),
        ]
    return {"params": {"k_slices": slices}, "scratch": scratch, "prepare": prepare, "launches": launches}


def choose(layer: Json, params: Json) -> Json:
    if not layer["op"].startswith("mul_mat_"):
        return {"unsupported": "the adapter covers Q4_0 and Q8_0 matmuls"}
    quant, m, n, k = layer["op"].removeprefix("mul_mat_"), layer["m"], layer["n"], layer["k"]
    bits = int(quant[1])
    if m < 512 and n >= 32:
        return {"program": gemm(quant, bits, m, n, k)}
    if min(m, k) < 512 or m % WAVE or n > 1 or (bits == 4 and (m, k) in SPECIALISED):
        return {"unsupported": "ggml gives this shape to a kernel that the adapter does not cover"}
    if k % 256:
        return {"unsupported": "PoCL gives wrong sums unless a workgroup's subgroups all loop equally often"}
    can_split = "_splitk(" in Path(f"kernels/gemv_noshuffle_{quant}_f32.cl").read_text("utf-8")
    slices = params.get("k_slices", 8 if can_split and m <= 1024 else 1)
    if slices > 1 and not can_split:
        return {"unsupported": "this release cannot split k"}
    return {"program": gemv(quant, bits, m, k, slices)}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(choose(request["layer"], request.get("params", {}))))
