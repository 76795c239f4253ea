"""Attention, and a mixture of experts."""

import numpy as np

from tilewatch import Problem
from tilewatch.ops.values import Dtype, at_least, f32, multiple_of, normal

# The reference holds the scores of this many queries at a time.
QUERIES_AT_ONCE = 256


def attention(
    queries: int,
    heads: int,
    head_size: int,
    kv_heads: int | None = None,
    past: int = 0,
    spare: int = 0,
    causal: bool = True,
    batch: int = 1,
    dtype: Dtype = "f32",
) -> Problem:
    """y = softmax(q k^T / sqrt(head_size)) v, where neighbouring heads share a head of k and v.

    k and v are the cache: `past` earlier tokens, the queries' own, and `spare` slots that must be ignored.
    """
    kv_heads = heads if kv_heads is None else kv_heads
    at_least(1, queries=queries, heads=heads, head_size=head_size, kv_heads=kv_heads, batch=batch)
    at_least(0, past=past, spare=spare)
    multiple_of("kv_heads", kv_heads, heads=heads)
    keys, slots = past + queries, np.arange(past + queries + spare)
    last_seen = past + np.arange(queries) if causal else np.full(queries, keys - 1)

    rng = np.random.default_rng(0)
    q = normal(rng, (batch, heads, queries, head_size), dtype)
    k = normal(rng, (batch, kv_heads, len(slots), head_size), dtype)
    # An average of more values is smaller. Later ones are larger, so that one tolerance suits every query.
    v = normal(rng, k.shape, dtype, np.sqrt((np.maximum(slots, last_seen[0]) + 1) / keys)[:, None])

    y = np.empty_like(q)
    for b, head in np.ndindex(batch, heads):
        shared = head // (heads // kv_heads)
        head_k, head_v = f32(k[b, shared]), f32(v[b, shared])
        for first in range(0, queries, QUERIES_AT_ONCE):
            rows = slice(first, first + QUERIES_AT_ONCE)
            scores = f32(q[b, head, rows]) @ head_k.T * head_size**-0.5
            scores[slots > last_seen[rows, None]] = -np.inf
            shares = np.exp(scores - scores.max(axis=1, keepdims=True))
            y[b, head, rows] = shares @ head_v / shares.sum(axis=1, keepdims=True)

    # Earlier tokens were cached a whole forward pass ago, so they come from memory, as weights do.
    return Problem(
        inputs={"q": q} if past else {"q": q, "k": k, "v": v},
        weights={"k": k, "v": v} if past else {},
        outputs={"y": y},
        operations=4 * batch * heads * head_size * int((last_seen + 1).sum()),
    )
