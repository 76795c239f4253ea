"""From a call of each of PyTorch's products to its layers. A function raises NoLayer where there are none."""

import re
from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

from tilewatch.workloads.differences import ACTIVATION, BIAS, BROADCAST, FACTOR, MASK, SOFTMAX
from tilewatch.workloads.fields import layer_of
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import NoLayer, matmul_fields
from tilewatch.workloads.shipped import attention_products, shipped_layer
from tilewatch.workloads.stand_ins import with_signed_stand_in
from tilewatch.workloads.suites.torch_trace.operands import Call

GRADIENT = "it is part of the backward pass"
QUANTISED = "no layer has its quantisation"
_INTEGERS = ("signed char", "unsigned char")


def _matmul(call: Call, *differs: str, is_integer: bool = False, sums_batch: bool = False) -> list[Layer]:
    a, b = call.shape("a"), call.shape("b")
    if not prod(a + b):
        return []
    if call.strides("a") == [] or call.strides("b") == []:
        raise NoLayer("an operand is sparse")
    fields = matmul_fields(a, b, _is_transposed(call, "a"), _is_transposed(call, "b"))
    batch, m, n, k = (fields[size] for size in ("batch", "m", "n", "k"))
    if is_integer and {call.type("a"), call.type("b")} <= {*_INTEGERS}:
        fields |= {"dtype": "i8"} | {f"unsigned_{side}": call.type(side) == _INTEGERS[1] for side in "ab"}
    else:
        fields["dtype"] = call.dtype("a", batch * m * n * k)
    if sums_batch:
        fields |= {"batch": 1, "count": batch}
    elif len(b) > 2:
        shared = [side for side in "ab" if batch > 1 and (call.strides(side) or [1])[0] == 0]
        differs += (BROADCAST,) * bool(shared)
        fields["activation_b"] = "b" not in shared and call.caller != "linear"
        if fields["activation_b"] and not call.caller:
            call.notes.append("B of a batched product is taken for an activation, as it is in attention.")
    if call.value("alpha", 1) not in (1, None):
        differs += (FACTOR,)
    return [with_signed_stand_in(layer_of(fields)).differing(*_bias(call), *differs)]


def _is_transposed(call: Call, name: str) -> bool:
    # A single row or column lies in memory the same either way.
    if len(shape := call.shape(name)) < 2 or 1 in shape[-2:]:
        return False
    if strides := call.strides(name):
        return strides[-2] == 1 and strides[-1] > 1
    call.notes.append("The trace has no strides, so only the weights of `linear` are taken as transposed.")
    return name == "b" and call.caller == "linear"


def _bias(call: Call) -> list[str]:
    return [BIAS] * (call.has("bias") and call.value("beta", 1) != 0)


def _linear(call: Call) -> list[Layer]:
    x, w = call.shape("x"), call.shape("w")
    if not prod(x + w):
        return []
    fields = matmul_fields(x, w[::-1], transpose_b=len(w) == 2 and 1 not in w)
    dtype = call.dtype("x", prod(x[:-1] + w))
    return [layer_of(fields | {"dtype": dtype}).differing(*_bias(call))]


def _convolution(call: Call, *differs: str, transposed: bool = False) -> list[Layer]:
    x, w = call.shape("x"), call.shape("w")
    batch, channels, *image = x if len(x) == len(w) else (1, *x)
    if not prod(x + w):
        return []
    stride, padding, dilation, extra = (
        _by_axis(call, name, len(image)) for name in ("stride", "padding", "dilation", "output_padding")
    )
    groups, transposed = call.value("groups", 1), call.value("transposed", transposed)
    if channels != (w[0] if transposed else w[1] * groups):
        raise ValueError
    axes = zip(image, w[2:], stride, padding, dilation, strict=True)
    outputs = [(size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in axes]
    macs = batch * prod(image if transposed else outputs) * prod(w)
    if len(image) > 2:
        raise NoLayer("no layer is a 3-D convolution", macs)
    fields = {"op": "conv2d", "dtype": call.dtype("x", macs), "batch": batch, "channels": channels}
    fields |= {"filters": w[1] * groups if transposed else w[0], "groups": groups, "transposed": transposed}
    # A 1-D convolution has height 1.
    for names, values, plain in (
        (("height", "width"), image, 1),
        (("filter_height", "filter_width"), w[2:], 1),
        (("stride_height", "stride_width"), stride, 1),
        (("dilation_height", "dilation_width"), dilation, 1),
        (("pad_top", "pad_left"), padding, 0),
        (("pad_bottom", "pad_right"), padding, 0),
        (("output_pad_height", "output_pad_width"), extra if transposed else [0], 0),
    ):
        fields |= dict(zip(names, [plain, *values][-2:], strict=True))
    return [layer_of(fields).differing(*_bias(call), *differs)]


def _by_axis(call: Call, name: str, axes: int) -> list[int]:
    if (values := call.value(name, [0])) is None:
        raise NoLayer("its stride or padding was not recorded, which takes PyTorch 2.1 or later")
    return list(values * axes if len(values) == 1 else values)


def _attention(call: Call, aligns_last: bool = False) -> list[Layer]:
    """A causal mask aligns the first query and key. Flash attention, called directly, aligns the last."""
    (*batches, heads, queries, size), k, v = ([1, 1, *call.shape(name)] for name in "qkv")
    batch, (kv_heads, keys), value_size = prod(batches), k[-3:-1], v[-1]
    if not (macs := batch * heads * queries * keys * (size + value_size)):
        return []
    if size != k[-1] or heads % kv_heads:
        raise ValueError
    dtype = call.dtype("q", macs).replace("tf32", "f32")
    # Their places vary with the backend and the release, but `is_causal` always follows `dropout_p`.
    options = re.search(r" (\d\.\d*|[\d.]+e-\d+) (True|False)", " ".join(call.values))
    causal = bool(options and options[2] == "True")
    differs = [MASK] * call.has("mask") + ["its dropout is left out"] * bool(options and float(options[1]))
    if not options:
        call.notes.append("The trace does not say which attention is causal, so each is its two products.")
    if not options or keys < queries or size != value_size:
        differs += [SOFTMAX] + [MASK] * causal
        products = attention_products(batch, heads, queries, keys, size, value_size, dtype)
        return [layer.differing(*differs) for layer in products.values()]
    spare = keys - queries if causal and (call.caller or not aligns_last) else 0
    past = keys - queries - spare
    if past:
        call.notes.append("Keys that outnumber the queries are taken for a cache, also in cross attention.")
    layer = shipped_layer(
        "attention",
        attention_products(batch, heads, queries, past + queries, size, size, dtype),
        batch=batch,
        heads=heads,
        queries=queries,
        head_size=size,
        dtype=dtype,
        past=past,
        spare=spare,
        kv_heads=kv_heads if kv_heads < heads else None,
        # A single query sees every key either way, and so has one spelling.
        causal=causal or queries == 1,
    )
    return [layer.differing(*differs)]


def _convolution_gradients(call: Call) -> list[Layer]:
    """That of the input and that of the weights each cost what the convolution does."""
    if not call.values:
        raise NoLayer(GRADIENT)
    batch, _, *image = call.shape("x" if call.value("transposed", False) else "dy")
    raise NoLayer(GRADIENT, sum(call.value("wanted", ())[:2]) * batch * prod(image) * prod(call.shape("w")))


def _attention_gradients(call: Call) -> list[Layer]:
    """The scores again, and two gradients for each of the two products."""
    q, k, v = (call.shape(name) for name in "qkv")
    raise NoLayer(GRADIENT, prod(q[:-1]) * k[-2] * (3 * q[-1] + 2 * v[-1]))


def _quantised(call: Call, axis: int) -> list[Layer]:
    """That axis of `columns` has one element for each column of the result."""
    packed = 2 if call.type("x").endswith("_x2") else 1
    raise NoLayer(QUANTISED, packed * prod(call.shape("x")) * call.shape("columns")[axis])


def _recurrent(call: Call) -> list[Layer]:
    weights = call.dims("all") if "all" in call.names else [call.shape("w"), call.shape("state_w")]
    macs = prod(call.shape("x")[:-1]) * sum(prod(shape) for shape in weights if len(shape) == 2)
    raise NoLayer("no layer is a fused recurrent kernel", macs or None)


class Op(NamedTuple):
    layers: Callable[[Call], list[Layer]]
    arguments: list[str]
    is_whole: bool  # the products that it calls are only its parts


def _ops(
    names: str, layers: Callable[[Call], list[Layer]], arguments: str, whole: bool = False
) -> dict[str, Op]:
    op = Op(layers, arguments.split(), whole)
    return {name if "::" in name else f"aten::{name}": op for name in names.split()}


_SDP = "_scaled_dot_product"
_WINDOW = "stride padding dilation"
_TRANSPOSED = partial(_convolution, transposed=True)

OPS = {
    **_ops("matmul mm mv dot vdot", _matmul, "a b"),
    **_ops("addmm addmm_ addmv addmv_", _matmul, "bias a b beta alpha"),
    **_ops("_addmm_activation", lambda call: _matmul(call, ACTIVATION), "bias a b beta alpha"),
    **_ops("addbmm addbmm_", partial(_matmul, sums_batch=True), "bias a b beta alpha"),
    **_ops("bmm", _matmul, "a b", whole=True),
    **_ops("baddbmm baddbmm_", _matmul, "bias a b beta alpha", whole=True),
    **_ops("_int_mm", partial(_matmul, is_integer=True), "a b", whole=True),
    **_ops("linear mkldnn_linear", _linear, "x w bias"),
    **_ops("mkl::_mkl_linear", _linear, "x packed w bias", whole=True),
    **_ops("conv1d conv2d conv3d", _convolution, f"x w bias {_WINDOW} groups"),
    **_ops(
        "conv_transpose1d conv_transpose2d conv_transpose3d",
        _TRANSPOSED,
        "x w bias stride padding output_padding groups dilation",
    ),
    **_ops(
        "convolution _convolution",
        _convolution,
        f"x w bias {_WINDOW} transposed output_padding groups",
        whole=True,
    ),
    # The backends count only where a program calls them directly, as TorchScript does.
    **_ops("cudnn_convolution", _convolution, "x w padding stride dilation groups", whole=True),
    **_ops(
        "mkldnn_convolution miopen_convolution miopen_depthwise_convolution",
        _convolution,
        "x w bias padding stride dilation groups",
        whole=True,
    ),
    **_ops(
        "cudnn_convolution_relu miopen_convolution_relu",
        lambda call: _convolution(call, ACTIVATION),
        f"x w bias {_WINDOW} groups",
        whole=True,
    ),
    **_ops("scaled_dot_product_attention", _attention, "q k v mask"),
    **_ops(f"{_SDP}_flash_attention", partial(_attention, aligns_last=True), "q k v", whole=True),
    **_ops(f"{_SDP}_flash_attention_for_cpu", _attention, "q k v dropout causal mask", whole=True),
    **_ops(
        f"{_SDP}_efficient_attention {_SDP}_cudnn_attention {_SDP}_fused_attention_overrideable",
        _attention,
        "q k v mask",
        whole=True,
    ),
    # The rest have no layer, and are here for their work.
    **_ops(
        "convolution_backward",
        _convolution_gradients,
        f"dy x w bias {_WINDOW} transposed output_padding groups wanted",
        whole=True,
    ),
    **_ops(
        f"{_SDP}_flash_attention_backward {_SDP}_flash_attention_for_cpu_backward "
        f"{_SDP}_efficient_attention_backward {_SDP}_cudnn_attention_backward",
        _attention_gradients,
        "dy q k v",
        whole=True,
    ),
    **_ops("_scaled_mm _scaled_mm_v2", partial(_quantised, axis=1), "x columns", whole=True),
    **_ops("_weight_int8pack_mm", partial(_quantised, axis=0), "x columns", whole=True),
    **_ops(
        "_weight_int4pack_mm _weight_int4pack_mm_for_cpu",
        partial(_quantised, axis=1),
        "x w block columns",
        whole=True,
    ),
    **_ops("mkldnn_rnn_layer", _recurrent, "x w state_w", whole=True),
    **_ops("_cudnn_rnn miopen_rnn", _recurrent, "x all", whole=True),
}
