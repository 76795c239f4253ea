"""Attention, and a mixture of experts."""

import numpy as np

from tilewatch import Problem
from tilewatch.ops.blocks import Bits, dequantised, random_blocks
from tilewatch.ops.values import Array, Dtype, at_least, f32, multiple_of, normal, stored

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
    window: int | None = None,
) -> Problem:
    """y = softmax(q k^T / sqrt(head_size)) v, where neighbouring heads share a head of k and v.

    k and v are the cache: `past` earlier tokens, the queries' own, and `spare` slots that must be ignored.
    With a `window`, a query sees only the last so many of the slots that it would see without.
    """
    kv_heads = heads if kv_heads is None else kv_heads
    at_least(1, queries=queries, heads=heads, head_size=head_size, kv_heads=kv_heads, batch=batch)
    at_least(0, past=past, spare=spare)
    multiple_of("kv_heads", kv_heads, heads=heads)
    keys, slots = past + queries, np.arange(past + queries + spare)
    window = keys if window is None else min(window, keys)
    at_least(1, window=window)
    last_seen = past + np.arange(queries) if causal else np.full(queries, keys - 1)
    first_seen = np.maximum(last_seen + 1 - window, 0)

    rng = np.random.default_rng(0)
    q = normal(rng, (batch, heads, queries, head_size), dtype)
    k = normal(rng, (batch, kv_heads, len(slots), head_size), dtype)
    # An average of more values is smaller. Later ones are larger, so that one tolerance suits every query.
    averaged = np.maximum(slots, last_seen[0]) + 1
    v = normal(rng, k.shape, dtype, np.sqrt(np.minimum(averaged / window, 1))[:, None])

    y = np.empty_like(q)
    for b, head in np.ndindex(batch, heads):
        shared = head // (heads // kv_heads)
        head_k, head_v = f32(k[b, shared]), f32(v[b, shared])
        for first in range(0, queries, QUERIES_AT_ONCE):
            rows = slice(first, first + QUERIES_AT_ONCE)
            scores = f32(q[b, head, rows]) @ head_k.T * head_size**-0.5
            scores[(slots < first_seen[rows, None]) | (slots > last_seen[rows, None])] = -np.inf
            shares = np.exp(scores - scores.max(axis=1, keepdims=True))
            y[b, head, rows] = shares @ head_v / shares.sum(axis=1, keepdims=True)

    # Earlier tokens were cached a whole forward pass ago, so they come from memory, as weights do.
    return Problem(
        inputs={"q": q} if past else {"q": q, "k": k, "v": v},
        weights={"k": k, "v": v} if past else {},
        outputs={"y": y},
        operations=4 * batch * heads * head_size * int((last_seen + 1 - first_seen).sum()),
    )


def moe(
    tokens: int,
    width: int,
    expert_width: int,
    experts: int,
    top_k: int,
    skew: float = 1.0,
    bits: Bits | None = None,
    block: int = 32,
    dtype: Dtype = "f32",
) -> Problem:
    """y = the sum, over a token's chosen experts, of share * down(silu(gate(x)) * up(x)).

    The routing is given. The expert of rank r is drawn with weight 1 / r^skew, so 0 is an even load.
    With `bits`, the experts are quantised as in `block_matmul`.
    """
    at_least(1, tokens=tokens, width=width, expert_width=expert_width, top_k=top_k, block=block)
    at_least(0, skew=skew)
    if top_k > experts:
        raise ValueError(f"top_k is {top_k}; make it at most experts, which is {experts}")
    if bits:
        multiple_of("block", block, width=width, expert_width=expert_width)

    rng = np.random.default_rng(0)
    x = normal(rng, (tokens, width), dtype)
    # The largest of log(weight) plus Gumbel noise are a weighted draw without replacement.
    appeal = rng.gumbel(size=(tokens, experts)) - skew * np.log(rng.permutation(experts) + 1)
    chosen = np.argsort(-appeal)[:, :top_k].astype(np.int32)
    shares = rng.uniform(0.5, 1.5, chosen.shape).astype(np.float32)
    shares /= shares.sum(axis=1, keepdims=True)

    weights: dict[str, Array] = {}
    inward, outward = (experts, expert_width, width), (experts, width, expert_width)
    for name, shape in {"gate": inward, "up": inward, "down": outward}.items():
        if bits:
            weights[name], weights[f"{name}_scales"] = random_blocks(rng, shape, bits, block, dtype)
        else:
            weights[name] = normal(rng, shape, dtype, shape[-1] ** -0.5)

    def project(name: str, expert: int, values: Array) -> Array:
        w = weights[name][expert]
        return values @ (dequantised(bits, w, weights[f"{name}_scales"][expert]) if bits else f32(w)).T

    y = np.zeros(x.shape, np.float32)
    for expert in np.unique(chosen):
        rows, places = np.nonzero(chosen == expert)
        gate, up = (project(name, expert, f32(x[rows])) for name in ("gate", "up"))
        y[rows] += shares[rows, places, None] * project("down", expert, gate / (1 + np.exp(-gate)) * up)

    return Problem(
        inputs={"x": x, "chosen": chosen, "shares": shares},
        weights=weights,
        outputs={"y": stored(y, dtype)},
        operations=6 * tokens * top_k * width * expert_width,
    )
