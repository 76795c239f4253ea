"""A function for each op in tilewatch_layers.csv. This file is the same for every commit.

Each function imports its kernel itself, so that a commit is judged only by the files that its call loads.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilewatch


def add_norm(rows: int, width: int, eps: float = 1e-6) -> tilewatch.Problem:
    """An op of your own. A row gives its parameters as columns, and it says what the call must return."""
    from starter_kernels.norm import fused_add_norm

    x, residual = np.random.randn(2, rows, width).astype(np.float32)  # tilewatch seeds the generator
    total = x + residual
    y = total / np.sqrt(np.mean(total**2, axis=1, keepdims=True) + eps)
    return tilewatch.Problem(
        inputs={"x": x, "residual": residual}, outputs={"y": y}, call=lambda: fused_add_norm(x, residual, eps)
    )


def matmul(layer: dict[str, Any], a: NDArray[Any], b: NDArray[Any]) -> Callable[[], NDArray[Any]]:
    """With `layer` first, it implements the built-in op of its name, whose arrays and check tilewatch has."""
    from starter_kernels.matmul import blocked_matmul

    if layer["dtype"] != "f32" or layer.get("transpose_a") or layer.get("transpose_b"):
        raise NotImplementedError("only f32, and no transposed operand")  # such a layer is left out
    return lambda: blocked_matmul(a, b)
