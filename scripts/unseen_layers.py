"""Seeded layers that are in no suite, for scoring the `cpu` and `gpu` rules."""

import random
from typing import Any

from tilewatch.workloads.dense.layer import DenseLayer, Dtype, Op

_OPS: tuple[Op, ...] = ("matmul", "conv2d", "depthwise", "conv2d", "matmul", "conv2d", "depthwise", "add")
_DTYPES: tuple[Dtype, ...] = ("f32", "i8", "f32", "f16", "f32")
_SIDES = (5, 10, 13, 17, 20, 26, 35, 38, 48, 64, 75, 104, 150, 208, 320)
_CHANNELS = (3, 10, 16, 20, 36, 48, 58, 72, 88, 128, 176, 200, 288, 416, 640, 1024)
_ROWS = (1, 1, 2, 5, 16, 33, 50, 77, 197, 256, 384, 1000, 1500)
_FEATURES = (10, 40, 64, 80, 100, 197, 256, 312, 384, 512, 1000, 1024, 1536, 2304, 4096)


def unseen_layers(seed: int, count: int, fewest_operations: int, most_operations: int) -> list[DenseLayer]:
    """Every op and dtype in turn. Operations of layers that are bound by memory count several times."""
    draw = random.Random(seed)
    layers: list[DenseLayer] = []
    while len(layers) < count:
        op, dtype = _OPS[len(layers) % len(_OPS)], _DTYPES[len(layers) % len(_DTYPES)]
        layer = DenseLayer(name=f"seed{seed}.{len(layers)}", op=op, dtype=dtype, **_shape(draw, op))
        weight = {"add": 100, "depthwise": 8}.get(op, 8 if layer.m == 1 else 1)
        if fewest_operations <= layer.operations * weight <= most_operations:
            layers.append(layer)
    return layers


def _shape(draw: random.Random, op: Op) -> dict[str, Any]:
    if op == "matmul":
        m, n, k = (draw.choice(sizes) for sizes in (_ROWS, _FEATURES, _FEATURES))
        return {"batch": draw.choice((1, 1, 1, 6, 16)), "m": m, "n": n, "k": k}
    side = draw.choice(_SIDES)
    shape = {
        "batch": draw.choice((1, 1, 1, 1, 4)),
        "height": side,
        "width": side * draw.choice((2, 2, 3)) // 2,
    }
    shape["channels"] = draw.choice(_CHANNELS)
    if op == "add":
        return shape
    taps = draw.choice((1, 1, 1, 3, 3, 3, 5) if op == "conv2d" else (3, 3, 5, 7))
    shape |= {"filter_height": taps, "filter_width": taps, "stride": draw.choice((1, 1, 2))}
    shape |= {f"pad_{edge}": taps // 2 for edge in ("top", "bottom", "left", "right")}
    return shape | ({"filters": draw.choice(_CHANNELS)} if op == "conv2d" else {})
