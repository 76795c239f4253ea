"""Types, random values and checks of fields that the ops share."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Dtype = Literal["f32", "f16", "bf16"]


def normal(rng: np.random.Generator, shape: tuple[int, ...], dtype: Dtype, size: float | Array = 1) -> Array:
    """Values around zero, with `size` as their standard deviation."""
    values = rng.standard_normal(shape, np.float32)
    values *= size
    return stored(values, dtype)


def stored(values: Array, dtype: Dtype) -> Array:
    if dtype == "bf16":
        import ml_dtypes  # slow to import

        return values.astype(ml_dtypes.bfloat16, order="C")
    return values.astype({"f32": np.float32, "f16": np.float16}[dtype], order="C", copy=False)


def f32(values: Array) -> Array:
    """References compute in f32, from the rounded values that the kernel gets."""
    return values.astype(np.float32, copy=False)


def at_least(least: int, **fields: float) -> None:
    for name, value in fields.items():
        if not value >= least:
            raise ValueError(f"{name} is {value}; make it at least {least}")


def multiple_of(divisor_name: str, divisor: int, **fields: int) -> None:
    for name, value in fields.items():
        if value % divisor:
            raise ValueError(f"{name} is {value}; make it a multiple of {divisor_name}, which is {divisor}")
