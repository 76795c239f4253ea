from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The side of one tile. Smaller tiles take more steps, and read the operands more often.
BLOCK = 64


def blocked_matmul(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    out = np.zeros((*a.shape[:-1], b.shape[-1]), a.dtype)
    for m, n, k in product(_tiles(a.shape[-2]), _tiles(b.shape[-1]), _tiles(a.shape[-1])):
        out[..., m, n] += a[..., m, k] @ b[..., k, n]
    return out


def _tiles(size: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, size, BLOCK)]
