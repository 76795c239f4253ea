"""The orders of axes in which a team's kernels may take their operands and give their output."""

from typing import TYPE_CHECKING

from tilewatch.workloads.layer import Layer

if TYPE_CHECKING:
    from tilewatch.kernels.operands import Array

_IMAGE = ("nhwc", "nchw")


def layouts_of(layer: Layer) -> dict[str, tuple[str, ...]]:
    """By buffer, the layouts that there are, with the layer's own first."""
    if layer.op == "matmul":
        return {
            "input": ("km", "mk") if layer.transpose_a else ("mk", "km"),
            "weights": ("nk", "kn") if layer.transpose_b else ("kn", "nk"),
            "output": ("mn", "nm"),
        }
    weights = _IMAGE if layer.op == "add" else ("hwio", "ohwi", "oihw")
    return {"input": _IMAGE, "weights": weights, "output": _IMAGE}


def in_layout(layer: Layer, buffer: str, array: "Array", layout: str | None) -> "Array":
    """A view of an array that has the layer's own layout. A matmul's batch stays outermost."""
    own = layouts_of(layer)[buffer][0]
    if layer.op == "depthwise" and buffer == "weights":
        array = array[:, :, None, :]  # each filter reads one channel
    batch = range(array.ndim - len(own))
    return array.transpose([*batch, *(len(batch) + own.index(axis) for axis in layout or own)])
