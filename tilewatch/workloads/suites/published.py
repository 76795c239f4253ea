"""Tables as other projects publish them: how each is recognised, and what its columns mean."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from tilewatch.workloads.differences import BIAS, FACTOR, ROW_MAJOR_OUTPUT, SCALES
from tilewatch.workloads.fields import plain, read_values, word_for
from tilewatch.workloads.model_layers import NoLayer
from tilewatch.workloads.suites.listing import Row, padding_after

NO_DTYPE = "The file gives no dtype, so f32 is assumed. Choose another with --set dtype=TYPE."
FIXED_SIZES = "its sizes are fixed before run time"
_TRANSPOSES = ("transpose_a", "transpose_b")
_UNSIGNED = ("u8", "ui8", "uint8")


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
        row.differs.append("its sparsity is left out")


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
        row.differs.append(FIXED_SIZES)


def _iree_conv(row: Row, own: Mapping[str, Any]) -> None:
    row.values["op"] = "conv2d"
    # H and W are the output's. The benchmark makes its input this large, and does not pad it.
    for axis in ("height", "width"):
        row.values[axis] = row.need(axis) * row.need("stride") + row.need(f"filter_{axis}") - 1
    check_output_type(row, own.get("outputdtype"))
    if "nchw" in str(row.get("name")):
        row.notes.append("Convolutions are timed as NHWC, also those that the file has as NCHW.")


def _blas_gemm(row: Row, own: Mapping[str, Any]) -> None:
    row.values["op"] = "matmul"
    set_dtype(row, *(str(own[side]).removesuffix("_r") for side in ("atype", "btype") if side in own))
    check_output_type(row, str(own.get("dtype", "")).removesuffix("_r"))
    _check_beta(row, own)


def _cutlass_gemm(row: Row, own: Mapping[str, Any]) -> None:
    if own.get("operationkind", "gemm") != "gemm":
        raise NoLayer(f"no kernel for the operation {str(own['operationkind'])[:40]!r}")
    row.values["op"], row.measurement = "matmul", "any kernel"
    operands = {side: str(own[side]).lower().partition(":") for side in "abcd" if side in own}
    if ("a" in operands) != ("b" in operands):
        raise ValueError("the row needs both A and B, as in f16:row")
    set_dtype(row, *(operands[side][0] for side in "ab" if side in operands))
    _set_layouts(row, {side: layout for side, (_, _, layout) in operands.items() if layout})
    check_output_type(row, next((operands[side][0] for side in "dc" if side in operands), None))
    _check_beta(row, own)


def _cutlass_problem(row: Row, own: Mapping[str, Any]) -> None:
    row.values["op"], row.measurement = "matmul", "any kernel"
    set_dtype(row, *(own[side] for side in ("dtypea", "dtypeb") if side in own))
    layouts = {side: own[f"layout{side}"] for side in "abcd" if f"layout{side}" in own}
    _set_layouts(row, dict(zip("abd", str(own.get("layout", "")), strict=False)) | layouts)
    check_output_type(row, own.get("dtyped", own.get("dtypec")))
    _check_beta(row, own)


def _check_beta(row: Row, own: Mapping[str, Any]) -> None:
    if re.search("[1-9]", str(own.get("beta", ""))):
        row.differs.append(FACTOR)


def _set_layouts(row: Row, layouts: Mapping[str, str]) -> None:
    """CUTLASS speaks as BLAS does: `n` is column-major, which is a transposed operand here."""
    for side, layout in layouts.items():
        if layout not in ("row", "t", "column", "n"):
            raise NoLayer(f"no kernel for the layout {str(layout)[:40]!r}")
        if side in "ab":
            row.values[f"transpose_{side}"] = layout in ("column", "n")
    if layouts.get("d", layouts.get("c")) in ("column", "n"):
        row.differs.append(ROW_MAJOR_OUTPUT)


def _cutlass_conv(row: Row, own: Mapping[str, Any]) -> None:
    if str(own.get("convkind", "fprop")).lower() != "fprop":
        raise NoLayer("no kernel for the gradient of a convolution")
    row.values["op"], row.measurement = "conv2d", "any kernel"
    set_dtype(row, *(str(own[side]).partition(":")[0] for side in ("activation", "filter") if side in own))
    check_output_type(row, str(own.get("output", "")).partition(":")[0])
    _check_beta(row, own)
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


def set_dtype(row: Row, *operands: object) -> None:
    """From the types of the first and the second operand, or from one type for both."""
    named = [str(operand) for operand in operands if operand != ""]
    unsigned = [name.lower() in _UNSIGNED for name in named]
    dtypes = {"i8" if name.lower() in _UNSIGNED else read_values({"dtype": name})["dtype"] for name in named}
    if len(dtypes) > 1:
        raise NoLayer(f"no kernel for operands of two types, {' and '.join(sorted(dtypes))}")
    if dtypes:
        row.values["dtype"] = dtypes.pop()
    if any(unsigned):
        row.values |= {"unsigned_a": unsigned[0], "unsigned_b": unsigned[-1]}


def check_output_type(row: Row, output: object) -> None:
    """A layer's output has the type of its operands' buffers, or is i32."""
    dtype, name = row.get("dtype"), str(output or "").lower()
    found = "i32" if name in ("s32", "i32", "torch.int32") else word_for("dtype", name)
    if name and found not in {"i8": ["i32"], "tf32": ["tf32", "f32"]}.get(dtype, [dtype]):
        row.differs.append("the conversion of its output is left out")


def _trace_lens(row: Row, own: Mapping[str, Any]) -> None:
    op = str(own.get("name", ""))
    row.values["op"] = "matmul"
    # An op that only calls another, as aiter's may call aten::mm, is listed too, with the same kernels.
    row.measurement = own.get("kerneltime(µs)sum")
    # `unsigned char` stays unknown, since ops pack 4-bit floats into it.
    types = re.findall(r"'(?:c10::)?([^']+)'", str(own.get("param:dtypeab", "")).replace("signed char", "i8"))
    try:
        set_dtype(row, *types[:2])
    except NoLayer as error:
        raise NoLayer(str(error), prod(row.get(name, 1) for name in ("count", "batch", *"mnk"))) from None
    row.assume(NO_DTYPE, dtype="f32")
    strides = [re.findall(r"\d+", str(own.get(f"param:stride{side}"))) for side in "ab"]
    # These are the BLAS kernel's, whose first operand is the op's second.
    flags = re.findall("True|False", str(own.get("param:transpose")))[::-1]
    if all(strides) and op.startswith("aten::"):
        row.values |= dict(zip(_TRANSPOSES, (each[-1] != "1" for each in strides), strict=True))
    elif len(flags) == 2:
        row.values |= dict(zip(_TRANSPOSES, (each == "True" for each in flags), strict=True))
    else:
        note = "Where the file gives no layout, no operand is transposed. --set transpose_b=T changes that."
        row.assume(note, transpose_a=False, transpose_b=False)
    if op in ("aten::bmm", "aten::baddbmm"):
        row.values.setdefault("activation_b", row.get("activation_b", True))
    if str(own.get("param:bias")).lower() == "true":
        row.differs.append(BIAS)


def _aiter(dtype: str | None, *, is_narrow: bool = False) -> Dialect:
    """`dtype` is what the file's name tells. If `is_narrow`, it tells of a type that has no kernel."""

    def complete(row: Row, own: Mapping[str, Any]) -> None:
        row.values["op"] = "matmul"
        # Where it is given, the weights' quantised type is what the kernel multiplies.
        if "float8" in str(own.get("qdtypew")):
            if "dtype" not in row.supplied:
                raise NoLayer("no kernel for 8-bit floats; --set dtype=TYPE times them as another type")
            row.values.pop("dtype", None)
        else:
            set_dtype(row, own.get("qdtypew", ""))
        if "dtype" not in row.values and (is_narrow or "qdtypew" in own):
            row.differs.append("its operands have another type")
        if dtype:
            row.assume(f"The dtype, {dtype}, is taken from the file's name.", dtype=dtype)
        if not row.get("dtype"):
            raise ValueError("the file gives no dtype that has a kernel; choose one with --set dtype=TYPE")
        row.assume("aiter stores weights as N x K. For K x N, add --set transpose_b=N.", transpose_b=True)
        check_output_type(row, own.get("outdtype"))
        row.differs += [extras[extra] for extra in extras if str(own.get(extra)).lower() == "true"]

    extras = {"bias": BIAS, "scaleab": SCALES, "bpreshuffle": "its weights are not shuffled"}
    return Dialect(
        ("m", "n", "k", "qdtypew|cunum|outdtype|scaleab|kernelid"),
        complete,
        {"b": "batch"},
        ("qdtypew", "outdtype", *extras),
        "gfx|cunum|libtype|kernel(id|name)|solidx|splitk|us|tflops|bw|errratio",
    )


_AITER = _aiter(None)
_AITER_BY_NAME = Dialect(("m", "n", "k"), _AITER.complete)
_AITER_TYPES = (
    ("bf16", _aiter("bf16")),
    ("a8w8_(un)?tuned", _aiter("i8")),
    (r"a\dw\d|fp[468]", _aiter(None, is_narrow=True)),  # in 4-, 6- and 8-bit floats
)
_IREE_RESULTS = (
    "index|vmfbhash|outputdtype|meanmicroseconds|arithmeticintensity|(roofline)?(tflops|percent)|ok"
)
_CUTLASS_KERNEL = (
    "problem|provider|operation|disposition|status|gemmkind|alpha|splitk.*|rasterorder|swizzlesize|usepdl"
    "|runtimeinputdatatype[ab]|enablesm90.*|opclass|accum|(cta|cluster|warps|inst).*|stages|m(in|ax)cc"
    "|bytes|flops(/byte)?|runtime.*|gb/s|gflops|output|convmode|iteratoralgorithm|eqgemmprovider"
    "|dtypeacc|alignment[abcd]|usefastacc|voidc|estimatedruntime"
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
        ("outputdtype",),
        _IREE_RESULTS,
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
        ("atype", "btype", "dtype", "beta"),
        r"alpha|ctype|iterations|gemmperformance\(tflops\)|kerneltime\(us\)|id",
    ),
    Dialect(
        ("convkind", "n", "h", "w", "c", "k", "r", "s"),
        _cutlass_conv,
        _columns("n=batch h=height w=width c=channels k=filters r=filter_height s=filter_width g=groups"),
        ("convkind", "activation", "filter", "output", "beta", "p", "q"),
        f"operationkind|{_CUTLASS_KERNEL}",
    ),
    Dialect(
        ("operationkind|gemmkind", "m", "n", "k"),
        _cutlass_gemm,
        own=("operationkind", "beta", *"abcd"),
        ignored=_CUTLASS_KERNEL,
    ),
    Dialect(
        ("dtypea", "dtypeb", "layouta?", "m", "n", "k"),
        _cutlass_problem,
        own=("beta", "layout", *(f"{what}{side}" for what in ("dtype", "layout") for side in "abcd")),
        ignored=_CUTLASS_KERNEL,
    ),
    Dialect(
        ("param:m", "param:n", "param:k"),
        _trace_lens,
        _columns("param:b=batch param:m=m param:n=n param:k=k namecount=count"),
        (
            *("name", "kerneltime(µs)sum"),
            *(f"param:{name}" for name in ("bias", "dtypeab", "stridea", "strideb", "transpose")),
        ),
        r".*first|(t?flops/s|tb/s|kerneltime\(µs\))(mean|median|std|min|max)|computespec|numkernels"
        "|isrecompute|(trunc)?kerneldetails.*",
    ),
    _AITER,
    Dialect(("l|layer|layername", "m", "n", "k"), _scale_sim, {"l": "name"}, ("sparsity",)),
)
