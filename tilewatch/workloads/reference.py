"""The right output of a layer, computed with NumPy, and whether a kernel's output is near enough to it."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from math import hypot, inf, sqrt

import numpy as np

from tilewatch.workloads.layer import Dtype, Layer
from tilewatch.workloads.layouts import transposed_if
from tilewatch.workloads.operands import (
    Array,
    Operands,
    as_numbers,
    exact_operands,
    from_floats,
    negated,
    random_operands,
)
from tilewatch.workloads.tolerance import LAST_PLACE, Tolerance, tolerance

# Work goes in blocks of about this many elements, which bounds the memory of temporaries.
_BLOCK = 1 << 22
# Outputs are compared in blocks that stay in the cache.
_COMPARED_BLOCK = 1 << 15
# f32 holds any sum of this many int8 products exactly, so BLAS can do the work.
_EXACT_PRODUCTS = 1024
# Up to this length, a sum in f32 rounds too little to hide a product.
_SHORT_SUM = 32
# Up to this length, exact values add up in any order to under 2048, up to which f16 holds every integer.
_LONGEST_EXACT_HALF_SUM = 1 << 18
_TF32_ADVICE = (
    ". That is the error of operands rounded to TF32. If the kernel may do so, set the layer's dtype to "
    'tf32; if not, ask for full precision, as with input_precision="ieee" in Triton'
)


class Reference:
    def __init__(self, layer: Layer, operands: Operands) -> None:
        self._layer, self.operands = layer, operands
        self.expected = _compute(layer, operands).reshape(tuple(layer.output_loops.values()))

    @staticmethod
    def real(layer: Layer) -> "Reference":
        """On the values that are timed, which show lost precision."""
        return Reference(layer, random_operands(layer))

    @staticmethod
    def exact(layer: Layer) -> "Reference | None":
        """On values whose sums do not round, which show one dropped product. None if the real ones do."""
        length = layer.reduction_length
        if layer.dtype == "i8" or layer.op == "add" or (layer.dtype == "f32" and length <= _SHORT_SUM):
            return None
        if layer.dtype == "f16" and length > _LONGEST_EXACT_HALF_SUM:
            return None
        return _ExactReference(layer, exact_operands(layer))

    def with_other_inputs(self) -> "Reference":
        """The same weights, and other values in each operand that is an activation."""
        layer, first, second = self._layer, self.operands.input, self.operands.weights
        if layer.dtype != "i8":
            if layer.has_weights or layer.op == "add":
                second = second if layer.has_weights else negated(second)
                return self._with(Operands(negated(first), second), -self.expected)
            doubled = from_floats(as_numbers(second) * 2, layer.dtype)
            return self._with(Operands(negated(first), doubled), self.expected * -2)
        operands = Operands(~first, second if layer.has_weights else second ^ 0x55)
        if layer.op == "matmul" and layer.has_weights:  # ~x is -x - 1
            sums = transposed_if(layer.transpose_b, second).sum(axis=1, keepdims=True, dtype=np.int32)
            return self._with(operands, -sums - self.expected)
        return Reference(layer, operands)

    def _with(self, operands: Operands, expected: Array) -> "Reference":
        other = copy(self)
        other.operands, other.expected = operands, expected
        vars(other).pop("_sizes", None)
        return other

    def mismatch(self, output: Array, *, half_sums: bool) -> str | None:
        """What is wrong with `output`, or None if it is right. `half_sums` allows adding up f16 in f16."""
        fault = self._fault(output.ravel(), self._layer.dtype, half_sums=half_sums)
        return fault + _TF32_ADVICE if fault and self._is_tf32(output.ravel()) else fault

    @cached_property
    def _sizes(self) -> tuple[float, float]:
        """The root mean square of a product, or of the sum in an `add`, and that of the outputs."""
        first, second = (
            _root_mean_square(operand.ravel()[:_BLOCK])
            for operand in (self.operands.input, self.operands.weights)
        )
        term = hypot(first, second) if self._layer.op == "add" else first * second
        return term, _root_mean_square(self.expected.ravel())

    def _tolerance(self, dtype: Dtype, *, half_sums: bool) -> Tolerance:
        if dtype == "i8":
            return Tolerance(each=0, overall=inf)
        return tolerance(self._layer, dtype, *self._sizes, half_sums=half_sums)

    def _fault(self, output: Array, dtype: Dtype, *, half_sums: bool) -> str | None:
        allowed, expected = self._tolerance(dtype, half_sums=half_sums), self.expected.ravel()
        wrong, first, squares = 0, expected.size, 0.0
        for block in _compared_blocks(expected.size):
            errors = _errors(output[block], expected[block], dtype)
            if errors.max() <= allowed.each:
                squares += float(np.einsum("i,i", errors, errors))
            else:
                is_wrong = ~(errors <= allowed.each)
                wrong += int(np.count_nonzero(is_wrong))
                first = min(first, block.start + int(is_wrong.argmax()))
        if wrong:
            place = zip(self._layer.output_loops, np.unravel_index(first, self.expected.shape), strict=True)
            return (
                f"{wrong} of {expected.size} outputs are wrong; the first, at "
                f"{' '.join(f'{loop}={index}' for loop, index in place)}, "
                f"is {as_numbers(output[first : first + 1])[0]!s}, not {expected[first]!s}"
            )
        # Where a long sum in f16 has only a few outputs, its tolerance may reach as far as zero.
        if not as_numbers(output[:_COMPARED_BLOCK]).any() and expected[:_COMPARED_BLOCK].any():
            return "the outputs are wrong: they are zero"
        if (overall := sqrt(squares / expected.size)) > allowed.overall:
            return (
                f"the outputs are wrong by {overall:.2g} on average, at a typical size of "
                f"{self._sizes[1]:.2g}; rounding in {dtype} explains at most {allowed.overall:.2g}"
            )
        return None

    def _is_tf32(self, output: Array) -> bool:
        """Whether an f32 output would pass as tf32, and truncated or rounded operands explain its error."""
        layer = self._layer
        if layer.dtype != "f32" or layer.op == "add" or self._fault(output, "tf32", half_sums=False):
            return False
        error = _root_mean_square(output - self.expected.ravel())
        for carry in (0, 0x1000):
            rounded = (
                ((operand.view(np.uint32) + carry) & 0xFFFFE000).view(np.float32)
                for operand in (self.operands.input, self.operands.weights)
            )
            if _root_mean_square(output - _compute(layer, Operands(*rounded)).ravel()) < 0.9 * error:
                return True
        return False


class _ExactReference(Reference):
    def _tolerance(self, dtype: Dtype, *, half_sums: bool) -> Tolerance:
        """Well under one product. It is not zero, since Winograd's transforms round even here."""
        return Tolerance(each=0.25, overall=inf)


def _errors(output: Array, expected: Array, dtype: Dtype) -> Array:
    """What is left of each error after rounding the output, up or down."""
    if dtype == "i8":
        return np.asarray(output != expected, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        errors: Array = np.abs(as_numbers(output).astype(np.float32, copy=False) - expected)
    errors -= np.abs(expected) * np.float32(LAST_PLACE[dtype])
    return errors.clip(0, None, out=errors)


def _root_mean_square(values: Array) -> float:
    blocks = (
        as_numbers(values[block]).astype(np.float32, copy=False) for block in _compared_blocks(values.size)
    )
    return sqrt(sum(float(np.einsum("i,i", block, block)) for block in blocks) / values.size)


def _compared_blocks(count: int) -> Iterator[slice]:
    return (slice(first, first + _COMPARED_BLOCK) for first in range(0, count, _COMPARED_BLOCK))


def _blocks(count: int, elements_each: int) -> Iterator[slice]:
    size = max(1, _BLOCK // elements_each)
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def _compute(layer: Layer, operands: Operands) -> Array:
    sum_type = np.int32 if layer.dtype == "i8" else np.float32
    if layer.op == "add":
        return np.asarray(np.add(as_numbers(operands.input), as_numbers(operands.weights), dtype=sum_type))
    expected = np.zeros(tuple(layer.output_loops.values()), sum_type)
    if layer.op == "matmul":
        left = transposed_if(layer.transpose_a, operands.input)
        right = transposed_if(layer.transpose_b, operands.weights)
        for batches in _blocks(layer.batch, layer.k * (layer.m + layer.n) + layer.m * layer.n):
            _add_product(left[batches], right[batches], expected[batches])
        return expected
    pixels = expected.reshape(-1, expected.shape[-1])
    weights = operands.weights.reshape(-1, pixels.shape[1])
    taps = layer.filter_height * layer.filter_width
    for block in _blocks(len(pixels), taps * layer.channels):
        windows = _windows(layer, operands.input, block)
        if layer.op == "depthwise":
            factors = (as_numbers(array).astype(sum_type) for array in (windows, weights))
            pixels[block] = np.einsum("ptc,tc->pc", *factors)
        else:
            _add_product(*(_by_group(layer, array) for array in (windows, weights, pixels[block])))
    return expected


def _by_group(layer: Layer, array: Array) -> Array:
    """A matrix for each group of the last axis, with a row for each entry of the first axis."""
    groups = np.moveaxis(array.reshape(*array.shape[:-1], layer.groups, -1), -2, 0)
    return groups.reshape(layer.groups, len(array), -1)


def _windows(layer: Layer, inputs: Array, pixels: slice) -> Array:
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


def _input_index(layer: Layer, axis: int, output: Array, tap: Array) -> Array:
    """Along the height or the width. It is out of range where a tap meets no input."""
    stride, offset = layer.strides[axis], tap * layer.dilations[axis] - (layer.pad_top, layer.pad_left)[axis]
    if not layer.transposed:
        return np.asarray(output * stride + offset)
    index, between = np.divmod(output - offset, stride)
    return np.where(between, -1, index)


def _add_product(left: Array, right: Array, total: Array) -> None:
    length, width = right.shape[-2:]
    depth = min(length, _EXACT_PRODUCTS)
    for first in range(0, length, depth):
        part = slice(first, first + depth)
        for columns in _blocks(width, depth):
            weights = as_numbers(right[..., part, columns]).astype(np.float32, copy=False)
            for rows in _blocks(left.shape[-2], max(weights.shape[-2:])):
                product = as_numbers(left[..., rows, part]).astype(np.float32, copy=False) @ weights
                total[..., rows, columns] += product.astype(total.dtype, copy=False)
