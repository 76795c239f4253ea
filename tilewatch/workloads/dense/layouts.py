"""The orders that the axes of a dense layer's arrays may have. It does not import NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tilewatch.workloads.dense.layer import DenseLayer

if TYPE_CHECKING:
    from tilewatch.workloads.problem import Array

_IMAGE = ("nhwc", "nchw")


def transposed_if(transposed: bool, matrices: Array) -> Array:
    return matrices.swapaxes(1, 2) if transposed else matrices


def layouts_of(layer: DenseLayer) -> dict[str, tuple[str, ...]]:
    """By buffer, the layouts that there are, with the layer's own first."""
    if layer.op == "matmul":
        return {
            "input": ("km", "mk") if layer.transpose_a else ("mk", "km"),
            "weights": ("nk", "kn") if layer.transpose_b else ("kn", "nk"),
            "output": ("mn", "nm"),
        }
    weights = _IMAGE if layer.op == "add" else ("hwio", "ohwi", "oihw")
    return {"input": _IMAGE, "weights": weights, "output": _IMAGE}


def axes_of(layer: DenseLayer, buffer: str, layout: str) -> tuple[int, ...]:
    """How to transpose an array that has the layer's own layout. A matmul's batch stays outermost."""
    own = layouts_of(layer)[buffer][0]
    if layer.op == "matmul":
        own, layout = "b" + own, "b" + layout
    elif layer.op == "depthwise" and buffer == "weights":
        own = "hwo"  # each filter reads one channel
    return tuple(own.index(axis) for axis in layout if axis in own)
