"""Whether a kernel's outputs are near enough to those that a problem expects."""

import importlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from math import inf, isfinite, sqrt
from typing import Any, NamedTuple

import numpy as np

from tilewatch.workloads.arrays import ArraySpec
from tilewatch.workloads.problem import Array, Bound, Operands, Outputs, Problem

# Outputs are compared in blocks that stay in the cache.
_BLOCK = 1 << 15
# Room for a long sum in f32, and for a few roundings in a 16-bit type. Any other float gets its last place.
DEFAULT_SHARES = {"float64": 1e-9, "float32": 1e-4, "float16": 2**-7, "bfloat16": 2**-5}
_POISON_BYTE = 0x85


class Tolerance(NamedTuple):
    """An element may be off by `rtol` of itself. `atol` bounds the rest, and `overall` the rest's RMS."""

    rtol: float
    atol: float
    overall: float = inf


def is_of_ml_dtypes(name: str) -> bool:
    return name.isidentifier() and not hasattr(np, name)


def numpy_type(name: str) -> np.dtype[Any]:
    """ml_dtypes takes longer to import than all else that a worker needs, so it waits until it is wanted."""
    return np.dtype(getattr(importlib.import_module("ml_dtypes"), name) if is_of_ml_dtypes(name) else name)


def is_float(dtype: np.dtype[Any]) -> bool:
    """NumPy does not count the types of ml_dtypes as floating."""
    return "float" in dtype.name


def as_bits(array: Array) -> Array:
    """A .npy file cannot name the types of ml_dtypes, so it holds them as unsigned integers."""
    return array.view(f"u{array.itemsize}") if array.dtype.type.__module__ == "ml_dtypes" else array


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def poisoned(output: ArraySpec) -> Array:
    """An output in which whatever a kernel leaves unwritten is wrong."""
    dtype = numpy_type(output.type)
    if is_float(dtype):
        return np.full(output.shape, np.nan, dtype)
    return np.full(output.bytes, _POISON_BYTE, np.uint8).view(dtype).reshape(output.shape)


class Reference:
    """A problem, as it is checked. An output must be within each of the `bounds` that name it."""

    def __init__(self, problem: Problem, bounds: Sequence[Bound] = ()) -> None:
        self.problem, self._bounds = problem, bounds
        self.operands: Operands = {**problem.inputs, **problem.weights}

    def exact(self) -> "Reference | None":
        """On values whose sums do not round, which show one dropped product. None if it has none to add."""
        return None

    def with_other_inputs(self) -> "Reference | None":
        """The same weights, and other values in each input. None if its outputs cannot be derived."""
        return None

    def mismatch(self, outputs: Outputs, *, half_sums: bool) -> str | None:
        """What is wrong with the `outputs`, or None. `half_sums` allows a built-in op to add up in f16."""
        faults = (
            self._fault(name, outputs[name].reshape(-1), tolerance)
            for name in self.problem.outputs
            for tolerance in self._tolerances(name, half_sums=half_sums)
        )
        return next(filter(None, faults), None)

    def tolerance(self, output: str, *, half_sums: bool = False) -> Tolerance:
        """With the defaults filled in. Of several, that with the least `rtol`."""
        return min(self._tolerances(output, half_sums=half_sums))

    def _tolerances(self, name: str, *, half_sums: bool) -> Sequence[Tolerance]:
        share = default_share(self.problem.outputs[name].dtype)
        return [
            tolerance_of(bound, share, self._sizes[name]) for bound in self._bounds if bound.output == name
        ]

    @cached_property
    def _sizes(self) -> dict[str, float]:
        return {name: root_mean_square(expected) for name, expected in self.problem.outputs.items()}

    def _place(self, index: Sequence[int]) -> str:
        return ", ".join(map(str, index))

    def _fault(self, name: str, output: Array, allowed: Tolerance) -> str | None:
        shape, expected = self.problem.outputs[name].shape, self.problem.outputs[name].reshape(-1)
        wrong, first, squares = 0, expected.size, 0.0
        for block in _blocks(expected.size):
            errors = _errors(output[block], expected[block], allowed.rtol)
            if errors.max() <= allowed.atol:
                squares += float(np.einsum("i,i", errors, errors))
            else:
                is_wrong = ~(errors <= allowed.atol)
                wrong += int(np.count_nonzero(is_wrong))
                first = min(first, block.start + int(is_wrong.argmax()))
        if wrong:
            place = self._place([int(index) for index in np.unravel_index(first, shape)])
            within = f"rtol {allowed.rtol:.3g}, atol {allowed.atol:.3g}"
            return (
                f"{wrong} of {expected.size} outputs are wrong; the first, {name}[{place}], is "
                f"{output[first]!s}, not {expected[first]!s} ({output.dtype}, {within})"
            )
        # Where a long sum in f16 has only a few outputs, its tolerance may reach as far as zero.
        if not any(output[block].any() for block in _blocks(output.size)) and expected.any():
            return f"the outputs are wrong: {name} is all zeros"
        if (overall := sqrt(squares / expected.size)) > allowed.overall:
            return (
                f"the outputs are wrong by {overall:.2g} on average, at a typical size of "
                f"{self._sizes[name]:.2g}; rounding in {output.dtype} explains at most {allowed.overall:.2g}"
            )
        return None


def tolerance_of(bound: Bound, share: float, size: float) -> Tolerance:
    """`share` is the default for the output's type, and `size` the root mean square of what is expected."""
    rtol = share if bound.rtol is None else bound.rtol
    # A sum that cancels to nearly nothing keeps the error of a typical one.
    return Tolerance(rtol, min(rtol, share) * size if bound.atol is None else bound.atol)


def default_share(dtype: np.dtype[Any]) -> float:
    last_place = float(np.nextafter(dtype.type(1), dtype.type(2))) - 1 if is_float(dtype) else 0.0
    return DEFAULT_SHARES.get(dtype.name, last_place)


def _errors(output: Array, expected: Array, rtol: float) -> Array:
    """What is left of each error beyond `rtol`."""
    floats = is_float(expected.dtype)
    if expected.dtype == bool:  # poison would pass for true
        output, expected = output.view(np.uint8), expected.view(np.uint8)
    if not floats and np.array_equal(output, expected):
        return np.zeros(1)
    wide = np.float32 if floats and expected.itemsize <= 4 else np.float64
    with np.errstate(invalid="ignore", over="ignore"):
        got: Array = output.astype(wide, copy=False)
        right: Array = expected.astype(wide, copy=False)
        errors: Array = np.abs(got - right)
        if not floats:
            errors = np.maximum(errors, output != expected)  # f64 rounds large integers
        errors -= np.abs(right) * wide(rtol)
        if np.isnan(errors.max()):
            errors[got == right] = 0  # an infinity that is expected
    return errors.clip(0, None, out=errors)


def root_mean_square(values: Array) -> float:
    """An infinity counts as zero."""
    flat, squares = values.reshape(-1), 0.0
    for block in _blocks(flat.size):
        part = flat[block].astype(np.float64)
        total = float(np.einsum("i,i", part, part))
        squares += total if isfinite(total) else float(np.square(part[np.isfinite(part)]).sum())
    return sqrt(squares / flat.size)


def _blocks(count: int) -> Iterator[slice]:
    return (slice(first, first + _BLOCK) for first in range(0, count, _BLOCK))
