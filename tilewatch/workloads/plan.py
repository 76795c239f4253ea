"""All that an OpenCL device needs to run one program on one layer, as data."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from tilewatch.workloads.layer import Layer
from tilewatch.workloads.problem import Array, Operands


class Arrangement(Hashable, Protocol):
    """How an operand lies in device memory. Programs of one layer with equal ones share that memory."""

    def contents(self, layer: Any, operands: Operands, /) -> Array: ...


@dataclass(frozen=True)
class InOrder:
    """The `Arrangement` of an operand with its axes in some order: by default, its own."""

    operand: str
    axes: tuple[int, ...] = ()

    def contents(self, layer: Layer, operands: Operands) -> Array:
        return operands[self.operand].transpose(self.axes) if self.axes else operands[self.operand]


class Build(NamedTuple):
    source: str
    options: tuple[str, ...]


class Scalar(NamedTuple):
    type: str  # i32, u32, i64 or f32; or "local", for that many bytes of local memory
    value: int | float


@dataclass(frozen=True)
class Launch:
    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]  # empty where the driver chooses
    # A name is an output's, or that of one of the plan's buffers, images or scratch buffers.
    arguments: tuple[str | Scalar, ...]
    build: Build | None = None  # if it is not built from the plan's whole source

    def to_json(self) -> dict[str, Any]:
        build = {"source": self.build.source, "build_options": self.build.options} if self.build else {}
        return {name: value for name, value in vars(self).items() if name != "build"} | build


@dataclass(frozen=True)
class Plan:
    source: str  # of every launch
    launches: tuple[Launch, ...]
    build_options: tuple[str, ...] = ()
    prepare: tuple[Launch, ...] = ()  # run once, untimed
    # By name. Buffers and images are only read, and scratch buffers start as zeros.
    buffers: Mapping[str, Arrangement] = field(default_factory=dict)
    images: Mapping[str, Arrangement] = field(default_factory=dict)
    scratch_bytes: Mapping[str, int] = field(default_factory=dict)
    # By output, the order of its axes if that is not its own.
    output_axes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # Whether it is known to call only those built-in functions that the bundled kernels do.
    few_built_ins: bool = False

    def build_of(self, launch: Launch) -> Build:
        return launch.build or Build(self.source, self.build_options)

    def weight_arguments(self, layer: Layer) -> list[str]:
        """What the launches read of the weights: as they were uploaded, or as `prepare` left them."""
        prepared = (name for launch in self.prepare for name in launch.arguments if isinstance(name, str))
        used = {argument for launch in self.launches for argument in launch.arguments}
        constant = dict.fromkeys([*self.buffers, *self.images, *prepared])
        inputs = {each.name for each in layer.arrays.inputs}
        return [name for name in constant if name in used and name not in inputs]
