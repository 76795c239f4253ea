"""How a layer can differ from its node, and which of a node's inputs and attributes bring that about."""

from collections.abc import Container
from typing import Any

from tilewatch.workloads.differences import ACTIVATION, BIAS, FACTOR, MASK, SCALES, ZERO_POINTS
from tilewatch.workloads.onnx.node import Node

CACHE_WRITES = "the writing of its cache is left out"
FLOAT_INPUT = "its quantised input is timed as floats"
FLOAT_WEIGHTS = "its quantised weights are timed as floats"
GATES = "its gates are left out"
INTEGER_WEIGHTS = "its float weights are timed as integers"
OTHER_BITS = "its weights are timed with another number of bits"
OTHER_BLOCKS = "its weights are timed in other blocks"
PADDING = "its shorter sequences are timed at full length"
QUANTISING = "the quantising of its input is left out"
REQUANTISING = "its requantisation is left out"
RESIDUAL = "its residual add is left out"
_ROTARY = "its rotary embedding is left out"
_ROUTING = "its routing is left out, and the experts' load is made up"
_SINKS = "its attention sinks are left out"

# By op, what the input at each position adds to the bare product. Input 0 stands for what it always adds.
_BY_INPUT: dict[str, dict[int, str]] = {
    **{op: {2: BIAS} for op in ("Conv", "ConvTranspose", "FusedGemm", "Gemm")},
    "FusedConv": {2: BIAS, 3: RESIDUAL},
    "GemmFastGelu": {2: BIAS, 0: ACTIVATION},
    **{op: {2: ZERO_POINTS, 3: ZERO_POINTS} for op in ("ConvInteger", "MatMulInteger")},
    "DynamicQuantizeMatMul": {0: QUANTISING, 1: ZERO_POINTS, 2: SCALES, 4: BIAS},
    "MatMulIntegerToFloat": {4: ZERO_POINTS, 5: ZERO_POINTS, 2: SCALES, 6: BIAS},
    **{op: {0: REQUANTISING} for op in ("QLinearAdd", "QLinearMatMul")},
    "QLinearConv": {0: REQUANTISING, 8: BIAS},
    "QGemm": {2: ZERO_POINTS, 1: SCALES, 7: REQUANTISING, 6: BIAS},
    "MatMulBnb4": {0: INTEGER_WEIGHTS},
    "MatMulNBits": {4: "the reordering of its weights is left out", 5: BIAS},
    **{op: {0: GATES, 3: BIAS, 4: PADDING} for op in ("GRU", "LSTM")},
    "RNN": {0: ACTIVATION, 3: BIAS, 4: PADDING},
    "DynamicQuantizeLSTM": {0: GATES, 3: BIAS, 4: PADDING, 1: QUANTISING, 9: ZERO_POINTS, 8: SCALES},
    "SkipSimplifiedLayerNormalization": {1: RESIDUAL, 3: BIAS},
    "MoE": {0: _ROUTING, **dict.fromkeys((3, 5, 7), BIAS)},
    "QMoE": {0: _ROUTING, **dict.fromkeys((4, 7, 10), BIAS), **dict.fromkeys((11, 12, 13), ZERO_POINTS)},
    # Of the attention itself. A node's own projection is a layer apart.
    "Attention": {3: MASK, 4: CACHE_WRITES},
    "com.microsoft.Attention": {3: MASK, 5: MASK, 4: CACHE_WRITES},
    "QAttention": {5: MASK, 8: CACHE_WRITES},
    "MultiHeadAttention": {
        3: BIAS,
        4: MASK,
        5: MASK,
        6: CACHE_WRITES,
        9: "the reordering of its cache is left out",
    },
    "GroupQueryAttention": {
        3: CACHE_WRITES,
        10: MASK,
        11: _SINKS,
        16: PADDING,
        12: "its quantised cache is timed as floats",
        14: "its norms of queries and keys are left out",
    },
}
# By attribute, the values with which it changes nothing, and what any other adds.
_BY_ATTRIBUTE: list[tuple[str, Container[Any], str]] = [
    ("activation", (b"",), ACTIVATION),
    ("alpha", (1,), FACTOR),
    ("transBatchA", (0,), "its batch axis is timed as the outermost"),
    ("transBatchB", (0,), "its batch axis is timed as the outermost"),
    ("accuracy_level", (0, 1, 2, 3), QUANTISING),
    ("accuracy_level", (0, 1, 4), "it may compute in 16 bits, and is timed in its input's type"),
    ("quant_type", (b"int",), INTEGER_WEIGHTS),
    ("do_rotary", (0,), _ROTARY),
    ("softcap", (0,), "its soft cap is left out"),
    ("smooth_softmax", (-1, 0), _SINKS),
]


def beyond_the_product(node: Node, kept: Container[str] = ()) -> list[str]:
    """A phrase for each thing that the node does besides multiplying, but for those `kept` by its layer."""
    given = node.attributes
    phrases = [phrase for position, phrase in _BY_INPUT.get(node.op, {}).items() if node.has(position)]
    phrases += [phrase for name, plain, phrase in _BY_ATTRIBUTE if name in given and given[name] not in plain]
    return [phrase for phrase in phrases if phrase not in kept]
