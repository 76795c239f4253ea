"""The layers of ONNX's convolutions."""

from dataclasses import dataclass
from math import prod
from typing import Any

from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.model_layers import NoLayer
from tilewatch.workloads.onnx.dense import Fields, Layers, dense_layer, operand_shapes
from tilewatch.workloads.onnx.epilogues import with_epilogue
from tilewatch.workloads.onnx.node import Node, Shape

_SIZES = (
    *("batch", "height", "width", "channels", "filter_height", "filter_width", "stride", "dilation"),
    *("pad_top", "pad_bottom", "pad_left", "pad_right"),
)


def convolution(node: Node) -> Layers:
    if node.attributes.get("channels_last"):
        raise ValueError("its layout is not read")
    read = _conv_transpose if node.op == "ConvTranspose" else _conv
    layer = dense_layer(node, read(*operand_shapes(node), node.attributes))
    return {"": with_epilogue(node, layer, "conv", _shipped_sizes(layer))}


def _shipped_sizes(layer: DenseLayer) -> Fields | None:
    """None if the shipped convolutions cannot express it."""
    if layer.transposed or layer.stride_height or layer.dilation_height:
        return None
    groups = layer.channels if layer.op == "depthwise" else layer.groups
    return {name: getattr(layer, name) for name in _SIZES} | {
        "filters": layer.filters or groups,
        "groups": groups,
    }


def _conv(image: Shape, weights: Shape, attributes: dict[str, Any]) -> Fields:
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


def _conv_transpose(image: Shape, weights: Shape, attributes: dict[str, Any]) -> Fields:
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


def _axes(image: Shape, weights: Shape, attributes: dict[str, Any]) -> list[_ImageAxis]:
    rank = len(image) - 2
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = attributes.get("pads") or [0, 0] * rank
    columns = zip(image[2:], weights[2:], strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [_ImageAxis(*column) for column in columns]


def _split(axis: _ImageAxis, padding: int, attributes: dict[str, Any]) -> None:
    axis.before = padding // 2 if attributes.get("auto_pad") == b"SAME_UPPER" else padding - padding // 2
    axis.after = padding - axis.before


def _window_fields(image: Shape, axes: list[_ImageAxis], spans: list[int], macs: int) -> Fields:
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


def _steps(name: str, steps: list[int], extents: list[int]) -> Fields:
    """An axis with a single position takes no step, so it agrees with the other."""
    taken = [step for step, extent in zip(steps, extents, strict=True) if extent > 1] or [1]
    return {f"{name}_height": taken[0], f"{name}_width": taken[-1]}
