"""Ops that reduce each row, and rescale it by the result. Their throughput is in bytes a second."""

import numpy as np

from tilewatch import Problem
from tilewatch.ops.values import Dtype, at_least, f32, normal, stored


def rms_norm(rows: int, width: int, eps: float = 1e-6, dtype: Dtype = "f32") -> Problem:
    """y = x / sqrt(mean(x^2) + eps) * scale"""
    at_least(1, rows=rows, width=width)
    at_least(0, eps=eps)
    rng = np.random.default_rng(0)
    values = normal(rng, (rows, width), "f32") + 0.5
    # An outlier, which shows a sum that misses the end of its row.
    values[:, -1] = width**0.5 / 2
    # The first row is small enough for eps to matter.
    values *= np.geomspace(max(eps**0.5, 1e-4), 2, rows)[:, None]
    x, scale = stored(values, dtype), stored(rng.uniform(0.5, 1.5, width), dtype)
    y = f32(x) / np.sqrt(np.mean(f32(x) ** 2, axis=1, keepdims=True) + eps) * f32(scale)
    return Problem(inputs={"x": x}, weights={"scale": scale}, outputs={"y": stored(y, dtype)})


def softmax(rows: int, width: int, dtype: Dtype = "f32") -> Problem:
    """y = exp(x) / sum(exp(x))"""
    at_least(1, rows=rows, width=width)
    values = normal(np.random.default_rng(0), (rows, width), "f32", 2)
    # About half of the sum, which shows one that misses the end of its row.
    values[:, -1] = np.log(width) + 2
    # Unless the row's maximum is taken off, exp underflows in even rows and overflows in odd ones.
    values[0::2] -= 120
    values[1::2] += 100
    x = stored(values, dtype)
    shares = np.exp(f32(x) - f32(x).max(axis=1, keepdims=True))
    y = stored(shares / shares.sum(axis=1, keepdims=True), dtype)
    # Nothing cancels, so the relative tolerance holds down to the type's smallest step.
    step = float(np.nextafter(y.dtype.type(0), y.dtype.type(1)))
    return Problem(inputs={"x": x}, outputs={"y": y}, atol=2 * step)
