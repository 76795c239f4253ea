"""NumPy stand-ins for kernels. Each rounds where a real one would, and can be given a bug by name."""

import numpy as np


def wide(values):
    return values.astype(np.float32)


def rounded(values, like):
    return wide(values.astype(like.dtype))


def fused_matmul(x, w, bias, activation="relu", bug=None):
    """Sums in four parts, and stores the product before the bias is added."""
    k = x.shape[1] - (bug == "last product dropped")
    sums = rounded(sum(wide(x[:, part:k:4]) @ wide(w[:, part:k:4]).T for part in range(4)), x)
    bias = wide({"no bias": bias * 0, "first bias": bias[:1]}.get(bug, bias))
    activate = {
        "relu": lambda z: z.clip(0, None),
        "relu6": lambda z: z.clip(0, 6),
        "gelu": lambda z: z / (1 + np.exp(-(1.5957691 * z + 0.07135481 * z**3).clip(-80, 80))),
        "silu": lambda z: z / (1 + np.exp(-z)),
        "no activation": lambda z: z,
    }
    if bug == "bias after activation":
        return activate[activation](sums) + bias
    return activate.get(bug, activate[activation])(rounded(sums + bias, x))


def padded_conv(x, w, fill, bug):
    """3x3, with a pad of 1."""
    pads = [(0, 0), (1, 1), (1, 1), (0, 0)]
    padded = np.pad(x, pads, "edge") if bug == "edge repeated" else np.pad(x, pads, constant_values=fill)
    w = w.swapaxes(1, 2) if bug == "filter transposed" else w
    _, height, width, _ = x.shape
    return sum(padded[:, r : r + height, c : c + width] @ w[:, r, c].T for c, r in np.ndindex(3, 3))


def fused_conv(x, w, bias, bug=None):
    return (rounded(padded_conv(wide(x), wide(w), 0, bug), x) + wide(bias) * (bug != "no bias")).clip(0, None)


def int8_matmul(x, w, bias, x_scale, x_zero, w_scale, w_zero, y_scale, y_zero, bug=None):
    """Requantises with a fixed-point multiplier, and rounds twice. It convolves if x is an image."""
    x_zero = int(x_zero[0]) * (bug != "no x_zero")
    w_zero = {"no w_zero": w_zero * 0, "first w_zero": w_zero[:1]}.get(bug, w_zero)
    x, w = x.astype(int) - x_zero, (w.astype(int).T - w_zero).T
    sums = x @ w.T if x.ndim == 2 else padded_conv(x, w, -x_zero * (bug == "padded with 0"), bug)
    sums += bias * (bug != "no bias")
    fraction, exponent = np.frexp(x_scale * (w_scale[:1] if bug == "first w_scale" else w_scale) / y_scale)
    high = (sums * (fraction * 2**31).astype(int) + 2**30) >> 31
    y = ((high + (1 << (-exponent - 1))) >> -exponent) + y_zero * (bug != "no y_zero")
    return y if bug == "no saturation" else y.clip(-128, 127)


int8_conv = int8_matmul


def unpacked(w, scales, k, zeros=None, bug=None):
    """The weights, in the type of their scales."""
    levels, zero = wide(w), 128
    if w.shape[1] < k:
        halves = np.divmod(w, 16) if bug == "halves swapped" else np.divmod(w, 16)[::-1]
        levels, zero = wide(np.dstack(halves).reshape(len(w), k)), 8
    blocks = np.arange(k) // (k // scales.shape[1])
    if zeros is not None and bug != "no zeros":
        zero = zeros[:, blocks]
    wrong_blocks = {"first scale": blocks * 0, "last scale missed": blocks.clip(0, blocks[-1] - 1)}
    levels -= zero - (bug == "zero off by one")
    return rounded(levels * wide(scales)[:, wrong_blocks.get(bug, blocks)], scales)


def block_matmul(x, w, scales, zeros=None, bug=None):
    return wide(x) @ unpacked(w, scales, x.shape[1], zeros, bug).T


def attention(q, k, v, past=0, bug=None):
    """A running softmax over blocks of keys, with the scaled queries and the shares in the stored type."""
    (_, heads, queries, size), (_, kv_heads, slots, _) = q.shape, k.shape
    head = np.arange(heads)
    shared = head % kv_heads if bug == "heads interleaved" else head // (heads // kv_heads)
    position = past + np.arange(queries)[:, None]
    last_seen = {
        "no mask": past + queries - 1,
        "mask ignores the past": position - past,
        "sees the next key": position + 1,
        "misses its own key": (position - 1).clip(0, None),
    }.get(bug, position)
    scaled = rounded(wide(q) * (1 if bug == "no scale" else size**-0.5), q)
    top, total, y = np.float32(-1e30), 0, 0
    for keys in np.array_split(np.arange(bug == "misses the first key", slots), 4):
        scores = scaled @ wide(k[:, :, keys])[:, shared].swapaxes(2, 3)
        scores = np.where(keys > last_seen, -np.inf, scores)
        new_top = np.maximum(top, scores.max(axis=3, keepdims=True))
        shares, kept = np.exp(scores - new_top), 1 if bug == "no rescaling" else np.exp(top - new_top)
        y = y * kept + rounded(shares, q) @ wide(v[:, :, keys])[:, shared]
        top, total = new_top, total * kept + shares.sum(axis=3, keepdims=True)
    return y / np.maximum(total, 1e-30)


def moe(x, chosen, shares, bug=None, **weights):
    """Stores every intermediate in the type of x."""

    def project(name, expert, values):
        w = weights[name][(expert + (bug == "next expert")) % len(weights[name])]
        if w.dtype == np.uint8:
            scales = weights[f"{name}_scales"][0 if bug == "first expert's scales" else expert]
            w = unpacked(w, scales, values.shape[1])
        return rounded(wide(values) @ wide(w).T, x)

    shares = np.full_like(shares, shares.mean()) if bug == "equal shares" else shares
    capacity = -(-2 * chosen.size // len(weights["gate"])) if bug == "twice the mean load at most" else None
    parts = np.zeros((*chosen.shape, x.shape[1]), np.float32)
    for expert in np.unique(chosen):
        rows, places = (index[:capacity] for index in np.nonzero(chosen == expert))
        gate, up = (project(name, expert, x[rows]) for name in ("gate", "up"))
        gate, up = (up, gate) if bug == "gate and up swapped" else (gate, up)
        hidden = rounded(rounded(gate / (1 + np.exp(-gate)), x) * up, x)
        parts[rows, places] = rounded(project("down", expert, hidden) * shares[rows, places, None], x)
    return parts.sum(axis=1)


def rms_norm(x, scale, eps=1e-6, bug=None):
    """Stores the normalised row before it is scaled."""
    values = wide(x) - wide(x).mean(axis=1, keepdims=True) * (bug == "mean taken off")
    squares = np.square(values[:, :-1] if bug == "last column missed" else values).sum(axis=1, keepdims=True)
    mean = squares / x.shape[1]
    root = {"no eps": mean**0.5, "eps outside the root": mean**0.5 + eps}.get(bug, (mean + eps) ** 0.5)
    return rounded(values / root, x) * (1 if bug == "no scale" else wide(scale))


def softmax(x, bug=None):
    """Uses exp2, and stores the powers before they are divided."""
    top = wide(x).max(axis=1, keepdims=True)
    top = {"no maximum": top * 0, "maximum starts at 0": top.clip(0, None)}.get(bug, top)
    with np.errstate(all="ignore"):
        powers = np.exp2(wide(x) * 1.442695 - top * 1.442695)
        total = (powers[:, :-1] if bug == "last column missed" else powers).sum(axis=1, keepdims=True)
        y = rounded(powers, x) * (1 / total)
    return y * (y > np.median(y)) if bug == "small outputs lost" else y
