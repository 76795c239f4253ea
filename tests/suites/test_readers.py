"""Telling a file's format, and the formats that are only named."""

import gzip
import io
import re
import zipfile

import numpy as np
import pytest

from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.fields import layer_from_shape
from tilewatch.workloads.op_layer import Signatures
from tilewatch.workloads.shipped import _signature, attention_products, shipped_layer
from tilewatch.workloads.stand_ins import with_signed_stand_in
from tilewatch.workloads.suites import load_suite, source, write_layer_file
from tilewatch.workloads.suites.source import Source

SHEET = "op,dtype,m,n,k\nmatmul,f16,2,3,4\n"


def zipped(*names):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    return saved.getvalue()


# A batch of 5 column-major products with M 2, N 3 and K 4, A transposed, called 7 times.
BLAS = {
    "YAML file": "- { function: matmul, M: 2, N: 3, K: 4, transA: T, transB: N, "
    "batch_count: 5, call_count: 7 }",
    "hipblaslt-bench": "hipblaslt-bench -m 2 -n 3 -k 4 --transA T --transB N --batch_count 5\n" * 7,
    "cuBLAS log": "I! cuBLAS (v12.3) function cublasStatus_t cublasGemmStridedBatchedEx() called:\n"
    "i! transa T\ni! transb N\ni! m 2\ni! n 3\ni! k 4\ni! batchCount 5\n",
}
NAMED = [
    *BLAS.items(),
    ("YAML file", "- function: matmul\r\n  M: 2\r\n  N: 3\r\n  K: 4\r\n"),
    ("YAML file", "- K: 4\n  M: 2\n  N: 3\n  function: 'matmul'\n"),
    ("YAML file", "- {K: 4, M: 2, N: 3, function: matmul}\n" * 2),
    ("YAML file", '- { rocblas_function: "rocblas_sgemm", M: 2, N: 3, K: 4, call_count: 1 }'),
    ("rocblas-bench", "./rocblas-bench -f gemm -r f32_r --transposeA N -m 2 -n 3 -k 4"),
    ("Tensile", "- {MinimumRequiredVersion: 4.33.0}\n- gfx942\n"),
    (
        "Tensile",
        "BenchmarkFinalParameters:\n  - ProblemSizes:\n    - Exact: [2, 3, 1, 4]\n    - Exact: [2, 3, 1, 8]",
    ),
    ("cuBLASLt log", "[2025-01-01 00:00:00][cublasLt][1][Trace][cublasLtMatmul] A=0X1 Adesc=[rows=2 cols=4]"),
    ("cuDNN log", "I! CuDNN (v90100 70) function cudnnConvolutionForward() called:"),
    (
        "PyTorch's profiler prints",
        "----\n   Name    Self CPU %      Self CPU   CPU total %\naten::mm  9%  1us  9%",
    ),
    ("Nsight", "Processing...\nTime (%),Total Time (ns),Instances,Name\n100.0,5,1,gemm\n"),
    ("Nsight", '==PROF== Connected\n"ID","Process ID","Process Name","Kernel Name"\n"0","1","a","gemm"\n'),
    ("ONNX Runtime", '[\n{"cat" : "Session","pid" :1,"name" :"model_loading_uri","args" : {}}\n]'),
    ("Excel", zipped("[Content_Types].xml", "xl/workbook.xml")),
    ("checkpoint", zipped("model/data.pkl")),
    ("checkpoint", zipped("script/data/0")),
    ("safetensors", (2).to_bytes(8, "little") + b'{"w": {}}'),
    ("GGUF", b"GGUF\x03\0\0\0"),
    ("TFLite", b"\x1c\0\0\0TFL3"),
]


@pytest.fixture
def load(tmp_path):
    def load(content, name="file"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_suite(name, tmp_path)

    return load


@pytest.mark.parametrize(("words", "content"), NAMED, ids=[words for words, _ in NAMED])
@pytest.mark.parametrize("name", ["file", "file.csv"])
def test_a_format_that_is_not_read_is_named(load, words, content, name):
    with pytest.raises(TilewatchError, match=f"{name} is [^.]*{words}[^.]*, which tilewatch does not read"):
        load(content, name)


@pytest.mark.parametrize("words", BLAS)
def test_the_advice_on_blas_calls_gives_the_same_product_of_the_same_buffers(load, words):
    with pytest.raises(TilewatchError) as refused:
        load(BLAS[words])
    advised = re.findall(r"(\w+)=(?:its )?([^,.]+)", str(refused.value).partition("places:")[2])
    call = dict(re.findall(r"(?<!\S)([\w-]+):? (\d+|[TN])\b", BLAS[words])) | {
        "the number of such calls": "7"
    }
    header, cells = ",".join(field for field, _ in advised), ",".join(call[word] for _, word in advised)
    [layer] = load(f"op,dtype,{header}\nmatmul,f32,{cells}\n", "own.csv")
    assert (layer.batch, layer.count) == (5, 7)

    a, b = np.arange(8), np.arange(12) ** 2
    blas = a.reshape(4, 2, order="F").T @ b.reshape(4, 3, order="F")
    first = b.reshape(layer.k, layer.m).T if layer.transpose_a else b.reshape(layer.m, layer.k)
    second = a.reshape(layer.n, layer.k).T if layer.transpose_b else a.reshape(layer.k, layer.n)
    assert (first @ second).ravel().tolist() == blas.ravel(order="F").tolist()


@pytest.mark.parametrize(
    "remark",
    [
        "hipblaslt-bench -m 9 -n 9 -k 9",
        "MIOpenDriver conv -n 2 -c 8 -H 10 -W 10 -k 16 -y 3 -x 3",
        "onednn_verbose,v1,primitive,exec,cpu,matmul,gemm:jit,undef,src:f32,,,8x64:64x96,0.01",
        "GemmTunableOp_Half_TN,tn_96_8_64_ld_64_64_96,Default,0.01",
    ],
)
def test_a_list_may_quote_a_log(load, remark):
    lists = {
        "title.txt": f"{remark}\n{SHEET}",
        "cell.csv": f'op,dtype,m,n,k,notes\nmatmul,f16,2,3,4,"seen in\n{remark}"\n',
        "published": f'Layer,M,N,K,notes\nq,2,3,4,"{remark}"\n',
        "own.json": f'[{{"op": "matmul", "dtype": "f16", "m": 2, "n": 3, "k": 4, "note": "{remark}"}}]',
        "shapes": f"# {remark}\n2x4:4x3 # {remark}\n",
    }
    for name, text in lists.items():
        assert [layer.macs for layer in load(text, name)] == [24], name
    with pytest.raises(TilewatchError, match=r"read as a CSV sheet: .*unknown column 'tokens'"):
        load(f'tokens,wide,deep,source\n2,3,4,"{remark}"\n')


def test_an_unknown_file_lists_only_what_is_read(load):
    with pytest.raises(TilewatchError, match=r"cannot tell .* an ONNX model, .* or a CSV sheet") as refused:
        load(b"\xff\x00 nothing of ours\nsizes: [1, 2, 3]\n")
    assert "Excel" not in str(refused.value)


def test_a_list_may_be_gzipped_but_not_cut_short(load):
    packed = gzip.compress(SHEET.encode())
    assert load(packed, "own.csv.gz") == load(SHEET)
    with pytest.raises(TilewatchError, match="gzip data is damaged"):
        load(packed[:-12])


@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode("utf-16"))])
def test_a_stream_passes_the_limit_of_whole_files(tmp_path, monkeypatch, encode):
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 2**20)
    (tmp_path / "log").write_bytes(encode("x" * 3 * 2**20 + "\r\nthe mark\r\n"))
    log = Source(tmp_path / "log")
    assert (log.holds("^the mark$"), log.holds("another"), [*log.lines()][-1]) == (
        True,
        False,
        (2, "the mark"),
    )
    with pytest.raises(ValueError, match="passes the limit"):
        log.text()


def test_repeats_share_their_differences_but_not_other_stand_ins(load):
    rows = ["its bias is left out,", "its mask is left out,", ",matmul f32 m2 n3 k4"]
    text = "op,dtype,m,n,k,differs,stand_in\n" + "".join(f"matmul,f16,2,3,4,{row}\n" for row in rows)
    assert [(layer.count, layer.differs, layer.stand_in) for layer in load(text)] == [
        (2, "its bias is left out; its mask is left out", ""),
        (1, "", "matmul f32 m2 n3 k4"),
    ]


@pytest.mark.parametrize(
    "cell", ["yes", "matmul f32 m2 n3", "a: matmul f32 m2 n3 k4 +", "matmul f64 m2 n3 k4"]
)
def test_a_bad_stand_in_is_refused_where_it_is_read(load, cell):
    with pytest.raises(TilewatchError, match=f"line 2: stand_in is '{re.escape(cell)}': "):
        load(f"op,dtype,m,n,k,stand_in\nmatmul,f16,2,3,4,{cell}\n")


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_differences_and_stand_ins_are_written_and_read_back(load, tmp_path, suffix):

    products = attention_products(1, 2, 3, 4, 8, 8, "f16")
    layers = (
        with_signed_stand_in(layer_from_shape("conv2d i8 8x8x4 f3x3x6 p1 ua")).differing("a, b", "=c"),
        shipped_layer("rms_norm", products, rows=2, width=8).differing("its bias is left out"),
        shipped_layer("rms_norm", {}, rows=3, width=8),
    )
    write_layer_file(tmp_path / f"out{suffix}", layers)
    again = load_suite(f"out{suffix}", tmp_path, Signatures(lambda: {"rms_norm": _signature("rms_norm")}))
    assert [each.stored_text for each in again] == [each.stored_text for each in layers]
    assert all(layer.stand_in for layer in again)
