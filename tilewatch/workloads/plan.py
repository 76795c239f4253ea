"""All that an OpenCL device needs to run one program on one layer, as data."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from tilewatch.workloads.layer import Layer
from tilewatch.workloads.problem import Array, Operands

IMAGE_TYPES = ("f32", "f16", "i8", "i16", "i32", "u8", "u16", "u32")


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


Files = tuple[tuple[str, str], ...]


class Build(NamedTuple):
    source: str
    options: tuple[str, ...]
    # If the source has includes: the name and text of its own file, and then of all that it can reach.
    files: Files = ()


class Scalar(NamedTuple):
    type: str  # such as i32 or f16; or "local", for that many bytes of local memory
    value: int | float | tuple[int | float, ...]  # a tuple is a vector

    def __str__(self) -> str:
        return f"{self.type} {list(self.value) if isinstance(self.value, tuple) else self.value}"


class Image(NamedTuple):
    """The first bytes of a buffer, as texels, row by row."""

    buffer: str
    width: int
    height: int = 0  # without one, it is an image1d_buffer_t
    channels: int = 4
    type: str = ""  # empty until the layer's arrays are known

    @property
    def bytes(self) -> int:
        return self.width * (self.height or 1) * self.channels * int(self.type[1:]) // 8

    def __str__(self) -> str:
        size = f"{self.width} by {self.height}" if self.height else self.width
        return f"image of {size} texels ({self.channels} {self.type or 'channels'}) over {self.buffer}"

    def to_json(self) -> dict[str, Any]:
        keys = ("image", *self._fields[1:])
        return {key: value for key, value in zip(keys, self, strict=True) if value}


# A name is an output's, or that of one of the plan's buffers or scratch buffers. None is a null pointer.
Argument = str | Scalar | Image | None


@dataclass(frozen=True)
class Launch:
    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]  # empty where the driver chooses
    arguments: tuple[Argument, ...]
    build: Build | None = None  # if it is not built from the plan's whole source

    @property
    def images(self) -> list[Image]:
        return [each for each in self.arguments if isinstance(each, Image)]

    @property
    def buffers(self) -> list[str]:
        """The names of those that it gets, as they are or as images."""
        return [each for each in map(buffer_behind, self.arguments) if isinstance(each, str)]

    @property
    def is_uniform(self) -> bool:
        """Whether its workgroup divides its grid."""
        return not any(map(int.__mod__, self.global_size, self.local_size))

    @property
    def call(self) -> str:
        return f"{self.kernel}({', '.join('null' if each is None else str(each) for each in self.arguments)})"

    def to_json(self) -> dict[str, Any]:
        arguments = tuple(each.to_json() if isinstance(each, Image) else each for each in self.arguments)
        build = {"source": self.build.source, "build_options": self.build.options} if self.build else {}
        own = {name: value for name, value in vars(self).items() if name != "build"}
        return own | {"arguments": arguments} | build


def buffer_behind(argument: Argument) -> Argument:
    return argument.buffer if isinstance(argument, Image) else argument


def buffers_of(launches: Iterable[Launch]) -> list[str]:
    return [*dict.fromkeys(name for launch in launches for name in launch.buffers)]


@dataclass(frozen=True)
class Plan:
    source: str  # of every launch, after the files that they include
    launches: tuple[Launch, ...]
    build_options: tuple[str, ...] = ()
    prepare: tuple[Launch, ...] = ()  # run once, untimed
    # By name. Buffers are only read, and scratch buffers start as zeros.
    buffers: Mapping[str, Arrangement] = field(default_factory=dict)
    scratch_bytes: Mapping[str, int] = field(default_factory=dict)
    # By output, the order of its axes if that is not its own.
    output_axes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # Whether it is known to call only those built-in functions that the bundled kernels do.
    few_built_ins: bool = False

    def build_of(self, launch: Launch) -> Build:
        return launch.build or Build(self.source, self.build_options)

    @property
    def constants(self) -> list[str]:
        """What the launches only read: the operands, and what `prepare` left."""
        return [*dict.fromkeys([*self.buffers, *buffers_of(self.prepare)])]

    def weight_arguments(self, layer: Layer) -> list[str]:
        """What the launches read of the weights: as they were uploaded, or as `prepare` left them."""
        used, inputs = buffers_of(self.launches), {each.name for each in layer.arrays.inputs}
        return [name for name in self.constants if name in used and name not in inputs]
