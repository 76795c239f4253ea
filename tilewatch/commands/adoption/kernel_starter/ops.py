"""Your own ops. A row of layers.csv names a function here, and gives its parameters as columns."""

import numpy as np

import tilewatch


def add_norm(rows: int, width: int, eps: float = 1e-6) -> tilewatch.Problem:
    """A residual addition fused with an RMS norm."""
    random = np.random.default_rng(0)  # seeded, so that every commit meets the same values
    x, residual = random.standard_normal((2, rows, width), np.float32)
    scale = random.standard_normal(width, np.float32)
    total = x + residual
    y = total / np.sqrt(np.mean(total**2, axis=1, keepdims=True) + eps) * scale
    # choose.py passes these arrays to the kernel by name. The kernel must write the expected y.
    return tilewatch.Problem(
        inputs={"x": x, "residual": residual}, weights={"scale": scale}, outputs={"y": y}
    )
