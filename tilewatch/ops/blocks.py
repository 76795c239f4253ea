"""Weights of 4 or 8 bits with a scale for each block of a row, packed as in ONNX Runtime's MatMulNBits."""

from typing import Literal

import numpy as np

from tilewatch import Problem
from tilewatch.ops.values import Array, Dtype, at_least, f32, multiple_of, normal, stored

Bits = Literal[4, 8]
# The reference holds this many rows of weights as floats at a time.
ROWS_AT_ONCE = 512


def block_matmul(
    m: int, n: int, k: int, bits: Bits = 4, block: int = 32, zero_points: bool = False, dtype: Dtype = "f32"
) -> Problem:
    """y = x ((w - zero) * scale)^T. Without `zero_points`, zero is the middle of the range: 8 or 128."""
    at_least(1, m=m, n=n, k=k, block=block)
    multiple_of("block", block, k=k)
    rng = np.random.default_rng(0)
    x = normal(rng, (m, k), dtype)
    w, scales = random_blocks(rng, (n, k), bits, block, dtype)
    weights = {"w": w, "scales": scales}
    if zero_points:
        weights["zeros"] = rng.integers(2**bits // 4, 2**bits * 3 // 4, scales.shape, np.uint8)

    y, wide_x = np.empty((m, n), x.dtype), f32(x)
    for first in range(0, n, ROWS_AT_ONCE):
        rows = slice(first, first + ROWS_AT_ONCE)
        y[:, rows] = wide_x @ dequantised(bits, *(array[rows] for array in weights.values())).T
    return Problem(inputs={"x": x}, weights=weights, outputs={"y": y}, operations=2 * m * n * k)


def random_blocks(
    rng: np.random.Generator, shape: tuple[int, ...], bits: Bits, block: int, dtype: Dtype
) -> tuple[Array, Array]:
    """Packed weights and their scales, such that a product is about as large as its input."""
    if block * bits % 8:
        raise ValueError(f"block is {block}; make it even, so that its 4-bit weights fill whole bytes")
    *rows, length = shape
    packed = rng.integers(0, 256, (*rows, length * bits // 8), np.uint8)
    scales = rng.random((*rows, length // block), np.float32)
    scales += 0.5
    scales *= (12 / length) ** 0.5 / 2**bits
    return packed, stored(scales, dtype)


def dequantised(bits: Bits, packed: Array, scales: Array, zeros: Array | None = None) -> Array:
    """Of two 4-bit weights in a byte, the first has the low half."""
    levels = np.stack([packed & 15, packed >> 4], axis=-1) if bits == 4 else packed
    blocks = f32(levels).reshape(*scales.shape, -1)
    blocks -= 2 ** (bits - 1) if zeros is None else zeros[..., None]
    blocks *= f32(scales)[..., None]
    return blocks.reshape(len(packed), -1)
