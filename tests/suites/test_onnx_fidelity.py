"""A node becomes the layer that computes it, or the layer says how it differs."""

import pytest

from tilewatch import ops
from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.model_layers import macs_of
from tilewatch.workloads.onnx.model import read_onnx
from tilewatch.workloads.op_layer import OpLayer

INPUTS = """float[3,64] x, float16[3,64] half, uint8[3,64] ux, int8[3,64] sx, float[2,3,64] tokens,
    uint8[2,3,64] utokens, float[1,4,6,6] image, uint8[1,4,6,6] uimage, float[3,4] routes"""
WEIGHTS = """float[64,8] w, float[8,64] wt, float[8] bias, float[3,8] matrix, uint8[64,8] uw, int8[64,8] sw,
    float s, float[8] s8, uint8 u, int8 z, int8[8] z8, int32[8] ibias, float[64] gamma, float[2,64,8] batch,
    float[8,4,3,3] f, float[4,1,3,3] dw, int8[8,4,3,3] sf, uint8[8,4,3,3] uf, float[1,8,4,4] sum,
    uint8[8,2,16] packed, float[8,2] scales, uint8[8,1] zeros, int32[64] order,
    int4[64,8] nibbles, float[2,8] block_scales, int4[8,64] nibbles_t, float8e4m3fn[64,8] tiny_floats,
    int8[64,48] sqkv, float[64,48] qkv, float[48] qkv_bias, int8[1,64,8] lstm_w, uint8[1,2,8] lstm_r,
    float[1,6,64] gru_w, float[1,6,2] gru_r, float[4,64,64] fc1, float[4,32,64] single, float[4,64,32] fc2,
    uint8[4,64,32] q1, uint8[4,64,16] q2"""
MATMUL, CONV = "matmul f32 1x m3 n8 k64", "conv2d f32 1x6x6x4 f3x3x8 s1 d1 p0.0.0.0"
I8, I8_CONV = MATMUL.replace("f32", "i8"), CONV.replace("f32", "i8")
WINDOW = "channels=4 filter_height=3 filter_width=3"
MOE = "expert_width=32 experts=4 tokens=3 top_k=2 width=64"
BLOCKS = "ms.MatMulNBits<K=64, N=8, block_size=32"


@pytest.fixture
def read(save):
    def read(nodes):
        path = save(INPUTS, nodes.replace("ms.", "com.microsoft."), weights=WEIGHTS, opset=23)
        return read_onnx(path, {})

    return read


def check(found, shape, differences):
    """`differences` has a word or two of each phrase."""
    layer = found.layers[0]
    phrases = layer.differs.split("; ") if layer.differs else []
    assert (layer.shape, len(phrases)) == (shape, len(differences)), phrases
    assert all(any(words in phrase for phrase in phrases) for words in differences), phrases
    if isinstance(layer, OpLayer):
        assert (getattr(ops, layer.op)(**dict(layer.fields)).operations or 0) >= macs_of(layer)


@pytest.mark.parametrize(
    ("nodes", "shape", "differences"),
    [
        ("y = MatMulInteger(ux, sw)", f"{I8} ua", []),
        ("y = MatMulInteger(sx, uw, z, u)", f"{I8} ub", ["zero points"]),
        ("y = ConvInteger(uimage, uf)", f"{I8_CONV} ua ub", []),
        ("q, t, o = DynamicQuantizeLinear(x) y = MatMulInteger(q, sw, o)", f"{I8} ua", ["zero points"]),
        ("y = ms.DynamicQuantizeMatMul(x, sw, s)", f"{I8} ua", ["quantising", "zero points", "scales"]),
        ('y = ms.MatMulIntegerToFloat(sx, uw, s, s, "", "", bias)', f"{I8} ub", ["scales", "bias"]),
        ("y = ms.QGemm(ux, s, u, sw, s, z)", f"{I8} ua", ["zero points", "scales"]),
        ("y = ms.QLinearAdd(ux, s, u, ux, s, u, s, u)", "add i8 3x1x1x64 ua ub", ["requantisation"]),
        (
            "a = DequantizeLinear(ux, s, u) b = DequantizeLinear(sw, s) y = Gemm(a, b, bias)",
            f"{I8} ua",
            ["zero points", "scales", "bias"],
        ),
        (
            "y = ms.QAttention<num_heads=2>(utokens, sqkv, qkv_bias, s, s)",
            "matmul i8 1x m6 n48 k64 ua",
            ["scales", "bias"],
        ),
        (
            "q = QLinearMatMul(sx, s, z, sw, s, z, s, u) t = Transpose(sw) y = MatMulInteger(q, t)",
            "int8_matmul bias=false k=64 m=3 n=8 symmetric=true",
            ["one scale", "output is timed in its input's type"],
        ),
    ],
)
def test_signedness(read, nodes, shape, differences):
    found = read(nodes)
    check(found, shape, differences)
    if shape.startswith(("matmul", "conv2d", "add")):
        assert found.layers[0].stand_in == shape.replace(" ua", "").replace(" ub", "")
    else:
        assert found.layers[1].shape == "matmul i8 1x m3 n64 k8 ua"


def test_each_product_of_a_quantised_lstm_has_the_type_of_its_own_weights(read):
    found = read("y = ms.DynamicQuantizeLSTM<hidden_size=2>(tokens, lstm_w, lstm_r)")
    assert [x.shape for x in found.layers] == ["matmul i8 1x m6 n8 k64 ua", "matmul i8 1x m3 n8 k2 ua ub"]


@pytest.mark.parametrize(
    ("nodes", "fields", "differences"),
    [
        (f"y = {BLOCKS}>(x, packed, scales)", "k=64 m=3 n=8", []),
        (
            f"y = {BLOCKS}, bits=8>(half, packed, scales, zeros)",
            "bits=8 dtype=f16 k=64 m=3 n=8 zero_points=true",
            [],
        ),
        (f"y = {BLOCKS}, bits=2>(x, packed, scales)", "k=64 m=3 n=8", ["number of bits"]),
        (f"y = {BLOCKS}, accuracy_level=4>(x, packed, scales)", "k=64 m=3 n=8", ["quantising of its input"]),
        (
            f"y = {BLOCKS}>(x, packed, scales, scales, order, bias)",
            "k=64 m=3 n=8 zero_points=true",
            ["zero points are timed as integers", "reordering", "bias"],
        ),
        (
            "y = ms.MatMulNBits<K=64, N=8, block_size=128>(x, packed, s8)",
            "block=64 k=64 m=3 n=8",
            ["other blocks"],
        ),
        ("y = ms.MatMulNBits<K=6, N=8, block_size=32>(image, packed, s8)", "k=32 m=24 n=8", ["rounded up"]),
        (
            "y = ms.MatMulBnb4<K=64, N=8, block_size=64, quant_type=1>(x, packed, s8)",
            "block=64 k=64 m=3 n=8",
            ["timed as integers"],
        ),
        (
            "b = DequantizeLinear<axis=0, block_size=32>(nibbles, block_scales) y = MatMul(x, b)",
            "k=64 m=3 n=8",
            [],
        ),
        (
            "a = DequantizeLinear<block_size=32>(nibbles_t, scales) b = Transpose(a) y = MatMul(x, b)",
            "k=64 m=3 n=8",
            [],
        ),
        (
            "b = DequantizeLinear<block_size=32>(nibbles_t, scales) y = Gemm<transB=1>(x, b, bias)",
            "k=64 m=3 n=8",
            ["bias"],
        ),
        (
            "b = DequantizeLinear<block_size=4>(nibbles, scales) y = MatMul(x, b)",
            "k=64 m=3 n=8",
            ["other blocks"],
        ),
        (
            "b = DequantizeLinear(sw, s8, z8) y = MatMul(x, b)",
            "bits=8 block=64 k=64 m=3 n=8 zero_points=true",
            [],
        ),
        ("b = DequantizeLinear(sw, s) y = MatMul(x, b)", "bits=8 block=64 k=64 m=3 n=8", ["other blocks"]),
        (
            "a = DequantizeLinear(ux, s) b = DequantizeLinear(nibbles, s8) y = MatMul(a, b)",
            "block=64 k=64 m=3 n=8",
            ["input is timed as floats"],
        ),
    ],
)
def test_weights_in_blocks(read, nodes, fields, differences):
    check(read(nodes), f"block_matmul {fields}", differences)


@pytest.mark.parametrize(
    ("nodes", "shape", "differences"),
    [
        ('y = ms.FusedGemm<activation="Relu", transB=1>(x, wt, bias)', "fused_matmul k=64 m=3 n=8", []),
        (
            'y = ms.FusedGemm<activation="Relu">(x, w, matrix)',
            "fused_matmul bias=false k=64 m=3 n=8",
            ["bias"],
        ),
        ("y = ms.GemmFastGelu(tokens, w, bias)", "fused_matmul activation=gelu k=64 m=6 n=8", []),
        (
            'y = ms.FusedMatMulActivation<activation="Relu", alpha=0.5>(x, w)',
            "fused_matmul bias=false k=64 m=3 n=8",
            ["factor"],
        ),
        (
            'y = ms.FusedConv<activation="Relu">(image, f, bias, sum)',
            f"fused_conv {WINDOW} filters=8 height=6 width=6",
            ["residual add"],
        ),
        (
            'y = ms.FusedConv<activation="Clip", activation_params=[0.0, 6.0], group=4, pads=[1,0,0,2]>'
            "(image, dw)",
            f"fused_conv activation=relu6 bias=false {WINDOW} filters=4 groups=4 height=6 "
            "pad_right=2 pad_top=1 width=6",
            [],
        ),
        (
            "y = QLinearConv<strides=[2,2]>(uimage, s, u, sf, s8, z8, s, u, ibias)",
            f"int8_conv {WINDOW} filters=8 height=6 stride=2 symmetric=true unsigned_a=true width=6",
            [],
        ),
        (
            "y = ms.QGemm(ux, s, u, uw, s8, u, ibias, s, u)",
            "int8_matmul k=64 m=3 n=8 unsigned_a=true unsigned_b=true",
            [],
        ),
        (
            'y = ms.MoE<k=2, activation_type="swiglu", swiglu_fusion=1>(x, routes, fc1, "", fc2)',
            f"moe {MOE}",
            ["routing"],
        ),
        (
            'y = ms.MoE<k=2, activation_type="gelu">(x, routes, single, bias, fc2, "", single)',
            f"moe {MOE}",
            ["routing", "bias", "plain SwiGLU"],
        ),
        (
            'y = ms.QMoE<k=2, activation_type="swiglu", block_size=16>(x, routes, q1, s, "", q2, s)',
            f"moe bits=4 block=16 {MOE}",
            ["routing"],
        ),
        (
            'y = ms.QMoE<k=2, activation_type="swiglu">(x, routes, q1, s, "", q2, s)',
            f"moe bits=4 {MOE}",
            ["routing", "other blocks"],
        ),
        ("y = RMSNormalization<axis=1>(tokens, gamma)", "rms_norm eps=1e-05 rows=2 width=192", []),
        (
            "y = SimplifiedLayerNormalization<epsilon=0.000001>(half, gamma)",
            "rms_norm dtype=f16 rows=3 width=64",
            [],
        ),
        (
            "y = ms.SkipSimplifiedLayerNormalization<epsilon=0.001>(tokens, tokens, gamma)",
            "rms_norm eps=0.001 rows=6 width=64",
            ["residual add"],
        ),
    ],
)
def test_fused_nodes_become_shipped_ops(read, nodes, shape, differences):
    check(read(nodes), shape, differences)


@pytest.mark.parametrize(
    ("nodes", "shape", "differences"),
    [
        ("y = MatMul(x, w)", MATMUL, []),
        ("y = Conv(image, f)", CONV, []),
        ("y = Conv(image, f, bias)", CONV, ["bias"]),
        ("y = Gemm<alpha=2.0>(x, w, bias)", MATMUL, ["bias", "factor"]),
        ("y = MatMul(x, batch)", "matmul f32 2x m3 n8 k64", ["broadcast"]),
        ("y = MatMul(tokens, batch)", "matmul f32 2x m3 n8 k64", []),
        ('y = ms.FusedGemm<activation="Tanh">(x, w, bias)', MATMUL, ["bias", "activation"]),
        (
            't = Transpose(x) y = ms.FusedGemm<activation="Relu">(x, t)',
            "matmul f32 1x m3 n3 k64",
            ["activation"],
        ),
        (
            'y = ms.FusedConv<activation="Relu", strides=[1,2]>(image, f)',
            CONV.replace("s1", "s1x2"),
            ["activation"],
        ),
        (
            "y = QLinearConv<strides=[1,2]>(uimage, s, u, sf, s, z, s, u)",
            f"{I8_CONV.replace('s1', 's1x2')} ua",
            ["requantisation"],
        ),
        ("b = DequantizeLinear(sf, s) y = Conv(image, b)", CONV, ["weights are timed as floats"]),
        ("a = Cast<to=1>(sw) b = Mul(a, s8) y = MatMul(x, b)", MATMUL, ["weights are timed as floats"]),
        ("b = DequantizeLinear(tiny_floats, s) y = MatMul(x, b)", MATMUL, ["weights are timed as floats"]),
        ("a = Shape(sw) b = Reshape(w, a) y = MatMul(x, b)", MATMUL, []),
        (
            "y = GRU<hidden_size=2>(tokens, gru_w, gru_r, bias)",
            "matmul f32 1x m6 n6 k64 tb",
            ["gates", "bias"],
        ),
        ("y = ms.Attention<num_heads=2>(tokens, qkv, qkv_bias)", "matmul f32 1x m6 n48 k64", ["bias"]),
    ],
)
def test_a_dense_layer_says_what_it_leaves_out(read, nodes, shape, differences):
    check(read(nodes), shape, differences)


def test_equal_layers_merge_with_their_phrases_unless_their_stand_ins_differ(read):
    relu = 'ms.FusedGemm<activation="Relu"'
    found = read(
        f"a = MatMul(x, w) b = Gemm(x, w, bias) c = {relu}>(x, w) "
        f"d = {relu}, transB=1>(x, wt) e = {relu}>(x, w)"
    )
    assert [(x.count, x.differs, x.stand_in) for x in found.layers] == [
        (2, "its bias is left out", ""),
        (2, "", MATMUL),
        (1, "", f"{MATMUL} tb"),
    ]


def test_experts_without_a_gate_are_left_out_with_their_work(read):
    found = read('y = MatMul(x, w) z = ms.MoE<k=2>(x, routes, single, "", fc2)')
    assert [node.macs for node in found.skipped] == [2 * 3 * 2 * 64 * 32]


@pytest.mark.parametrize("chosen", [-1, 0, 5])
def test_an_impossible_number_of_chosen_experts_is_no_layer(read, chosen):
    with pytest.raises(TilewatchError, match="MoE: its attributes are malformed"):
        read(f'y = ms.MoE<k={chosen}>(x, routes, fc1, "", fc2)')


@pytest.mark.parametrize("block", ["", ", block_size=0", ", block_size=-4", ', block_size="32"'])
def test_a_bad_block_size_is_no_layer(read, block):
    with pytest.raises(TilewatchError, match="MatMulNBits: its attributes are malformed"):
        read(f"y = ms.MatMulNBits<K=64, N=8{block}>(x, packed, scales)")


@pytest.mark.parametrize(
    ("weights", "is_reduced"), [("-64, 64", True), ("-65, 3", False), ("-128, 0", False)]
)
def test_weights_of_7_bits_stay_so(save, weights, is_reduced):
    """On those alone, ONNX Runtime's product is exact without VNNI."""
    nodes = """y = MatMulInteger(x, w) z = QLinearMatMul(x, s, u, w, s, o, s, u)
        a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) t = Transpose(b) v = Gemm<transB=1>(a, t)"""
    constants = f"int8[2,1] w = {{{weights}}}, float s = {{1}}, uint8 u = {{0}}, int8 o = {{0}}"
    layers = read_onnx(save("uint8[3,2] x", nodes, constants), {}).layers
    assert [layer.to_json().get("reduce_range", False) for layer in layers] == [is_reduced] * 3
    assert layers[0].stand_in == "matmul i8 1x m3 n1 k2"
    stored = ops.int8_matmul(8, 64, 64, unsigned_a=True, reduce_range=is_reduced).weights["w"]
    assert (abs(stored.astype(int)).max() <= 64) == is_reduced
