"""One operation of a network, with its shape and element type."""

from typing import Literal, NamedTuple

from heuristics.checks import check_name, check_number
from heuristics.config import Unsupported

_IMAGE = ("height", "width", "channels")
_FILTER = ("filter_height", "filter_width")
_PADS = ("pad_top", "pad_bottom", "pad_left", "pad_right")
_EXTENTS = {
    "matmul": ("m", "n", "k"),
    "conv2d": (*_IMAGE, *_FILTER, "filters"),
    "depthwise": (*_IMAGE, *_FILTER),
    "add": _IMAGE,
}
_BITS = {"f32": 32, "f16": 16, "i8": 8}


class Layer(NamedTuple):
    """Tensors are NHWC or row-major. `height` and `width` are those of the unpadded input."""

    op: Literal["matmul", "conv2d", "depthwise", "add"]
    dtype: Literal["f32", "f16", "i8"]
    batch: int = 1
    m: int = 0
    n: int = 0
    k: int = 0
    height: int = 0
    width: int = 0
    channels: int = 0
    filters: int = 0
    filter_height: int = 0
    filter_width: int = 0
    stride: int = 1
    dilation: int = 1
    pad_top: int = 0
    pad_bottom: int = 0
    pad_left: int = 0
    pad_right: int = 0

    def check(self) -> None:
        """Raises `Unsupported` unless this is a layer that could be run."""
        check_name("op", self.op, _EXTENTS)
        check_name("dtype", self.dtype, _BITS)
        for field in ("batch", *_EXTENTS[self.op]):
            check_number(field, getattr(self, field))
        if self.windowed:
            check_number("stride", self.stride)
            check_number("dilation", self.dilation)
            for side in _PADS:
                check_number(side, getattr(self, side), least=0)
            if min(self.out_height, self.out_width) < 1:
                raise Unsupported("the filter is larger than the padded input")

    @property
    def windowed(self) -> bool:
        return self.op in ("conv2d", "depthwise")

    @property
    def padded(self) -> bool:
        return any((self.pad_top, self.pad_bottom, self.pad_left, self.pad_right))

    @property
    def input_bits(self) -> int:
        return _BITS[self.dtype]

    @property
    def output_dtype(self) -> str:
        return "i32" if self.dtype == "i8" else self.dtype

    @property
    def output_bits(self) -> int:
        return 16 if self.dtype == "f16" else 32

    @property
    def out_height(self) -> int:
        if not self.windowed:
            return self.height
        return self._windows(self.height + self.pad_top + self.pad_bottom, self.filter_height)

    @property
    def out_width(self) -> int:
        if not self.windowed:
            return self.width
        return self._windows(self.width + self.pad_left + self.pad_right, self.filter_width)

    @property
    def out_channels(self) -> int:
        return self.filters if self.op == "conv2d" else self.channels

    @property
    def output_loops(self) -> dict[str, int]:
        """Extents of the loops over the output, outermost first."""
        if self.op == "matmul":
            return {"b": self.batch, "m": self.m, "n": self.n}
        return {"b": self.batch, "oh": self.out_height, "ow": self.out_width, "oc": self.out_channels}

    def _windows(self, extent: int, taps: int) -> int:
        return (extent - (taps - 1) * self.dilation - 1) // self.stride + 1
