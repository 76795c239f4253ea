"""A product with an activation or a requantisation after it, as the shipped op that computes both."""

from math import prod

import onnx

from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.differences import ACTIVATION, BIAS, ONE_SCALE, SCALES, ZERO_POINTS
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.onnx.dense import Fields
from tilewatch.workloads.onnx.differences import REQUANTISING, beyond_the_product
from tilewatch.workloads.onnx.node import Node
from tilewatch.workloads.shipped import shipped_layer

_ACTIVATIONS = {b"": "identity", b"Relu": "relu", b"FastGelu": "gelu"}
_FUSED = ("FusedConv", "FusedGemm", "FusedMatMulActivation", "GemmFastGelu")
# By op, the positions of its bias and of its output's zero point.
_REQUANTISED = {"QGemm": (6, 8), "QLinearConv": (8, 7), "QLinearMatMul": (8, 7)}
_WEIGHT_SCALES, _WEIGHT_ZERO_POINTS = 4, 5


def with_epilogue(node: Node, product: DenseLayer, kind: str, sizes: Fields | None) -> Layer:
    """`kind` is `matmul` or `conv`. Without `sizes` for a shipped op, or if none fits, it stays dense."""
    if sizes and node.op in _FUSED and product.dtype != "i8" and (activation := _activation(node)):
        bias = _has_bias(node, 2, product)
        fields = sizes | {"bias": bias, "activation": activation, "dtype": product.dtype}
        layer = shipped_layer(f"fused_{kind}", {"": product}, **fields)
        return layer.differing(product.differs, *beyond_the_product(node, [ACTIVATION, *[BIAS] * bias]))
    if sizes and REQUANTISING in beyond_the_product(node) and product.dtype == "i8":
        return _requantised(node, product, kind, sizes)
    return product.differing(*beyond_the_product(node))


def _activation(node: Node) -> str | None:
    name = b"FastGelu" if node.op == "GemmFastGelu" else node.attributes.get("activation", b"")
    is_relu6 = name == b"Clip" and node.attributes.get("activation_params") == [0, 6]
    return "relu6" if is_relu6 else _ACTIVATIONS.get(name)


def _has_bias(node: Node, position: int, product: DenseLayer) -> bool:
    """Whether it has one value for each output channel. A `Gemm` may also add a whole matrix."""
    shape = node.tensor(position).shape or (0,)
    return prod(shape) == shape[-1] == _output_channels(product)


def _output_channels(product: DenseLayer) -> int:
    return product.n or product.filters or product.channels


def _requantised(node: Node, product: DenseLayer, kind: str, sizes: Fields) -> Layer:
    bias_position, output_position = _REQUANTISED[node.op]
    bias, zero_points = _has_bias(node, bias_position, product), node.value(_WEIGHT_ZERO_POINTS)
    fields = {
        "bias": bias,
        "symmetric": zero_points is not None and bool((zero_points.array == 128 * product.unsigned_b).all()),
        "unsigned_a": product.unsigned_a,
        "unsigned_b": product.unsigned_b,
        "reduce_range": product.reduce_range,
    }
    phrases = beyond_the_product(node, [REQUANTISING, SCALES, ZERO_POINTS, *[BIAS] * bias])
    if prod(node.tensor(_WEIGHT_SCALES).shape or ()) < _output_channels(product):
        phrases.append(ONE_SCALE)
    if (node.tensor(output_position).element_type == onnx.TensorProto.UINT8) != product.unsigned_a:
        phrases.append("its output is timed in its input's type")
    return shipped_layer(f"int8_{kind}", {"": product}, **sizes | fields).differing(*phrases)
