"""Stand-ins: the dense layers that are timed where the heuristics lack an imported layer's op or feature.

A layer keeps them as text, so that they fit a cell of a layer file. That is one shape, or several with
their roles, as in `scores: matmul f32 m1 n4 k16 tb act + values: matmul f32 m1 n16 k4 act`.
"""

from collections.abc import Mapping
from typing import TypeVar

from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.fields import layer_from_shape
from tilewatch.workloads.layer import MAX_TEXT, Layer

# For a layer that is only timed where the heuristics have its op.
NOTHING = "nothing"
_AnyLayer = TypeVar("_AnyLayer", bound=Layer)


def stand_in_text(by_role: Mapping[str, DenseLayer]) -> str:
    """A single stand-in has the role ""."""
    shapes = {role: layer.shape + " act" * layer.activation_b for role, layer in by_role.items()}
    return " + ".join(f"{role}: {shape}" if role else shape for role, shape in shapes.items()) or NOTHING


def stand_ins_in(text: str, layer: Layer) -> list[DenseLayer]:
    """Each is named after the layer and its role, and has the layer's network, count and threshold."""
    found = []
    for part in text.split("+") if text.strip().lower() not in ("", NOTHING) else ():
        role, _, shape = (each.strip() for each in part.rpartition(":"))
        name = ".".join(filter(None, (layer.name, role)))[-MAX_TEXT:]
        shared = {"network": layer.network, "count": layer.count, "threshold": layer.threshold}
        found.append(layer_from_shape(shape).changed(name=name, **shared))
    return found


def with_signed_stand_in(layer: _AnyLayer) -> _AnyLayer:
    """A dense layer with an unsigned operand gets its signed twin as its stand-in. Others are kept."""
    if not isinstance(layer, DenseLayer) or not layer.has_unsigned:
        return layer
    return layer.changed(stand_in=stand_in_text({"": layer.changed(unsigned_a=False, unsigned_b=False)}))
