"""The layers that one ONNX node computes."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import onnx

from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.fields import build_layer
from tilewatch.workloads.model_layers import NoLayer, matmul_fields
from tilewatch.workloads.onnx.shapes import (
    EIGHT_BIT,
    STANDARD_DOMAINS,
    Tensor,
    attributes_of,
    has_subgraph,
    known_shape,
    plain_form,
    unfuse,
)

_Shape = tuple[int, ...]
_Fields = dict[str, Any]
_FLOATS: dict[int, str] = {
    onnx.TensorProto.FLOAT: "f32",
    onnx.TensorProto.FLOAT16: "f16",
    onnx.TensorProto.BFLOAT16: "bf16",
}
_MULTIPLYING_OPS = re.compile("Conv|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN|MoE")


def may_multiply(node: onnx.NodeProto) -> bool:
    """Whether it may hold matmuls or convolutions. Of an op that nobody has published, that is unknown."""
    inner = (inner for attribute in node.attribute for inner in attribute.g.node)
    is_published = node.domain in STANDARD_DOMAINS or node.domain.startswith("com.microsoft")
    return not is_published or bool(_MULTIPLYING_OPS.search(node.op_type)) or any(map(may_multiply, inner))


def node_layers(node: onnx.NodeProto, tensors: Mapping[str, Tensor]) -> dict[str, DenseLayer]:
    """Each layer by its role in the node, or by "" if it is the only one. Raises as `_node_layer` does."""
    if not (fused := unfuse(node, tensors)):
        return {"": _node_layer(node, tensors)}
    if any(0 in (part["m"], part["n"], part["k"]) for part in fused.parts.values()):
        raise NoLayer("an operand is a scalar or empty", 0)
    inputs = defaultdict(Tensor, enumerate(tensors.get(name, Tensor()) for name in node.input))
    parts = {
        role: _marked(fields, inputs[fused.second_operands.get(role, 1)])
        for role, fields in fused.parts.items()
    }
    return _typed(node, parts, inputs[0], inputs[1])


def _node_layer(node: onnx.NodeProto, tensors: Mapping[str, Tensor]) -> DenseLayer:
    """A layer named after the node's op. Raises ValueError with the reason why the node is none."""
    plain = plain_form(node)
    if has_subgraph(node):
        raise ValueError("the nodes inside control flow are not read")
    if plain.domain not in STANDARD_DOMAINS or plain.op_type not in _READERS:
        raise ValueError("no kernel for this op")
    if len(plain.input) < 2:
        raise ValueError("it lacks an operand")
    left, right = (tensors.get(name, Tensor()) for name in plain.input[:2])
    if plain.op_type in ("Add", "Sum") and not (left.is_activation and right.is_activation):
        raise ValueError("adds a constant such as a bias, so it is not a residual add")
    if plain.op_type == "Sum" and len(plain.input) > 2:
        raise ValueError("adds more than two tensors")
    left_shape, right_shape = (known_shape(name, tensors) for name in plain.input[:2])
    if not left_shape or not right_shape or 0 in (*left_shape, *right_shape):
        raise NoLayer("an operand is a scalar or empty", 0)
    fields = _READERS[plain.op_type](left_shape, right_shape, attributes_of(plain))
    return _typed(node, {"": _marked(fields, right)}, left, right)[""]


def _marked(fields: _Fields, second_operand: Tensor) -> _Fields:
    return fields | {"activation_b": fields["op"] == "matmul" and second_operand.is_activation}


def _typed(
    node: onnx.NodeProto, parts: dict[str, _Fields], left: Tensor, right: Tensor
) -> dict[str, DenseLayer]:
    # With only the weights quantised, the arithmetic is still in floats.
    is_quantised = left.element_type in EIGHT_BIT or (left.is_dequantised and right.is_dequantised)
    dtype = (
        "i8" if is_quantised or node.op_type == "DynamicQuantizeMatMul" else _FLOATS.get(left.element_type)
    )
    common = {"name": node.op_type, "dtype": dtype or "f32"}
    layers = {role: build_layer(common | fields) for role, fields in parts.items()}
    if not dtype:
        elements = onnx.TensorProto.DataType.Name(left.element_type).lower()
        raise NoLayer(f"no kernel for {elements} elements", sum(x.count * x.macs for x in layers.values()))
    return layers


def _matmul(left: _Shape, right: _Shape, _: dict[str, Any]) -> _Fields:
    return matmul_fields(left, right)


def _gemm(left: _Shape, right: _Shape, attributes: dict[str, Any]) -> _Fields:
    flip_left, flip_right = bool(attributes.get("transA")), bool(attributes.get("transB"))
    return matmul_fields(
        left[:: -1 if flip_left else 1], right[:: -1 if flip_right else 1], flip_left, flip_right
    )


def _add(left: _Shape, right: _Shape, _: dict[str, Any]) -> _Fields:
    if left != right:
        raise ValueError("broadcasts, so it is not a residual add")
    if len(left) == 4:
        batch, channels, height, width = left
    elif len(left) in (2, 3):
        # A vector, or a sequence of them, is an image of one row.
        batch, height, width, channels = left[0], 1, prod(left[1:-1]), left[-1]
    else:
        raise ValueError(f"no kernel for an add of rank {len(left)}")
    return {"op": "add", "batch": batch, "height": height, "width": width, "channels": channels}


def _conv(image: _Shape, weights: _Shape, attributes: dict[str, Any]) -> _Fields:
    groups = attributes.get("group", 1)
    if len(image) < 3 or len(weights) != len(image) or groups * weights[1] != image[1]:
        raise ValueError(f"its operands {image} and {weights} do not fit each other")
    axes = _axes(image, weights, attributes)
    for axis in axes:
        if attributes.get("auto_pad", b"").startswith(b"SAME"):
            _split(axis, max(0, axis.window - 1 - (axis.inputs - 1) % axis.stride), attributes)
    spans = [axis.before + axis.inputs + axis.after for axis in axes]
    positions = prod((span - axis.window) // axis.stride + 1 for span, axis in zip(spans, axes, strict=True))
    fields = _window_fields(image, axes, spans, image[0] * positions * prod(weights))
    return fields | {"filters": weights[0], "groups": groups}


def _conv_transpose(image: _Shape, weights: _Shape, attributes: dict[str, Any]) -> _Fields:
    groups = attributes.get("group", 1)
    if len(image) < 3 or len(weights) != len(image) or weights[0] != image[1]:
        raise ValueError(f"its operands {image} and {weights} do not fit each other")
    axes = _axes(image, weights, attributes)
    extras = attributes.get("output_padding") or [0] * len(axes)
    outputs = attributes.get("output_shape", [])[-len(axes) :]
    if not outputs and attributes.get("auto_pad", b"").startswith(b"SAME"):
        outputs = [axis.inputs * axis.stride for axis in axes]
    for position, (axis, output) in enumerate(zip(axes, outputs, strict=False)):
        excess = (axis.inputs - 1) * axis.stride + axis.window + extras[position] - output
        _split(axis, max(excess, 0), attributes)
        extras[position] += max(-excess, 0)
    fields = _window_fields(image, axes, list(image[2:]), image[0] * prod(image[2:]) * prod(weights))
    fields["output_pad_height"], fields["output_pad_width"] = [0, *extras][-2:]
    return fields | {"filters": weights[1] * groups, "groups": groups, "transposed": True}


@dataclass
class _ImageAxis:
    inputs: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def window(self) -> int:
        return (self.taps - 1) * self.dilation + 1


def _axes(image: _Shape, weights: _Shape, attributes: dict[str, Any]) -> list[_ImageAxis]:
    rank = len(image) - 2
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = attributes.get("pads") or [0, 0] * rank
    columns = zip(image[2:], weights[2:], strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [_ImageAxis(*column) for column in columns]


def _split(axis: _ImageAxis, padding: int, attributes: dict[str, Any]) -> None:
    axis.before = padding // 2 if attributes.get("auto_pad") == b"SAME_UPPER" else padding - padding // 2
    axis.after = padding - axis.before


def _window_fields(image: _Shape, axes: list[_ImageAxis], spans: list[int], macs: int) -> _Fields:
    """`spans` are the extents that the strides walk along."""
    if len(axes) > 2:
        raise NoLayer(f"no kernel for a convolution over {len(axes)} axes", macs)
    # A convolution over one axis is one over an image of one row.
    down, across = [_ImageAxis(), *axes][-2:]
    fields = {"op": "conv2d", "batch": image[0], "channels": image[1]}
    fields |= {
        "height": down.inputs,
        "filter_height": down.taps,
        "pad_top": down.before,
        "pad_bottom": down.after,
    }
    fields |= {"width": across.inputs, "filter_width": across.taps}
    fields |= {"pad_left": across.before, "pad_right": across.after}
    fields |= _steps("stride", [axis.stride for axis in axes], spans)
    return fields | _steps("dilation", [axis.dilation for axis in axes], [axis.taps for axis in axes])


def _steps(name: str, steps: list[int], extents: list[int]) -> _Fields:
    """An axis with a single position takes no step, so it agrees with the other."""
    taken = [step for step, extent in zip(steps, extents, strict=True) if extent > 1] or [1]
    return {f"{name}_height": taken[0], f"{name}_width": taken[-1]}


_READERS: dict[str, Callable[[_Shape, _Shape, dict[str, Any]], _Fields]] = {
    "Add": _add,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Sum": _add,
}
