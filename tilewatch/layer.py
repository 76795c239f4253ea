"""One operation of a network, with its shape and element type."""

import json
from functools import cached_property
from math import prod
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Op = Literal["matmul", "conv2d", "depthwise", "add"]
Dtype = Literal["f32", "f16", "i8"]

MAX_EXTENT = 2**31 - 1
Extent = Annotated[int, Field(ge=0, le=MAX_EXTENT)]
Positive = Annotated[int, Field(ge=1, le=MAX_EXTENT)]

_IMAGE = ("height", "width", "channels")
_FILTER = ("filter_height", "filter_width")
_PADS = ("pad_top", "pad_bottom", "pad_left", "pad_right")
_WINDOW = ("stride", "dilation", *_PADS)
REQUIRED_FIELDS: dict[Op, tuple[str, ...]] = {
    "matmul": ("m", "n", "k"),
    "conv2d": (*_IMAGE, "filters", *_FILTER),
    "depthwise": (*_IMAGE, *_FILTER),
    "add": _IMAGE,
}
OPTIONAL_FIELDS: dict[Op, tuple[str, ...]] = {
    "matmul": (),
    "conv2d": _WINDOW,
    "depthwise": _WINDOW,
    "add": (),
}
_COMMON_FIELDS = ("name", "op", "dtype", "batch", "network", "count")


class Layer(BaseModel):
    """Flat, so that it is also a row of a CSV file. An extent that the op does not have is 0."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: Annotated[str, Field(min_length=1, max_length=500)]
    op: Op
    dtype: Dtype
    batch: Positive = 1
    network: Annotated[str, Field(max_length=500)] = ""
    count: Positive = 1
    m: Extent = 0
    n: Extent = 0
    k: Extent = 0
    height: Extent = 0
    width: Extent = 0
    channels: Extent = 0
    filters: Extent = 0
    filter_height: Extent = 0
    filter_width: Extent = 0
    stride: Positive = 1
    dilation: Positive = 1
    pad_top: Extent = 0
    pad_bottom: Extent = 0
    pad_left: Extent = 0
    pad_right: Extent = 0

    @model_validator(mode="after")
    def _fits_its_op(self) -> Self:
        for field in REQUIRED_FIELDS[self.op]:
            if not getattr(self, field):
                raise ValueError(f"{self.op} needs {field}, a whole number of at least 1")
        for field in sorted(self.model_fields_set.difference(self._fields())):
            if getattr(self, field) != Layer.model_fields[field].default:
                raise ValueError(f"{self.op} has no {field}; leave it out")
        if min(self.output_loops.values()) < 1:
            raise ValueError(
                "the filter is larger than the padded input; check its size, dilation and padding"
            )
        return self

    def _fields(self) -> tuple[str, ...]:
        return (*_COMMON_FIELDS, *REQUIRED_FIELDS[self.op], *OPTIONAL_FIELDS[self.op])

    def to_json(self) -> dict[str, Any]:
        """The protocol's form: the fields of this op, defaults included."""
        return {field: getattr(self, field) for field in self._fields()}

    @cached_property
    def json_text(self) -> str:
        return json.dumps(self.to_json())

    @cached_property
    def key(self) -> str:
        """Shape and dtype in words. Stored records are keyed by it, so its spelling never changes."""
        if self.op == "matmul":
            return f"matmul {self.dtype} {self.batch}x m{self.m} n{self.n} k{self.k}"
        image = f"{self.op} {self.dtype} {self.batch}x{self.height}x{self.width}x{self.channels}"
        if self.op == "add":
            return image
        filters = f"x{self.filters}" if self.op == "conv2d" else ""
        pads = ".".join(str(getattr(self, side)) for side in _PADS)
        window = f"f{self.filter_height}x{self.filter_width}{filters}"
        return f"{image} {window} s{self.stride} d{self.dilation} p{pads}"

    @cached_property
    def output_loops(self) -> dict[str, int]:
        """Extents of the loops over the output, outermost first."""
        if self.op == "matmul":
            return {"b": self.batch, "m": self.m, "n": self.n}
        return {
            "b": self.batch,
            "oh": self._windows(self.height + self.pad_top + self.pad_bottom, self.filter_height),
            "ow": self._windows(self.width + self.pad_left + self.pad_right, self.filter_width),
            "oc": self.filters or self.channels,
        }

    def _windows(self, extent: int, taps: int) -> int:
        return (extent - (max(taps, 1) - 1) * self.dilation - 1) // self.stride + 1

    @property
    def reduction_loop(self) -> str | None:
        return {"matmul": "k", "conv2d": "ic"}.get(self.op)

    @property
    def reduction_length(self) -> int:
        """Products summed into one output."""
        taps = self.filter_height * self.filter_width
        return {"matmul": self.k, "conv2d": taps * self.channels, "depthwise": taps, "add": 1}[self.op]

    @property
    def padded(self) -> bool:
        return any(getattr(self, side) for side in _PADS)

    @property
    def macs(self) -> int:
        """Multiply-accumulates of one use, padded taps included."""
        return 0 if self.op == "add" else prod(self.output_loops.values()) * self.reduction_length

    @property
    def operations(self) -> int:
        return 2 * self.macs or prod(self.output_loops.values())

    @property
    def throughput_unit(self) -> str:
        return "GOP/s" if self.dtype == "i8" else "GFLOP/s"

    def throughput(self, seconds: float) -> float:
        return self.operations / seconds / 1e9
