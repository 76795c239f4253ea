"""What oneDNN prints with ONEDNN_VERBOSE, also under its older names: a line for each primitive that ran."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any, NamedTuple

from tilewatch.workloads.differences import (
    ACTIVATION,
    BIAS,
    BROADCAST,
    ELEMENT_WISE,
    GAPS,
    ONE_SCALE,
    ROW_MAJOR_OUTPUT,
    SCALES,
    ZERO_POINTS,
)
from tilewatch.workloads.fields import layer_of
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.model_layers import NoLayer, matmul_fields
from tilewatch.workloads.shipped import shipped_layer
from tilewatch.workloads.suites.listing import ListOptions, Row
from tilewatch.workloads.suites.logs.descriptors import (
    convolution_fields,
    convolution_macs,
    inner_product_fields,
    sizes_in,
)
from tilewatch.workloads.suites.logs.log import (
    CUT,
    DAMAGED,
    GRADIENT,
    NO_KERNEL,
    NO_PRODUCT,
    UNKNOWN,
    Call,
    Log,
)
from tilewatch.workloads.suites.published import NO_DTYPE, check_output_type

_MARK = "nn_verbose,"  # after oned, d or mkld
_OTHER_LINE = re.compile(r"(?:[\w.]+,){0,3}(?:info|create|compile|error|warn|debuginfo|exec:)")
_ENGINE_AND_OP = re.compile(r"(?:[cg]pu[:\d]*,)?(\w+),")
_TIME = re.compile(r"\d+(\.\d*)?([eE][-+]\d+)?")
_WITHOUT_PRODUCTS = re.compile(
    r"\w+_normalization|binary|concat|eltwise|lrn|pooling(_v2)?|prelu|reduction|reorder|resampling|shuffle"
    r"|(log)?softmax(_v2)?|sum|transform|pack_B|zero_pad"
)
_N = r"\d{1,10}"
_DIMS = rf"{_N}(?:x{_N})+"
_AXIS = "_i{0}{1}o{0}{1}k{0}{1}s{0}{1}d{0}{1}p{0}-?{1}"
_DEPTH, _HEIGHT, _WIDTH = (_AXIS.format(letter, _N) for letter in "dhw")
_CONVOLUTION = rf"(g{_N})?mb{_N}_(g{_N})?ic{_N}oc{_N}(({_DEPTH})?{_HEIGHT})?{_WIDTH}"
_MATMUL = rf"{_DIMS}(:{_DIMS}){{1,2}}|(b{_N})?m{_N}n{_N}k{_N}"
_PROBLEMS = {
    "convolution": _CONVOLUTION,
    "deconvolution": _CONVOLUTION,
    "inner_product": rf"mb{_N}ic{_N}(i[dhw]{_N})*oc{_N}",
    "matmul": _MATMUL,
    "gemm_api": _MATMUL,
    "brgemm": _MATMUL,
    "sdpa": rf"{_DIMS}(:{_DIMS}){{2}}",
    "rnn": rf"([a-z]+{_N}_?)+",
}
_GATES = {"vanilla_rnn": 1, "gru": 3, "lstm": 4}
_FLOATS = ("f32", "f16", "bf16")
_BITS = {"s8": 8, "u8": 8, "s4": 4, "u4": 4}
_DIFFERENCES = {
    r"scales?:": SCALES,
    r"zero.points:": ZERO_POINTS,
    r"eltwise_|prelu": ACTIVATION,
    r"post.ops:(\S*[+;]|')?sum|binary_": ELEMENT_WISE,
    r"ld[ab]:": GAPS,
}


class _Array(NamedTuple):
    """A memory descriptor. Its tag has a letter for each axis, outermost first, and then any blocks."""

    dtype: str
    tag: str
    strides: str

    @property
    def is_plain(self) -> bool:
        return self.tag.isalpha()

    @property
    def is_transposed(self) -> bool:
        """Whether its last axis but one is the innermost. A blocked array is packed, and never is."""
        return self.is_plain and len(self.tag) > 1 and self.tag[-1] == sorted(self.tag)[-2]

    @property
    def has_gaps(self) -> bool:
        """Also where the matrices of a batch are interleaved, as the heads of attention often are."""
        return self.is_plain and (bool(self.strides) or set(self.tag[-2:]) != set(sorted(self.tag)[-2:]))


_ABSENT = _Array("undef", "", "")


def _calls_in(line: str) -> Iterator[Call]:
    """A line holds several where one process wrote into the middle of another's."""
    for position, piece in enumerate(line.split(_MARK)):
        before, ran, text = f",{piece}".partition(",exec,")
        if not ran:
            yield from [CUT] if position and not _OTHER_LINE.match(piece) else []
            continue
        text, _, time = text.rpartition(",")
        if not (found := _ENGINE_AND_OP.match(text)) or not _TIME.fullmatch(time):
            yield CUT
        elif ",graph" in before or found[1].isdigit():
            # These two kinds of partition run kernels that may write no line.
            yield Call("graph", "own kernel" if "compiler_backend" in text or "sdp_primitive" in text else "")
        else:
            yield Call(found[1], text[found.end() :] if found[1] in _PROBLEMS else "")


def _rows_of(call: Call, options: ListOptions) -> Iterator[Row]:
    if call.op == "graph" and not call.arguments:
        raise NoLayer("a graph's primitives have lines of their own", 0)
    if call.op not in _PROBLEMS:
        raise NoLayer(NO_PRODUCT, 0) if _WITHOUT_PRODUCTS.fullmatch(call.op) else NoLayer(UNKNOWN)
    cells = call.arguments.split(",")
    if len(cells) == 5 and cells[2].startswith("f"):  # MKL-DNN 0.x has no attributes, and no types
        cells.insert(3, "")
    if len(cells) != 6 or not re.fullmatch(_PROBLEMS[call.op], cells[5]):
        raise NoLayer(DAMAGED)
    _, direction, descriptors, attributes, auxiliary, problem = cells
    is_gradient = direction.startswith("backward")
    macs = _macs(call.op, problem, auxiliary, is_gradient)
    if not macs:
        raise NoLayer("an operand is empty", 0)
    if "wei_fused" in descriptors or re.search(r"\bdw[:_]k\d", attributes):
        raise NoLayer("no kernel for two convolutions in one")
    with _leaving_out(macs):
        if is_gradient:
            raise NoLayer(GRADIENT)
        if call.op in ("rnn", "sdpa", "brgemm"):
            raise NoLayer(NO_KERNEL)
        row, arrays = Row({}, options.values), _arrays_in(descriptors)
        if call.op.endswith("convolution"):
            _set_convolution(row, problem, transposed=call.op == "deconvolution")
        elif call.op == "inner_product":
            _set_inner_product(row, problem, arrays)
        else:
            _set_matmul(row, problem, arrays)
        row.differs += [BIAS] * bool(re.search(r"bia[:_](?!undef)", descriptors))
        row.differs += [phrase for mark, phrase in _DIFFERENCES.items() if re.search(mark, attributes)]
        if descriptors.startswith("fsrc:"):
            row.assume(NO_DTYPE, dtype="f32")
        else:
            _set_types(row, arrays, attributes)
    yield row


@contextmanager
def _leaving_out(macs: int) -> Iterator[None]:
    """Whatever keeps a call from having a layer, its work is known."""
    try:
        yield
    except NoLayer as error:
        raise NoLayer(str(error), None if str(error) == DAMAGED else macs) from None


def _macs(op: str, problem: str, auxiliary: str, is_gradient: bool) -> int:
    """A gradient of a product is as much work as the product. A fused op has two for each of its own."""
    sizes = {key: int(size) for key, size in re.findall(r"([a-z]+)(\d+)", problem)}
    if op.endswith("convolution"):
        return sizes["mb"] * convolution_macs(sizes, op == "deconvolution")
    if op == "inner_product":
        return prod(sizes.values())
    if op == "sdpa":
        queries, keys, values = _operands(problem)
        return (1 + is_gradient) * prod(queries[:-1]) * keys[-1] * (queries[-1] + values[-1])
    if op == "rnn":
        gates = next((gates for cell, gates in _GATES.items() if cell in auxiliary), None)
        if not gates or not sizes.keys() >= {"l", "t", "mb", "sic", "slc", "dhc", "dic"}:
            raise NoLayer(UNKNOWN)
        projection = sizes["dic"] if sizes["dic"] != sizes["dhc"] else 0
        cells = sizes["l"] * sizes["t"] * sizes["mb"] * (1 + ("bidirectional" in auxiliary))
        return (1 + is_gradient) * cells * sizes["dhc"] * (gates * (sizes["slc"] + sizes["sic"]) + projection)
    if op == "brgemm" and not re.search(r"\bbs:1\b", auxiliary):
        raise NoLayer("a micro-kernel's line gives only the largest batch that it takes")
    left, right, *_ = _operands(problem)
    if len(left) != len(right) or left[-1] != right[-2]:
        raise NoLayer(DAMAGED)
    return prod(map(max, left[:-2], right[:-2])) * prod(left[-2:]) * right[-1] * (0 not in (*left, *right))


def _operands(problem: str) -> Sequence[Sequence[int]]:
    if found := re.fullmatch(r"(?:b(\d+))?m(\d+)n(\d+)k(\d+)", problem):  # before version 2
        batch, m, n, k = (int(size or 1) for size in found.groups())
        return (batch, m, k), (batch, k, n)
    return [[int(extent) for extent in operand.split("x")] for operand in problem.split(":")]


def _arrays_in(descriptors: str) -> Mapping[str, _Array]:
    """From `src:f32::blocked:ab:64x1:f0`, or the older `src_f32::blocked:ab:f0`."""
    found = re.findall(r"\b(src|wei|dst)[:_](\w+):\w*:(\w+):(\w*):([\dx]*)", descriptors)
    if kinds := [kind for _, _, kind, _, _ in found if kind in ("sparse", "grouped")]:
        raise NoLayer(f"no kernel for a {kinds[0]} operand")
    return {name: _Array(dtype, tag, strides) for name, dtype, _, tag, strides in found}


def _set_convolution(row: Row, problem: str, transposed: bool) -> None:
    if "-" in problem:
        raise NoLayer("no kernel for a convolution that reads only part of its input")
    sizes = sizes_in(problem)
    row.values |= convolution_fields(sizes, transposed, sizes["mb"])
    row.values |= {"batch": sizes["mb"], "transposed": transposed}


def _set_inner_product(row: Row, problem: str, arrays: Mapping[str, _Array]) -> None:
    sizes, source, weights = sizes_in(problem), arrays.get("src", _ABSENT), arrays.get("wei", _ABSENT)
    row.values |= inner_product_fields(sizes, sizes["mb"]) | {"batch": 1}
    # Its weights' first axis is the outputs', unlike a matmul's.
    row.values["transpose_a"] = source.is_plain and source.tag.endswith("a")
    row.values["transpose_b"] = weights.is_plain and weights.tag.startswith("a")


def _set_matmul(row: Row, problem: str, arrays: Mapping[str, _Array]) -> None:
    left, right, *_ = _operands(problem)
    source, weights, output = (arrays.get(name, _ABSENT) for name in ("src", "wei", "dst"))
    row.values |= matmul_fields(left, right, source.is_transposed, weights.is_transposed)
    if row.values["batch"] > 1 and left[:-2] != right[:-2]:
        row.differs.append(BROADCAST)
    if any(array.has_gaps for array in (source, weights, output)):
        row.differs.append(GAPS)
    if output.is_transposed:
        row.differs.append(ROW_MAJOR_OUTPUT)


def _set_types(row: Row, arrays: Mapping[str, _Array], attributes: str) -> None:
    if len(arrays) < 3:
        raise NoLayer(DAMAGED)
    source, weights, output = (arrays[name].dtype for name in ("src", "wei", "dst"))
    rounding = re.search(r"fpmath\w*:(tf32|bf16|f16|any)", attributes) if source == "f32" else None
    if _BITS.get(source) == _BITS.get(weights) == 8:
        row.values |= {"dtype": "i8", "unsigned_a": source == "u8", "unsigned_b": weights == "u8"}
    elif source in _FLOATS and weights in _BITS:
        _set_compressed_weights(row, source, _BITS[weights], attributes)
    elif source in _FLOATS and source == weights:
        row.values["dtype"] = "tf32" if rounding and rounding[1] == "tf32" else source
    else:
        raise NoLayer(f"no kernel for {source[:20]} by {weights[:20]}")
    if rounding and row.values["dtype"] == "f32":
        row.differs.append("its operands are not rounded to fewer bits")
    check_output_type(row, output)


def _set_compressed_weights(row: Row, dtype: str, bits: int, attributes: str) -> None:
    """They are those of `block_matmul`, if their scales are for blocks along k, or for all of it."""
    scales = re.search(r"scales:\S*wei:(\d+)(?::\w+:(\d+)x(\d+))?", attributes)
    k = row.get("k", 0)
    block, across = (int(scales[2]), int(scales[3])) if scales and scales[2] else (k, 1)
    is_plain_product = k and row.get("batch", 1) == 1 and not row.get("transpose_a")
    if not is_plain_product or across > 1 or not block or k % block or block * bits % 8:
        raise NoLayer(f"no kernel for {bits}-bit weights in this form")
    row.differs = [phrase for phrase in row.differs if phrase not in (SCALES, ZERO_POINTS)]
    if not scales or scales[1] == "0":
        row.differs.append(ONE_SCALE)
    has_zeros = bool(re.search(r"zero.points:\S*wei", attributes))
    row.values["dtype"] = dtype
    row.layer_of = partial(_block_matmul, bits=bits, block=block, zero_points=has_zeros)


def _block_matmul(values: Mapping[str, Any], **form: object) -> Layer:
    shared = {name: values[name] for name in ("m", "n", "k", "dtype", "network", "count")}
    return shipped_layer("block_matmul", {"": layer_of(values)}, **shared, **form)


ONEDNN = Log(
    "a oneDNN log",
    (_MARK, ",exec,[cg]pu"),
    _calls_in,
    _rows_of,
    "Counts are calls in the whole log. It has only what oneDNN ran, which may not be all of a model.",
)
