"""A layer of a built-in op, with its shape and element type."""

from functools import cached_property
from math import prod
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tilewatch.workloads.arrays import Arrays, ArraySpec
from tilewatch.workloads.layer import MAX_EXTENT, Layer

Op = Literal["matmul", "conv2d", "depthwise", "add"]
Dtype = Literal["f32", "f16", "bf16", "tf32", "i8"]

# By dtype, NumPy's name and the bytes of an operand's elements, and of an output's.
_ELEMENTS: dict[Dtype, tuple[str, int]] = {
    "f32": ("float32", 4),
    "tf32": ("float32", 4),
    "f16": ("float16", 2),
    "bf16": ("bfloat16", 2),
    "i8": ("int8", 1),
}
_OUTPUT_ELEMENTS: dict[Dtype, tuple[str, int]] = {**_ELEMENTS, "i8": ("int32", 4)}
ELEMENT_BYTES = {dtype: size for dtype, (_, size) in _ELEMENTS.items()}
OUTPUT_BYTES = {dtype: size for dtype, (_, size) in _OUTPUT_ELEMENTS.items()}
OUTPUT_TYPES = {dtype: name for dtype, (name, _) in _OUTPUT_ELEMENTS.items()}

_Extent = Annotated[int, Field(ge=0, le=MAX_EXTENT)]
_Positive = Annotated[int, Field(ge=1, le=MAX_EXTENT)]

_IMAGE = ("height", "width", "channels")
_FILTER = ("filter_height", "filter_width")
_PADS = ("pad_top", "pad_bottom", "pad_left", "pad_right")
_OUTPUT_PADS = ("output_pad_height", "output_pad_width")
_BY_AXIS = {name: (f"{name}_height", f"{name}_width") for name in ("stride", "dilation")}
_WINDOW = (
    "stride",
    "dilation",
    *_PADS,
    *_BY_AXIS["stride"],
    *_BY_AXIS["dilation"],
    "transposed",
    *_OUTPUT_PADS,
)
UNSIGNED_FLAGS = ("unsigned_a", "unsigned_b")
# How people name the operands of an i8 layer, with the values of those flags.
UNSIGNED_PAIRS = {"u8s8": (True, False), "s8u8": (False, True), "u8u8": (True, True)}
REDUCED_RANGE = 64
REQUIRED_FIELDS: dict[Op, tuple[str, ...]] = {
    "matmul": ("m", "n", "k"),
    "conv2d": (*_IMAGE, "filters", *_FILTER),
    "depthwise": (*_IMAGE, *_FILTER),
    "add": _IMAGE,
}
OPTIONAL_FIELDS: dict[Op, tuple[str, ...]] = {
    "matmul": ("transpose_a", "transpose_b", "activation_b", *UNSIGNED_FLAGS, "reduce_range"),
    "conv2d": (*_WINDOW, "groups", *UNSIGNED_FLAGS, "reduce_range"),
    "depthwise": (*_WINDOW, *UNSIGNED_FLAGS, "reduce_range"),
    "add": UNSIGNED_FLAGS,
}
_COMMON_FIELDS = ("name", "op", "dtype", "batch", "network", "count")
# What heuristics must say that they know before they are asked about it, with the fields that it brings.
FEATURE_FIELDS: dict[str, tuple[str, ...]] = {
    "groups": ("groups",),
    "stride_by_axis": _BY_AXIS["stride"],
    "dilation_by_axis": _BY_AXIS["dilation"],
    "transposed": ("transposed", *_OUTPUT_PADS),
    "transpose_a": ("transpose_a",),
    "transpose_b": ("transpose_b",),
    "bf16": (),
    "tf32": (),
    "unsigned_a": ("unsigned_a",),
    "unsigned_b": ("unsigned_b",),
}


class DenseLayer(Layer):
    """Flat, so that it is also a row of a CSV file. An extent that the op does not have is 0."""

    op: Op
    dtype: Dtype
    batch: _Positive = 1
    m: _Extent = 0
    n: _Extent = 0
    k: _Extent = 0
    height: _Extent = 0
    width: _Extent = 0
    channels: _Extent = 0
    filters: _Extent = 0
    filter_height: _Extent = 0
    filter_width: _Extent = 0
    stride: _Positive = 1
    dilation: _Positive = 1
    pad_top: _Extent = 0
    pad_bottom: _Extent = 0
    pad_left: _Extent = 0
    pad_right: _Extent = 0
    # Each group of filters sees only its own share of the channels.
    groups: _Positive = 1
    # Each overrides `stride` or `dilation` on one axis. Read them through `strides` and `dilations`.
    stride_height: _Extent = 0
    stride_width: _Extent = 0
    dilation_height: _Extent = 0
    dilation_width: _Extent = 0
    # As ONNX's ConvTranspose: strides spread the input, pads crop the output, and output pads extend it.
    transposed: bool = False
    output_pad_height: _Extent = 0
    output_pad_width: _Extent = 0
    # The first operand is stored as k x m, and the second as n x k.
    transpose_a: bool = False
    transpose_b: bool = False
    # The second operand is no weight, but was just computed, as in attention. The key leaves this out.
    activation_b: bool = False
    # The first or the second operand of an i8 layer holds 0 to 255. The output is signed either way.
    unsigned_a: bool = False
    unsigned_b: bool = False
    # The weights of a u8s8 layer lie within `REDUCED_RANGE`, so that no pair of products passes 16 bits.
    reduce_range: bool = False

    @model_validator(mode="after")
    def _fits_its_op(self) -> Self:
        for field in REQUIRED_FIELDS[self.op]:
            if not getattr(self, field):
                raise ValueError(f"{self.op} needs {field}, a whole number of at least 1")
        for field in sorted(self.model_fields_set.difference(self._fields(), Layer.model_fields)):
            if getattr(self, field) != DenseLayer.model_fields[field].default:
                raise ValueError(
                    f"{self.op} has no {field}; correct the op, or leave it out if it changes nothing"
                )
        if self.has_unsigned and self.dtype != "i8":
            raise ValueError(f"only i8 operands can be unsigned, and this is {self.dtype}; clear the flag")
        if self.reduce_range and not self.may_reduce_range:
            raise ValueError("reduce_range is for the weights of a u8s8 layer; clear it")
        for name in _BY_AXIS:
            self._spell_once(name)
        if self.channels % self.groups or self.filters % self.groups:
            raise ValueError(
                f"groups, {self.groups}, must divide both channels, {self.channels}, and filters, "
                f"{self.filters}; give the totals over all groups"
            )
        if not self.transposed and (self.output_pad_height or self.output_pad_width):
            raise ValueError(
                "only a transposed convolution has output padding; set transposed, or leave it out"
            )
        if min(self.output_loops.values()) < 1:
            raise ValueError(
                "the padding crops the whole output; check it against the filter's size and the stride"
                if self.transposed
                else "the filter is larger than the padded input; check its size, dilation and padding"
            )
        return self

    def _spell_once(self, name: str) -> None:
        """Equal axes become one `stride` or `dilation`, so that a shape has only one key."""
        fields, shared = _BY_AXIS[name], getattr(self, name)
        down, across = (getattr(self, field) or shared for field in fields)
        if shared not in (1, down, across):
            raise ValueError(f"{name}, {shared}, contradicts {' and '.join(fields)}; leave it out")
        values = (down, 0, 0) if down == across else (1, down, across)
        self.__dict__.update(zip((name, *fields), values, strict=True))
        self.model_fields_set.update((name, *fields))

    def _fields(self) -> tuple[str, ...]:
        return (*_COMMON_FIELDS, *REQUIRED_FIELDS[self.op], *OPTIONAL_FIELDS[self.op])

    def to_json(self) -> dict[str, Any]:
        """Without the fields of features that it lacks."""
        absent = {
            field for name in FEATURE_FIELDS if name not in self.features for field in FEATURE_FIELDS[name]
        }
        absent |= {name for name in _BY_AXIS if f"{name}_by_axis" in self.features}
        absent |= {name for name in ("activation_b", "reduce_range") if not getattr(self, name)}
        return {field: getattr(self, field) for field in self._fields() if field not in absent}

    @cached_property
    def features(self) -> tuple[str, ...]:
        """Keys of `FEATURE_FIELDS`."""
        used = {
            "groups": self.groups > 1,
            "stride_by_axis": self.stride_height > 0,
            "dilation_by_axis": self.dilation_height > 0,
            "transposed": self.transposed,
            "transpose_a": self.transpose_a,
            "transpose_b": self.transpose_b,
            "bf16": self.dtype == "bf16",
            "tf32": self.dtype == "tf32",
            "unsigned_a": self.unsigned_a,
            "unsigned_b": self.unsigned_b,
        }
        return tuple(name for name in used if used[name])

    @property
    def has_unsigned(self) -> bool:
        return self.unsigned_a or self.unsigned_b

    @property
    def may_reduce_range(self) -> bool:
        return self.unsigned_a and not self.unsigned_b and not self.activation_b and self.op != "add"

    @property
    def shown_dtype(self) -> str:
        flags = (self.unsigned_a, self.unsigned_b)
        return next((pair for pair in UNSIGNED_PAIRS if UNSIGNED_PAIRS[pair] == flags), self.dtype)

    @property
    def reads_all_weights(self) -> bool:
        return True

    @property
    def variant(self) -> str:
        return "activation_b" if self.activation_b else ""

    @cached_property
    def arrays(self) -> Arrays:
        """The second operand is called `weights` even where it is an activation."""
        (operand, size), (result, result_size) = _ELEMENTS[self.dtype], _OUTPUT_ELEMENTS[self.dtype]
        first = ArraySpec("input", "uint8" if self.unsigned_a else operand, self.input_shape, size)
        second = ArraySpec("weights", "uint8" if self.unsigned_b else operand, self.weights_shape, size)
        output = ArraySpec("output", result, tuple(self.output_loops.values()), result_size)
        if self.op == "add" or self.activation_b:
            return Arrays((first, second), (), (output,))
        return Arrays((first,), (second,), (output,))

    @property
    def input_channels(self) -> int:
        """Those that one output reads."""
        return self.k or self.channels // self.groups

    @property
    def input_shape(self) -> tuple[int, ...]:
        if self.op == "matmul":
            return (self.batch, self.k, self.m) if self.transpose_a else (self.batch, self.m, self.k)
        return (self.batch, self.height, self.width, self.channels)

    @property
    def weights_shape(self) -> tuple[int, ...]:
        window = (self.filter_height, self.filter_width, self.input_channels)
        return {
            "matmul": (self.batch, self.n, self.k) if self.transpose_b else (self.batch, self.k, self.n),
            "conv2d": (*window, self.filters),
            "depthwise": window,
            "add": self.input_shape,
        }[self.op]

    @property
    def strides(self) -> tuple[int, int]:
        """Along the height and the width."""
        return self.stride_height or self.stride, self.stride_width or self.stride

    @property
    def dilations(self) -> tuple[int, int]:
        """Along the height and the width."""
        return self.dilation_height or self.dilation, self.dilation_width or self.dilation

    @cached_property
    def shape(self) -> str:
        return (
            self._signed_shape()
            + " ua" * self.unsigned_a
            + " ub" * self.unsigned_b
            + " rr" * self.reduce_range
        )

    def _signed_shape(self) -> str:
        if self.op == "matmul":
            transposes = " ta" * self.transpose_a + " tb" * self.transpose_b
            return f"matmul {self.dtype} {self.batch}x m{self.m} n{self.n} k{self.k}{transposes}"
        image = f"{self.op} {self.dtype} {self.batch}x{self.height}x{self.width}x{self.channels}"
        if self.op == "add":
            return image
        filters = f"x{self.filters}" if self.op == "conv2d" else ""
        pads = ".".join(str(getattr(self, side)) for side in _PADS)
        window = f"f{self.filter_height}x{self.filter_width}{filters}"
        stride, dilation = (f"{y}" if y == x else f"{y}x{x}" for y, x in (self.strides, self.dilations))
        groups = f" g{self.groups}" if self.groups > 1 else ""
        transposed = f" transposed{self.output_pad_height}.{self.output_pad_width}" if self.transposed else ""
        return f"{image} {window} s{stride} d{dilation} p{pads}{groups}{transposed}"

    @cached_property
    def output_loops(self) -> dict[str, int]:
        """Extents of the loops over the output, outermost first."""
        if self.op == "matmul":
            return {"b": self.batch, "m": self.m, "n": self.n}
        return {
            "b": self.batch,
            "oh": self._outputs(0, self.height, self.filter_height, self.pad_top + self.pad_bottom),
            "ow": self._outputs(1, self.width, self.filter_width, self.pad_left + self.pad_right),
            "oc": self.filters or self.channels,
        }

    def _outputs(self, axis: int, inputs: int, taps: int, padding: int) -> int:
        stride, window = self.strides[axis], (max(taps, 1) - 1) * self.dilations[axis] + 1
        if self.transposed:
            output_pad = (self.output_pad_height, self.output_pad_width)[axis]
            return (inputs - 1) * stride + window - padding + output_pad
        return (inputs + padding - window) // stride + 1

    @property
    def pieces(self) -> int:
        """The plain convolutions that make up each image of this one: one for each group and phase."""
        return self.groups * (prod(self.strides) if self.transposed else 1)

    @property
    def piece(self) -> "DenseLayer":
        """What a config tiles: for a grouped or transposed convolution, a plain one over all pieces.

        The outputs of a transposed convolution that lie whole strides apart, a phase, meet the same taps.
        """
        if self.groups == 1 and not self.transposed:
            return self
        fields: dict[str, Any] = self.to_json() | {"batch": self.batch * self.pieces, "groups": 1}
        fields |= {"channels": self.channels // self.groups, "filters": self.filters // self.groups}
        if self.transposed:
            fields = {name: value for name, value in fields.items() if name not in _WINDOW}
            fields |= self._phase(0, "height", "pad_top", "pad_bottom")
            fields |= self._phase(1, "width", "pad_left", "pad_right")
        return DenseLayer.model_construct(**fields)

    def _phase(self, axis: int, extent: str, before: str, after: str) -> dict[str, int]:
        """The filter size and pads with which a phase covers its outputs along one axis."""
        stride, crop = self.strides[axis], getattr(self, before)
        taps = (getattr(self, f"filter_{extent}") - 1) * self.dilations[axis] // stride + 1
        last = (self.output_loops[("oh", "ow")[axis]] - 1 + crop) // stride
        return {
            f"filter_{extent}": taps,
            before: max(0, taps - 1 - crop // stride),
            after: max(0, last + 1 - getattr(self, extent)),
        }

    @property
    def reduction_loop(self) -> str | None:
        return {"matmul": "k", "conv2d": "ic"}.get(self.op)

    @property
    def reduction_length(self) -> int:
        """Products summed into one output. In a transposed convolution, most outputs have fewer."""
        taps = self.filter_height * self.filter_width
        channels = self.channels // self.groups
        return {"matmul": self.k, "conv2d": taps * channels, "depthwise": taps, "add": 1}[self.op]

    @property
    def padded(self) -> bool:
        return any(getattr(self, side) for side in _PADS)

    @property
    def macs(self) -> int:
        """Multiply-accumulates of one use, padded taps and cropped outputs included."""
        # In a transposed convolution, it is each input pixel that meets every tap.
        loops = self.output_loops | ({"oh": self.height, "ow": self.width} if self.transposed else {})
        return 0 if self.op == "add" else prod(loops.values()) * self.reduction_length

    @property
    def operations(self) -> int:
        return 2 * self.macs or prod(self.output_loops.values())
