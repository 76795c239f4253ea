"""The arguments of one call, as the profiler records them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewatch.workloads.model_layers import NoLayer

RECORDED = _DIMS, _TYPES, _STRIDES, _VALUES = "Input Dims", "Input type", "Input Strides", "Concrete Inputs"
NO_SHAPES = "its shapes were not recorded"
_DTYPES = {"float": "f32", "c10::Half": "f16", "c10::BFloat16": "bf16"}


@dataclass
class Call:
    """Its methods raise LookupError, TypeError or ValueError if the record is not what the op takes."""

    recorded: dict[str, Any]
    names: Sequence[str]  # of the op's first arguments
    caller: str  # "linear", "attention" or ""
    is_tf32: bool
    notes: list[str] = field(default_factory=list)

    def dims(self, name: str) -> Any:
        if _DIMS not in self.recorded:
            raise NoLayer(NO_SHAPES)
        return self.recorded[_DIMS][self.names.index(name)]

    def shape(self, name: str) -> list[int]:
        if not (shape := self.dims(name)) or not all(type(size) is int and size >= 0 for size in shape):
            raise TypeError
        return list(shape)

    def type(self, name: str) -> str:
        return str(self.recorded[_TYPES][self.names.index(name)])

    def has(self, name: str) -> bool:
        """Whether that optional tensor was given."""
        return name in self.names[: len(self.recorded[_TYPES])] and self.type(name) not in ("", "Scalar")

    def dtype(self, name: str, macs: int) -> str:
        """`macs` is the work that is left out if no layer has that type."""
        if not (dtype := _DTYPES.get(self.type(name))):
            raise NoLayer(f"no layer has its type, {self.type(name).removeprefix('c10::')[:40]}", macs)
        return "tf32" if dtype == "f32" and self.is_tf32 else dtype

    def strides(self, name: str) -> list[int] | None:
        return self.recorded[_STRIDES][self.names.index(name)] if _STRIDES in self.recorded else None

    @property
    def values(self) -> list[str]:
        """Of all arguments, with "" for a tensor or a string. There are none before PyTorch 2.1."""
        return list(self.recorded.get(_VALUES, ()))

    def value(self, name: str, default: Any) -> Any:
        """The `default` is for an op that has no such argument. None means that it was not recorded."""
        if name not in self.names:
            return default
        text = dict(zip(self.names, self.values, strict=False)).get(name)
        return json.loads(text.lower().removesuffix(".")) if text else None
