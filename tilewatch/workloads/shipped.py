"""Layers of the shipped ops, as imports make them."""

import importlib
from collections.abc import Mapping
from functools import cache

from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.fields import build_layer
from tilewatch.workloads.op_fields import op_layer_of
from tilewatch.workloads.op_functions import ops_in, signature_of
from tilewatch.workloads.op_layer import OpLayer
from tilewatch.workloads.signature import Signature
from tilewatch.workloads.stand_ins import stand_in_text


@cache
def _signature(op: str) -> Signature:
    # They are loaded as a team's ops file is, since they are written against the public names.
    return signature_of(op, ops_in(importlib.import_module("tilewatch.ops"))[op], "shipped")


def shipped_layer(op: str, stand_ins: Mapping[str, DenseLayer], **fields: object) -> OpLayer:
    """`stand_ins` are by role. `fields` may have the common ones. Raises ValueError."""
    return op_layer_of(_signature(op), fields | {"stand_in": stand_in_text(stand_ins)})


def attention_products(
    batch: int, heads: int, queries: int, keys: int, size: int, value_size: int, dtype: str
) -> dict[str, DenseLayer]:
    """Heads that share their keys are counted one by one, and a causal mask saves nothing."""
    each = {"op": "matmul", "dtype": dtype, "batch": batch * heads, "m": queries, "activation_b": True}
    return {
        "scores": build_layer(each | {"n": keys, "k": size, "transpose_b": True}),
        "values": build_layer(each | {"n": value_size, "k": keys}),
    }
