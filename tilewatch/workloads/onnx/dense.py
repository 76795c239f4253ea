"""From the sizes of a node's products to dense layers, with the types of its operands."""

from collections.abc import Mapping
from math import prod
from typing import Any

import onnx

from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.differences import SCALES, ZERO_POINTS
from tilewatch.workloads.fields import build_layer
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import NoLayer
from tilewatch.workloads.onnx.differences import FLOAT_INPUT, FLOAT_WEIGHTS
from tilewatch.workloads.onnx.node import EIGHT_BIT, Node, Shape, Tensor

Fields = dict[str, Any]
# Each by its role in the node, or by "" if it stands for the whole.
Layers = Mapping[str, Layer]

_FLOATS: dict[int, str] = {
    onnx.TensorProto.FLOAT: "f32",
    onnx.TensorProto.FLOAT16: "f16",
    onnx.TensorProto.BFLOAT16: "bf16",
}
# These take floats, and quantise them to unsigned bytes.
_QUANTISING_OPS = ("DynamicQuantizeLSTM", "DynamicQuantizeMatMul")


def operand_shapes(node: Node) -> tuple[Shape, Shape]:
    left, right = node.shape(0), node.shape(node.second)
    refuse_empty(left, right)
    return left, right


def refuse_empty(*shapes: Shape) -> None:
    if not all(shape and prod(shape) for shape in shapes):
        raise NoLayer("an operand is a scalar or empty", 0)


def float_type(tensor: Tensor, macs: int) -> str:
    """`macs` are left out if there is no kernel for it."""
    if tensor.element_type not in _FLOATS:
        elements = onnx.TensorProto.DataType.Name(tensor.element_type).lower()
        raise NoLayer(f"no kernel for {elements} elements", macs)
    return _FLOATS[tensor.element_type]


def dense_layer(node: Node, fields: Fields) -> DenseLayer:
    """That of a node that has only one."""
    return typed(node, {"": untyped(fields)}, {"": node.second})[""]


def untyped(fields: Fields) -> DenseLayer:
    refuse_empty(tuple(fields.get(size, 1) for size in "mnk"))
    return build_layer(fields | {"dtype": "f32"})


def typed(node: Node, layers: Mapping[str, DenseLayer], seconds: Mapping[str, int]) -> dict[str, DenseLayer]:
    """All of a node's layers, by role. `seconds` are the inputs that their second operands come from."""
    macs = sum(layer.count * layer.macs for layer in layers.values())
    dtype = "i8" if _is_in_8_bits(node) else float_type(node.tensor(0), macs)
    return {role: _typed(layer, dtype, node, node.tensor(seconds[role])) for role, layer in layers.items()}


def _is_in_8_bits(node: Node) -> bool:
    """With only the weights quantised, the arithmetic is still in floats."""
    left, right = node.tensor(0), node.tensor(node.second)
    are_dequantised = all(each.quantised and each.stored_type in EIGHT_BIT for each in (left, right))
    return left.element_type in EIGHT_BIT or are_dequantised or node.op in _QUANTISING_OPS


def _typed(layer: DenseLayer, dtype: str, node: Node, second: Tensor) -> DenseLayer:
    first = node.tensor(0)
    layer = layer.changed(dtype=dtype, activation_b=layer.op == "matmul" and second.is_activation)
    if dtype != "i8":
        floats = [FLOAT_INPUT] * bool(first.quantised and second.quantised) + [
            FLOAT_WEIGHTS
        ] * second.is_widened
        return layer.differing(*floats)
    layer = layer.changed(
        unsigned_a=first.stored_type == onnx.TensorProto.UINT8 or node.op in _QUANTISING_OPS,
        unsigned_b=second.stored_type == onnx.TensorProto.UINT8,
    )
    layer = layer.changed(reduce_range=layer.may_reduce_range and second.has_reduced_range)
    dequantised = [each.quantised for each in (first, second) if each.quantised]
    zero_points = any(each.has_zero_points for each in dequantised)
    return layer.differing(*[ZERO_POINTS] * zero_points, *[SCALES] * bool(dequantised))
