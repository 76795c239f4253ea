"""What the readers of models and of lists share: their result, what they skip, and a matmul's fields."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from math import prod
from typing import Any

from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.layer import MAX_EXTENT, Layer

ROW = "row"  # the `op` of what was skipped in a list


@dataclass(frozen=True)
class Skipped:
    """A node of a model, or a row of a published list. `macs` is None where its work is unknown."""

    node: str
    op: str
    reason: str
    macs: int | None = 0
    count: int = 1  # of the equal calls in a log that it stands for. `macs` is that of them all.

    def to_json(self) -> dict[str, Any]:
        work = {} if self.macs == 0 else {"macs": self.macs}
        count = {} if self.count == 1 else {"count": self.count}
        return {"node": self.node, "op": self.op, "reason": self.reason, **work, **count}


class NoLayer(ValueError):
    """Valid work that no `Layer` describes. The message is the reason."""

    def __init__(self, reason: str, macs: int | None = None) -> None:
        super().__init__(reason)
        self.macs = macs


@dataclass(frozen=True)
class ModelLayers:
    layers: tuple[Layer, ...]
    skipped: tuple[Skipped, ...] = ()
    # What the reader assumed, or could not keep.
    notes: tuple[str, ...] = ()

    @property
    def left_out_share(self) -> float | None:
        """The skipped part of all multiply-accumulates, or None if that is unknown."""
        if any(node.macs is None for node in self.skipped):
            return None
        left_out = sum(node.macs or 0 for node in self.skipped)
        kept = sum(layer.count * (macs_of(layer) or 0) for layer in self.layers)
        return left_out / (left_out + kept or 1)

    def to_json(self) -> dict[str, Any]:
        return {
            "layers": [layer.to_row() for layer in self.layers],
            "skipped": [node.to_json() for node in self.skipped],
            "left_out_share": self.left_out_share,
            "notes": list(self.notes),
        }


def macs_of(layer: Layer) -> int | None:
    """None for an op function, which would have to run to tell of its work, unless an import chose it."""
    if isinstance(layer, DenseLayer):
        return layer.macs
    # A row that a team wrote has no stand-in, and its op may be the team's own function of that name.
    with suppress(LookupError, TypeError, ValueError):
        return _shipped_macs(layer.op, layer.to_json()) if layer.stand_in else None
    return None


def _shipped_macs(op: str, fields: dict[str, Any]) -> int | None:
    match op:
        case "block_matmul" | "fused_matmul" | "int8_matmul":
            return int(fields["m"] * fields["n"] * fields["k"])
        case "fused_conv" | "int8_conv":
            sizes = {name: value for name, value in fields.items() if name in DenseLayer.model_fields}
            return DenseLayer(**sizes | {"op": "conv2d", "dtype": "i8"}).macs
        case "attention":
            # A causal mask saves nothing, as in the products that stand in for it. A window caps the keys.
            keys = min(fields["past"] + fields["queries"], fields["window"] or MAX_EXTENT)
            return int(2 * keys * prod(fields[name] for name in ("batch", "heads", "queries", "head_size")))
        case "moe":
            return int(3 * prod(fields[name] for name in ("tokens", "top_k", "width", "expert_width")))
        case "rms_norm" | "softmax":
            return 0
    return None


def matmul_fields(
    left: Sequence[int], right: Sequence[int], transpose_a: bool = False, transpose_b: bool = False
) -> dict[str, Any]:
    """The shapes are those after any transposition, and broadcast as in NumPy."""
    *left_batch, m, k = left if len(left) > 1 else (1, *left)
    *right_batch, right_k, n = right if len(right) > 1 else (*right, 1)
    pairs = list(zip_longest(reversed(left_batch), reversed(right_batch), fillvalue=1))
    if k != right_k or any(a != b and min(a, b) != 1 for a, b in pairs):
        raise ValueError(f"its operands {tuple(left)} and {tuple(right)} do not fit each other")
    batch = prod(map(max, pairs))
    if prod(right_batch) == 1 and not transpose_a:
        # Every row meets the same matrix, so a runtime launches one tall product.
        batch, m = 1, batch * m
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return {"op": "matmul", "batch": batch, "m": m, "n": n, "k": k} | {
        flag: True for flag in flags if flags[flag]
    }
