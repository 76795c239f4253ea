"""Which reader gives the layers of which ONNX op."""

import re
from collections.abc import Callable

import onnx

from tilewatch.workloads.onnx import attention, convolutions, experts, products, rows
from tilewatch.workloads.onnx.dense import Layers
from tilewatch.workloads.onnx.node import RUNTIME_DOMAIN, STANDARD_DOMAINS, Node, has_subgraph
from tilewatch.workloads.stand_ins import with_signed_stand_in

_OPS: dict[Callable[[Node], Layers], str] = {
    attention.group_query_attention: "GroupQueryAttention",
    attention.multi_head_attention: "MultiHeadAttention",
    attention.projected_attention: "com.microsoft.Attention QAttention",
    attention.standard_attention: "Attention",
    convolutions.convolution: "Conv ConvInteger ConvTranspose FusedConv QLinearConv",
    experts.mixture: "MoE QMoE",
    products.packed_product: "MatMulBnb4 MatMulNBits",
    products.product: """Gemm MatMul FusedGemm FusedMatMul FusedMatMulActivation GemmFastGelu TransposeMatMul
        DynamicQuantizeMatMul MatMulInteger MatMulIntegerToFloat QGemm QLinearMatMul""",
    products.recurrent: "DynamicQuantizeLSTM GRU LSTM RNN",
    rows.add: "Add QLinearAdd Sum",
    rows.rms_norm: "RMSNormalization SimplifiedLayerNormalization SkipSimplifiedLayerNormalization",
}
_READERS = {op: reader for reader, ops in _OPS.items() for op in ops.split()}
_MULTIPLYING_OPS = re.compile(
    "Conv|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN|MoE|DeltaNet|Mamba|Proj|EPContext"
)


def node_layers(node: Node) -> Layers:
    """Raises ValueError with the reason why it has none."""
    if has_subgraph(node.proto):
        raise ValueError("the nodes inside control flow are not read")
    if node.op not in _READERS:
        raise ValueError("no kernel for this op")
    return {role: with_signed_stand_in(layer) for role, layer in _READERS[node.op](node).items()}


def may_multiply(node: onnx.NodeProto) -> bool:
    """Whether it may hold matmuls or convolutions. Of an op that nobody has published, that is unknown."""
    inner = (inner for attribute in node.attribute for inner in attribute.g.node)
    is_published = node.domain in STANDARD_DOMAINS or node.domain.startswith(RUNTIME_DOMAIN)
    return not is_published or bool(_MULTIPLYING_OPS.search(node.op_type)) or any(map(may_multiply, inner))
