"""Stand-ins: the dense layers that are timed where the heuristics lack an imported layer's op or feature.

A layer keeps them as text, so that they fit a cell of a layer file. That is one shape, or several with
their roles, as in `scores: matmul f32 m1 n4 k16 tb act + values: matmul f32 m1 n16 k4 act`.
"""

from collections.abc import Iterable, Iterator, Mapping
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


def need_of(layer: Layer) -> str:
    """What the heuristics must have, or else its stand-ins are timed."""
    return "unsigned operands" if isinstance(layer, DenseLayer) and layer.has_unsigned else layer.op


def stand_ins_of(layer: Layer) -> list[Layer]:
    """One that is unsigned, and stands in for an op, has a signed stand-in of its own."""
    found: list[Layer] = []
    for each in stand_ins_in(layer.stand_in, layer):
        each = each.changed(role="stand-in").differing(f"it stands in for {need_of(layer)}", layer.differs)
        found.append(each if isinstance(layer, DenseLayer) else with_signed_stand_in(each))
    return found


def former_stand_ins_of(layer: Layer) -> list[Layer]:
    phrase = "it has the shape that an earlier release gave its node"
    return [
        each.changed(role="former shape", differs=phrase)
        for each in stand_ins_in(layer.former_stand_in, layer)
    ]


def with_all_stand_ins(layers: Iterable[Layer]) -> Iterator[Layer]:
    """Whatever may come to be timed for these."""
    for layer in layers:
        yield layer
        yield from with_all_stand_ins([*stand_ins_of(layer), *former_stand_ins_of(layer)])


def with_signed_stand_in(layer: _AnyLayer) -> _AnyLayer:
    """A dense layer with an unsigned operand gets its signed twin as its stand-in. Others are kept."""
    if not isinstance(layer, DenseLayer) or not layer.has_unsigned:
        return layer
    signed = layer.changed(unsigned_a=False, unsigned_b=False, reduce_range=False)
    return layer.changed(stand_in=stand_in_text({"": signed}))
