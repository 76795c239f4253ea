"""The layers of ONNX's matrix products: plain, fused, with quantised weights, and inside recurrent nodes."""

from math import gcd, prod

import onnx

from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.differences import BROADCAST
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import matmul_fields
from tilewatch.workloads.onnx.dense import Layers, dense_layer, operand_shapes, typed, untyped
from tilewatch.workloads.onnx.differences import (
    FLOAT_INPUT,
    OTHER_BITS,
    OTHER_BLOCKS,
    beyond_the_product,
)
from tilewatch.workloads.onnx.epilogues import with_epilogue
from tilewatch.workloads.onnx.node import Node, Quantised
from tilewatch.workloads.onnx.runtime_ops import transposed_operands
from tilewatch.workloads.shipped import shipped_layer
from tilewatch.workloads.stand_ins import NOTHING

_BITS = {
    number: int(name[-1])
    for name, number in onnx.TensorProto.DataType.items()
    if name.removeprefix("U") in ("INT2", "INT4", "INT8")
}
_LEAST_BLOCK, _USUAL_BLOCK = 16, 32


def product(node: Node) -> Layers:
    stored = zip("AB", operand_shapes(node), strict=True)
    flags = [bool(node.attributes.get(f"trans{side}")) and len(shape) > 1 for side, shape in stored]
    left, right = transposed_operands(node)
    layer = dense_layer(node, matmul_fields(left, right, *flags))
    if layer.batch > min(prod(left[:-2]), prod(right[:-2])):
        layer = layer.differing(BROADCAST)
    # The shipped ops multiply rows by one matrix of weights.
    if layer.batch > 1 or layer.transpose_a or layer.activation_b:
        return {"": with_epilogue(node, layer, "matmul", None)}
    weights = node.tensor(node.second).quantised
    if weights and weights.element_type in _BITS and layer.dtype != "i8" and len(right) == 2:
        return {"": _dequantised(node, layer, weights)}
    return {"": with_epilogue(node, layer, "matmul", {"m": layer.m, "n": layer.n, "k": layer.k})}


def packed_product(node: Node) -> Layers:
    given = node.attributes
    dense = dense_layer(node, matmul_fields(node.shape(0), (given["K"], given["N"])))
    layer = _in_blocks(node, dense, given.get("bits", 4), given["block_size"], zero_points=node.has(3))
    if node.has(3) and node.tensor(3).element_type != onnx.TensorProto.UINT8:
        layer = layer.differing("its zero points are timed as integers")
    return {"": layer.changed(stand_in=NOTHING) if node.op == "MatMulBnb4" else layer}


def _dequantised(node: Node, dense: DenseLayer, weights: Quantised) -> Layer:
    """Floats times the result of a `DequantizeLinear`, which runtimes fuse."""
    k_axis = int(dense.transpose_b)
    if weights.block:
        block, fits = (weights.block, True) if weights.axis == k_axis else (_USUAL_BLOCK, False)
    else:
        block, fits = dense.k, weights.scales == dense.n and weights.axis == 1 - k_axis
    layer = _in_blocks(node, dense, _BITS[weights.element_type], block, weights.has_zero_points)
    return layer.differing(*[OTHER_BLOCKS] * (not fits), *[FLOAT_INPUT] * bool(node.tensor(0).quantised))


def _in_blocks(node: Node, dense: DenseLayer, bits: int, block: int, zero_points: bool) -> Layer:
    """The shipped op has only whole blocks of 4 or 8 bits, so this is the nearest layer."""
    if block < 1:
        raise ValueError("its attributes are malformed")
    phrases = beyond_the_product(node) + [OTHER_BITS] * (bits not in (4, 8))
    bits = 4 if bits <= 4 else 8
    if dense.k % block and gcd(dense.k, block) >= _LEAST_BLOCK:
        block, phrases = gcd(dense.k, block), [*phrases, OTHER_BLOCKS]
    block += block * bits % 8 // bits  # whole bytes
    k = dense.k + -dense.k % block
    phrases += ["its k is rounded up to whole blocks"] * (k != dense.k)
    fields = {"m": dense.m, "n": dense.n, "k": k, "bits": bits, "block": block, "zero_points": zero_points}
    return shipped_layer("block_matmul", {"": dense}, **fields, dtype=dense.dtype).differing(*phrases)


def recurrent(node: Node) -> Layers:
    """All steps' inputs are projected at once. The state is multiplied once for each step."""
    first, second, features = node.shape(0)
    steps, batch = (second, first) if node.attributes.get("layout") else (first, second)
    directions, gates, hidden = node.shape(2)
    if is_quantised := node.op == "DynamicQuantizeLSTM":
        gates, hidden = hidden, gates
    each = {"op": "matmul", "n": gates, "transpose_b": not is_quantised}
    parts = {
        "input": each | {"m": steps * batch, "k": features, "count": directions},
        "state": each | {"m": batch, "k": hidden, "count": directions * steps},
    }
    layers = typed(node, {role: untyped(part) for role, part in parts.items()}, {"input": 1, "state": 2})
    return {role: layer.differing(*beyond_the_product(node)) for role, layer in layers.items()}
