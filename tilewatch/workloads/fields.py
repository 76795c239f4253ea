"""From one layer's fields or shape, as people spell them, to a layer. Raises ValueError with the fix."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from tilewatch.model.errors import describe_invalid
from tilewatch.model.settings import threshold_from
from tilewatch.workloads.dense.layer import UNSIGNED_FLAGS, UNSIGNED_PAIRS, DenseLayer
from tilewatch.workloads.layer import IMPORT_FIELDS, MAX_TEXT, PROBE_PREFIX, Layer
from tilewatch.workloads.model_layers import NoLayer
from tilewatch.workloads.numbers import flag, is_blank, whole_number

# In the order of a written file's columns.
_FIRST_FIELDS = ("name", "op", "dtype", "batch", "network", "count")
FIELDS = (
    *_FIRST_FIELDS,
    *(name for name in DenseLayer.model_fields if name not in (*_FIRST_FIELDS, *Layer.model_fields)),
    "threshold",
    *IMPORT_FIELDS,
)
_SHORTHANDS = {
    "padding": ("pad_top", "pad_bottom", "pad_left", "pad_right"),
    "pad_height": ("pad_top", "pad_bottom"),
    "pad_width": ("pad_left", "pad_right"),
    "filter_size": ("filter_height", "filter_width"),
}
_OTHER_LABELS = {
    "name": ("layer", "layer_name"),
    "batch": ("batch_count", "batch_size"),
    "dtype": ("data_type",),
    "channels": ("in_channels", "input_channels"),
    "filters": ("out_channels", "output_channels", "num_filters"),
    "filter_size": ("kernel_size",),
    "filter_height": ("kernel_height", "kernel_h", "kh"),
    "filter_width": ("kernel_width", "kernel_w", "kw"),
    "stride": ("strides",),
    "stride_height": ("stride_h",),
    "stride_width": ("stride_w",),
    "dilation": ("dilations",),
    "dilation_height": ("dilation_h",),
    "dilation_width": ("dilation_w",),
    "padding": ("pad",),
    "pad_height": ("pad_h",),
    "pad_width": ("pad_w",),
    "groups": ("group",),
    "transpose_a": ("trans_a", "ta"),
    "transpose_b": ("trans_b", "tb"),
}
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
_SPELLINGS = {
    "op": {
        "matmul": ("gemm", "batch_matmul", "bmm"),
        "conv2d": ("conv", "convolution"),
        "depthwise": ("dw", "dwconv", "depthwise_conv", "depthwise_conv2d"),
        "add": ("residual_add",),
    },
    "dtype": {
        "f32": ("fp32", "float32", "float", "torch.float32"),
        "tf32": ("tfloat32", "tensorfloat32", "xf32"),
        "f16": ("fp16", "float16", "half", "torch.float16"),
        "bf16": ("bfloat16", "torch.bfloat16"),
        "i8": ("int8", "s8", "torch.int8"),
        **dict.fromkeys(UNSIGNED_PAIRS, ()),
    },
}
# As in u8s8, u8xi8, uint8:int8 and u8s8s32, or with a multiplication sign.
_BYTE_PAIR = re.compile(r"(uint|int|[usi])8[x\xd7*:]?(uint|int|[usi])8(?:[x\xd7*:]?(?:int|[si])32)?")
_FLAGS = ("transposed", "transpose_a", "transpose_b", "activation_b", *UNSIGNED_FLAGS, "reduce_range")
_SHAPE = re.compile(rf"(?:{PROBE_PREFIX})?(matmul|conv2d|depthwise|add)[ _]([\w\xd7]+?\d+)[ _]([\w .]+)")
_SHAPE_WORDS = {
    r"(\d+)x": ("batch",),
    r"m(\d+)": ("m",),
    r"n(\d+)": ("n",),
    r"k(\d+)": ("k",),
    r"(t)a": ("transpose_a",),
    r"(t)b": ("transpose_b",),
    r"ac(t)": ("activation_b",),
    r"u(a)": ("unsigned_a",),
    r"u(b)": ("unsigned_b",),
    r"r(r)": ("reduce_range",),
    r"(?:(\d+)x)?(\d+)x(\d+)x(\d+)": ("batch", "height", "width", "channels"),
    r"f(\d+)x(\d+)(?:x(\d+))?": ("filter_height", "filter_width", "filters"),
    r"s(\d+)(?:x(\d+))?": ("stride", "stride_width"),
    r"d(\d+)(?:x(\d+))?": ("dilation", "dilation_width"),
    r"p(\d+)": ("padding",),
    r"p(\d+)\.(\d+)\.(\d+)\.(\d+)": ("pad_top", "pad_bottom", "pad_left", "pad_right"),
    r"g(\d+)": ("groups",),
    r"(t)ransposed(?:(\d+)\.(\d+))?": ("transposed", "output_pad_height", "output_pad_width"),
}


@lru_cache(maxsize=256)
def plain(word: str) -> str:
    """The same for `Filter Height`, `filterHeight` and `filter_height`."""
    return re.sub(r"[\s_-]", "", word).lower()


_FIELD_BY_PLAIN = {
    plain(label): field
    for field in (*FIELDS, *_SHORTHANDS)
    for label in (field, *_OTHER_LABELS.get(field, ()))
}
_WORD_BY_PLAIN = {
    field: {plain(spelling): word for word, others in words.items() for spelling in (word, *others)}
    for field, words in _SPELLINGS.items()
}


def field_named(label: str) -> str | None:
    """The field, or the shorthand for several, that a column's header stands for."""
    return _FIELD_BY_PLAIN.get(plain(label))


def is_field(label: str) -> bool:
    return field_named(label) is not None


def word_for(field: str, spelling: str) -> str | None:
    """The built-in `op` or `dtype` that a spelling stands for."""
    if field == "dtype" and (pair := _BYTE_PAIR.fullmatch(plain(spelling))):
        word = "".join("u8" if kind.startswith("u") else "s8" for kind in pair.groups())
        return word if word in UNSIGNED_PAIRS else "i8"
    return _WORD_BY_PLAIN[field].get(plain(spelling))


def spellings_of(field: str, spelling: str) -> tuple[str, ...]:
    """All the usual ones of the same `op` or `dtype`. Any other value has none."""
    word = word_for(field, spelling) if field in _SPELLINGS else None
    return (word, *_SPELLINGS[field][word]) if word else ()


def is_remark(label: str) -> bool:
    return plain(label) in ("", *_REMARKS) or label.startswith("#")


def parts_of(field: str) -> tuple[str, ...]:
    """The fields that a shorthand such as `padding` sets, or else the field itself."""
    return _SHORTHANDS.get(field, (field,))


def build_layer(values: Mapping[str, object]) -> DenseLayer:
    """Without a name, the layer is named after its shape."""
    return layer_of(read_values(values))


def read_values(values: Mapping[str, object], separator: str = "") -> dict[str, Any]:
    """Words, flags and numbers as `DenseLayer` has them, with shorthands spelt out and blanks left out."""
    given: dict[str, Any] = {}
    for field, value in values.items():
        meant = _meant(field, value, separator)
        for part in parts_of(field):
            give(given, part, meant)
    return given


def give(values: dict[str, Any], field: str, value: object) -> None:
    """Several columns may set one field, if they agree. None is a blank."""
    if value is not None and values.setdefault(field, value) != value:
        raise ValueError(f"{field} is given as both {values[field]} and {value}; keep one")


def layer_of(values: Mapping[str, Any]) -> DenseLayer:
    """The layer of what `read_values` returned."""
    given = dict(values)
    # Not before now, or a pair that `--set` supplies would reach rows with a dtype of their own.
    if flags := UNSIGNED_PAIRS.get(given.get("dtype", "")):
        for field, is_set in zip(UNSIGNED_FLAGS, flags, strict=True):
            if given.setdefault(field, is_set) != is_set:
                raise ValueError(f"{field} contradicts the dtype {given['dtype']}; leave it out")
        given["dtype"] = "i8"
    channels = given.get("channels")
    # Frameworks write a depthwise convolution as one with a group for each channel.
    if given.get("op") == "conv2d" and given.get("groups") == given.get("filters") == channels != 1:
        given["op"] = "depthwise" if channels else "conv2d"
    if given.get("op") == "depthwise":
        given = {
            key: given[key] for key in given if key not in ("groups", "filters") or given[key] != channels
        }
    try:
        layer = DenseLayer.model_validate({"name": "unnamed", **given})
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from None
    return layer if "name" in given else layer.model_copy(update={"name": shape_name(layer)})


def is_built_in_shape(text: str) -> bool:
    return _SHAPE.fullmatch(text) is not None


def layer_from_shape(text: str) -> DenseLayer:
    """From `matmul f32 m64 n128 k256` or `conv2d_i8_56x56x64_f3x3x64_p1`."""
    if not (shape := _SHAPE.fullmatch(text)):
        raise ValueError("write a shape like 'matmul f32 m64 n128 k256'")
    values: dict[str, object] = {"name": text, "op": shape[1], "dtype": shape[2]}
    for word in shape[3].replace("_", " ").split():
        pattern = next((pattern for pattern in _SHAPE_WORDS if re.fullmatch(pattern, word)), None)
        if not pattern or not (found := re.fullmatch(pattern, word)):
            raise ValueError(
                f"{word[:40]!r} is no part of a shape such as 'conv2d f32 56x56x64 f3x3x64 s2 p1'"
            )
        for field, value in zip(_SHAPE_WORDS[pattern], found.groups(), strict=True):
            value = "true" if value and field in _FLAGS else value
            if value and values.setdefault(field, value) != value:
                raise ValueError(f"it gives {field} twice; keep one")
    return build_layer(values)


def shape_name(layer: Layer) -> str:
    """Its shape as one word: `conv2d_f32_56x56x64_f3x3x64_p1.1.1.1`, or `rms_norm:rows=8:width=64`."""
    if not isinstance(layer, DenseLayer):
        return re.sub(r'("(?:\\.|[^"\\])*")| ', lambda found: found[1] or ":", layer.shape)[:MAX_TEXT]
    words = [word for word in layer.key.split() if word not in ("1x", "s1", "d1", "p0.0.0.0")]
    return "_".join(word.removeprefix("1x") for word in words)


def _meant(field: str, value: object, separator: str) -> object:
    if value is None or value == "":
        return None
    if field in ("name", "network", *IMPORT_FIELDS):
        if isinstance(value, str) and re.search(r"[\ud800-\udfff]", value):
            raise ValueError(f"{field} holds half of a UTF-16 surrogate pair; remove it")
        return value
    if field in _SPELLINGS:
        if word := word_for(field, str(value)):
            return word
        if field == "dtype" and plain(str(value)) in ("u8", "uint8"):
            raise NoLayer(
                f"the dtype {str(value)[:40]!r} does not say which operand is unsigned; write u8s8 for the "
                "first, s8u8 for the second, or u8u8 for both"
            )
        # No nearest word: f64 or i4 is another type, not a slip.
        raise NoLayer(f"unknown {field} {str(value)[:40]!r}; use one of {', '.join(_SPELLINGS[field])}")
    if field == "threshold":
        return None if is_blank(value) else threshold_from(value)
    if field in _FLAGS:
        return flag(field, value)
    if isinstance(value, str):
        return whole_number(field, value, separator)
    if isinstance(value, bool):
        raise ValueError(f"{field} is {str(value).lower()}; write a whole number")
    return value
