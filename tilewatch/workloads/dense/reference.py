"""The problem of a built-in op: its right output, computed with NumPy, and its tolerance."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from math import hypot
from pathlib import Path
from typing import Self

import numpy as np

from tilewatch.model.files import digest
from tilewatch.workloads.dense.layer import DenseLayer, Dtype
from tilewatch.workloads.dense.layouts import transposed_if
from tilewatch.workloads.dense.operands import exact_operands, negated, pair, random_operands
from tilewatch.workloads.dense.tolerance import LAST_PLACE, tolerance
from tilewatch.workloads.problem import Array, Operands, Outputs, Problem
from tilewatch.workloads.reference import Reference, Tolerance, root_mean_square

# Work goes in blocks of about this many elements, which bounds the memory of temporaries.
_BLOCK = 1 << 22
# f32 holds any sum of this many int8 products exactly, so BLAS can do the work. Each uint8 operand halves it.
_EXACT_PRODUCTS = 1024
# Up to this length, a sum in f32 rounds too little to hide a product.
_SHORT_SUM = 32
# Up to this length, exact values add up in any order to under 2048, up to which f16 holds every integer.
_LONGEST_EXACT_HALF_SUM = 1 << 18
_SECONDS_WORTH_SAVING = 1.0
_FREE_PER_SAVED_BYTE = 10
_TF32_ADVICE = (
    ". That is the error of operands rounded to TF32. If the kernel may do so, set the layer's dtype to "
    'tf32; if not, ask for full precision, as with input_precision="ieee" in Triton'
)
_SIGNED_ADVICE = (
    ". That is the result of reading both operands as signed. Read unsigned_a and unsigned_b, or call the "
    "layer unsupported"
)
_SATURATION_ADVICE = (
    ". If the kernel saturates pairs of products, as vpmaddubsw does, it is right only for weights of 7 "
    "bits. If yours have no more, set the layer's reduce_range"
)


class DenseReference(Reference):
    """A float output is expected in f32, before any rounding to the layer's type."""

    _folder: Path | None = None  # where the command's processes leave each other what was slow to compute

    def __init__(self, layer: DenseLayer, operands: Operands, expected: Array | None = None) -> None:
        self._layer = layer
        self.expected = _compute(layer, operands) if expected is None else expected
        inputs, weights = ({each.name: operands[each.name] for each in role} for role in layer.arrays[:2])
        super().__init__(Problem(inputs=inputs, weights=weights, outputs={"output": self.expected}))

    @classmethod
    def real(cls, layer: DenseLayer, folder: Path | None = None) -> Self:
        """On the values that are timed, which show lost precision."""
        return cls._shared(layer, random_operands(layer), folder, "real")

    @classmethod
    def _shared(cls, layer: DenseLayer, operands: Operands, folder: Path | None, values: str) -> Self:
        file = folder and folder / f"{digest(layer.key, layer.variant)}-{values}.npy"
        reference = cls(layer, operands, _computed_once(layer, operands, file) if file else None)
        reference._folder = folder
        return reference

    def exact(self) -> "DenseReference | None":
        layer, length = self._layer, self._layer.reduction_length
        if layer.dtype == "i8" or layer.op == "add" or (layer.dtype == "f32" and length <= _SHORT_SUM):
            return None
        if layer.dtype == "f16" and length > _LONGEST_EXACT_HALF_SUM:
            return None
        return _ExactReference._shared(layer, exact_operands(layer), self._folder, "exact")

    def with_other_inputs(self) -> "DenseReference":
        layer, first, second = self._layer, self.operands["input"], self.operands["weights"]
        if layer.dtype != "i8":
            if layer.has_weights or layer.op == "add":
                second = second if layer.has_weights else negated(second)
                return DenseReference(layer, pair(negated(first), second), -self.expected)
            return DenseReference(layer, pair(negated(first), second + second), self.expected * -2)
        operands = pair(~first, second if layer.has_weights else second ^ 0x55)
        if layer.op == "matmul" and layer.has_weights:  # ~x is -1 - x, or 255 - x
            sums = transposed_if(layer.transpose_b, second).sum(axis=1, keepdims=True, dtype=np.int32)
            return DenseReference(layer, operands, (255 if layer.unsigned_a else -1) * sums - self.expected)
        return self._shared(layer, operands, self._folder, "other")

    def mismatch(self, outputs: Outputs, *, half_sums: bool) -> str | None:
        fault = super().mismatch(outputs, half_sums=half_sums)
        return fault and fault + self._advice(outputs["output"].ravel())

    def _advice(self, output: Array) -> str:
        layer = self._layer
        if not layer.has_unsigned:
            return _TF32_ADVICE if self._is_tf32(output) else ""
        signed = {name: operand.view(np.int8) for name, operand in self.operands.items()}
        if np.array_equal(output, _compute(layer, signed).ravel()):
            return _SIGNED_ADVICE
        return _SATURATION_ADVICE if layer.may_reduce_range and not layer.reduce_range else ""

    def _tolerances(self, name: str, *, half_sums: bool) -> Sequence[Tolerance]:
        if self._layer.dtype == "i8":
            return [Tolerance(rtol=0, atol=0)]
        return [self._tolerance(self._layer.dtype, half_sums=half_sums)]

    def _tolerance(self, dtype: Dtype, *, half_sums: bool) -> Tolerance:
        return tolerance(self._layer, dtype, *self._term_and_output_sizes, half_sums=half_sums)

    def _place(self, index: Sequence[int]) -> str:
        return ", ".join(f"{loop}={at}" for loop, at in zip(self._layer.output_loops, index, strict=True))

    @cached_property
    def _term_and_output_sizes(self) -> tuple[float, float]:
        """The root mean square of a product, or of the sum in an `add`, and that of the outputs."""
        first, second = (root_mean_square(operand.ravel()[:_BLOCK]) for operand in self.operands.values())
        term = hypot(first, second) if self._layer.op == "add" else first * second
        return term, root_mean_square(self.expected)

    def _is_tf32(self, output: Array) -> bool:
        """Whether an f32 output would pass as tf32, and truncated or rounded operands explain its error."""
        layer = self._layer
        if layer.dtype != "f32" or layer.op == "add":
            return False
        if self._fault("output", output, self._tolerance("tf32", half_sums=False)):
            return False
        error = root_mean_square(output - self.expected.ravel())
        for carry in (0, 0x1000):
            rounded = {
                name: ((operand.view(np.uint32) + carry) & 0xFFFFE000).view(np.float32)
                for name, operand in self.operands.items()
            }
            if root_mean_square(output - _compute(layer, rounded).ravel()) < 0.9 * error:
                return True
        return False


class _ExactReference(DenseReference):
    def _tolerance(self, dtype: Dtype, *, half_sums: bool) -> Tolerance:
        """Well under one product. It is not zero, since Winograd's transforms round even here."""
        return Tolerance(rtol=LAST_PLACE[dtype], atol=0.25)


def _blocks(count: int, elements_each: int) -> Iterator[slice]:
    size = max(1, _BLOCK // elements_each)
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def _computed_once(layer: DenseLayer, operands: Operands, file: Path) -> Array:
    if file.exists():
        return np.asarray(np.load(file, mmap_mode="r"))
    started = time.monotonic()
    expected = _compute(layer, operands)
    with suppress(OSError):  # it only saves time
        has_room = shutil.disk_usage(file.parent).free > _FREE_PER_SAVED_BYTE * expected.nbytes
        if has_room and time.monotonic() - started >= _SECONDS_WORTH_SAVING:
            np.save(partial := file.with_suffix(".partial.npy"), expected)
            partial.replace(file)
    return expected


def _compute(layer: DenseLayer, operands: Operands) -> Array:
    sum_type = np.int32 if layer.dtype == "i8" else np.float32
    if layer.op == "add":
        return np.asarray(np.add(operands["input"], operands["weights"], dtype=sum_type))
    expected = np.zeros(tuple(layer.output_loops.values()), sum_type)
    if layer.op == "matmul":
        left = transposed_if(layer.transpose_a, operands["input"])
        right = transposed_if(layer.transpose_b, operands["weights"])
        for batches in _blocks(layer.batch, layer.k * (layer.m + layer.n) + layer.m * layer.n):
            _add_product(left[batches], right[batches], expected[batches])
        return expected
    pixels = expected.reshape(-1, expected.shape[-1])
    weights = operands["weights"].reshape(-1, pixels.shape[1])
    taps = layer.filter_height * layer.filter_width
    for block in _blocks(len(pixels), taps * layer.channels):
        windows = _windows(layer, operands["input"], block)
        if layer.op == "depthwise":
            factors = (array.astype(sum_type) for array in (windows, weights))
            pixels[block] = np.einsum("ptc,tc->pc", *factors)
        else:
            _add_product(*(_by_group(layer, array) for array in (windows, weights, pixels[block])))
    return expected


def _by_group(layer: DenseLayer, array: Array) -> Array:
    """A matrix for each group of the last axis, with a row for each entry of the first axis."""
    groups = np.moveaxis(array.reshape(*array.shape[:-1], layer.groups, -1), -2, 0)
    return groups.reshape(layer.groups, len(array), -1)


def _windows(layer: DenseLayer, inputs: Array, pixels: slice) -> Array:
    """The inputs under each of these output pixels, as (pixel, tap, channel)."""
    shape = tuple(layer.output_loops.values())[:3]
    b, row, column = (
        index[:, None] for index in np.unravel_index(np.arange(pixels.start, pixels.stop), shape)
    )
    tap_y, tap_x = np.divmod(np.arange(layer.filter_height * layer.filter_width), layer.filter_width)
    y, x = _input_index(layer, 0, row, tap_y), _input_index(layer, 1, column, tap_x)
    inside = (y >= 0) & (y < layer.height) & (x >= 0) & (x < layer.width)
    at = np.where(inside, (b * layer.height + y) * layer.width + x, 0)
    windows: Array = inputs.reshape(-1, layer.channels).take(at, axis=0)
    windows[~inside] = 0
    return windows


def _input_index(layer: DenseLayer, axis: int, output: Array, tap: Array) -> Array:
    """Along the height or the width. It is out of range where a tap meets no input."""
    stride, offset = layer.strides[axis], tap * layer.dilations[axis] - (layer.pad_top, layer.pad_left)[axis]
    if not layer.transposed:
        return np.asarray(output * stride + offset)
    index, between = np.divmod(output - offset, stride)
    return np.where(between, -1, index)


def _add_product(left: Array, right: Array, total: Array) -> None:
    length, width = right.shape[-2:]
    depth = min(length, _EXACT_PRODUCTS >> [left.dtype, right.dtype].count(np.dtype(np.uint8)))
    for first in range(0, length, depth):
        part = slice(first, first + depth)
        for columns in _blocks(width, depth):
            weights = right[..., part, columns].astype(np.float32, copy=False)
            for rows in _blocks(left.shape[-2], max(weights.shape[-2:])):
                product = left[..., rows, part].astype(np.float32, copy=False) @ weights
                total[..., rows, columns] += product.astype(total.dtype, copy=False)
