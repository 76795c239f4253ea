"""The shapes of a layer's operands, and the orders that their axes may have. It does not import NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from tilewatch.workloads.layer import Dtype, Layer

if TYPE_CHECKING:
    from tilewatch.workloads.operands import Array, Operands

ELEMENT_BYTES: dict[Dtype, int] = {"f32": 4, "tf32": 4, "f16": 2, "bf16": 2, "i8": 1}
OUTPUT_BYTES: dict[Dtype, int] = {"f32": 4, "tf32": 4, "f16": 2, "bf16": 2, "i8": 4}
_IMAGE = ("nhwc", "nchw")


def input_channels(layer: Layer) -> int:
    """Those that one output reads."""
    return layer.k or layer.channels // layer.groups


def input_shape(layer: Layer) -> tuple[int, ...]:
    if layer.op == "matmul":
        return (layer.batch, layer.k, layer.m) if layer.transpose_a else (layer.batch, layer.m, layer.k)
    return (layer.batch, layer.height, layer.width, layer.channels)


def weights_shape(layer: Layer) -> tuple[int, ...]:
    """As the layer stores them. The second operand of an `add` counts as its weights."""
    window = (layer.filter_height, layer.filter_width, input_channels(layer))
    return {
        "matmul": (layer.batch, layer.n, layer.k) if layer.transpose_b else (layer.batch, layer.k, layer.n),
        "conv2d": (*window, layer.filters),
        "depthwise": window,
        "add": input_shape(layer),
    }[layer.op]


def transposed_if(transposed: bool, matrices: Array) -> Array:
    return matrices.swapaxes(1, 2) if transposed else matrices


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


def in_layout(layer: Layer, buffer: str, array: Array, layout: str | None) -> Array:
    """A view of an array that has the layer's own layout. A matmul's batch stays outermost."""
    own = layouts_of(layer)[buffer][0]
    if layer.op == "depthwise" and buffer == "weights":
        array = array[:, :, None, :]  # each filter reads one channel
    batch = range(array.ndim - len(own))
    return array.transpose([*batch, *(len(batch) + own.index(axis) for axis in layout or own)])


@dataclass(frozen=True)
class InLayout:
    """The `Arrangement` of an operand with its axes in some order: by default, the layer's own."""

    operand: Literal["input", "weights"]
    layout: str | None = None

    def contents(self, layer: Layer, operands: Operands) -> Array:
        return in_layout(layer, self.operand, getattr(operands, self.operand), self.layout)
