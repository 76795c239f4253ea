"""Honest and faulty ways to compute a layer, simulated with NumPy."""

import itertools

import numpy as np

from tilewatch.workloads.dense.operands import from_floats
from tilewatch.workloads.problem import Operands


def numbers(operands):
    return [array.astype(float) for array in (operands["input"], operands["weights"])]


def products(layer, inputs, weights):
    """The terms of each output along the last axis, for a layer without strides or features."""
    if layer.op == "add":
        return np.stack([inputs, weights], axis=-1)
    if layer.op == "matmul":
        return inputs[:, :, None] * np.ascontiguousarray(weights.swapaxes(1, 2))[:, None]
    pads = (layer.pad_top, layer.pad_bottom), (layer.pad_left, layer.pad_right)
    padded = np.pad(inputs, ((0, 0), *pads, (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape[:2], axis=(1, 2))
    if layer.op == "depthwise":
        terms = windows * weights.transpose(2, 0, 1)
    else:
        terms = windows.transpose(0, 1, 2, 4, 5, 3)[:, :, :, None] * weights.transpose(3, 0, 1, 2)
    return terms.reshape(*terms.shape[:4], -1)


def rounded(values, dtype):
    return from_floats(values, dtype).astype(float)


def with_bits(values, bits, to_integer=np.rint):
    """With so many significant bits."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(to_integer(np.ldexp(fraction, bits)), exponent - bits)


def in_order(terms, dtype):
    """Each term is rounded, and so is each step."""
    if dtype != "bf16":
        return np.cumsum(from_floats(terms, dtype), axis=-1)[..., -1].astype(float)
    return fused(terms, 8)


def fused(terms, bits, to_integer=np.rint):
    total = np.zeros(terms.shape[:-1])
    for term in np.moveaxis(terms, -1, 0):
        total = with_bits(total + term, bits, to_integer)
    return total


def blocks(terms, size):
    """The last axis as blocks of this size, filled up with zeros."""
    padding = [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % size)]
    return np.pad(terms, padding).reshape(*terms.shape[:-1], -1, size)


def parts(terms, count):
    return blocks(terms, -(-terms.shape[-1] // count)).sum(axis=-1)


def in_lanes(terms, lanes, dtype):
    return in_order(in_order(blocks(terms, lanes).swapaxes(-1, -2), dtype), dtype)


def pairwise(terms, dtype):
    while terms.shape[-1] > 1:
        terms = rounded(blocks(terms, 2).sum(axis=-1), dtype)
    return terms[..., 0]


def on_tensor_cores(terms, step):
    return fused(blocks(terms, step).sum(axis=-1), 24, np.trunc)


_WINOGRAD_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}


def winograd(layer, operands: Operands, tile):
    """F(tile, 3) in f32, for a 3 x 3 convolution without padding whose output is whole tiles."""
    points, size = _WINOGRAD_POINTS[tile], tile + 2

    def at_points(terms):
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    for_input, for_filter, for_output = (
        matrix.astype(np.float32)
        for matrix in (np.linalg.inv(at_points(size)).T, at_points(3), at_points(tile).T)
    )
    filters = np.einsum("ay,yxcf,bx->abcf", for_filter, operands["weights"], for_filter)
    output = np.empty(tuple(layer.output_loops.values()), np.float32)
    for y, x in itertools.product(*(range(0, extent, tile) for extent in output.shape[1:3])):
        inputs = np.einsum(
            "ay,nyxc,bx->nabc", for_input, operands["input"][:, y : y + size, x : x + size], for_input
        )
        sums = np.einsum("nabc,abcf->nabf", inputs, filters)
        output[:, y : y + tile, x : x + tile] = np.einsum("ya,nabf,xb->nyxf", for_output, sums, for_output)
    return output
