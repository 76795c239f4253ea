"""Seeded layers at the sizes that rules branch on."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, cycle, islice
from math import isqrt, prod
from typing import Any

from tilewatch.workloads.dense.layer import DenseLayer, Op
from tilewatch.workloads.fields import layer_of, shape_name
from tilewatch.workloads.layer import PROBE_PREFIX

# A poor kernel for the largest takes about half a second on two cores of a CPU.
_MOST_WORK = 2**28
# Below this, a launch costs more than the work, which hides a poor choice.
ENOUGH_WORK = 2**21
_WORK_PER_ELEMENT = 32  # that is read or written
_REDRAWS = 30
_FEATURE_SHARE = 0.3

_IMAGE = {"batch": 64, "height": 2048, "width": 2048, "channels": 4096}
_LARGEST: dict[Op, dict[str, int]] = {
    "matmul": {"m": 65536, "n": 65536, "k": 32768, "batch": 1024},
    "conv2d": _IMAGE | {"filters": 4096},
    "depthwise": _IMAGE,
    "add": _IMAGE,
}


def generate(suite: Sequence[DenseLayer], total: int) -> list[DenseLayer]:
    """About `total` layers that the suite lacks, shared evenly among its pairs of op and shown dtype.

    They use only the features, such as groups or an activation, that the suite has for that pair. Its sizes
    play no part, so adding a row leaves the other generated layers as they were.
    """
    features: dict[tuple[Op, str], set[str]] = {}
    for layer in suite:
        used = features.setdefault((layer.op, layer.shown_dtype), set())
        used.update(
            layer.features, ["activation_b"] * layer.activation_b, ["reduce_range"] * layer.reduce_range
        )
    layers = {
        layer.key: layer
        for (op, dtype), used in sorted(features.items())
        for layer in islice(_Draw(op, dtype, used).layers(), -(-total // len(features)))
    }
    listed = {layer.key for layer in suite}
    return [layer for key, layer in layers.items() if key not in listed]


def work_of(layer: DenseLayer) -> int:
    """In multiply-accumulates, or in what moving its tensors costs if that is more."""
    if layer.op == "matmul":
        operands = layer.batch * layer.k * (layer.m + layer.n)
    else:
        weights = layer.reduction_length * layer.output_loops["oc"]
        operands = layer.batch * layer.height * layer.width * layer.channels + weights
    return max(layer.macs, _WORK_PER_ELEMENT * (operands + prod(layer.output_loops.values())))


def _edges(largest: int) -> list[int]:
    """Every small size, and both sides of each power of two and of half as much again."""
    powers = [1 << bit for bit in range(3, largest.bit_length())]
    near = {size + step for power in powers for size in (power, 3 * power // 4) for step in (-1, 0, 1)}
    return sorted({*range(1, 8), *near})


def _next_prime(size: int) -> int:
    return next(n for n in count(max(size, 3)) if all(n % factor for factor in range(2, isqrt(n) + 1)))


class _Draw:
    def __init__(self, op: Op, dtype: str, features: set[str]) -> None:
        self._op, self._dtype, self._features = op, dtype, features
        self._random = random.Random(f"{op} {dtype}")
        self._largest = _LARGEST[op]

    def layers(self) -> Iterator[DenseLayer]:
        """Each has one axis at an edge, in turn, and the others by chance."""
        edges = [(axis, size) for axis, largest in self._largest.items() for size in _edges(largest)]
        self._random.shuffle(edges)
        for number, (axis, size) in enumerate(cycle(edges)):
            # One in eight may be too small to show a slow kernel. It can still show a wrong one.
            least = ENOUGH_WORK if number % 8 else 0
            drawn = (self._layer({axis: size}) for _ in range(_REDRAWS))
            if layer := next((x for x in drawn if x and least <= work_of(x) <= _MOST_WORK), None):
                yield self._named(layer)

    def _named(self, layer: DenseLayer) -> DenseLayer:
        """Its name spells all of it. The flag is drawn apart, so that it changes no layer's shape."""
        activation = "activation_b" in self._features and random.Random(layer.key).random() < _FEATURE_SHARE
        # A kernel may be right only on such weights, and any other is right on them too.
        layer = layer.changed(reduce_range="reduce_range" in self._features and not activation)
        name = PROBE_PREFIX + shape_name(layer) + "_act" * activation
        return layer_of(layer.to_json() | {"name": name, "activation_b": activation})

    def _layer(self, fixed: dict[str, int]) -> DenseLayer | None:
        chance = self._random.random
        sizes = {axis: self._size(largest) for axis, largest in self._largest.items()}
        if chance() < 0.7:
            sizes["batch"] = 1
        sizes |= fixed
        first, second = ("m", "n") if self._op == "matmul" else ("height", "width")
        if chance() < (0.1 if self._op == "matmul" else 0.5):
            sizes[first] = sizes[second] = fixed.get(second, sizes[first])
        fields: dict[str, Any] = {"name": "drawn", "op": self._op, "dtype": self._dtype, **sizes}
        if self._op == "matmul":
            fields |= {flag: self._uses(flag) for flag in ("transpose_a", "transpose_b")}
        elif self._op != "add":
            fields |= self._window(sizes)
        with suppress(ValueError):  # the filter may be larger than the input
            return layer_of(fields)
        return None

    def _size(self, largest: int) -> int:
        size: int = round(largest ** self._random.random())
        power = 1 << (size.bit_length() - 1)
        match self._random.choices(
            ("few", "power", "beside", "multiple", "prime", "any"), (2, 4, 3, 4, 2, 3)
        )[0]:
            case "few":
                return self._random.choice((1, 1, 2, 3, 4))
            case "power":
                return power
            case "beside":
                return max(1, power + self._random.choice((-1, 1)))
            case "multiple":
                step = self._random.choice((4, 8, 16, 32, 64))
                return max(size // step, 1) * step
            case "prime":
                return _next_prime(size)
        return size

    def _window(self, sizes: dict[str, int]) -> dict[str, Any]:
        choice = self._random.choice
        taps = (1, 1, 1, 2, 3, 3, 3, 3, 4, 5, 5, 7, 7, 9, 11)
        down = choice(taps)
        across = choice((down, down, down, choice(taps)))
        stride, dilation = choice((1, 1, 1, 1, 1, 2, 2, 2, 3, 4)), choice((1, 1, 1, 1, 1, 1, 1, 2, 3, 4))
        fields: dict[str, Any] = {"filter_height": down, "filter_width": across, "stride": stride}
        fields["dilation"] = dilation = dilation if down * across > 1 else 1
        padding = choice(("none", "same", "same", "uneven"))
        for size, before, after in ((down, "pad_top", "pad_bottom"), (across, "pad_left", "pad_right")):
            half = 0 if padding == "none" else (size - 1) * dilation // 2
            fields |= {before: half - (half > 0 and padding == "uneven"), after: half}
        for name in ("stride", "dilation"):
            if self._uses(f"{name}_by_axis"):
                fields[f"{name}_width"] = fields[name] % 3 + 1
        if self._uses("groups"):
            fields["groups"] = groups = choice((2, 3, 4, 8, 32))
            fields |= {axis: -(-sizes[axis] // groups) * groups for axis in ("channels", "filters")}
        return fields | {"transposed": self._uses("transposed")}

    def _uses(self, feature: str) -> bool:
        return feature in self._features and self._random.random() < _FEATURE_SHARE
