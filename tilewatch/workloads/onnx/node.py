"""One node of an ONNX graph, with what is known of its tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import onnx
from numpy.typing import NDArray
from onnx import helper

STANDARD_DOMAINS = ("", "ai.onnx")
RUNTIME_DOMAIN = "com.microsoft"
EIGHT_BIT = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
# In these, a scale and a zero point follow each operand.
_SCALED_OPS = ("QGemm", "QLinearAdd", "QLinearConv", "QLinearMatMul")

Shape = tuple[int, ...]


class UnknownShape(ValueError):
    """A forward pass may find it."""


@dataclass(frozen=True)
class Quantised:
    """What a `DequantizeLinear` reads."""

    element_type: int
    scales: int  # how many
    block: int  # 0 unless a scale covers a block along `axis`, and not a whole slice across it
    axis: int | None  # None once the tensor has been reshaped
    has_zero_points: bool


@dataclass(frozen=True)
class Tensor:
    element_type: int = onnx.TensorProto.UNDEFINED
    shape: Shape | None = None
    value: onnx.TensorProto | None = None
    # Whether it depends on the data fed to the model, unlike weights and shapes.
    is_activation: bool = False
    # Set on the result of a `DequantizeLinear`, also after a change of layout.
    quantised: Quantised | None = None
    # A weight that is computed in any way from one of 8 bits or fewer, such as by a cast and a scale.
    is_widened: bool = False
    # Signed bytes that a quantiser has kept to 7 bits, also after they are dequantised or laid out anew.
    has_reduced_range: bool = False

    @property
    def stored_type(self) -> int:
        return self.quantised.element_type if self.quantised else self.element_type


class Value(NamedTuple):
    array: NDArray[Any]
    is_guess: bool = False  # it comes from a mask that was taken to be all ones


@dataclass(frozen=True)
class Node:
    """Inputs are given by their position."""

    proto: onnx.NodeProto
    tensors: Mapping[str, Tensor]
    # The contents of a small tensor by its name, if they can be worked out.
    value_of: Callable[[str], Value | None] = lambda _: None

    @property
    def op(self) -> str:
        """Only `Attention` is both a standard op and one of ONNX Runtime's, so that one keeps its domain."""
        domain, op = self.proto.domain, str(self.proto.op_type)
        is_plain = domain in STANDARD_DOMAINS or (domain == RUNTIME_DOMAIN and op != "Attention")
        return op if is_plain else f"{domain}.{op}"

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {each.name: helper.get_attribute_value(each) for each in self.proto.attribute}

    @property
    def second(self) -> int:
        """The position of its second operand. The first is input 0."""
        return 3 if self.op in _SCALED_OPS else 1

    def name(self, position: int) -> str:
        """Blank for an input that is left out."""
        return "".join(self.proto.input[position : position + 1])

    def has(self, position: int) -> bool:
        return bool(self.name(position))

    def tensor(self, position: int) -> Tensor:
        return self.tensors.get(self.name(position), Tensor()) if self.has(position) else Tensor()

    def shape(self, position: int) -> Shape:
        if not self.has(position):
            raise ValueError("it lacks an operand")
        if (shape := self.tensor(position).shape) is None:
            raise UnknownShape("its shape depends on the data, or on an op that ONNX cannot infer")
        return shape

    def value(self, position: int) -> Value | None:
        return self.value_of(self.name(position)) if self.has(position) else None


def has_subgraph(node: onnx.NodeProto) -> bool:
    return any(attribute.HasField("g") for attribute in node.attribute)


def has_external_attribute(node: onnx.NodeProto) -> bool:
    return any(attribute.t.data_location == onnx.TensorProto.EXTERNAL for attribute in node.attribute)
