"""Traces of PyTorch's profiler, with the events that it writes for each call."""

import gzip
import json
import random
import tracemalloc
from itertools import count

import pytest

from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.model_layers import macs_of
from tilewatch.workloads.suites import load_suite, read_suite, write_layer_file
from tilewatch.workloads.suites.source import Source
from tilewatch.workloads.suites.torch_trace import events as limits

HALF, BF16 = "c10::Half", "c10::BFloat16"
CORRELATIONS = count(1)


def tensor(*dims, type="float", strides=None):
    if strides is None:
        strides = [1]
        for size in dims[:0:-1]:
            strides.insert(0, size * strides[0])
    return list(dims), type, list(strides), ""


def weights(k, n, type="float"):
    """As `linear` hands them on."""
    return tensor(k, n, type=type, strides=(1, k))


def op(name, *arguments, within=()):
    """An argument is a tensor, a number, a flag, a list or None."""
    recorded = [
        each
        if isinstance(each, tuple)
        else ([], "", [], "")
        if each is None
        else ([], "ScalarList" if isinstance(each, list) else "Scalar", [], str(each).removesuffix(".0"))
        for each in arguments
    ]
    keys = ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")
    args = {key: [each[place] for each in recorded] for place, key in enumerate(keys)}
    return {"cat": "cpu_op", "name": name if name[0].isupper() or "::" in name else f"aten::{name}"} | {
        "args": args,
        "within": within,
    }


def launch(kernel, call="cudaLaunchKernel"):
    return {
        "cat": "cuda_runtime",
        "name": call,
        "args": {"correlation": next(CORRELATIONS)},
        "kernel": kernel,
    }


def laid_out(calls, thread=1, clock=None):
    clock, events = clock or count(1_700_000_000_000_000), []
    for call in calls:
        event = {"ph": "X", "pid": 1, "tid": thread, "ts": next(clock)} | call
        events += [event, *laid_out(event.pop("within", ()), thread, clock)]
        event["dur"] = next(clock) - event["ts"]
        if kernel := event.pop("kernel", None):
            events.append(event | {"cat": "kernel", "name": kernel, "tid": 7, "ts": event["ts"] + 500})
    return events


def without(events, *keys):
    return [
        each | {"args": {key: each["args"][key] for key in each["args"].keys() - keys}} for each in events
    ]


def text_of(events):
    return json.dumps({"schemaVersion": 1, "traceEvents": events, "traceName": "t"})


@pytest.fixture
def read(tmp_path):
    def read(content, name="net.json"):
        content = text_of(content) if isinstance(content, list) else content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_suite(name, tmp_path, {})

    return read


def shapes(found):
    return {layer.shape + " act" * layer.activation_b: layer.count for layer in found.layers}


def linear(*within, type="float"):
    return op("linear", tensor(2, 4, 64, type=type), tensor(96, 64, type=type), None, within=within)


def mm(*within, type="float"):
    return op("mm", tensor(8, 64, type=type), weights(64, 96, type), within=within)


def convolution(x, w, stride, padding, dilation=(1, 1), groups=1, extra=None, name="convolution", within=()):
    window = [*map(list, (stride, padding, dilation))]
    return op(name, x, w, None, *window, bool(extra), extra or [0] * len(stride), groups, within=within)


def sdpa(queries, keys, causal=False, mask=None, kv_heads=8, value_size=32, dropout="0."):
    q, k, v = tensor(2, 8, queries, 32), tensor(2, kv_heads, keys, 32), tensor(2, kv_heads, keys, value_size)
    backend = op("_scaled_dot_product_efficient_attention", q, k, v, mask, True, dropout, causal, 0.125)
    backend["within"] = [op("_efficient_attention_forward", q, k, v, within=[launch("fmha_cutlassF")])]
    return op("scaled_dot_product_attention", q, k, v, mask, dropout, causal, within=[backend])


MM = "matmul f32 1x m8 n96 k64 tb"
BMM = op("bmm", tensor(3, 8, 16), tensor(3, 16, 24))
PIECES = [op("addmm_", tensor(8, 24), tensor(8, 16), tensor(16, 24), 0, 1)] * 3
IMAGE = tensor(2, 8, 10, 12)


@pytest.mark.parametrize(
    ("call", "shape", "uses", "differs"),
    [
        (linear(op("t"), op("matmul", tensor(2, 4, 64), weights(64, 96), within=[mm()])), MM, 1, ""),
        (linear(), MM, 1, ""),
        (linear(op("mkldnn_linear", tensor(8, 64, strides=()), tensor(96, 64), None)), MM, 1, ""),
        (linear(linear(mm(type=BF16), type=BF16)), MM.replace("f32", "bf16"), 1, ""),
        (mm(launch("sm80_xmma_gemm_f32f32_tf32f32_f32_tn")), MM.replace("f32", "tf32"), 1, ""),
        (mm(launch("ampere_sgemm_128x64_tn")), MM, 1, ""),
        (op("addmm", tensor(96), tensor(8, 64), weights(64, 96), 1, 1), MM, 1, "its bias is left out"),
        (
            op("addmm", tensor(96), tensor(8, 64), weights(64, 96), 0, 0.5),
            MM,
            1,
            "its constant factors are left out",
        ),
        (
            op("_addmm_activation", tensor(96), tensor(8, 64), weights(64, 96), 1, 1, True),
            *(MM, 1, "its bias is left out; its activation is left out"),
        ),
        (op("mm", weights(8, 64), tensor(64, 96)), "matmul f32 1x m8 n96 k64 ta", 1, ""),
        (op("mm", weights(1, 64), weights(64, 1)), "matmul f32 1x m1 n1 k64", 1, ""),
        (op("mv", tensor(8, 64), tensor(64)), "matmul f32 1x m8 n1 k64", 1, ""),
        (op("dot", tensor(64), tensor(64)), "matmul f32 1x m1 n1 k64", 1, ""),
        (op("einsum", within=[BMM | {"within": PIECES}]), "matmul f32 3x m8 n24 k16 act", 1, ""),
        (
            op("bmm", tensor(3, 8, 16), tensor(3, 16, 24, strides=(0, 1, 16))),
            *("matmul f32 3x m8 n24 k16 tb", 1, "its broadcast operand is timed as a whole batch"),
        ),
        (
            op("addbmm", tensor(8, 24), tensor(3, 8, 16), tensor(3, 16, 24), 0),
            "matmul f32 1x m8 n24 k16",
            3,
            "",
        ),
        (
            op("_int_mm", tensor(8, 64, type="unsigned char"), tensor(64, 96, type="signed char")),
            *("matmul i8 1x m8 n96 k64 ua", 1, ""),
        ),
        (
            op("conv2d", IMAGE, tensor(16, 8, 3, 5), tensor(16), [2], [1, 2], [1], 1),
            *("conv2d f32 2x10x12x8 f3x5x16 s2 d1 p1.1.2.2", 1, "its bias is left out"),
        ),
        (
            op("mkldnn_convolution", IMAGE, tensor(16, 8, 3, 3), None, [1, 1], [2, 2], [1, 1], 1),
            *("conv2d f32 2x10x12x8 f3x3x16 s2 d1 p1.1.1.1", 1, ""),
        ),
        (
            convolution(
                *(IMAGE, tensor(16, 4, 3, 3), (1, 1), (0, 0)),
                groups=2,
                within=[op("thnn_conv2d", within=[mm()]), op("thnn_conv2d", within=[mm()])],
            ),
            *("conv2d f32 2x10x12x8 f3x3x16 s1 d1 p0.0.0.0 g2", 1, ""),
        ),
        (
            convolution(IMAGE, tensor(8, 1, 3, 3), (1, 1), (0, 0), (1, 2), groups=8),
            *("depthwise f32 2x10x12x8 f3x3 s1 d1x2 p0.0.0.0", 1, ""),
        ),
        (
            convolution(IMAGE, tensor(8, 3, 3, 3), (2, 2), (1, 1), groups=2, extra=[1, 0]),
            *("conv2d f32 2x10x12x8 f3x3x6 s2 d1 p1.1.1.1 g2 transposed1.0", 1, ""),
        ),
        (
            convolution(tensor(2, 8, 20), tensor(16, 8, 3), [2], [1], [1]),
            *("conv2d f32 2x1x20x8 f1x3x16 s1x2 d1 p0.0.1.1", 1, ""),
        ),
        (  # padding="same", which is not recorded
            op(
                *("conv2d", IMAGE, tensor(16, 8, 3, 3), None, [1, 1], None, [1, 1], 1),
                within=[
                    op("_convolution_mode", within=[convolution(IMAGE, tensor(16, 8, 3, 3), (1, 1), (1, 1))])
                ],
            ),
            *("conv2d f32 2x10x12x8 f3x3x16 s1 d1 p1.1.1.1", 1, ""),
        ),
    ],
)
def test_a_call_is_one_layer(read, call, shape, uses, differs):
    found = read(laid_out([call]))
    assert (shapes(found), found.layers[0].differs, found.skipped) == ({shape: uses}, differs, ())


def test_autocast_gives_a_batched_product_the_inner_type(read):
    inner = op("bmm", tensor(3, 8, 16, type=HALF), tensor(3, 16, 24, type=HALF))
    found = read(laid_out([BMM | {"within": [op("to"), inner]}]))
    assert shapes(found) == {"matmul f16 3x m8 n24 k16 act": 1}
    assert "taken for an activation" in found.notes[0]


def test_nesting_goes_by_thread_and_time_in_any_order(read):
    events = laid_out([linear(mm())] * 2) + laid_out([linear(mm()), mm()], thread=2)
    for seed in range(5):
        random.Random(seed).shuffle(events)
        assert shapes(read(events)) == {MM: 4}


def test_a_coarse_clock_neither_merges_nor_splits_calls(read):
    matmul, bmm, piece = laid_out([op("matmul", tensor(3, 8, 16), tensor(3, 16, 24)), BMM, PIECES[0]])
    # The second call begins as the first ends, and its inner op seems to outlast it.
    times = [(piece, 0, 9), (bmm, 0, 9), (matmul, 0, 9), (matmul, 9, 9), (bmm, 10, 9)]
    events = [event | {"ts": start, "dur": length} for event, start, length in times]
    assert shapes(read(events)) == {"matmul f32 3x m8 n24 k16 act": 2}


@pytest.mark.parametrize(
    ("call", "fields", "differs"),
    [
        (sdpa(16, 16), {"causal": False}, ""),
        (sdpa(16, 16, causal=True, kv_heads=2), {"kv_heads": 2}, ""),
        (sdpa(1, 16), {"queries": 1, "past": 15}, ""),
        (sdpa(16, 24), {"causal": False, "past": 8}, ""),
        (sdpa(16, 24, causal=True), {"spare": 8}, ""),
        (sdpa(16, 16, mask=tensor(16, 16)), {"causal": False}, "its mask is left out"),
        (sdpa(16, 16, causal=True, dropout=0.1), {}, "its dropout is left out"),
        (
            op(
                "_scaled_dot_product_flash_attention",
                tensor(2, 8, 16, 32),
                *[tensor(2, 8, 24, 32)] * 2,
                "0.",
                True,
            ),
            *({"past": 8}, ""),
        ),
    ],
)
def test_attention_is_the_shipped_op(read, call, fields, differs):
    found = read(laid_out([call]))
    (layer,) = found.layers
    stated = {name: value for name, value in layer.fields if name in layer.stated}
    assert stated == {"batch": 2, "heads": 8, "queries": 16, "head_size": 32} | fields
    assert (layer.op, layer.differs, found.skipped) == ("attention", differs, ())
    queries, keys = stated["queries"], stated["queries"] + stated.get("past", 0)
    assert layer.stand_in.startswith(f"scores: matmul f32 16x m{queries} n{keys} k32 tb act + values")


@pytest.mark.parametrize(
    ("events", "keys", "value_size"),
    [
        (laid_out([sdpa(16, 4)]), 4, 32),
        (laid_out([sdpa(16, 16, value_size=64)]), 16, 64),
        (without(laid_out([sdpa(16, 16, causal=True)]), "Concrete Inputs"), 16, 32),
    ],
)
def test_attention_that_the_op_may_not_fit_is_two_products(read, events, keys, value_size):
    found = read(events)
    assert shapes(found) == {
        f"matmul f32 16x m16 n{keys} k32 tb act": 1,
        f"matmul f32 16x m16 n{value_size} k{keys} act": 1,
    }
    assert {layer.differs for layer in found.layers} == {"its softmax is left out"}


def test_attention_that_runs_products_is_only_those(read):
    math = sdpa(16, 16) | {"within": [op("_scaled_dot_product_attention_math", within=[BMM, BMM])]}
    fused = op(
        "_transformer_encoder_layer_fwd", within=[op("_native_multi_head_attention", within=[BMM]), mm()]
    )
    found = read(laid_out([math, fused]))
    assert (shapes(found), found.skipped, found.notes) == ({"matmul f32 3x m8 n24 k16 act": 3, MM: 1}, (), ())


@pytest.mark.parametrize(
    ("call", "reason", "macs"),
    [
        (op("autograd::engine::evaluate_function: MmBackward0", within=[mm(), mm()]), "backward", 98_304),
        (op("AddmmBackward", within=[mm()]), "backward", 49_152),
        (
            op(
                *("convolution_backward", tensor(2, 16, 8, 10), IMAGE, tensor(16, 4, 3, 3), [16]),
                *([1, 1], [0, 0], [1, 1], False, [0, 0], 2, [False, True, True]),
                within=[mm()],
            ),
            *("backward", 2 * 80 * 16 * 36),
        ),
        (op("_scaled_dot_product_flash_attention_backward", *[tensor(1, 2, 4, 8)] * 4), "backward", 5 * 256),
        (mm(type="double"), "its type, double", 49_152),
        (op("_scaled_mm", tensor(8, 64), weights(64, 96), within=[mm()]), "quantisation", 49_152),
        (
            op("_weight_int4pack_mm", tensor(8, 64), tensor(96, 32), 32, tensor(2, 96, 2)),
            "quantisation",
            49_152,
        ),
        (op("quantized::linear_dynamic", tensor(8, 64)), "quantisation", None),
        (op("mm", tensor(8, 64, strides=()), tensor(64, 96)), "sparse", None),
        (convolution(tensor(1, 2, 5, 5, 5), tensor(4, 2, 3, 3, 3), [1], [0], [1]), "3-D", 27 * 216),
        (
            op("lstm", within=[op("_cudnn_rnn", tensor(5, 2, 8), ([[16, 8], [16]], "", [], ""))]),
            "recurrent",
            1280,
        ),
        (op("mm", tensor(8, 64), tensor(63, 96)), "fit no layer", None),
        (op("_grouped_mm", tensor(8, 64), tensor(2, 64, 96)), "no layer is known", None),
        (op("Torch-Compiled Region: 0/0", within=[launch("triton_tem_fused_mm_0")]), "compiled", None),
        (op("LlgaPartition_0"), "compiled", None),
        (launch("ampere_sgemm", "cudaGraphLaunch"), "graph", None),
        (linear(op("mine::gemm")), "custom op", None),
        (op("MyFunction", within=[launch("my_kernel", "cuLaunchKernel")]), "custom GPU kernel", None),
        (op("linalg_qr", within=[launch("ampere_sgemm")]), "custom GPU kernel", None),
    ],
)
def test_what_has_no_layer_is_listed_with_its_work(read, call, reason, macs):
    found = read(laid_out([mm()]) + laid_out([call] * 3, thread=2))
    (skipped,) = found.skipped
    assert shapes(found) == {MM: 1}
    assert reason in skipped.reason
    assert skipped.macs == (macs and 3 * macs)
    assert found.left_out_share == (macs and 3 * macs / (3 * macs + 49_152))


def test_other_work_is_not_listed(read):
    others = [
        op("upsample_bilinear2d", within=[launch("upsample")]),
        op("quantized::linear_prepack"),
        op("c10d::allreduce_", within=[launch("ncclDevKernel_AllReduce")]),
        op("mm", tensor(0, 64), tensor(64, 96)),
    ]
    found = read(laid_out([mm(), *others]))
    assert (shapes(found), found.skipped) == ({MM: 1}, ())


def test_products_that_compiled_code_calls_are_kept(read):
    found = read(laid_out([op("CompiledFunction", within=[mm()])]))
    assert (shapes(found), found.left_out_share) == ({MM: 1}, None)


def test_an_old_trace_is_not_guessed_at(read):
    calls = [linear(mm()), mm(), convolution(IMAGE, tensor(16, 8, 3, 3), (2, 2), (1, 1))]
    found = read(without(laid_out(calls), "Input Strides", "Concrete Inputs"))
    assert shapes(found) == {MM: 1, MM.removesuffix(" tb"): 1}
    assert "no strides" in found.notes[0]
    assert [(each.op, each.macs) for each in found.skipped] == [("convolution", None)]


def test_counts_cover_all_steps_and_the_layers_survive_a_layer_file(read, tmp_path):
    calls = [mm(type=HALF), sdpa(16, 16, mask=tensor(16, 16))]
    steps = [op(f"ProfilerStep#{step}", within=calls) | {"cat": "user_annotation"} for step in (4, 5)]
    found = read(gzip.compress(text_of(laid_out(steps)).encode()), "bert.pt.trace.json.gz")
    assert [(each.network, each.count * macs_of(each)) for each in found.layers] == [
        ("bert", 98_304),
        ("bert", 2 * 2 * 16 * 16 * 16 * 32),
    ]
    assert found.notes == ("The counts are totals over the trace's 2 steps.",)
    write_layer_file(tmp_path / "layers.json", found.layers)
    rows = json.loads((tmp_path / "layers.json").read_text())
    assert [row["name"] for row in rows] == [layer.name for layer in found.layers]
    assert load_suite("bert.pt.trace.json.gz", tmp_path) == found.layers


TEXT = text_of(laid_out([mm()] * 200))


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace('"pid": 1', '"a": NaN, "b": -Infinity, "c": inf, "d": 18446744073709551616, "pid": 1'),
        TEXT.encode().replace(b'"pid": 1', b'"file": "a\x01\n\xff\xc3", "pid": 1'),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps(json.loads(TEXT)["traceEvents"], indent=2),
        json.dumps({"deviceProperties": [], "distributedInfo": [*range(300_000)]} | json.loads(TEXT)),
    ],
    ids=["not numbers", "not text", "byte order mark", "UTF-16", "bare list", "long metadata"],
)
def test_the_flaws_of_real_traces_change_nothing(read, content):
    assert shapes(read(content, "trace")) == {MM: 200}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text_of(without(laid_out([linear(mm())]), "Input Dims")), r"no shapes.*record_shapes=True"),
        (text_of(laid_out([launch("ampere_sgemm")])), "ProfilerActivity.CPU"),
        (text_of(laid_out([launch("ampere_sgemm", "hipGraphLaunch")])), "without CUDA graphs"),
        (TEXT[:-30], "cut short after event 199"),
        (gzip.compress(TEXT.encode())[:-20], "gzip data is damaged"),
        (TEXT + TEXT, "not valid JSON after event 200"),
        (TEXT.replace('"dur": 1', '"dur": NaN'), "event 1 has no valid"),
        (TEXT.replace('"dur": 1', '"dur": 1e999999'), "event 1 has no valid"),
        (TEXT.replace('"dur": 1', '"dur": ' + "1" * 5000, 1), "4,000 digits"),
        ('{"traceEvents": [' + "[" * 100_000, "1,000 levels"),
        ('{"traceEvents": [{"name": "' + "a" * 9 * 2**20, "8 MiB"),
    ],
    ids=lambda value: value[:30] if len(value) < 40 else "",
)
def test_a_refusal_names_the_cause(read, content, message):
    with pytest.raises(TilewatchError, match=message):
        read(content)


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 1000), ("MAX_EVENTS", 199), ("MAX_KINDS", 2)])
def test_a_trace_past_a_limit_is_refused(read, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(TilewatchError, match=r"PyTorch trace: it passes the limit.*fewer steps"):
        read(gzip.compress(TEXT.encode()))


def test_events_are_not_kept(tmp_path):
    event = laid_out([mm()])[0] | {"stack": "x" * 40_000}
    (tmp_path / "t.json").write_text(text_of([event | {"ts": 2 * step} for step in range(500)]))
    source = Source(tmp_path / "t.json")
    assert source.head
    tracemalloc.start()
    try:
        spans = list(limits.load_trace(source).spans())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(spans) == 500
    assert peak < 10 * 2**20  # of a file of 20 MB
