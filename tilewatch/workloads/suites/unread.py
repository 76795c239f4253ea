"""Formats that are known and not read: what tells each, and how to get its layers."""

from typing import NamedTuple


class Unread(NamedTuple):
    name: str
    mark: str  # a pattern
    advice: str


def _as_rows(m: str, n: str, k: str, trans_a: str, trans_b: str, batch: str, count: str) -> str:
    """The arguments are the format's words. Read row by row, BLAS's C = A B is the product of B and A."""
    return (
        "Write each product as a row of a CSV layer file, with op=matmul and its operands' type as dtype. "
        "It is column-major and ours are row-major, so the sides change places: "
        f"m={n}, n={m}, k={k}, transpose_a={trans_b}, transpose_b={trans_a}, batch={batch}, count={count}"
    )


_TRACE = (
    "Give the trace of a run under torch.profiler.profile(record_shapes=True), from its export_chrome_trace"
)
_WEIGHTS = f"Its weights do not tell the sizes of the activations. {_TRACE}, or an ONNX export"
_CALLS = "the number of such calls"

# Each mark is matched against the file's bytes, from the first.
UNREAD_FILES = (
    Unread(
        "an Excel workbook",
        r"PK\x03\x04.{0,65536}?xl/(workbook|worksheets)|\xd0\xcf\x11\xe0",
        "Save the sheet with the layers as 'CSV UTF-8'. In a report of TraceLens, that is the sheet GEMM",
    ),
    Unread("a PyTorch checkpoint", r"PK\x03\x04.{26,300}/data(\.pkl|/0)|\x80\x02\x8a\x0a", _WEIGHTS),
    Unread("a safetensors file", r'.{4}\x00{4}\{"', _WEIGHTS),
    Unread("a GGUF file", r"GGUF.\x00", _WEIGHTS),
    Unread("a TFLite model", ".{4}TFL3", "Convert it to ONNX, as tf2onnx does with its option --tflite"),
    Unread(
        "a profile of ONNX Runtime",
        r'\[\s*\{\s*"cat"\s*:\s*"Session"',
        "Give the .onnx model itself, and size its inputs with --dim",
    ),
    Unread(
        "an export of Nsight",
        r'.{0,65536}?^("ID","Process ID","Process Name",|Time ?\(%\),Total Time \(ns\),[^\n]*,Name\r?$)',
        f"It names kernels, and not their shapes. {_TRACE}",
    ),
)
# Each mark is looked for in the lines of a file that is no list.
UNREAD_LOGS = (
    Unread(
        "a YAML file of hipBLASLt or rocBLAS",
        r"""function(?:(?<=rocblas_function):|(?<=[ {]function): ["']?matmul["']? *(?:[,}]|$))""",
        _as_rows("M", "N", "K", "transA", "transB", "batch_count", "call_count"),
    ),
    Unread(
        "a list of hipblaslt-bench or rocblas-bench commands",
        r"-bench(?:(?<=hipblaslt-bench)|(?<=rocblas-bench)) +-",
        _as_rows("-m", "-n", "-k", "--transA", "--transB", "--batch_count", _CALLS)
        + ". rocblas-bench spells --transA as --transposeA",
    ),
    Unread(
        "a Tensile configuration or logic file",
        r"- (\{MinimumRequiredVersion:|ProblemSizes:)",
        "Each size starts with [M, N, B, K]. "
        + _as_rows("M", "N", "K", "TransposeA", "TransposeB", "B", "1"),
    ),
    Unread(
        "a cuBLAS log",
        r"I! cuBLAS \(v",
        _as_rows("its m", "its n", "its k", "transa", "transb", "batchCount", _CALLS),
    ),
    Unread(
        "a cuBLASLt log",
        r"\]\[cublasLt\]\[",
        "In a [Trace] line, Ddesc has M rows and N cols, and Adesc has K cols, or K rows if transa=OP_T. "
        + _as_rows("M", "N", "K", "transa", "transb", "batchCount", _CALLS),
    ),
    Unread(
        "an MKL log",
        r"MKL_VERBOSE \w*GEMM",
        "The arguments of a GEMM start with transa, transb, M, N and K. "
        + _as_rows("M", "N", "K", "transa", "transb", "its batch size", _CALLS),
    ),
    Unread("a cuDNN log", r"I! [Cc]uDNN \(v", f"{_TRACE}, or an ONNX export"),
    Unread(
        "the table that PyTorch's profiler prints",
        r"Self CPU %  +Self CPU ",
        f"It has no types, and lists a linear again as its addmm. {_TRACE}",
    ),
)
