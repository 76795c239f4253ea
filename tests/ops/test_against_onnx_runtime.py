"""Each shipped op expects what ONNX Runtime computes from the same arrays."""

import numpy as np
import pytest

from tests.ops.onnx_graphs import node, run
from tilewatch import ops


def arrays(problem):
    return {**problem.inputs, **problem.weights}


def assert_expects(problem, y):
    expected = problem.outputs["y"]
    np.testing.assert_allclose(expected, y, rtol=2e-5, atol=2e-5 * np.abs(expected).mean(), strict=True)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(
    ("queries", "past", "spare", "kv_heads"), [(1, 40, 0, 2), (5, 9, 3, 3), (300, 0, 0, 1), (7, 0, 2, None)]
)
def test_attention(queries, past, spare, kv_heads, causal):
    problem = ops.attention(queries, 6, 16, kv_heads, past, spare, causal, batch=2)
    q, k, v = arrays(problem).values()
    new = slice(past, past + queries)
    y = run(
        [node("Attention", "q k v - past_k past_v", "y all_k all_v", is_causal=causal)],
        q=q,
        k=k[:, :, new],
        v=v[:, :, new],
        past_k=k[:, :, :past],
        past_v=v[:, :, :past],
    )
    assert_expects(problem, y)


@pytest.mark.parametrize(
    ("queries", "past", "spare", "window"), [(1, 40, 0, 7), (5, 9, 3, 4), (300, 0, 0, 33), (1, 5, 2, 64)]
)
def test_attention_in_a_window(queries, past, spare, window):
    problem = ops.attention(queries, 6, 16, 2, past, spare, window=window)
    q, k, v = arrays(problem).values()
    keys = past + queries
    by_token = {"q": q, "k": k[:, :, past:keys], "v": v[:, :, past:keys]}
    heads = {"num_heads": 6, "kv_num_heads": 2, "local_window_size": window, "domain": "com.microsoft"}
    y = run(
        [node("GroupQueryAttention", "q k v past_k past_v last keys", "y all_k all_v", **heads)],
        **{name: each.transpose(0, 2, 1, 3).reshape(1, queries, -1) for name, each in by_token.items()},
        past_k=k,
        past_v=v,
        last=np.int32([keys - 1]),
        keys=np.int32(keys),
    )
    assert_expects(problem, y.reshape(1, queries, 6, 16).transpose(0, 2, 1, 3))


ACTIVATIONS = {
    "identity": [node("Identity", "sums")],
    "relu": [node("Relu", "sums")],
    "relu6": [node("Clip", "sums zero six")],
    "gelu": [node("Gelu", "sums", approximate="tanh")],
    "silu": [node("Sigmoid", "sums", "gate"), node("Mul", "sums gate")],
}
CONVOLUTIONS = [
    {},
    {"stride": 2, "pad_bottom": 1, "pad_right": 2, "batch": 2},
    {"dilation": 2, "pad_top": 2, "pad_left": 1, "groups": 2},
    {"groups": 6, "stride": 3, "dilation": 2},
]


def conv_attributes(fields):
    return {
        "strides": [fields.get("stride", 1)] * 2,
        "dilations": [fields.get("dilation", 1)] * 2,
        "pads": [fields.get(f"pad_{side}", 0) for side in ("top", "left", "bottom", "right")],
        "group": fields.get("groups", 1),
    }


def channels_first(given):
    return given | {name: given[name].transpose(0, 3, 1, 2) for name in ("x", "w")}


def unsigned(given):
    """The same numbers in uint8, whose products ONNX Runtime does not saturate on any processor."""
    return {
        name: each.view(np.uint8) ^ 128 if each.dtype == np.int8 else each for name, each in given.items()
    }


def assert_expects_but_for_ties(problem, y):
    steps = np.abs(unsigned(problem.outputs)["y"].astype(int) - y)
    assert steps.max() <= 1
    assert steps.mean() < 0.01


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_fused_matmul(activation, bias):
    problem = ops.fused_matmul(9, 20, 33, bias, activation)
    nodes = [node("Gemm", "x w bias" if bias else "x w", "sums", transB=1), *ACTIVATIONS[activation]]
    assert_expects(problem, run(nodes, **arrays(problem), zero=np.float32(0), six=np.float32(6)))


@pytest.mark.parametrize("fields", CONVOLUTIONS)
def test_fused_conv(fields):
    problem = ops.fused_conv(9, 12, 6, 12, 3, 2, **fields)
    nodes = [node("Conv", "x w bias", "sums", **conv_attributes(fields)), *ACTIVATIONS["relu"]]
    assert_expects(problem, run(nodes, **channels_first(arrays(problem))).transpose(0, 2, 3, 1))


@pytest.mark.parametrize("symmetric", [True, False])
def test_int8_matmul(symmetric):
    problem = ops.int8_matmul(30, 20, 1100, symmetric)
    inputs = "x x_scale x_zero w w_scale w_zero bias y_scale y_zero"
    nodes = [node("QGemm", inputs, transB=1, domain="com.microsoft")]
    assert_expects_but_for_ties(problem, run(nodes, **unsigned(arrays(problem))))


@pytest.mark.parametrize(("unsigned_a", "unsigned_b"), [(True, False), (True, True), (False, True)])
def test_int8_ops_with_unsigned_operands_and_no_bias(unsigned_a, unsigned_b):
    flags = {"symmetric": True, "bias": False, "unsigned_a": unsigned_a, "unsigned_b": unsigned_b}
    matmul, conv = ops.int8_matmul(30, 20, 50, **flags), ops.int8_conv(9, 12, 6, 12, 3, 2, **flags)
    for problem in (matmul, conv):
        given = arrays(problem) | problem.outputs
        names = {"x", "x_zero", "y", "y_zero"} if unsigned_a else set()
        names |= {"w", "w_zero"} if unsigned_b else set()
        assert {name for name in given if given[name].dtype == np.uint8} == names
        assert "bias" not in given
    inputs = "x x_scale x_zero w w_scale w_zero y_scale y_zero"
    given = unsigned(arrays(matmul))
    assert_expects_but_for_ties(matmul, run([node("QLinearMatMul", inputs)], **given | {"w": given["w"].T}))
    y = run([node("QLinearConv", inputs)], **unsigned(channels_first(arrays(conv))))
    assert_expects_but_for_ties(conv, y.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("fields", CONVOLUTIONS)
def test_symmetric_int8_conv(fields):
    problem = ops.int8_conv(9, 12, 6, 12, 3, 2, **fields, symmetric=True)
    inputs = "x x_scale x_zero w w_scale w_zero y_scale y_zero bias"
    y = run(
        [node("QLinearConv", inputs, **conv_attributes(fields))], **unsigned(channels_first(arrays(problem)))
    )
    assert_expects_but_for_ties(problem, y.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("fields", CONVOLUTIONS)
def test_int8_conv_with_a_zero_point_for_each_filter(fields):
    """QLinearConv takes only one zero point for all filters."""
    problem = ops.int8_conv(9, 12, 6, 12, 3, 2, **fields)
    nodes = [
        node("DequantizeLinear", "x x_scale x_zero", "real_x"),
        node("DequantizeLinear", "w w_scale w_zero", "real_w", axis=0),
        node("Mul", "x_scale w_scale", "bias_scale"),
        node("DequantizeLinear", "bias bias_scale", "real_bias", axis=0),
        node("Conv", "real_x real_w real_bias", "real_y", **conv_attributes(fields)),
        node("QuantizeLinear", "real_y y_scale y_zero"),
    ]
    y = run(nodes, **unsigned(channels_first(arrays(problem))))
    assert_expects_but_for_ties(problem, y.transpose(0, 2, 3, 1))


def matmul_n_bits(bits, block, x, w, scales, zeros=None):
    n, k = len(w), x.shape[1]
    inputs = "x w scales" if zeros is None else "x w scales zeros"
    if zeros is not None and bits == 4:
        zeros = zeros[:, 0::2] | zeros[:, 1::2] << 4
    nodes = [node("MatMulNBits", inputs, N=n, K=k, bits=bits, block_size=block, domain="com.microsoft")]
    return run(nodes, x=x, w=w.reshape(n, k // block, -1), scales=scales, zeros=zeros)


@pytest.mark.parametrize("zero_points", [True, False])
@pytest.mark.parametrize("block", [32, 128])
@pytest.mark.parametrize("bits", [4, 8])
def test_block_matmul(bits, block, zero_points):
    problem = ops.block_matmul(3, 520, 256, bits, block, zero_points)
    assert_expects(problem, matmul_n_bits(bits, block, **arrays(problem)))


@pytest.mark.parametrize("bits", [None, 4, 8])
@pytest.mark.parametrize("tokens", [1, 20])
def test_moe(tokens, bits):
    problem = ops.moe(tokens, 64, 32, experts=6, top_k=3, bits=bits)
    given = arrays(problem)

    def matrices(name):
        if not bits:
            return given[name]
        identity = np.eye(given[f"{name}_scales"].shape[-1] * 32, dtype=np.float32)
        experts = zip(given[name], given[f"{name}_scales"], strict=True)
        return np.stack([matmul_n_bits(bits, 32, identity, *expert).T for expert in experts])

    # MoE routes by itself, with a softmax of these. It wants the rows of gate and up interleaved.
    logits = np.full((tokens, 6), -100, np.float32)
    np.put_along_axis(logits, given["chosen"], np.log(given["shares"]), axis=1)
    gate_up = np.stack([matrices("gate"), matrices("up")], axis=2).reshape(6, -1, 64)
    swiglu = {
        "activation_type": "swiglu",
        "swiglu_fusion": 1,
        "activation_alpha": 1.0,
        "activation_beta": 0.0,
    }
    nodes = [node("MoE", "x logits gate_up - down", k=3, **swiglu, domain="com.microsoft")]
    assert_expects(problem, run(nodes, x=given["x"], logits=logits, gate_up=gate_up, down=matrices("down")))


@pytest.mark.parametrize("eps", [1e-6, 1e-2, 0.0])
def test_rms_norm(eps):
    problem = ops.rms_norm(5, 70, eps)
    assert_expects(problem, run([node("RMSNormalization", "x scale", epsilon=eps)], **arrays(problem)))


def test_softmax():
    problem = ops.softmax(5, 70)
    np.testing.assert_allclose(
        problem.outputs["y"], run([node("Softmax", "x")], **arrays(problem)), rtol=2e-5
    )
