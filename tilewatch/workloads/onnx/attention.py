"""The layers of ONNX's attention nodes, with the keys that they really read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.differences import BIAS, MASK, SCALES, SOFTMAX, ZERO_POINTS
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import matmul_fields
from tilewatch.workloads.onnx.dense import Fields, Layers, float_type, refuse_empty, typed, untyped
from tilewatch.workloads.onnx.differences import PADDING, beyond_the_product
from tilewatch.workloads.onnx.node import Node, Value
from tilewatch.workloads.onnx.runtime_ops import grouped_head_size, projected_widths
from tilewatch.workloads.shipped import attention_products, shipped_layer
from tilewatch.workloads.stand_ins import stand_in_text

KEYS_ASSUMED = "its number of keys is assumed"


@dataclass(frozen=True)
class _Keys:
    count: int
    # Those of all its inputs, whether they are filled or not. Earlier releases imported this number.
    slots: int
    spare: int = 0
    differs: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Attention:
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: _Keys
    size: int
    value_size: int
    causal: bool
    window: int = 0  # none, if it is not positive
    # The inputs that the keys and the values come from.
    sources: tuple[int, int] = (1, 2)


def group_query_attention(node: Node) -> Layers:
    (batch, queries, _), given = node.shape(0), node.attributes
    cached, lengths = _cached(node, 3), _plus(node.value(5), 1)
    keys = _filled(lengths or node.value(6), cached, cached + queries, given.get("sliding_window_cache", 0))
    if lengths is None:
        keys = replace(keys, differs=(KEYS_ASSUMED,))
    if keys.count < queries:  # a padded prompt
        keys = replace(keys, count=queries, spare=max(cached - queries, 0), differs=(*keys.differs, PADDING))
    heads, size = (given["num_heads"], given["kv_num_heads"]), grouped_head_size(node)
    causal, window = bool(given.get("causal", 1)), given.get("local_window_size", 0)
    return _layers(node, _Attention(batch, *heads, queries, keys, size, size, causal, window, _sources(node)))


def multi_head_attention(node: Node) -> Layers:
    sources, heads = _sources(node), node.attributes["num_heads"]
    query, key, value = map(node.shape, (0, *sources))
    # Rank 3 holds all heads in its last axis. Rank 4 has the heads before the tokens, and rank 5 after.
    size, value_size = (shape[-1] // heads if len(shape) == 3 else shape[-1] for shape in (query, value))
    new = key[2 if len(key) == 4 else 1]
    keys, causal = _after_the_past(node, new, past=6, length=8), bool(node.attributes.get("unidirectional"))
    if causal and new != query[1]:
        keys, causal = replace(keys, differs=(*keys.differs, MASK)), False
    return _layers(
        node, _Attention(query[0], heads, heads, query[1], keys, size, value_size, causal, 0, sources)
    )


def projected_attention(node: Node) -> Layers:
    """ONNX Runtime's `Attention` and `QAttention`, which compute their own queries, keys and values."""
    (batch, tokens, _), heads = node.shape(0), node.attributes["num_heads"]
    size, _, value_size = (width // heads for width in projected_widths(node))
    is_quantised = node.op == "QAttention"
    keys = _after_the_past(node, tokens, past=8) if is_quantised else _after_the_past(node, tokens, 4, 6)
    causal = bool(node.attributes.get("unidirectional"))
    found = _Attention(batch, heads, heads, tokens, keys, size, value_size, causal, sources=(0, 0))
    layers = _layers(node, found, {"qkv": untyped(matmul_fields(node.shape(0), node.shape(1)))})
    zero_points = is_quantised and (node.has(6) or node.has(7))
    differs = [ZERO_POINTS] * zero_points + [SCALES] * is_quantised + [BIAS] * node.has(2)
    return {**layers, "qkv": layers["qkv"].differing(*differs)}


def standard_attention(node: Node) -> Layers:
    (query, key, value), given = map(node.shape, (0, 1, 2)), node.attributes
    if len(query) == 4:
        heads, kv_heads, size, value_size = query[1], key[1], query[3], value[3]
    else:
        heads, kv_heads = given["q_num_heads"], given["kv_num_heads"]
        size, value_size = query[2] // heads, value[2] // kv_heads
    queries, slots = query[-2], key[-2] + _cached(node, 4)
    keys = _filled(node.value(6), slots, slots) if node.has(6) else _Keys(slots, slots)
    before, after = (given.get(f"{side}_window_size", -1) for side in ("left", "right"))
    causal, window = bool(given.get("is_causal")) or after == 0, before + 1
    # The shipped op's last query sees the last key, and its window lies behind the query.
    ends_together = node.has(6) or key[-2] == queries
    if (causal or window or after > 0) and not (causal and ends_together):
        keys, causal, window = replace(keys, differs=(*keys.differs, MASK)), False, 0
    return _layers(
        node, _Attention(query[0], heads, kv_heads, queries, keys, size, value_size, causal, window)
    )


def _sources(node: Node) -> tuple[int, int]:
    """Keys and values that have no input of their own come with the one before."""
    keys = 1 if node.has(1) else 0
    return keys, 2 if node.has(2) else keys


def _cached(node: Node, past: int) -> int:
    return node.shape(past)[-2] if node.has(past) else 0


def _plus(lengths: Value | None, more: int) -> Value | None:
    return lengths._replace(array=lengths.array.astype(np.int64) + more) if lengths else None


def _after_the_past(node: Node, new: int, past: int, length: int | None = None) -> _Keys:
    """A cache either grows, or is preallocated, and then the input `length` tells how much is filled."""
    cached, has_length = _cached(node, past), length is not None and node.has(length)
    if not cached or not (has_length or node.attributes.get("past_present_share_buffer")):
        return _Keys(cached + new, cached + new)
    lengths = _plus(node.value(length), new) if length else None
    return replace(_filled(lengths, cached, cached), slots=cached + new)


def _filled(lengths: Value | None, cache: int, slots: int, evicts: bool = False) -> _Keys:
    """`lengths` are those of the batch's sequences, with the new tokens."""
    longest = int(lengths.array.max(initial=0)) if lengths else 0
    if not lengths or longest < 1 or (longest > slots and not evicts):
        return _Keys(slots, slots, differs=(KEYS_ASSUMED,))
    is_uneven = bool(lengths.array.min() < longest)
    # A made-up mask that is as long as the cache does not tell how much of it is filled.
    is_assumed = lengths.is_guess and longest == cache
    differs = (PADDING,) * is_uneven + (KEYS_ASSUMED,) * is_assumed
    return _Keys(min(longest, slots), slots, max(cache - longest, 0), differs)


def _layers(node: Node, found: _Attention, projection: Mapping[str, DenseLayer] = {}) -> Layers:
    """The shipped op if it fits, or else the two products."""
    keys = found.keys
    seen = min(keys.count, found.window) if found.window > 0 else keys.count
    products = _products(node, found, seen, projection)
    projection = {role: products.pop(role) for role in projection}
    former = _products(node, found, keys.slots, {}) if seen != keys.slots else {}
    differs = [*beyond_the_product(node), *keys.differs]
    if found.size == found.value_size and keys.count >= found.queries and products["scores"].dtype != "i8":
        layer = shipped_layer("attention", products, **_fields(node, found, seen)).differing(*differs)
        return {**projection, "": _formerly(layer, former)}

    differs += [SOFTMAX, *[MASK] * (found.causal and found.queries > 1)]
    differs += ["its shared keys and values are timed for each head"] * (found.kv_heads < found.heads)
    return {**projection} | {
        role: _formerly(layer.differing(*differs), {"": former[role]} if former else {})
        for role, layer in products.items()
    }


def _formerly(layer: Layer, products: Mapping[str, DenseLayer]) -> Layer:
    return layer.changed(former_stand_in=stand_in_text(products)) if products else layer


def _fields(node: Node, found: _Attention, seen: int) -> Fields:
    """What changes nothing keeps its default, so that equal work has one series."""
    return {
        "batch": found.batch,
        "queries": found.queries,
        "heads": found.heads,
        "kv_heads": found.kv_heads if found.kv_heads != found.heads else None,
        "head_size": found.size,
        "past": found.keys.count - found.queries,
        "spare": found.keys.spare,
        "causal": found.causal or found.queries == 1,
        "window": seen if seen < found.keys.count else None,
        "dtype": float_type(node.tensor(3 if node.op == "QAttention" else 0), 0),
    }


def _products(
    node: Node, found: _Attention, keys: int, projection: Mapping[str, DenseLayer]
) -> dict[str, DenseLayer]:
    sizes = (found.batch, found.heads, found.queries, keys, found.size, found.value_size)
    refuse_empty(sizes)
    products = attention_products(*sizes, "f32")
    seconds = {"qkv": 1, **dict(zip(products, found.sources, strict=True))}
    if node.op == "QAttention":  # only its projection is in 8 bits
        return typed(node, projection, seconds) | products
    return typed(node, {**projection, **products}, seconds)
