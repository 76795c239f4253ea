"""Logs of oneDNN, MIOpen and TunableOp, with the output of other programs around and inside their lines."""

import gzip
import tracemalloc

import pytest

from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.differences import BIAS, FACTOR, GAPS
from tilewatch.workloads.suites import ListOptions, load_suite, read_suite, write_layer_file
from tilewatch.workloads.suites.logs import ONEDNN, log
from tilewatch.workloads.suites.logs.log import DAMAGED, GRADIENT

WINDOW = "mb3_ic4oc6_ih9oh5kh3sh2dh0ph1_iw7ow7kw1sw1dw0pw0"
CONV, CONV_MACS = "conv2d f32 3x9x7x4 f3x1x6 s2x1 d1 p1.1.0.0", 3 * 5 * 7 * 3 * 4 * 6
FLAGS = "-n 3 -c 4 -H 9 -W 7 -k 6 -y 3 -x 1 -p 1 -q 0 -u 2 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 -t 1"
SPREAD = "-n 1 -c 4 -H 5 -W 5 -k 6 -y 2 -x 2 -p 0 -q 0 -u 2 -v 2 -l 1 -j 1 -m trans -g 2 -F 1 -t 1"
OLD_ARRAYS = "src_f32::blocked:ab:f0 wei_f32::blocked:ba:f0 bia_undef::undef::f0 dst_f32::blocked:ab:f0"


def ran(op="matmul", problem="12x20:20x34", types="f32 f32 f32", tags="ab ab ab", **cells):
    arrays = " ".join(
        f"{name}:{dtype}::blocked:{tag if ':' in tag else f'{tag}:'}:f0"
        for name, dtype, tag in zip(("src", "wei", "dst"), types.split(), tags.split(), strict=True)
    )
    cells = {"way": "undef", "bias": "", "attributes": "", "more": ""} | cells
    middle = "{way},{arrays}{bias},{attributes},{more}".format(arrays=arrays, **cells)
    return f"onednn_verbose,v1,primitive,exec,cpu,{op},jit:avx2,{middle},{problem},0.25"


def logged(command, function="LogCmdConvolution"):
    return f"MIOpen(HIP): Command [{function}] ./bin/MIOpenDriver {command}"


def tuned(name, signature):
    return f"{name},{signature},Gemm_Rocblas_21,0.013"


ONE_OF_EACH = {
    ran("convolution", WINDOW): CONV,
    ran(): "matmul f32 1x m12 n34 k20",
    logged(f"conv {FLAGS}"): CONV,
    tuned("GemmTunableOp_Half_TN", "tn_34_12_20_ld_20_20_34"): "matmul f16 1x m12 n34 k20 tb",
}
# A line, its layer's shape, and how that differs from the call.
LAYERS = [
    *((line, shape, "") for line, shape in ONE_OF_EACH.items()),
    (
        f"dnnl_verbose,exec,cpu,matmul,gemm:jit,undef,{OLD_ARRAYS},,,b2m3n4k5,1e-05",
        "matmul f32 2x m3 n4 k5 tb",
        "",
    ),
    (
        f"onednn_verbose,1693.75,exec,gpu:0,matmul,ocl,undef,{OLD_ARRAYS},,,3x5:5x4:3x4,2",
        "matmul f32 1x m3 n4 k5 tb",
        "",
    ),
    (
        f"onednn_verbose,primitive,exec,cpu,gemm_api,,undef,{OLD_ARRAYS},lda:8 ,,3x5:5x4,2",
        "matmul f32 1x m3 n4 k5 tb",
        GAPS,
    ),
    (
        "mkldnn_verbose,exec,convolution,jit,forward_training,"
        f"fsrc:nchw fwei:oihw fbia:x fdst:nchw,alg:direct,{WINDOW},2",
        CONV,
        BIAS,
    ),
    (
        ran("convolution", "g8mb1_ic8oc8_iw9ow5kw3sw1dw1pw0"),
        "depthwise f32 1x1x9x8 f1x3 s1 d1x2 p0.0.0.0",
        "",
    ),
    (ran("convolution", "mb1_ic2oc2_iw8ow4kw3sw2dw0pw0"), "conv2d f32 1x1x8x2 f1x3x2 s1x2 d1 p0.0.0.1", ""),
    (
        ran("deconvolution", "mb1_ic2oc3_iw4ow8kw2sw2dw0pw0"),
        "conv2d f32 1x1x4x2 f1x2x3 s1x2 d1 p0.0.0.0 transposed0.0",
        "",
    ),
    (ran("inner_product", "mb2ic3ih4iw5oc7", tags="abcd abcd ab"), "matmul f32 1x m2 n7 k60 tb", ""),
    (ran("inner_product", "mb2ic3oc7", tags="ab ba ab"), "matmul f32 1x m2 n7 k3", ""),
    (ran(tags="ba BA16a64b ab", types="bf16 bf16 bf16"), "matmul bf16 1x m12 n34 k20 ta", ""),
    (ran(tags="ab:64x1 ab ab"), "matmul f32 1x m12 n34 k20", GAPS),
    (ran(tags="ab ab ba"), "matmul f32 1x m12 n34 k20", "its output is timed as row-major"),
    (ran(problem="2x3x4x5:2x3x5x6", tags="acbd adbc abcd"), "matmul f32 6x m4 n6 k5 tb", GAPS),
    (ran(problem="3x4x5:1x5x6", tags="abc abc abc"), "matmul f32 1x m12 n6 k5", ""),
    (
        ran(problem="1x4x5:3x5x6", tags="abc abc abc"),
        "matmul f32 3x m4 n6 k5",
        "its broadcast operand is timed as a whole batch",
    ),
    (ran(attributes="attr-fpmath:tf32"), "matmul tf32 1x m12 n34 k20", ""),
    (
        ran(attributes="attr-fpmath:bf16"),
        "matmul f32 1x m12 n34 k20",
        "its operands are not rounded to fewer bits",
    ),
    (ran(types="u8 s8 s32"), "matmul i8 1x m12 n34 k20 ua", ""),
    (
        ran(types="s8 s8 u8", attributes="attr-scales:wei:2:f32 attr-zero-points:dst:0:s32"),
        "matmul i8 1x m12 n34 k20",
        "its scales are left out; its zero points are left out; the conversion of its output is left out",
    ),
    (
        ran(bias=" bia:f32::blocked:ab::f0_mask2", attributes="attr-post-ops:eltwise_relu+sum"),
        "matmul f32 1x m12 n34 k20",
        f"{BIAS}; its activation is left out; its fused element-wise op is left out",
    ),
    (
        "/opt/rocm/bin/MIOpenDriver conv -F 1 2>&1 | tee out",
        "conv2d f32 100x32x32x3 f3x3x32 s1 d1 p0.0.0.0",
        "",
    ),
    (f"convint8 {FLAGS} -b 1", CONV.replace("f32", "i8"), BIAS),
    (logged(f"conv {FLAGS} -M 0 -S 0"), CONV.replace("f32", "tf32"), ""),
    (logged(f"convfp16 {FLAGS} --in_layout NHWC", "LogCmdFindConvolution"), CONV.replace("f32", "f16"), ""),
    (
        "MIOpenDriver.exe convbfp16 --batchsize 2 --in_channels 8 --out_channels 4 --group_count 2 \\\n"
        "  --in_h 9 --in_w 8 --dilation_h 2 --pad_w 1 --conv_stride_d 0 --forw 1 # a remark",
        "conv2d bf16 2x9x8x8 f3x3x4 s1 d2x1 p0.0.1.1 g2",
        "",
    ),
    (
        "MIOpenDriver conv -n 1 -H 8 -W 7 -u 2 -v 2 -z same -F 1",
        "conv2d f32 1x8x7x3 f3x3x32 s2 d1 p0.0.1.1",
        "",
    ),
    (f"MIOpenDriver conv {SPREAD} -Y 1", "conv2d f32 1x5x5x4 f2x2x6 s2 d1 p0.0.0.0 g2 transposed1.0", ""),
    (
        logged(f"conv {SPREAD}"),
        "conv2d f32 1x5x5x4 f2x2x12 s2 d1 p0.0.0.0 g2 transposed0.0",
        "any output padding is left out, since the log lacks it",
    ),
    ("MIOpenDriver gemmfp16 -m 2 -n 3 -k 4 -v 1", "matmul f16 1x m2 n3 k4 tb", ""),
    (
        "MIOpenDriver gemm -m 2 -n 3 -k 4 -v 1 -C 1 -B 1",
        "matmul f32 1x m3 n2 k4 ta",
        FACTOR,
    ),
    (tuned("GemmTunableOp_float_NT", "nt_2_3_4"), "matmul f32 1x m3 n2 k4 ta", ""),
    ("GemmTunableOp_tf32_NN,nn_2_3_4", "matmul tf32 1x m3 n2 k4", ""),
    ("GemmAndBiasTunableOp_BFloat16_TN,tn_2_3_4_ld_4_4_2", "matmul bf16 1x m3 n2 k4 tb", BIAS),
    (tuned("GemmStridedBatchedTunableOp_Half_NN", "nn_2_3_4_B_5_ld_6_4_2"), "matmul f16 5x m3 n2 k4", GAPS),
    (
        tuned("GemmTunableOp_Half_TN", "tn_2_1_4_ld_4_9_2") + ",BLAS_PARAMS: - { function: matmul, M: 2 }",
        "matmul f16 1x m1 n2 k4 tb",
        "",
    ),
]
# A line, a part of the reason why it has no layer, and its multiply-accumulates.
LEFT_OUT = [
    (ran("convolution", WINDOW, way="backward_weights"), GRADIENT, CONV_MACS),
    (ran("inner_product", "mb2ic3oc7", way="backward_data"), GRADIENT, 42),
    (ran("convolution", WINDOW.replace("_ih", "_id4od3kd2sd1dd0pd0_ih")), "3 axes", 6 * CONV_MACS),
    (
        ran("convolution", WINDOW.replace("ow7kw1sw1dw0pw0", "ow5kw1sw1dw0pw-1")),
        "part of",
        CONV_MACS // 7 * 5,
    ),
    (ran("convolution", WINDOW, attributes="attr-post-ops:dw:k3s1p1"), "two convolutions", None),
    (ran(types="f8_e4m3 f8_e4m3 f32"), "f8_e4m3 by f8_e4m3", 12 * 20 * 34),
    (ran(problem="2x3x4:2x4x5", types="f16 u4 f16", tags="abc abc abc"), "4-bit weights", 120),
    (ran().replace("wei:f32::blocked:ab", "wei:f32::sparse:csr"), "sparse", 12 * 20 * 34),
    (ran(problem="0x3:3x4"), "empty", 0),
    (ran("sdpa", "1x2x3x4:1x2x4x5:1x2x5x6"), "this op", 2 * 3 * 5 * (4 + 6)),
    (ran("rnn", "l1t5mb3sic8slc4dhc8dic8", more="alg:vanilla_lstm"), "this op", 5 * 3 * 4 * 8 * (4 + 8)),
    (ran("brgemm", more="bs:1 beta:0").replace("primitive", "ukernel"), "this op", 12 * 20 * 34),
    (ran("reorder", "3x4"), "no matmul", 0),
    (ran("gated_mlp"), "does not know", None),
    (
        "onednn_verbose,v1,graph,exec,cpu,7,matmul_post_ops,mm,,in0_f32:0,fpm:strict,dnnl_backend,2",
        "their own",
        0,
    ),
    (
        "onednn_verbose,graph,exec,cpu,7,mha,mm,,in0_f32:0,fpm:strict,compiler_backend,2",
        "does not know",
        None,
    ),
    (logged(f"conv {FLAGS}".replace("-F 1", "-F 6")), GRADIENT, 2 * CONV_MACS),
    (logged(f"conv {FLAGS}", "LogCmdFindConvolution"), "search", 0),
    (f"MIOpenDriver conv {FLAGS} -F 0 --spatial_dim 3 --in_d 4 -@ 2", "3 axes", 3 * 6 * CONV_MACS),
    (f"MIOpenDriver convfp8 {FLAGS}", "its type", CONV_MACS),
    (f"MIOpenDriver convfp16 {FLAGS} -U fp8", "its type", CONV_MACS),
    (f"MIOpenDriver conv {FLAGS} --winograd 1", "--ignore winograd", None),
    (f"MIOpenDriver conv {FLAGS} -n $BATCH", "shell variable", None),
    (f"MIOpenDriver conv {FLAGS} -g 3", "must divide", None),
    (f"MIOpenDriver conv {FLAGS} -u 0", "at least 1", None),
    (logged("CBAInfer -F 4 " + FLAGS.partition(" -m")[0], "LogCmdFusion"), "this op", CONV_MACS),
    (logged("bnormfp16 -n 2 -c 3", "LogCmdBNorm"), "no matmul", 0),
    ("MIOpenDriver rnn -n 4,4 -m lstm", "does not know", None),
    (tuned("GemmTunableOp_double_NN", "nn_2_3_4_ld_2_4_2"), "double", 24),
    (
        tuned("ScaledGemmTunableOp_Float8_e5m2_Float8_e5m2_Half_TN", "tn_2_3_4_ld_4_4_2_rw_0_bias_None"),
        "8-bit floats",
        24,
    ),
]


@pytest.fixture
def read(tmp_path):
    def read(*lines, name="net.log", encode=str.encode, **options):
        (tmp_path / name).write_bytes(encode("\n".join(lines) + "\n"))
        return read_suite(name, tmp_path, {}, ListOptions(**options))

    return read


def counts(found):
    return {layer.shape: layer.count for layer in found.layers}


def whole_line_like(line):
    mark = next(mark for mark in ("onednn", "MIOpen", "Tunable") if mark in line)
    return next(whole for whole in ONE_OF_EACH if mark in whole)


@pytest.mark.parametrize(("line", "shape", "differs"), LAYERS)
def test_a_call_becomes_its_layer(read, line, shape, differs):
    found = read(line, line)
    (layer,) = found.layers
    assert (layer.shape, layer.differs, layer.count, layer.network) == (shape, differs, 2, "net")
    assert not found.skipped


@pytest.mark.parametrize(("line", "reason", "macs"), LEFT_OUT)
def test_a_call_without_a_layer_is_listed_with_its_work(read, line, reason, macs):
    whole = whole_line_like(line)
    found = read(whole, line, line)
    (skipped,) = found.skipped
    assert counts(found) == {ONE_OF_EACH[whole]: 1}
    assert reason in skipped.reason
    assert (skipped.node, skipped.count, skipped.macs) == ("line 2", 2, macs and 2 * macs)


def test_a_command_for_all_passes_keeps_a_third(read):
    found = read(f"MIOpenDriver conv {FLAGS} -F 0")
    assert (counts(found), found.left_out_share) == ({CONV: 1}, 2 / 3)


def test_only_what_onednn_ran_counts(read):
    found = read(
        "onednn_verbose,v1,primitive,info,template:operation,engine,primitive,problem_desc,exec_time",
        *(ran().replace("exec", step) for step in ("create:cache_miss", "create:cache_hit", "exec:external")),
        "/dev/sda on / type ext4 (rw,exec,relatime)",
        ran(),
    )
    assert (counts(found), found.skipped) == ({"matmul f32 1x m12 n34 k20": 1}, ())


def test_unsigned_and_compressed_operands_have_stand_ins_and_survive_a_layer_file(read, tmp_path):
    blocks = "attr-fpmath:f16:true attr-scales:wei:3:f16:10x1 attr-zero-points:wei:3:u4:10x1"
    found = read(ran(types="u8 s8 s32"), ran(types="f16 u4 f16", tags="ab ba ab", attributes=blocks))
    unsigned, compressed = found.layers
    assert unsigned.stand_in == "matmul i8 1x m12 n34 k20"
    assert (compressed.stand_in, compressed.differs) == ("matmul f16 1x m12 n34 k20 tb", "")
    form = {"op": "block_matmul", "n": 34, "bits": 4, "block": 10, "zero_points": True, "dtype": "f16"}
    assert compressed.to_json().items() >= form.items()
    write_layer_file(tmp_path / "kept.csv", [unsigned])
    assert load_suite("kept.csv", tmp_path)[0].to_row() == unsigned.to_row()


@pytest.mark.parametrize("line", ONE_OF_EACH)
@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("out.csv", lambda text: b"\xff\x80 caf\xe9\n" + text.replace("\n", "\r\n").encode()),
        ("out.json", lambda text: text.encode("utf-16")),
        ("out.txt.gz", lambda text: gzip.compress(text.encode())),
    ],
)
def test_other_output_changes_nothing(read, line, name, encode):
    found = read(
        f"[rank0]: {line}",
        "Epoch 1, loss 0.5",
        f"2026-03-01 10:00:00,123 \x1b[32m{line}\x1b[0m",
        f" 10%|█   | 1/10\r 20%|██  | 2/10{line}",
        f"# {line}",
        f"     17 {line}",
        name=name,
        encode=encode,
    )
    assert (counts(found), found.skipped, found.layers[0].network) == ({ONE_OF_EACH[line]: 20}, (), "out")


@pytest.mark.parametrize("line", ONE_OF_EACH)
@pytest.mark.parametrize("other", ["", "Epoch 2 of 3", "the same"])
def test_a_line_cut_anywhere_is_reported_and_never_misread(read, line, other):
    # Before its first word is whole, nothing tells that a call began.
    start = next(line.index(word) + len(word) for word in ("verbose,v", "[LogCmd", "_TN,") if word in line)
    cut = [line[:end] + (line if other == "the same" else other) for end in range(start, len(line))]
    found = read(line, *cut)
    reported = sum(each.count for each in found.skipped)
    assert list(counts(found)) == [ONE_OF_EACH[line]]
    assert found.layers[0].count + reported >= 1 + len(cut)
    assert reported > len(cut) / 3
    assert found.left_out_share is None
    assert DAMAGED in {each.reason for each in found.skipped}


def test_a_number_that_may_be_a_count_is_not_dropped_in_silence(read):
    command = f"MIOpenDriver conv {FLAGS}"
    for start in ("3 ", "3,", '"3";', "  3\t"):
        found = read(command, start + command)
        assert counts(found) == {CONV: 2}
        assert any("as on line 2, is not taken for its count" in note for note in found.notes)
    advised = read(f"{3:7} {command}", f"0: {command}")
    assert (counts(advised), len(advised.notes)) == ({CONV: 4}, 1)
    with pytest.raises(TilewatchError, match="line 2: other cells follow the command"):
        read("command,calls", f"{command},3")


def test_the_rest_of_a_line_that_lost_its_start_is_read_or_reported(read):
    assert read(ran(), ran()[10:]).layers[0].count == 2
    line = whole_line_like("Tunable")
    assert [(each.node, each.reason) for each in read(line, line[12:]).skipped] == [("line 2", DAMAGED)]


def test_lines_of_other_libraries_are_named(read):
    found = read(logged(f"conv {FLAGS}"), ran(), ran(), "hipblaslt-bench --api_method c -m 2 -n 3 -k 4")
    assert counts(found) == {CONV: 1}
    assert [(each.op, each.count, each.macs) for each in found.skipped] == [
        ("a oneDNN log", 2, None),
        ("a list of hipblaslt-bench or rocblas-bench commands", 1, None),
    ]
    assert "of a oneDNN log, the first at line 2, which were not read" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["Validator,PT_VERSION,2.9.0", "Validator,HIP_VERSION,702"], "a TunableOp file: it records no call"),
        (["onednn_verbose,v1,info,cpu,runtime:OpenMP"], "a oneDNN log: it records no call"),
        ([ran("reorder"), ran(types="f64 f64 f64")], r"timed; line 2 \(matmul\): no kernel for f64 by f64"),
    ],
)
def test_a_log_with_nothing_to_time_says_why(read, lines, message):
    with pytest.raises(TilewatchError, match=message):
        read(*lines)


def test_options_settle_what_a_log_leaves_open(read):
    batched = tuned("GemmStridedBatchedTunableOp_Half_NN", "nn_2_3_4_B_5")
    assert read(batched).layers[0].activation_b
    (layer,) = read(batched, supplied={"activation_b": "no", "network": "experts"}).layers
    assert (layer.activation_b, layer.network) == (False, "experts")
    with pytest.raises(TilewatchError, match="its own dtype; leave out --set"):
        read(batched, supplied={"dtype": "f32"})
    assert counts(read(f"MIOpenDriver conv {FLAGS} --graph 1", ignored=["graph"])) == {CONV: 1}


def test_memory_follows_the_different_calls_and_not_the_lines(read, tmp_path, monkeypatch):
    monkeypatch.setattr(log, "_LINES_REMEMBERED", 8)
    padded = ran(attributes="attr-scratchpad:user " * 100)
    read(padded)
    (tmp_path / "long.log").write_text("".join(f"{padded}{time}\n" for time in range(4000)))
    source = log.Source(tmp_path / "long.log")
    assert source.head
    tracemalloc.start()
    found = log.read_log(ONEDNN, source, ListOptions(), ())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.layers[0].count, peak < source.path.stat().st_size / 10) == (4000, True)
    monkeypatch.setattr(log, "MAX_LAYERS", 2)
    with pytest.raises(TilewatchError, match="by line 3 it passes the limit of 2 different calls"):
        read(*(ran(problem=f"{m}x2:2x2") for m in range(1, 9)))
