"""Seeded test data for a layer, the same for every program."""

from math import prod

import numpy as np

from tilewatch.workloads.arrays import ArraySpec
from tilewatch.workloads.dense.layer import OUTPUT_TYPES, DenseLayer, Dtype
from tilewatch.workloads.dense.layouts import transposed_if
from tilewatch.workloads.problem import Array, Operands
from tilewatch.workloads.reference import numpy_type

# Larger tensors repeat. A prime, so that no row or tile lines up with the repetition.
_PERIOD = 4_194_301
# The standard deviation of activations. One in 20 lies beyond 6, where ReLU6 would clamp it.
_ACTIVATION_SPREAD = 3.0
# In standard deviations: no float is further from zero, or so near that it would be a slow denormal.
LARGEST_DEVIATION = 4.0
_SMALLEST_DEVIATION = 2**-6
# So many random signs add up to far less than 256, up to which bf16 holds every integer.
_UNCANCELLED_PRODUCTS = 255
# With these top bits, even a tiny tensor, or the input's complement, shows a kernel that mistakes its sign.
_FIRST_BYTES = {"input": (-75, 43), "weights": (-21, -102)}
_EXTREMES = {"int8": (-128, 127), "uint8": (128, 255)}


def pair(first: Array, second: Array) -> Operands:
    return {"input": first, "weights": second}


def from_floats(values: Array, dtype: Dtype) -> Array:
    """Rounded to the nearest value of the dtype's outputs, and to even in a tie."""
    return values.astype(numpy_type(OUTPUT_TYPES[dtype]))


def negated(floats: Array) -> Array:
    bits = _bits(floats)
    return np.asarray(bits ^ (1 << 8 * bits.itemsize - 1)).view(floats.dtype)


def _bits(floats: Array) -> Array:
    return floats.view(f"u{floats.itemsize}")


def random_operands(layer: DenseLayer) -> Operands:
    """The values that are timed. Floats are about normal, with full mantissas."""
    generator = np.random.default_rng(0)
    if layer.dtype == "i8":
        inputs, weights = (
            _random_bytes(generator, each, shows_sign=layer.has_unsigned) for each in layer.arrays.operands
        )
        rows = np.ascontiguousarray(transposed_if(layer.transpose_a, inputs))
        _plant_extremes(layer, rows, transposed_if(layer.transpose_b, weights))
        weights = weights // 2 if layer.reduce_range else weights
        return pair(np.ascontiguousarray(transposed_if(layer.transpose_a, rows)), weights)
    # However long the sum, weights stay above f16's denormals, and outputs far below its largest value.
    second_spread = _ACTIVATION_SPREAD if layer.op == "add" else layer.reduction_length**-0.25
    return pair(
        _normal(generator, layer.input_shape, _ACTIVATION_SPREAD, layer.dtype),
        _normal(generator, layer.weights_shape, second_spread, layer.dtype),
    )


def _random_bytes(generator: np.random.Generator, array: ArraySpec, *, shows_sign: bool) -> Array:
    values = generator.integers(-128, 128, min(prod(array.shape), _PERIOD), dtype=np.int8)
    if shows_sign:
        values[:2] = _FIRST_BYTES[array.name][: len(values)]
    return np.resize(values.view(array.type), array.shape)


def _normal(generator: np.random.Generator, shape: tuple[int, ...], spread: float, dtype: Dtype) -> Array:
    values = generator.standard_normal(min(prod(shape), _PERIOD), dtype=np.float32)
    values[:2] = (2.3456, -2.1789)[: len(values)]  # even a tiny tensor has large values
    values += np.copysign(np.float32(_SMALLEST_DEVIATION), values)
    values.clip(-LARGEST_DEVIATION, LARGEST_DEVIATION, out=values)
    return np.resize(from_floats(values * np.float32(spread), dtype), shape)


def exact_operands(layer: DenseLayer) -> Operands:
    """Floats whose products are all 1 or -1, and whose sums stay so small that no float type rounds them."""
    generator = np.random.default_rng(1)
    inputs, weights = (
        np.resize(generator.integers(0, 2, min(prod(shape), _PERIOD), dtype=np.uint8), shape)
        for shape in (layer.input_shape, layer.weights_shape)
    )
    if layer.op != "depthwise":
        # Past the first channels, neighbours cancel. Each pair starts at an odd channel, so that a dropped
        # block of channels still shows.
        taps = layer.reduction_length // layer.input_channels
        first, end = _UNCANCELLED_PRODUCTS // taps | 1, layer.input_channels
        for signs, flip in zip(_channels_last(layer, inputs, weights), (0, 1), strict=True):
            signs[..., first + 1 : end : 2] = signs[..., first : end - 1 : 2] ^ flip
    floats = [_signed_zeros(signs, layer.dtype) for signs in (inputs, weights)]
    # Inputs of 8 and 1/2 show a kernel that clamps or truncates them, even where real sums round too much.
    for operand, sizes in zip(_channels_last(layer, *floats), ([8, 1 / 2], [1 / 8, 2]), strict=True):
        _bits(operand)[...] |= _bits(from_floats(np.resize(sizes, operand.shape[-1]), layer.dtype))
    return pair(*floats)


def _signed_zeros(signs: Array, dtype: Dtype) -> Array:
    floats = numpy_type(OUTPUT_TYPES[dtype])
    return np.asarray(np.left_shift(signs, 8 * floats.itemsize - 1, dtype=f"u{floats.itemsize}")).view(floats)


def _channels_last(layer: DenseLayer, inputs: Array, weights: Array) -> tuple[Array, Array]:
    """Views in which an input meets the weights that have the same last index."""
    if layer.op == "matmul":
        return transposed_if(layer.transpose_a, inputs), transposed_if(not layer.transpose_b, weights)
    if layer.op == "depthwise":
        return inputs, weights
    return inputs.reshape(-1, layer.input_channels), weights.swapaxes(2, 3)


def _plant_extremes(layer: DenseLayer, inputs: Array, weights: Array) -> None:
    """Whole reductions of the largest bytes overflow a narrow accumulator. Most of a tensor stays random."""
    pixels = inputs.reshape(-1, inputs.shape[-1])
    window = ((layer.filter_height or 1) - 1) * layer.dilations[0] * layer.width + (layer.filter_width or 1)
    run = min(window, len(pixels) // 4)
    pixels[:run], pixels[len(pixels) - run :] = _EXTREMES[inputs.dtype.name]
    if weights.shape[-1] >= 4:
        weights[..., :2] = _EXTREMES[weights.dtype.name]
