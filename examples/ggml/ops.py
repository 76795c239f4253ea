"""ggml's MUL_MAT: m rows of k quantised weights, times n tokens of k floats."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilewatch

# As a GGUF file stores them: each block has a scale and 32 weights.
BLOCK_Q4_0 = np.dtype([("d", np.float16), ("qs", np.uint8, 16)])
BLOCK_Q8_0 = np.dtype([("d", np.float16), ("qs", np.int8, 32)])


def mul_mat_q4_0(m: int, n: int, k: int) -> tilewatch.Problem:
    blocks = random_blocks(BLOCK_Q4_0, m, k)
    # The low nibbles hold a block's first 16 weights, and the high ones the rest.
    nibbles = np.concatenate([blocks["qs"] & 15, blocks["qs"] >> 4], axis=-1)
    return mul_mat(blocks, nibbles - 8.0, n)


def mul_mat_q8_0(m: int, n: int, k: int) -> tilewatch.Problem:
    blocks = random_blocks(BLOCK_Q8_0, m, k)
    return mul_mat(blocks, blocks["qs"], n)


def random_blocks(block: np.dtype[np.void], m: int, k: int) -> NDArray[np.void]:
    random = np.random.default_rng(0)
    blocks = np.empty((m, k // 32), block)
    blocks["d"] = random.uniform(0.001, 0.01, blocks.shape)
    blocks["qs"] = random.integers(256, size=blocks["qs"].shape, dtype=np.uint8)
    return blocks


def mul_mat(blocks: NDArray[np.void], levels: NDArray[Any], n: int) -> tilewatch.Problem:
    weights = (blocks["d"].astype(np.float64)[..., None] * levels).reshape(len(blocks), -1)
    x = np.random.default_rng(1).standard_normal((n, weights.shape[1]), np.float32)
    y = (x @ weights.T).astype(np.float32)
    return tilewatch.Problem(
        inputs={"x": x},
        weights={"blocks": blocks},
        outputs={"y": y},
        # Some of the kernels round each scaled weight to f16.
        atol=0.002 * float(y.std()),
        operations=2 * n * weights.size,
    )
