"""The matmuls inside fused and recurrent ONNX nodes, from the shapes of their inputs."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tilewatch.workloads.model_layers import NoLayer, matmul_fields

Shape = tuple[int, ...]
_Inputs = Mapping[int, Shape]  # by position, without those that the node leaves out
_Attributes = Mapping[str, Any]
_Parts = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Fused:
    parts: _Parts  # each matmul's fields, by its role
    result: Shape | None = None  # of the first output, where ONNX cannot infer it
    # By role, the input that a second operand comes from, if that is not input 1.
    second_operands: Mapping[str, int] = field(default_factory=dict)


def _fused_matmul(inputs: _Inputs, attributes: _Attributes) -> Fused:
    shapes, flags = [], []
    for side, shape in zip("AB", (inputs[0], inputs[1]), strict=True):
        if attributes.get(f"transBatch{side}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        flags.append(bool(attributes.get(f"trans{side}")) and len(shape) > 1)
        shapes.append((*shape[:-2], shape[-1], shape[-2]) if flags[-1] else shape)
    left, right = shapes
    fields = matmul_fields(left, right, *flags)
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    return Fused({"": fields}, (*batch, *left[-2:-1], *right[1:][-1:]))


def _packed_weights(inputs: _Inputs, attributes: _Attributes) -> Fused:
    weights = (attributes["K"], attributes["N"])
    return Fused({"": matmul_fields(inputs[0], weights)}, (*inputs[0][:-1], attributes["N"]))


def _attend(
    inputs: Container[int], batch: int, heads: int, queries: int, keys: int, size: int, value_size: int
) -> Fused:
    """Heads that share their keys are counted one by one, and a causal mask saves nothing."""
    each = {"op": "matmul", "batch": batch * heads, "m": queries}
    parts = {
        "scores": each | {"n": keys, "k": size, "transpose_b": True},
        "values": each | {"n": value_size, "k": keys},
    }
    # Keys and values that have no input of their own come with the one before.
    keys_from = 1 if 1 in inputs else 0
    sources = {"scores": keys_from, "values": 2 if 2 in inputs else keys_from}
    return Fused(parts, (batch, queries, heads * value_size), sources)


def _cached(inputs: _Inputs, position: int, attributes: _Attributes) -> int:
    if position in inputs and attributes.get("past_present_share_buffer"):
        raise NoLayer("how much of its cache is filled depends on the data")
    return inputs[position][-2] if position in inputs else 0


def _self_attention(inputs: _Inputs, attributes: _Attributes, past: int = 4) -> Fused:
    (batch, tokens, _), weights, heads = inputs[0], inputs[1], attributes["num_heads"]
    queries, _, values = attributes.get("qkv_hidden_sizes") or [weights[1] // 3] * 3
    keys = tokens + _cached(inputs, past, attributes)
    core = _attend({0}, batch, heads, tokens, keys, queries // heads, values // heads)
    return replace(core, parts={"qkv": matmul_fields(inputs[0], weights), **core.parts})


def _quantised_attention(inputs: _Inputs, attributes: _Attributes) -> Fused:
    """Only the projection is in 8 bits, and that takes its type from the input."""
    whole = _self_attention(inputs, attributes, past=8)
    parts = {role: part if role == "qkv" else part | {"dtype": "f32"} for role, part in whole.parts.items()}
    return replace(whole, parts=parts)


def _multi_head_attention(inputs: _Inputs, attributes: _Attributes) -> Fused:
    query, heads = inputs[0], attributes["num_heads"]
    key = inputs.get(1, query)
    value = inputs.get(2, key)
    # Rank 3 holds all heads in its last axis. Rank 4 has the heads before the tokens, and rank 5 after.
    size, value_size = (shape[-1] // heads if len(shape) == 3 else shape[-1] for shape in (query, value))
    keys = key[2 if len(key) == 4 else 1] + _cached(inputs, 6, attributes)
    return _attend(inputs, query[0], heads, query[1], keys, size, value_size)


def _group_query_attention(inputs: _Inputs, attributes: _Attributes) -> Fused:
    (batch, tokens, width), heads = inputs[0], attributes["num_heads"]
    size = width // (heads if 1 in inputs else heads + 2 * attributes["kv_num_heads"])
    return _attend(inputs, batch, heads, tokens, tokens + _cached(inputs, 3, attributes), size, size)


def _standard_attention(inputs: _Inputs, attributes: _Attributes) -> Fused:
    query, key, value = inputs[0], inputs[1], inputs[2]
    if len(query) == 4:
        heads, size, value_size = query[1], query[3], value[3]
    else:
        heads = attributes["q_num_heads"]
        size, value_size = query[2] // heads, value[2] // attributes["kv_num_heads"]
    keys = key[-2] + _cached(inputs, 4, attributes)
    return replace(_attend(inputs, query[0], heads, query[-2], keys, size, value_size), result=None)


def _recurrent(inputs: _Inputs, attributes: _Attributes) -> Fused:
    """All steps' inputs are projected at once. The state is multiplied once for each step."""
    first, second, features = inputs[0]
    steps, batch = (second, first) if attributes.get("layout") else (first, second)
    directions, gates, hidden = inputs[2]
    each = {"op": "matmul", "n": gates, "transpose_b": True}
    return Fused(
        {
            "input": each | {"m": steps * batch, "k": features, "count": directions},
            "state": each | {"m": batch, "k": hidden, "count": directions * steps},
        },
        second_operands={"state": 2},
    )


def _quantised_lstm(inputs: _Inputs, attributes: _Attributes) -> Fused:
    directions, hidden, gates = inputs[2]
    whole = _recurrent({0: inputs[0], 2: (directions, gates, hidden)}, attributes)
    parts = {role: part | {"dtype": "i8", "transpose_b": False} for role, part in whole.parts.items()}
    return replace(whole, parts=parts)


# By domain and op: the reader, and the inputs whose shapes it uses.
FUSED_OPS: dict[tuple[str, str], tuple[Callable[[_Inputs, _Attributes], Fused], tuple[int, ...]]] = {
    ("", "Attention"): (_standard_attention, (0, 1, 2, 4)),
    **{("", op): (_recurrent, (0, 2)) for op in ("GRU", "LSTM", "RNN")},
    ("com.microsoft", "Attention"): (_self_attention, (0, 1, 4)),
    ("com.microsoft", "DynamicQuantizeLSTM"): (_quantised_lstm, (0, 2)),
    ("com.microsoft", "FusedMatMul"): (_fused_matmul, (0, 1)),
    ("com.microsoft", "FusedMatMulActivation"): (_fused_matmul, (0, 1)),
    ("com.microsoft", "GroupQueryAttention"): (_group_query_attention, (0, 1, 3)),
    ("com.microsoft", "MatMulNBits"): (_packed_weights, (0,)),
    ("com.microsoft", "MultiHeadAttention"): (_multi_head_attention, (0, 1, 2, 6)),
    ("com.microsoft", "QAttention"): (_quantised_attention, (0, 1, 8)),
    ("com.microsoft", "TransposeMatMul"): (_fused_matmul, (0, 1)),
}
