"""Small lists in the forms that other projects publish. Each is also read as spreadsheets save it."""

import csv
import io
import json

import pytest

from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.suites import ListOptions, read_suite

SCALE_SIM = (
    "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,\n"
)
CUTLASS = "Problem,Provider,OperationKind,Operation,Disposition,Status,"
TABLES = {
    "scale_sim_conv.csv": (
        SCALE_SIM
        + "Net,\nC, 10, 9, 3, 3, 4, 8, 2,\nC, 5, 5, 1, 1, 8, 2, 1,#note\nDP1, 5, 5, 3, 3, 8, 1, 1,\n",
        {
            "conv2d f32 1x10x9x4 f3x3x8 s2 d1 p0.1.0.0": 5 * 4 * 9 * 4 * 8,
            "conv2d f32 1x5x5x8 f1x1x2 s1 d1 p0.0.0.0": 25 * 8 * 2,
            "depthwise f32 1x5x5x8 f3x3 s1 d1 p0.0.0.0": 9 * 9 * 8,
        },
    ),
    "scale_sim_slip.csv": (
        SCALE_SIM.replace("IFMAP Height", "IFMAP Width") + "C, 4, 6, 1, 1, 1, 1, 1,\n",
        {"conv2d f32 1x4x6x1 f1x1x1 s1 d1 p0.0.0.0": 24},
    ),
    "scale_sim_gemm.csv": ("Layer,M,N,K,\nQ,2,3,4,\nQ,2,3,4,\n", {"matmul f32 1x m2 n3 k4": 48}),
    "iree_gemm.csv": (
        "index,tag,name,vmfb_hash,M,N,K,dtype,tA,tB,mean_microseconds,tflops,ok\n0,llm,g,ab12,2,3,4,bf16,N,T,1.5,2,True\n",
        {"matmul bf16 1x m2 n3 k4 tb": 24},
    ),
    "iree_conv.csv": (
        "index,tag,name,B,H,W,C,P,Q,F,S,input_dtype,output_dtype,ok\n0,net,c,2,4,5,6,3,1,7,2,i8,i32,True\n",
        {"conv2d i8 2x10x10x6 f3x1x7 s2 d1 p0.0.0.0": 2 * 4 * 5 * 6 * 3 * 7},
    ),
    "iree_blas.csv": (
        "M,N,K,Alpha,Transpose A,Transpose B,A Type,B Type,D Type,Batch Count,,Unique Name\n"
        "2,3,4,1,T,N,f16_r,f16_r,f32_r,5,Speed,a\n2,3,4,1,T,N,f8_r,f8_r,f32_r,5,Speed,b\n",
        {"matmul f16 5x m2 n3 k4 ta": 120},
    ),
    "cutlass_gemm.csv": (
        CUTLASS + "gemm_kind,m,n,k,A,B,C,alpha,batch_count,cta_m,Flops/Byte,GB/s\n"
        "1,CUTLASS,gemm,one,passed,success,universal,2,3,4,s8:row,s8:column,s32:column,1,5,64,1,1\n"
        "1,CUTLASS,gemm,two,passed,success,universal,2,3,4,s8:row,s8:column,s32:column,1,5,128,1,1\n",
        {"matmul i8 5x m2 n3 k4 tb": 120},
    ),
    "cutlass_conv.csv": (
        CUTLASS + "conv_kind,n,h,w,c,k,r,s,p,q,g,pad_h,pad_w,stride_h,stride_w,Activation,Filter,Output\n"
        "1,CUTLASS,conv2d,one,passed,success,fprop,2,8,9,4,6,3,1,4,9,2,1,0,2,1,f16:nhwc,f16:nhwc,f32:nhwc\n"
        "2,CUTLASS,conv2d,two,passed,success,wgrad,2,8,8,4,6,3,1,4,8,1,1,0,2,1,f16:nhwc,f16:nhwc,f32:nhwc\n",
        {"conv2d f16 2x8x9x4 f3x1x6 s2x1 d1 p1.1.0.0 g2": 2 * 4 * 9 * 3 * 2 * 6},
    ),
    "aiter.csv": (
        "M,N,K,bias,dtype,outdtype,scaleAB\n2,3,4,False,torch.bfloat16,torch.float32,False\n",
        {"matmul bf16 1x m2 n3 k4 tb": 24},
    ),
    "a8w8_untuned_batched_gemm.csv": ("B,M,N,K\n5, 2, 3, 4\n", {"matmul i8 5x m2 n3 k4 tb": 120}),
}


@pytest.fixture
def read(tmp_path):
    def read(name, text, ignore=(), **values):
        (tmp_path / name).write_bytes(text.encode())
        return read_suite(name, tmp_path, {}, ListOptions(values, {}, ignore))

    return read


def work(found):
    return {layer.key: layer.count * layer.macs for layer in found.layers}


def as_excel_saves(rows, separator):
    saved = io.StringIO()
    csv.writer(saved, delimiter=separator).writerows([["Our list"], [], *rows, [""] * 3])
    return "\ufeff" + saved.getvalue()


@pytest.mark.parametrize("name", TABLES)
def test_tables(read, name):
    text, expected = TABLES[name]
    assert work(read(name, text)) == expected
    for separator in ",;\t":
        assert work(read(name, as_excel_saves(csv.reader(text.splitlines()), separator))) == expected


def test_a_cutlass_problem_list(read):
    problem = {"m": 2, "n": 3, "k": 4, "layout": "ntn", "dtype_a": "f16", "dtype_b": "f16", "beta": 0.0}
    found = read("problems.json", json.dumps([problem, problem | {"dtype_b": "bf16"}]))
    assert work(found) == {"matmul f16 1x m2 n3 k4 ta": 24}
    assert [(row.node, row.reason[:31]) for row in found.skipped] == [
        ("layer 2", "no kernel for operands of two t")
    ]


def test_assumptions_are_noted_and_can_be_replaced(read):
    text = TABLES["scale_sim_conv.csv"][0]
    assert len(read("net.csv", text).notes) == 2
    found = read("net.csv", text, dtype="int8", padding=0)
    assert (found.layers[0].key, found.notes) == ("conv2d i8 1x10x9x4 f3x3x8 s2 d1 p0.0.0.0", ())
    assert [layer.name for layer in found.layers] == ["C", "C#2", "DP1"]
    with pytest.raises(TilewatchError, match="--set dtype=TYPE"):
        read("a4w4_untuned_gemm.csv", "M,N,K\n1,2,3\n")
    with pytest.raises(TilewatchError, match=r"unknown column 'Layout'.*FIELD: --column FIELD=Layout$"):
        read("net.csv", SCALE_SIM.replace("\n", "Layout\n"))
    with pytest.raises(TilewatchError, match=r"load it: --ignore latency$"):
        read("net.csv", "Layer,M,N,K,dtype,latency\nQ,2,3,4,i8,1\n")
    with pytest.raises(TilewatchError, match="line 2: matmul needs m"):
        read("net.csv", "Layer,M,N,K,\nQ,,3,4,\n")


@pytest.mark.parametrize(
    ("line", "key", "macs"),
    [
        (
            'mb1ic3ih224oc64oh112kh7sh2ph3n"conv1"',
            "conv2d f32 1x224x224x3 f7x7x64 s2 d1 p3.3.3.3",
            118_013_952,
        ),
        ("ic2ih8oc3oh4kh3sh2", "conv2d f32 2x8x8x2 f3x3x3 s2 d1 p0.1.0.1", 2 * 16 * 9 * 6),
        (
            'g2mb1_ic4oc6_ih9kh3dh1_iw8kw1sw2_n"a:b*3"',
            "conv2d f32 1x9x8x4 f3x1x6 s1x2 d2x1 p0.0.0.0 g2",
            3 * 20 * 3 * 12,
        ),
        ("--mb=3 g4mb1ic4iw9oc4kw3 # one axis", "depthwise f32 3x1x9x4 f1x3 s1 d1 p0.0.0.0", 3 * 7 * 3 * 4),
        (
            "--deconv mb1ic2ih4oc3oh8kh3sh2ph1",
            "conv2d f32 1x4x4x2 f3x3x3 s2 d1 p1.0.1.0 transposed0.0",
            16 * 9 * 6,
        ),
        ("128x768:768x3072", "matmul f32 1x m128 n3072 k768", 301_989_888),
        ("--dt=u8:s8:f32 --wtag=acb 5x2x4:5x4x3:5x2x3_nqk", "matmul i8 5x m2 n3 k4 tb ua", 120),
        ("--dt=f16 --reset --cfg=bf16bf16f32 mb2ic4ih2oc3", "matmul bf16 1x m2 n3 k16", 96),
    ],
)
def test_benchdnn(read, line, key, macs):
    assert work(read("shapes", f"# net\n#1x1:1x1\n{line}\n")) == {key: macs}
    assert work(read("shapes.csv", as_excel_saves([[line, ""]], ","))) == {key: macs}


def test_benchdnn_follows_batch_files(read, tmp_path):
    (tmp_path / "inner").write_text("1x2:2x3\n")
    found = read("outer", "--dt=f16,\\\n  s8 --batch=inner\n--dir=BWD_D ic1ih1oc1kh1\n")
    assert [layer.dtype for layer in found.layers] == ["f16", "i8"]
    assert {row.reason for row in found.skipped} == {"no kernel for a backward pass"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1x2:2x3\n1x2:3x4", "line 2: its operands"),
        ("1x2:2x3\nic3ih8oc4zh3", "line 2: 'ic3ih8oc4zh3' is no descriptor"),
        ("ic3ih8oc4oh8", "needs an input size, a kernel size"),
        ("--strides=1:2:3 1x2:2x3", "--strides is not read"),
        ("--batch=shapes", "look for a loop"),
        ("--batch=absent", "--batch needs"),
        ("ic1id3oc1kd3", "no row can be timed"),
    ],
)
def test_bad_benchdnn(read, text, message):
    with pytest.raises(TilewatchError, match=message):
        read("shapes", text)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("--dt=u8:s8:s32 2x4:4x3", "matmul i8 1x m2 n3 k4 ua"),
        ("--dt=u8 2x4:4x3", "matmul i8 1x m2 n3 k4 ua ub"),
        ("--cfg=u8s8f32 mb1ic2ih4oc3kh1", "conv2d i8 1x4x4x2 f1x1x3 s1 d1 p0.0.0.0 ua"),
        ("gemm_kind,m,n,k,A,B\nuniversal,2,3,4,s8:row,u8:column", "matmul i8 1x m2 n3 k4 tb ub"),
    ],
)
def test_unsigned_operands_are_kept_with_a_signed_stand_in(read, text, shape):
    [layer] = read("list", text).layers
    assert (layer.shape, layer.stand_in) == (shape, shape.replace(" ua", "").replace(" ub", ""))


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("--bia-dt=f32 --attr-post-ops=sum:0.5+relu 1x2:2x3 --reset 1x2:2x4", "bias activation element-wise"),
        (
            "--dt=s8:s8:u8 --attr-scales=src:common:2 --dtag=ba 1x2:2x3 --reset 1x2:2x4",
            "conversion scales row-",
        ),
        ("--attr-post-ops=add:f32 1x2:2x3 --bia-dt=undef --attr-post-ops= 1x2:2x4", "element-wise"),
        ("Layer,M,N,K,Sparsity\na,1,2,3,2:4\nb,1,2,4,1:1", "sparsity"),
        ("M,N,K,bias,dtype,outdtype\n1,2,3,True,f16,f32\n1,2,4,False,f16,f16", "conversion bias"),
        (
            "gemm_kind,m,n,k,A,B,C,beta\nu,1,2,3,f16:row,f16:row,f16:column,1\nu,1,2,4,f16:row,f16:row,f16:row,0",
            "row-major factors",
        ),
    ],
)
def test_a_layer_says_what_its_own_row_loses(read, text, phrases):
    first, second = read("list", text).layers
    assert all(word in said for word, said in zip(phrases.split(), first.differs.split("; "), strict=True))
    assert not second.differs


def test_tracelens_gives_layouts_and_types_and_counts_a_wrapped_op_once(read):
    names = ["M", "N", "K", "B", "bias", "dtype_A_B", "stride_A", "stride_B", "transpose"]
    half, packed = "('c10::Half', 'c10::Half')", "('unsigned char', 'unsigned char')"
    rows = [
        ["name", *(f"param: {name}" for name in names), "TB/s_mean", "Kernel Time (µs)_sum", "name_count"],
        ["lib::linear", 2, 3, 4, 1, True, half, "", "", "(True, False)", 1, 9.5, 7],
        ["aten::addmm", 2, 3, 4, 1, True, half, "(4, 1)", "(1, 4)", "(True, False)", 1, 9.5, 7],
        ["aten::mm", 2, 3, 4, 1, False, half, "(4, 1)", "(1, 4)", "", 1, 3.5, 2],
        ["aten::mm", 2, 3, 4, 1, False, half, "(1, 2)", "(3, 1)", "", 1, 2.5, 1],
        ["lib::gemm_fp4", 2, 3, 4, 1, False, packed, "", "", "", 1, 1.5, 3],
    ]
    found = read("GEMM.csv", as_excel_saves(rows, ","))
    assert [(layer.key, layer.count, layer.differs) for layer in found.layers] == [
        ("matmul f16 1x m2 n3 k4 tb", 9, "its bias is left out"),
        ("matmul f16 1x m2 n3 k4 ta", 1, ""),
    ]
    assert [row.macs for row in found.skipped] == [72]
