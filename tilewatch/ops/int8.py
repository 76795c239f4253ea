"""A matmul and a convolution in int8, where a stored q stands for (q - zero) * scale."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tilewatch import Problem
from tilewatch.ops.convolution import convolve
from tilewatch.ops.values import Array, at_least, multiple_of

X_ZERO, Y_ZERO = -23, 11
# Stored values lie this far either side of their zero point, which leaves that point room in int8.
REACH = 100
# The typical output, in steps. About one in a hundred saturates.
OUTPUT_SIZE = 48


def int8_matmul(
    m: int,
    n: int,
    k: int,
    symmetric: bool = False,
    bias: bool = True,
    unsigned_a: bool = False,
    unsigned_b: bool = False,
    reduce_range: bool = False,
) -> Problem:
    """y = requantised((x - x_zero) (w - w_zero)^T + bias). With `symmetric`, w_zero is 0.

    With `unsigned_a`, x and y are uint8, and with `unsigned_b`, w is. Their zero points are then 128 higher.
    With `reduce_range`, w has 7 bits.
    """
    at_least(1, m=m, n=n, k=k)
    problem = _requantised((m, k), (n, k), symmetric, bias, reduce_range, lambda x, w: x @ w.T)
    return _with_unsigned(problem, unsigned_a, unsigned_b)


def int8_conv(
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
    symmetric: bool = False,
    bias: bool = True,
    unsigned_a: bool = False,
    unsigned_b: bool = False,
    reduce_range: bool = False,
) -> Problem:
    """As `int8_matmul`, with a convolution in NHWC. The padding has the value x_zero."""
    at_least(1, batch=batch, height=height, width=width, channels=channels, filters=filters, groups=groups)
    at_least(1, filter_height=filter_height, filter_width=filter_width, stride=stride, dilation=dilation)
    at_least(0, pad_top=pad_top, pad_bottom=pad_bottom, pad_left=pad_left, pad_right=pad_right)
    multiple_of("groups", groups, channels=channels, filters=filters)
    problem = _requantised(
        (batch, height, width, channels),
        (filters, filter_height, filter_width, channels // groups),
        symmetric,
        bias,
        reduce_range,
        lambda x, w: convolve(x, w, stride, dilation, (pad_top, pad_bottom, pad_left, pad_right)),
    )
    return _with_unsigned(problem, unsigned_a, unsigned_b)


def _with_unsigned(problem: Problem, unsigned_a: bool, unsigned_b: bool) -> Problem:
    """The same real numbers, since each zero point moves with its values."""
    names = ("x", "x_zero", "y", "y_zero") * unsigned_a + ("w", "w_zero") * unsigned_b
    inputs, weights, outputs = (
        {name: each.view(np.uint8) ^ 128 if name in names else each for name, each in arrays.items()}
        for arrays in (problem.inputs, problem.weights, problem.outputs)
    )
    return replace(problem, inputs=inputs, weights=weights, outputs=outputs)


def _requantised(
    x_shape: tuple[int, ...],
    w_shape: tuple[int, ...],
    symmetric: bool,
    has_bias: bool,
    reduce_range: bool,
    product: Callable[[Array, Array], Array],
) -> Problem:
    rng = np.random.default_rng(0)
    x = rng.integers(-REACH, REACH, x_shape, np.int8, endpoint=True)
    w = rng.integers(-REACH, REACH, w_shape, np.int8, endpoint=True)
    channels, length = len(w), w[0].size
    w_zero = np.zeros(channels, np.int8) if symmetric else rng.integers(-27, 28, channels, np.int8)
    if reduce_range:
        w, w_zero = w // 2, w_zero // 2
    sum_size = REACH**2 / 3 * length**0.5
    bias = rng.normal(0, sum_size / 2, channels).astype(np.int32) * has_bias
    x_scale = np.array([0.02], np.float32)
    w_scale = rng.uniform(0.005, 0.015, channels).astype(np.float32)

    # f64 holds these sums exactly, and multiplies far faster than NumPy's integers.
    real = (product(x.astype(np.float64), w.astype(np.float64)) + bias) * x_scale * w_scale
    y_scale = np.array([np.sqrt(np.mean(real**2)) / OUTPUT_SIZE], np.float32)
    y = (np.rint(real / y_scale) + Y_ZERO).clip(-128, 127).astype(np.int8)
    return Problem(
        inputs={"x": x + X_ZERO},
        weights={
            "w": (w.T + w_zero).T,
            **({"bias": bias} if has_bias else {}),
            "x_scale": x_scale,
            "x_zero": np.array([X_ZERO], np.int8),
            "w_scale": w_scale,
            "w_zero": w_zero,
            "y_scale": y_scale,
            "y_zero": np.array([Y_ZERO], np.int8),
        },
        outputs={"y": y},
        # Runtimes round ties in different ways, and some round twice.
        rtol=0,
        atol=1,
        operations=2 * y.size * length,
    )
