"""The layer that one ONNX node computes."""

from collections.abc import Callable, Mapping
from itertools import zip_longest
from math import prod
from typing import Any

import onnx
from onnx import helper

from tilewatch.layer import Layer
from tilewatch.suites.fields import build_layer
from tilewatch.suites.onnx_shapes import EIGHT_BIT, STANDARD_DOMAINS, Tensor, has_subgraph, plain_form

_Shape = tuple[int, ...]
_Fields = dict[str, object]
_FLOATS: dict[int, str] = {onnx.TensorProto.FLOAT: "f32", onnx.TensorProto.FLOAT16: "f16"}


def node_layer(node: onnx.NodeProto, tensors: Mapping[str, Tensor]) -> Layer:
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
    if left.shape is None or right.shape is None:
        raise ValueError("its shape depends on the data, or on an op that ONNX cannot infer")
    if not left.shape or not right.shape or 0 in (*left.shape, *right.shape):
        raise ValueError("an operand is a scalar or empty")
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in plain.attribute}
    fields = _READERS[plain.op_type](left.shape, right.shape, attributes)
    return build_layer({"name": node.op_type, "dtype": _dtype(left, right), **fields})


def _dtype(left: Tensor, right: Tensor) -> str:
    # With only the weights quantised, the arithmetic is still in floats.
    if left.element_type in EIGHT_BIT or (left.is_dequantised and right.is_dequantised):
        return "i8"
    if left.element_type not in _FLOATS:
        raise ValueError(
            f"no kernel for {onnx.TensorProto.DataType.Name(left.element_type).lower()} elements"
        )
    return _FLOATS[left.element_type]


def _matmul(left: _Shape, right: _Shape, _: dict[str, Any]) -> _Fields:
    *left_batch, m, k = left if len(left) > 1 else (1, *left)
    *right_batch, right_k, n = right if len(right) > 1 else (*right, 1)
    if k != right_k:
        raise ValueError(f"its operands {left} and {right} do not fit each other")
    batch = prod(map(max, zip_longest(reversed(left_batch), reversed(right_batch), fillvalue=1)))
    if prod(right_batch) == 1:
        # Every row meets the same matrix, so a runtime launches one tall product.
        batch, m = 1, batch * m
    return {"op": "matmul", "batch": batch, "m": m, "n": n, "k": k}


def _gemm(left: _Shape, right: _Shape, attributes: dict[str, Any]) -> _Fields:
    return _matmul(
        left[::-1] if attributes.get("transA") else left,
        right[::-1] if attributes.get("transB") else right,
        attributes,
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
    axes = len(image) - 2
    if axes not in (1, 2) or len(weights) != len(image):
        raise ValueError(f"no kernel for a convolution over {axes} axes")
    batch, channels, *extents = image
    filters, group_channels, *taps = weights
    groups = attributes.get("group", 1)
    if groups * group_channels != channels:
        raise ValueError(f"its operands {image} and {weights} do not fit each other")
    if groups != 1 and not groups == channels == filters:
        raise ValueError("no kernel for a grouped convolution, unless it has one filter per channel")
    strides, dilations = (attributes.get(name) or [1] * axes for name in ("strides", "dilations"))
    before, after = _padding(extents, taps, strides, dilations, attributes)
    # A convolution over one axis is one over an image of one row.
    height, width = [1, *extents][-2:]
    filter_height, filter_width = [1, *taps][-2:]
    pad_top, pad_left = [0, *before][-2:]
    pad_bottom, pad_right = [0, *after][-2:]
    return {
        **({"op": "conv2d", "filters": filters} if groups == 1 else {"op": "depthwise"}),
        "batch": batch,
        "height": height,
        "width": width,
        "channels": channels,
        "filter_height": filter_height,
        "filter_width": filter_width,
        "pad_top": pad_top,
        "pad_bottom": pad_bottom,
        "pad_left": pad_left,
        "pad_right": pad_right,
        "stride": _same_on_both_axes(
            "stride", strides, list(map(sum, zip(before, extents, after, strict=True)))
        ),
        "dilation": _same_on_both_axes("dilation", dilations, taps),
    }


def _same_on_both_axes(name: str, steps: list[int], extents: list[int]) -> int:
    """An axis with a single position takes no step, so it agrees with any."""
    taken = {step for step, extent in zip(steps, extents, strict=True) if extent > 1}
    if len(taken) > 1:
        raise ValueError(f"no kernel for a {name} that differs between height and width")
    return max(taken, default=1)


def _padding(
    extents: list[int], taps: list[int], strides: list[int], dilations: list[int], attributes: dict[str, Any]
) -> tuple[list[int], list[int]]:
    mode = attributes.get("auto_pad")
    if mode not in (b"SAME_UPPER", b"SAME_LOWER"):
        pads = attributes.get("pads") or [0, 0] * len(extents)
        return pads[: len(extents)], pads[len(extents) :]
    totals = [
        max(0, (extent - 1) // stride * stride + (size - 1) * dilation + 1 - extent)
        for extent, size, stride, dilation in zip(extents, taps, strides, dilations, strict=True)
    ]
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (smaller, larger) if mode == b"SAME_UPPER" else (larger, smaller)


_READERS: dict[str, Callable[[_Shape, _Shape, dict[str, Any]], _Fields]] = {
    "Add": _add,
    "Conv": _conv,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Sum": _add,
}
