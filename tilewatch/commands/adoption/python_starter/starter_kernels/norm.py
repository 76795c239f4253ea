from typing import Any

import numpy as np
from numpy.typing import NDArray

# The rows of one step. Their sums stay in the cache until they are scaled.
BLOCK_ROWS = 64


def fused_add_norm(x: NDArray[Any], residual: NDArray[Any], eps: float) -> NDArray[Any]:
    out = np.empty_like(x)
    for start in range(0, len(x), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        total = x[rows] + residual[rows]
        out[rows] = total / np.sqrt(np.mean(total * total, axis=1, keepdims=True) + eps)
    return out
