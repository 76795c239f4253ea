"""Arm Compute Library's direct convolution blocks for Mali Valhall (ARM-software/ComputeLibrary)."""

from collections.abc import Callable
from typing import NamedTuple

from heuristics.arithmetic import halvings
from heuristics.config import Choice, Config
from heuristics.iree.order import choose_2023
from heuristics.layer import Layer
from heuristics.target import Target

# Arm leaves this to its tuner. Four blocks of channels by 16 of pixels make four full subgroups.
_WORKGROUP = (4, 16, 1)
_TEXEL = 4


class _Shape(NamedTuple):
    pixels: int
    oc: int
    pointwise: bool


class _When(NamedTuple):
    words: str
    holds: Callable[[_Shape], bool]


class _Row(NamedTuple):
    """Arm's m0, n0 and k0. An `oc` of None is all channels; an `ic` of None is a step that divides them."""

    when: _When
    pixels: int
    oc: int | None
    ic: int | None


_POINTWISE_TO_4 = _When("1x1 filters to 4 channels", lambda shape: shape.pointwise and shape.oc == 4)
_POINTWISE_TO_FEW = _When(
    "1x1 filters to at most 4 channels", lambda shape: shape.pointwise and shape.oc <= 4
)
_FEW_CHANNELS = _When("at most 4 output channels", lambda shape: shape.oc <= 4)
_UNDER_16_CHANNELS = _When("fewer than 16 output channels", lambda shape: shape.oc < 16)
_OVER_16_CHANNELS = _When("more than 16 output channels", lambda shape: shape.oc > 16)
_ONE_PIXEL = _When("a single output pixel", lambda shape: shape.pixels == 1)
_FEW_PIXELS = _When("fewer than 64 output pixels", lambda shape: shape.pixels < 64)
_MANY_PIXELS = _When("over 24,000 blocks of 6 pixels", lambda shape: shape.pixels // 6 > 24000)
_OTHERWISE = _When("shapes with no row of their own", lambda shape: True)

_G78_F16 = (
    _Row(_POINTWISE_TO_4, pixels=1, oc=4, ic=None),
    _Row(_POINTWISE_TO_FEW, pixels=1, oc=1, ic=None),
    _Row(_FEW_CHANNELS, pixels=1, oc=None, ic=None),
    _Row(_FEW_PIXELS, pixels=1, oc=1, ic=None),
    _Row(_UNDER_16_CHANNELS, pixels=2, oc=8, ic=None),
    _Row(_MANY_PIXELS, pixels=6, oc=8, ic=4),
    _Row(_OTHERWISE, pixels=5, oc=8, ic=4),
)
_G78_F32 = (
    _Row(_POINTWISE_TO_4, pixels=1, oc=4, ic=16),
    _Row(_POINTWISE_TO_FEW, pixels=1, oc=1, ic=16),
    _Row(_FEW_CHANNELS, pixels=1, oc=2, ic=16),
    _Row(_FEW_PIXELS, pixels=1, oc=1, ic=16),
    _Row(_OTHERWISE, pixels=4, oc=4, ic=4),
)
_G57_F16 = (
    _Row(_POINTWISE_TO_FEW, pixels=2, oc=1, ic=16),
    _Row(_FEW_CHANNELS, pixels=1, oc=None, ic=16),
    _Row(_ONE_PIXEL, pixels=1, oc=1, ic=16),
    _Row(_FEW_PIXELS, pixels=4, oc=2, ic=8),
    _Row(_OVER_16_CHANNELS, pixels=4, oc=8, ic=8),
    _Row(_OTHERWISE, pixels=8, oc=4, ic=4),
)
_G57_F32 = (
    _Row(_POINTWISE_TO_FEW, pixels=1, oc=1, ic=16),
    _Row(_FEW_CHANNELS, pixels=1, oc=None, ic=16),
    _Row(_ONE_PIXEL, pixels=1, oc=1, ic=16),
    _Row(_FEW_PIXELS, pixels=4, oc=2, ic=8),
    _Row(_OTHERWISE, pixels=4, oc=4, ic=4),
)
_QUANTISED = (
    _Row(_OVER_16_CHANNELS, pixels=4, oc=4, ic=16),
    _Row(_OTHERWISE, pixels=1, oc=4, ic=16),
)
_TABLES = {
    "valhall-g78": {"f16": _G78_F16, "f32": _G78_F32, "i8": _QUANTISED},
    "valhall-g57": {"f16": _G57_F16, "f32": _G57_F32, "i8": _QUANTISED},
}


def choose(layer: Layer, target: Target) -> Choice:
    if layer.op != "conv2d":
        return choose_2023(layer, target, vendor="mali")
    pointwise = layer.filter_height == layer.filter_width == 1
    shape = _Shape(layer.out_height * layer.out_width, layer.filters, pointwise)
    row = next(row for row in _TABLES[target.name][layer.dtype] if row.when.holds(shape))
    block = {"pixels": row.pixels, "oc": row.oc or shape.oc, "ic": row.ic or _dividing_step(layer.channels)}
    extents = {"pixels": shape.pixels, "oc": shape.oc, "ic": layer.channels}
    tile = {loop: _clamp(size, extents[loop]) for loop, size in block.items()}

    why = f"{layer.dtype} block of {'x'.join(map(str, block.values()))} for {row.when.words}"
    if tile != block:
        why += ", cut down to the layer"
    image = _weights_fit_an_image(layer, target)
    config = Config(_WORKGROUP, tile, weight_layout="transposed", weights_as_image=image)
    return Choice(config, "arm.direct-conv", f"{why}; weights in {'an image' if image else 'a buffer'}")


def _dividing_step(channels: int) -> int:
    """Avoids the scalar leftover loop where it can."""
    return next((step for step in (16, 8) if channels % step == 0), 4)


def _clamp(size: int, extent: int) -> int:
    if extent == 3 <= size:
        return 3  # OpenCL has vectors of 3
    return next(smaller for smaller in halvings(size) if smaller <= extent)


def _weights_fit_an_image(layer: Layer, target: Target) -> bool:
    return (
        layer.dtype != "i8"
        and layer.channels % _TEXEL == 0
        and bool(target.image_from_buffer)
        and layer.channels // _TEXEL <= target.max_image_width
        and layer.filter_height * layer.filter_width * layer.filters <= target.max_image_height
    )
