"""One operation of a network, with its shape and element type."""

from typing import Literal, NamedTuple

from heuristics.checks import check_name, check_number, check_switch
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
_BY_AXIS = ("stride_height", "stride_width", "dilation_height", "dilation_width")
_OUTPUT_PADS = ("output_pad_height", "output_pad_width")
_SWITCHES = ("transposed", "transpose_a", "transpose_b", "activation_b", "unsigned_a", "unsigned_b")
_BITS = {"f32": 32, "tf32": 32, "f16": 16, "bf16": 16, "i8": 8}


class Layer(NamedTuple):
    """Tensors are NHWC or row-major. `height` and `width` are those of the unpadded input."""

    op: Literal["matmul", "conv2d", "depthwise", "add"]
    dtype: Literal["f32", "f16", "bf16", "tf32", "i8"]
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
    groups: int = 1
    # Each overrides `stride` or `dilation` on one axis. Read them through `strides` and `dilations`.
    stride_height: int = 0
    stride_width: int = 0
    dilation_height: int = 0
    dilation_width: int = 0
    transposed: bool = False
    output_pad_height: int = 0
    output_pad_width: int = 0
    transpose_a: bool = False
    transpose_b: bool = False
    activation_b: bool = False  # the second operand is no weight, but was just computed
    unsigned_a: bool = False  # an i8 layer's first operand holds 0 to 255
    unsigned_b: bool = False

    def check(self) -> None:
        """Raises `Unsupported` unless this is a layer that could be run."""
        check_name("op", self.op, _EXTENTS)
        check_name("dtype", self.dtype, _BITS)
        for field in ("batch", "groups", *_EXTENTS[self.op]):
            check_number(field, getattr(self, field))
        for field in _SWITCHES:
            check_switch(field, getattr(self, field))
        if self.groups > 1 and (
            self.op != "conv2d" or self.channels % self.groups or self.filters % self.groups
        ):
            raise Unsupported("groups must divide the channels and the filters of a conv2d")
        if self.windowed:
            check_number("stride", self.stride)
            check_number("dilation", self.dilation)
            for field in (*_PADS, *_BY_AXIS, *_OUTPUT_PADS):
                check_number(field, getattr(self, field), least=0)
            if min(self.out_height, self.out_width) < 1:
                raise Unsupported("the filter is larger than the padded input")

    @property
    def strides(self) -> tuple[int, int]:
        """Along the height and the width."""
        return self.stride_height or self.stride, self.stride_width or self.stride

    @property
    def dilations(self) -> tuple[int, int]:
        """Along the height and the width."""
        return self.dilation_height or self.dilation, self.dilation_width or self.dilation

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
        return 32 if self.dtype == "i8" else self.input_bits

    @property
    def out_height(self) -> int:
        if not self.windowed:
            return self.height
        return self._outputs(0, self.height, self.filter_height, self.pad_top + self.pad_bottom)

    @property
    def out_width(self) -> int:
        if not self.windowed:
            return self.width
        return self._outputs(1, self.width, self.filter_width, self.pad_left + self.pad_right)

    @property
    def out_channels(self) -> int:
        return self.filters if self.op == "conv2d" else self.channels

    @property
    def output_loops(self) -> dict[str, int]:
        """Extents of the loops over the output, outermost first."""
        if self.op == "matmul":
            return {"b": self.batch, "m": self.m, "n": self.n}
        return {"b": self.batch, "oh": self.out_height, "ow": self.out_width, "oc": self.out_channels}

    @property
    def pieces(self) -> int:
        """The plain convolutions that make up each image of this one: one for each group and phase."""
        return self.groups * (self.strides[0] * self.strides[1] if self.transposed else 1)

    @property
    def piece(self) -> "Layer":
        """What a config tiles: for a grouped or transposed convolution, a plain one over all pieces."""
        if self.groups == 1 and not self.transposed:
            return self
        batch, channels, filters = (
            self.batch * self.pieces,
            self.channels // self.groups,
            self.filters // self.groups,
        )
        if not self.transposed:
            return self._replace(batch=batch, channels=channels, filters=filters, groups=1)
        rows, top, bottom = self._phase(0, self.height, self.filter_height, self.pad_top, self.out_height)
        columns, left, right = self._phase(1, self.width, self.filter_width, self.pad_left, self.out_width)
        image = Layer(self.op, self.dtype, batch, height=self.height, width=self.width, channels=channels)
        image = image._replace(unsigned_a=self.unsigned_a, unsigned_b=self.unsigned_b)
        filtered = image._replace(filters=filters, filter_height=rows, filter_width=columns)
        return filtered._replace(pad_top=top, pad_bottom=bottom, pad_left=left, pad_right=right)

    def _phase(self, axis: int, inputs: int, taps: int, crop: int, outputs: int) -> tuple[int, int, int]:
        """The taps and pads that give those outputs of a transposed layer that lie whole strides apart."""
        stride = self.strides[axis]
        reach = (taps - 1) * self.dilations[axis] // stride
        return reach + 1, max(0, reach - crop // stride), max(0, (outputs - 1 + crop) // stride + 1 - inputs)

    def _outputs(self, axis: int, inputs: int, taps: int, padding: int) -> int:
        stride, window = self.strides[axis], (taps - 1) * self.dilations[axis] + 1
        if self.transposed:
            output_pad = (self.output_pad_height, self.output_pad_width)[axis]
            return (inputs - 1) * stride + window - padding + output_pad
        return (inputs + padding - window) // stride + 1
