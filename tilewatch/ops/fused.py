"""A matmul and a convolution, each with a bias and an activation."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from tilewatch import Problem
from tilewatch.ops.convolution import convolve
from tilewatch.ops.values import Array, Dtype, at_least, f32, multiple_of, normal, stored

Activation = Literal["identity", "relu", "relu6", "gelu", "silu"]
ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "relu": lambda x: x.clip(0, None),
    "relu6": lambda x: x.clip(0, 6),
    "gelu": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))),
    "silu": lambda x: x / (1 + np.exp(-x)),
}
# Sums of this size reach the top of relu6, and still show the bends of gelu and silu.
SUM_SIZE = 3


def fused_matmul(
    m: int, n: int, k: int, bias: bool = True, activation: Activation = "relu", dtype: Dtype = "f32"
) -> Problem:
    """y = activation(x w^T + bias)"""
    at_least(1, m=m, n=n, k=k)
    rng = np.random.default_rng(0)
    x = normal(rng, (m, k), dtype)
    weights = {"w": normal(rng, (n, k), dtype, SUM_SIZE / k**0.5)}
    sums = f32(x) @ f32(weights["w"]).T
    if bias:
        weights["bias"] = normal(rng, (n,), dtype)
    return _finished(x, weights, sums, activation, dtype)


def fused_conv(
    height: int,
    width: int,
    channels: int,
    filters: int,
    filter_height: int,
    filter_width: int,
    stride: int = 1,
    dilation: int = 1,
    pad_top: int = 0,
    pad_bottom: int = 0,
    pad_left: int = 0,
    pad_right: int = 0,
    groups: int = 1,
    batch: int = 1,
    bias: bool = True,
    activation: Activation = "relu",
    dtype: Dtype = "f32",
) -> Problem:
    """y = activation(convolution(x, w) + bias), in NHWC."""
    at_least(1, batch=batch, height=height, width=width, channels=channels, filters=filters, groups=groups)
    at_least(1, filter_height=filter_height, filter_width=filter_width, stride=stride, dilation=dilation)
    at_least(0, pad_top=pad_top, pad_bottom=pad_bottom, pad_left=pad_left, pad_right=pad_right)
    multiple_of("groups", groups, channels=channels, filters=filters)
    rng = np.random.default_rng(0)
    x = normal(rng, (batch, height, width, channels), dtype)
    one_filter = (filter_height, filter_width, channels // groups)
    weights = {"w": normal(rng, (filters, *one_filter), dtype, SUM_SIZE / np.prod(one_filter) ** 0.5)}
    sums = convolve(f32(x), f32(weights["w"]), stride, dilation, (pad_top, pad_bottom, pad_left, pad_right))
    if bias:
        weights["bias"] = normal(rng, (filters,), dtype)
    return _finished(x, weights, sums, activation, dtype)


def _finished(
    x: Array, weights: dict[str, Array], sums: Array, activation: Activation, dtype: Dtype
) -> Problem:
    if "bias" in weights:
        sums += f32(weights["bias"])
    if sums.max() <= 0:  # In a tiny layer. After a relu, a kernel that writes nothing would pass.
        weights, sums = {name: -values for name, values in weights.items()}, -sums
    return Problem(
        inputs={"x": x},
        weights=weights,
        outputs={"y": stored(ACTIVATIONS[activation](sums), dtype)},
        operations=2 * sums.size * weights["w"][0].size,
    )
