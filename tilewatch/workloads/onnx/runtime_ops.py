"""The results of fused and quantised ops, most of them ONNX Runtime's own, which ONNX cannot infer."""

from dataclasses import replace

import numpy as np
import onnx

from tilewatch.workloads.onnx.node import RUNTIME_DOMAIN, STANDARD_DOMAINS, Node, Shape, Tensor

_WITH_SKIP = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
# Quantised and fused ops: the plain op that has the same shapes, and which inputs are its operands.
_SCALED_PAIR, _PAIR, _FIRST = slice(0, 4, 3), slice(2), slice(1)
_PLAIN_FORMS = {
    "ConvInteger": ("Conv", _PAIR),
    "DynamicQuantizeMatMul": ("MatMul", _PAIR),
    "EmbedLayerNormalization": ("Gather", slice(2, None, -2)),
    "FusedConv": ("Conv", _PAIR),
    "FusedGemm": ("Gemm", _PAIR),
    "GemmFastGelu": ("MatMul", _PAIR),
    "MatMulInteger": ("MatMul", _PAIR),
    "MatMulIntegerToFloat": ("MatMul", _PAIR),
    **dict.fromkeys(("MoE", "QMoE"), ("Relu", _FIRST)),
    "QGemm": ("Gemm", _SCALED_PAIR),
    "QLinearAdd": ("Add", _SCALED_PAIR),
    "QLinearAveragePool": ("AveragePool", _FIRST),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearConv": ("Conv", _SCALED_PAIR),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", _FIRST),
    "QLinearMatMul": ("MatMul", _SCALED_PAIR),
    "QLinearMul": ("Mul", _SCALED_PAIR),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"), ("Relu", _FIRST)),
    **dict.fromkeys(("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding"), ("Relu", _FIRST)),
    "SimplifiedLayerNormalization": ("Relu", _FIRST),
}
# Ops whose result has another type than their first operand: the input that has it, or else the type.
_RESULT_TYPES: dict[str, tuple[int | None, int]] = {
    "ConvInteger": (None, onnx.TensorProto.INT32),
    "MatMulInteger": (None, onnx.TensorProto.INT32),
    "MatMulIntegerToFloat": (2, onnx.TensorProto.FLOAT),
    "QAttention": (2, onnx.TensorProto.FLOAT),
    "QGemm": (8, onnx.TensorProto.FLOAT),
    "QLinearConv": (7, onnx.TensorProto.UINT8),
    "QLinearMatMul": (7, onnx.TensorProto.UINT8),
}


def plain_form(node: onnx.NodeProto) -> onnx.NodeProto:
    """The standard op with the same operand and result shapes, or else the node itself."""
    if node.op_type not in _PLAIN_FORMS or node.domain not in (*STANDARD_DOMAINS, RUNTIME_DOMAIN):
        return node
    if any(attribute.name == "channels_last" and attribute.i for attribute in node.attribute):
        return node
    op, operands = _PLAIN_FORMS[node.op_type]
    return onnx.NodeProto(
        op_type=op, input=node.input[operands], output=node.output[:1], attribute=node.attribute
    )


def own_results(node: Node) -> dict[str, Tensor]:
    """Those of an op that has no plain form. Any other has none."""
    if (shape := _own_shape(node)) is None:
        return {}
    outputs = node.proto.output[::3] if node.op in _WITH_SKIP else node.proto.output[:1]
    return dict.fromkeys(outputs, Tensor(node.tensor(0).element_type, shape))


def retyped(node: Node, results: dict[str, Tensor]) -> dict[str, Tensor]:
    if node.op not in _RESULT_TYPES:
        return results
    position, element_type = _RESULT_TYPES[node.op]
    if position and node.has(position):
        element_type = node.tensor(position).element_type
    return {name: replace(result, element_type=element_type) for name, result in results.items()}


def _own_shape(node: Node) -> Shape | None:
    match node.op:
        case op if op in _WITH_SKIP:
            return node.shape(0)
        case "FusedMatMul" | "FusedMatMulActivation" | "TransposeMatMul":
            left, right = transposed_operands(node)
            return (*np.broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:])
        case "MatMulBnb4" | "MatMulNBits":
            return (*node.shape(0)[:-1], node.attributes["N"])
        case "com.microsoft.Attention" | "QAttention":
            return (*node.shape(0)[:2], projected_widths(node)[2])
        case "GroupQueryAttention":
            return (*node.shape(0)[:2], node.attributes["num_heads"] * grouped_head_size(node))
        case "MultiHeadAttention":
            value = node.shape(next(filter(node.has, (2, 1, 0))))
            return (*node.shape(0)[:2], value[-1] * (1 if len(value) == 3 else node.attributes["num_heads"]))
    return None


def transposed_operands(node: Node) -> tuple[Shape, Shape]:
    """Those of a `Gemm` or a `FusedMatMul`, as it multiplies them."""
    shapes = []
    for side, shape in (("A", node.shape(0)), ("B", node.shape(node.second))):
        if node.attributes.get(f"transBatch{side}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        shapes.append((*shape[:-2], *shape[-2:][::-1]) if node.attributes.get(f"trans{side}") else shape)
    return shapes[0], shapes[1]


def projected_widths(node: Node) -> list[int]:
    """Of the queries, keys and values that an attention node computes for itself."""
    return node.attributes.get("qkv_hidden_sizes") or [node.shape(1)[1] // 3] * 3


def grouped_head_size(node: Node) -> int:
    """Keys and values that have no input of their own are packed behind the queries."""
    packed_heads = 0 if node.has(1) else 2 * node.attributes["kv_num_heads"]
    return int(node.shape(0)[-1] // (node.attributes["num_heads"] + packed_heads))
