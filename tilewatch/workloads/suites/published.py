"""Tables as other projects publish them: how each is recognised, and what its columns mean."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewatch.workloads.fields import plain, read_values
from tilewatch.workloads.model_layers import NoLayer
from tilewatch.workloads.suites.listing import Row, padding_after

NO_DTYPE = "The file gives no dtype, so f32 is assumed. Choose another with --set dtype=TYPE."
_ROW_MAJOR_OUTPUT = "The output is timed as row-major, although the file has it column-major."


@dataclass(frozen=True)
class Dialect:
    """Headers are in `plain` form. Those that it does not mention are read as in any other table."""

    marks: Sequence[str]  # patterns that each match one of the headers
    complete: Callable[[Row, Mapping[str, Any]], None]  # is given the cells of the `own` columns
    fields: Mapping[str, str] = field(default_factory=dict)
    own: Sequence[str] = ()
    ignored: str = ""  # a pattern for results, and for parameters of the kernel that was measured

    def matches(self, labels: Sequence[str]) -> bool:
        return all(any(re.fullmatch(mark, plain(label)) for label in labels) for mark in self.marks)

    def knows(self, label: str) -> bool:
        word = plain(label)
        return word in self.fields or word in self.own or bool(word and re.fullmatch(self.ignored, word))


def dialect_of(labels: Sequence[str], file_name: str) -> Dialect | None:
    if {"op", "network"} & set(map(plain, labels)):
        return None
    # Some of aiter's lists are bare M,N,K tables, and only their names tell what they hold.
    if re.search(r"tuned_(batched_)?gemm", file_name) and _AITER_BY_NAME.matches(labels):
        return next((dialect for start, dialect in _AITER_TYPES if re.search(start, file_name)), _AITER)
    return next((dialect for dialect in _DIALECTS if dialect.matches(labels)), None)


def is_published_label(label: str) -> bool:
    return any(plain(label) in dialect.fields for dialect in _DIALECTS)


def _scale_sim(row: Row, own: Mapping[str, Any]) -> None:
    row.assume(NO_DTYPE, dtype="f32")
    row.values["op"] = "matmul" if row.values.keys() & set("mnk") else "conv2d"
    if own.get("sparsity", "1:1") != "1:1":
        row.notes.append("Sparsity is not kept: every layer is timed as dense.")


def _scale_sim_conv(row: Row, own: Mapping[str, Any]) -> None:
    _scale_sim(row, own)
    if "DP" in str(row.get("name")):
        row.values |= {"groups": row.need("channels"), "filters": row.need("channels") * row.need("filters")}
    for axis, side in (("height", "pad_bottom"), ("width", "pad_right")):
        if overhang := (row.need(f"filter_{axis}") - row.need(axis)) % (row.get("stride") or 1):
            note = (
                "SCALE-Sim counts a last window that overhangs the input, so such layers are padded "
                "at the bottom and right. For none, add --set padding=0."
            )
            row.assume(note, **{side: overhang})


def _iree_gemm(row: Row, own: Mapping[str, Any]) -> None:
    row.values["op"] = "matmul"
    # The lists of the vendors' libraries have the library's name in every row.
    if row.values.get("name") in ("rocblas", "hipblaslt"):
        del row.values["name"]
    if own.get("runtimedim", "None") != "None":
        row.notes.append("Dimensions that the file leaves to run time are timed at their listed sizes.")


def _iree_conv(row: Row, own: Mapping[str, Any]) -> None:
    row.values["op"] = "conv2d"
    # H and W are the output's. The benchmark makes its input this large, and does not pad it.
    for axis in ("height", "width"):
        row.values[axis] = row.need(axis) * row.need("stride") + row.need(f"filter_{axis}") - 1
    if "nchw" in str(row.get("name")):
        row.notes.append("Convolutions are timed as NHWC, also those that the file has as NCHW.")


def _blas_gemm(row: Row, own: Mapping[str, Any]) -> None:
    row.values["op"] = "matmul"
    _set_dtype(row, *(str(own[side]).removesuffix("_r") for side in ("atype", "btype") if side in own))


def _cutlass_gemm(row: Row, own: Mapping[str, Any]) -> None:
    if own.get("operationkind", "gemm") != "gemm":
        raise NoLayer(f"no kernel for the operation {str(own['operationkind'])[:40]!r}")
    row.values["op"], row.is_measurement = "matmul", True
    operands = {side: str(own[side]).lower().partition(":") for side in "abcd" if side in own}
    if ("a" in operands) != ("b" in operands):
        raise ValueError("the row needs both A and B, as in f16:row")
    _set_dtype(row, *(operands[side][0] for side in "ab" if side in operands))
    _set_layouts(row, {side: layout for side, (_, _, layout) in operands.items() if layout})


def _cutlass_problem(row: Row, own: Mapping[str, Any]) -> None:
    row.values["op"], row.is_measurement = "matmul", True
    _set_dtype(row, *(own[side] for side in ("dtypea", "dtypeb") if side in own))
    layouts = {side: own[f"layout{side}"] for side in "abcd" if f"layout{side}" in own}
    _set_layouts(row, dict(zip("abd", str(own.get("layout", "")), strict=False)) | layouts)


def _set_layouts(row: Row, layouts: Mapping[str, str]) -> None:
    """CUTLASS speaks as BLAS does: `n` is column-major, which is a transposed operand here."""
    for side, layout in layouts.items():
        if layout not in ("row", "t", "column", "n"):
            raise NoLayer(f"no kernel for the layout {str(layout)[:40]!r}")
        if side in "ab":
            row.values[f"transpose_{side}"] = layout in ("column", "n")
    if layouts.get("d", layouts.get("c")) in ("column", "n"):
        row.notes.append(_ROW_MAJOR_OUTPUT)


def _cutlass_conv(row: Row, own: Mapping[str, Any]) -> None:
    if str(own.get("convkind", "fprop")).lower() != "fprop":
        raise NoLayer("no kernel for the gradient of a convolution")
    row.values["op"], row.is_measurement = "conv2d", True
    _set_dtype(row, *(str(own[side]).partition(":")[0] for side in ("activation", "filter") if side in own))
    outputs = read_values({label: own.get(label) for label in "pq"})
    for label, axis, before, after in (
        ("p", "height", "pad_top", "pad_bottom"),
        ("q", "width", "pad_left", "pad_right"),
    ):
        if label in outputs:
            window = (row.need(f"filter_{axis}") - 1) * row.get(f"dilation_{axis}", 1) + 1
            stride = row.get(f"stride_{axis}") or 1
            row.values[after] = padding_after(
                row.need(axis), outputs[label], window, stride, row.get(before, 0)
            )


def _set_dtype(row: Row, *operands: object) -> None:
    dtypes = {read_values({"dtype": operand})["dtype"] for operand in operands if operand != ""}
    if len(dtypes) > 1:
        raise NoLayer(f"no kernel for operands of two types, {' and '.join(sorted(dtypes))}")
    if dtypes:
        row.values["dtype"] = dtypes.pop()


def _aiter(dtype: str | None) -> Dialect:
    def complete(row: Row, own: Mapping[str, Any]) -> None:
        row.values["op"] = "matmul"
        # Where it is given, the weights' quantised type is what the kernel multiplies.
        if "float8" in str(own.get("qdtypew")):
            raise NoLayer(
                "no kernel for 8-bit floats; to time them as i8, add --ignore q_dtype_w --set dtype=i8"
            )
        _set_dtype(row, own.get("qdtypew", ""))
        if dtype:
            row.assume(f"The dtype, {dtype}, is taken from the file's name.", dtype=dtype)
        if not row.get("dtype"):
            raise ValueError("the file gives no dtype that has a kernel; choose one, as in --set dtype=i8")
        row.assume("aiter stores weights as N x K. For K x N, add --set transpose_b=N.", transpose_b=True)
        if any(str(own.get(extra)).lower() == "true" for extra in extras):
            row.notes.append("Biases, scales and shuffled weights are not kept: only the product is timed.")

    extras = ("bias", "scaleab", "bpreshuffle")
    return Dialect(
        ("m", "n", "k", "qdtypew|cunum|outdtype|scaleab|kernelid"),
        complete,
        {"b": "batch"},
        ("qdtypew", *extras),
        "gfx|cunum|outdtype|libtype|kernel(id|name)|solidx|splitk|us|tflops|bw|errratio",
    )


_AITER = _aiter(None)
_AITER_BY_NAME = Dialect(("m", "n", "k"), _AITER.complete)
# Its other lists are in 4-, 6- and 8-bit floats.
_AITER_TYPES = (("bf16", _aiter("bf16")), ("a8w8_(un)?tuned", _aiter("i8")))
_IREE_RESULTS = (
    "index|vmfbhash|outputdtype|meanmicroseconds|arithmeticintensity|(roofline)?(tflops|percent)|ok"
)
_CUTLASS_KERNEL = (
    "problem|provider|operation|disposition|status|gemmkind|alpha|beta|splitk.*|rasterorder|swizzlesize|usepdl"
    "|runtimeinputdatatype[ab]|enablesm90.*|opclass|accum|(cta|cluster|warps|inst).*|stages|m(in|ax)cc"
    "|bytes|flops(/byte)?|runtime.*|gb/s|gflops|output|convmode|iteratoralgorithm|eqgemmprovider"
    "|dtype(acc|c|d)|alignment[abcd]|usefastacc|voidc|estimatedruntime"
)


def _columns(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split())


_DIALECTS = (
    Dialect(
        ("ifmap(height|width)", "numfilters?"),
        _scale_sim_conv,
        _columns("ifmapheight=height ifmapwidth=width channel=channels numfilter=filters"),
        ("sparsity",),
        "eh|ew|e2",
    ),
    Dialect(
        ("b", "h", "w", "c", "p", "q", "f", "s", "inputdtype"),
        _iree_conv,
        _columns("tag=network b=batch h=height w=width c=channels f=filters s=stride inputdtype=dtype")
        | _columns("p=filter_height q=filter_width"),
        ignored=_IREE_RESULTS,
    ),
    Dialect(
        ("tag", "m", "n", "k", "t?a", "t?b"),
        _iree_gemm,
        _columns("tag=network a=transpose_a b=transpose_b"),
        ("runtimedim",),
        _IREE_RESULTS,
    ),
    Dialect(
        ("m", "n", "k", "atype", "btype"),
        _blas_gemm,
        _columns("subworkload=network uniquename=name"),
        ("atype", "btype"),
        r"alpha|beta|[cd]type|iterations|gemmperformance\(tflops\)|kerneltime\(us\)|id",
    ),
    Dialect(
        ("convkind", "n", "h", "w", "c", "k", "r", "s"),
        _cutlass_conv,
        _columns("n=batch h=height w=width c=channels k=filters r=filter_height s=filter_width g=groups"),
        ("convkind", "activation", "filter", "p", "q"),
        f"operationkind|{_CUTLASS_KERNEL}",
    ),
    Dialect(
        ("operationkind|gemmkind", "m", "n", "k"),
        _cutlass_gemm,
        own=("operationkind", *"abcd"),
        ignored=_CUTLASS_KERNEL,
    ),
    Dialect(
        ("dtypea", "dtypeb", "layouta?", "m", "n", "k"),
        _cutlass_problem,
        own=("dtypea", "dtypeb", "layout", *(f"layout{side}" for side in "abcd")),
        ignored=_CUTLASS_KERNEL,
    ),
    _AITER,
    Dialect(("l|layer|layername", "m", "n", "k"), _scale_sim, {"l": "name"}, ("sparsity",)),
)
