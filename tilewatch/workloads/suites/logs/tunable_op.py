"""PyTorch's TunableOp files, of results or of untuned products: a BLAS call's signature on each line."""

import re
from collections.abc import Iterator, Sequence

from tilewatch.workloads.differences import BIAS, GAPS
from tilewatch.workloads.model_layers import NoLayer
from tilewatch.workloads.suites.listing import ListOptions, Row
from tilewatch.workloads.suites.logs.log import CUT, DAMAGED, UNKNOWN, Call, Log

_NAME = r'TunableOp_[\w:<>]+(?:"?[,;\t]|$)'
_ORPHAN = r",[nt]{2}_\d+_\d+_\d+_(?:B|ld)_"  # a signature that was cut off from its name
_START = re.compile(r"(?:Scaled|Grouped)*Gemm(?=[A-Za-z]*TunableOp)")
_LINE = re.compile(r'([A-Za-z]*)TunableOp_([\w:<>]+)_[NT]{2}"?[,;\t] ?"?(\w+)("?[,;\t].*)?')
_SIGNATURE = re.compile(
    r"(?P<dtype>\S+) (?P<a>[nt])(?P<b>[nt])_(?P<m>\d{1,10})_(?P<n>\d{1,10})_(?P<k>\d{1,10})"
    r"(?:_B_(?P<batch>\d{1,10}))?(?:_ld_(?P<leading>\d{1,10}_\d{1,10}_\d{1,10}))?(?:_rw_\d)?(?:_bias_\w+)?,?",
    re.IGNORECASE,
)
_OPS = ("Gemm", "GemmAndBias", "GemmStridedBatched", "ScaledGemm")
_DTYPES = {"float": "f32", "tf32": "tf32", "Half": "f16", "BFloat16": "bf16"}


def _calls_in(line: str) -> Iterator[Call]:
    starts = list(_START.finditer(line))
    # Whatever began earlier on the line was cut by its last call.
    yield from [CUT] * (len(starts) - 1)
    if starts and (found := _LINE.fullmatch(line, starts[-1].end())):
        # The comma says that a result followed.
        yield Call(starts[-1][0] + found[1], f"{found[2]} {found[3]}{',' * bool(found[4])}")
    elif "Validator" not in line or starts:
        yield CUT


def _cut_before_their_leading_dimensions(calls: Sequence[Call]) -> dict[Call, NoLayer]:
    """Old releases write none, so only the other lines tell that `tn_96_8_6`, with no result, is cut."""
    whole = {call for call in calls if "_ld_" in call.arguments or call.arguments.endswith(",")}
    return {call: NoLayer(DAMAGED) for call in calls if whole and call not in whole}


def _rows_of(call: Call, options: ListOptions) -> Iterator[Row]:
    if call.op not in _OPS:
        raise NoLayer(UNKNOWN)
    found = _SIGNATURE.fullmatch(call.arguments)
    if not found or bool(found["batch"]) != (call.op == "GemmStridedBatched"):
        raise NoLayer(DAMAGED)
    m, n, k, batch = (int(found[size] or 1) for size in ("m", "n", "k", "batch"))
    transpose_a, transpose_b = (found[side].lower() == "t" for side in "ab")
    # The rows and the columns of A, B and C, as they are stored.
    stored = ((k, m) if transpose_a else (m, k), (n, k) if transpose_b else (k, n), (m, n))
    leading = list(zip(map(int, re.findall(r"\d+", found["leading"] or "")), stored, strict=False))
    if any(step < rows and columns > 1 for step, (rows, columns) in leading):
        raise NoLayer(DAMAGED)
    if not (macs := batch * m * n * k):
        raise NoLayer("an operand is empty", 0)
    if found["dtype"] not in _DTYPES:
        raise NoLayer(
            f"no kernel for {'8-bit floats' if 'Float8' in found['dtype'] else found['dtype'][:40]}", macs
        )
    row = Row({"dtype": _DTYPES[found["dtype"]], "batch": batch}, options.values)
    # A column-major A B is, in the same memory, a row-major B A.
    row.values |= {"op": "matmul", "m": n, "n": m, "k": k}
    row.values |= {"transpose_a": transpose_b, "transpose_b": transpose_a}
    if call.op == "GemmAndBias":
        row.differs.append(BIAS)
    if any(step > rows and columns > 1 for step, (rows, columns) in leading):
        row.differs.append(GAPS)
    yield row


TUNABLE_OP = Log(
    "a TunableOp file",
    (_NAME, _ORPHAN, r'Validator"?[,;\t]"?[A-Z_]+(VERSION|NAME)'),
    _calls_in,
    _rows_of,
    "TunableOp lists a product once, however often it ran, so the counts and totals are not those of a run. "
    "The products of a backward pass look like any others.",
    _cut_before_their_leading_dimensions,
)
