"""The right output of a layer, computed with NumPy, and how far from it a kernel may be."""

from collections.abc import Iterator

import numpy as np

from tilewatch.workloads.layer import Layer
from tilewatch.workloads.layouts import transposed_if
from tilewatch.workloads.operands import Array, Operands, as_numbers, has_unit_operands, random_operands

# Work goes in blocks of about this many elements, which bounds the memory of temporaries.
_BLOCK = 1 << 22
# f32 holds any sum of this many int8 products exactly, so BLAS can do the work.
_EXACT_PRODUCTS = 1024
# A sum of this many random signs stays below 2048, up to which f16 holds every integer.
_EXACT_UNIT_SUM = 65536


class Reference:
    def __init__(self, layer: Layer, operands: Operands) -> None:
        self._layer, self.operands = layer, operands
        self.expected = _compute(layer, operands).reshape(tuple(layer.output_loops.values()))

    @classmethod
    def real(cls, layer: Layer) -> "Reference":
        """On the values that are timed."""
        return cls(layer, random_operands(layer))

    @classmethod
    def exact(cls, layer: Layer) -> "Reference | None":
        """On values whose sums do not round. None if the real ones show as much."""
        return None

    def with_other_inputs(self) -> "Reference":
        """The same weights, and other values in each operand that is an activation."""
        first, second = self.operands.input, self.operands.weights
        other = Operands(np.roll(first, 1), second if self._layer.has_weights else np.roll(second, 2))
        return Reference(self._layer, other)

    def mismatch(self, output: Array, *, half_sums: bool) -> str | None:
        """What is wrong with `output`, or None if it is right. `half_sums` allows adding up f16 in f16."""
        absolute, relative = _tolerance(self._layer, half_sums=half_sums)
        actual, expected = as_numbers(output.ravel()), self.expected.ravel()
        wrong = np.empty(expected.size, bool)
        for block in _blocks(expected.size, 1):
            if absolute:
                error = np.abs(actual[block] - expected[block])
                wrong[block] = ~(error <= absolute + relative * np.abs(expected[block]))
            else:
                wrong[block] = actual[block] != expected[block]
        if not wrong.any():
            return None
        first = int(wrong.argmax())
        place = zip(self._layer.output_loops, np.unravel_index(first, self.expected.shape), strict=True)
        return (
            f"{np.count_nonzero(wrong)} of {wrong.size} outputs are wrong; the first, at "
            f"{' '.join(f'{loop}={index}' for loop, index in place)}, "
            f"is {actual[first]}, not {expected[first]}"
        )


def _tolerance(layer: Layer, *, half_sums: bool) -> tuple[float, float]:
    """Absolute and relative. Products are at most 1, so rounding in the sum grows with its length."""
    length = layer.reduction_length
    if layer.dtype == "i8" or (
        layer.dtype == "f16" and has_unit_operands(layer) and length <= _EXACT_UNIT_SUM
    ):
        return 0, 0
    output_epsilon = {"f32": 2**-23, "tf32": 2**-23, "f16": 2**-10, "bf16": 2**-7}[layer.dtype]
    sum_epsilon = 2**-10 if layer.dtype == "f16" and half_sums else 2**-23
    return 4 * sum_epsilon * length, output_epsilon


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
