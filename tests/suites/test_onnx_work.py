"""Fused nodes, shapes from a forward pass, and the account of what is left out."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.suites.last_resort import last_resort
from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.onnx.model import read_onnx

# As a voice does, it makes as many frames as its input says.
FRAMES = {
    "inputs": "int64[1,tokens] durations, int64[1] lengths, float[4,4,3] w",
    "nodes": """sum = ReduceSum(durations, one) flat = Reshape(sum, one) frames = Add(flat, lengths)
        shape = Concat<axis=0>(lead, frames) x = ConstantOfShape(shape) y = Conv(x, w) z = MatMul(w, v)""",
    "constants": "int64[1] one = {1}, int64[2] lead = {1, 4}, float[3,1] v = {1, 2, 3}",
    "outputs": "float[1,4,n] y, float[4,4,1] z",
}


def uses(path, inputs=None, **dimensions):
    return {layer.key: layer.count for layer in last_resort(read_onnx(path, dimensions, inputs).layers)}


@pytest.mark.parametrize(
    ("image", "weights", "attributes"),
    [
        ((1, 4, 5, 6), (4, 3, 3, 2), "strides=[2,3], pads=[1,0,0,1], output_padding=[1,2]"),
        ((2, 4, 5, 6), (4, 3, 3, 3), "group=2, dilations=[2,1]"),
        ((1, 4, 9), (4, 1, 3), "group=4, strides=[2], pads=[1,1], output_padding=[1]"),
        ((1, 2, 5, 5), (2, 2, 3, 3), 'strides=[2,2], auto_pad="SAME_UPPER"'),
        ((1, 2, 5, 5), (2, 2, 3, 3), "strides=[2,2], output_shape=[10,9]"),
    ],
)
def test_a_transposed_convolution_has_the_output_that_onnx_runtime_gives(save, image, weights, attributes):
    result = f"float[{','.join('?' * len(image))}] y"
    path = save(
        f"float{list(image)} x, float{list(weights)} w",
        f"y = ConvTranspose<{attributes}>(x, w)",
        outputs=result,
    )
    feed = {"x": np.ones(image, np.float32), "w": np.ones(weights, np.float32)}
    batch, filters, *extents = onnxruntime.InferenceSession(path).run(None, feed)[0].shape
    [layer] = read_onnx(path, {}).layers
    assert list(layer.output_loops.values()) == [batch, *[1, *extents][-2:], filters]
    assert layer.macs == np.prod(image) // image[1] * np.prod(weights)


@pytest.mark.parametrize(
    ("inputs", "node", "products"),
    [
        (
            "float[2,5,8] x, float[8,24] w",
            "com.microsoft.Attention<num_heads=2>(x, w)",
            ["1x m10 n24 k8", "4x m5 n5 k4 tb", "4x m5 n4 k5"],
        ),
        (
            "float[1,1,8] x, float[8,16] w, float[2,1,2,6,4] past",
            'com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[4,4,8]>(x, w, "", "", past)',
            ["1x m1 n16 k8", "2x m1 n7 k2 tb", "2x m1 n4 k7"],
        ),
        (
            "float[1,5,6] x, float[1,7,6] k, float[1,7,8] v",
            "com.microsoft.MultiHeadAttention<num_heads=2>(x, k, v)",
            ["2x m5 n7 k3 tb", "2x m5 n4 k7"],
        ),
        (
            "float[1,5,2,3,4] x",
            "com.microsoft.MultiHeadAttention<num_heads=2>(x)",
            ["2x m5 n5 k4 tb", "2x m5 n4 k5"],
        ),
        (
            "float[1,1,12] x, float[1,1,9,2] past",
            'com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=1>(x, "", "", past, past)',
            ["4x m1 n10 k2 tb", "4x m1 n2 k10"],
        ),
        (
            "float[1,2,5,4] x, float[1,1,7,4] k, float[1,1,7,8] v",
            "Attention(x, k, v)",
            ["2x m5 n7 k4 tb", "2x m5 n8 k7"],
        ),
        ("float[3,5,4] x, float[3,8,4] w", "com.microsoft.FusedMatMul<transB=1>(x, w)", ["3x m5 n8 k4 tb"]),
        ("float[5,3,4] x, float[3,4,8] w", "com.microsoft.FusedMatMul<transBatchA=1>(x, w)", ["3x m5 n8 k4"]),
        (
            "float[2,5,32] x, uint8[8,1,16] w",
            "com.microsoft.MatMulNBits<K=32, N=8, block_size=32>(x, w)",
            ["1x m10 n8 k32"],
        ),
        ("float[5,4] x, float[4,8] w", "com.microsoft.GemmFastGelu(x, w)", ["1x m5 n8 k4"]),
    ],
)
def test_fused_nodes_become_their_matmuls_and_pass_their_shape_on(save, monkeypatch, inputs, node, products):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    nodes = f"a = {node} b = com.microsoft.SkipLayerNormalization(a, a) y = MatMul(b, last)"
    *fused, last = uses(save(f"{inputs}, float[8,11] last", nodes, opset=23))
    assert fused == [f"matmul f32 {product}" for product in products]
    assert last.endswith("n11 k8")


def test_a_recurrent_node_multiplies_its_state_at_every_step(save):
    nodes = 'y = LSTM<hidden_size=3, direction="bidirectional">(x, w, r)'
    path = save("float[7,2,5] x, float[2,12,5] w, float[2,12,3] r", nodes)
    assert uses(path) == {"matmul f32 1x m14 n12 k5 tb": 2, "matmul f32 1x m2 n12 k3 tb": 14}


def test_shapes_that_depend_on_the_data_come_from_a_forward_pass(save):
    path = save(**FRAMES)
    found = read_onnx(path, {"tokens": 5})
    assert (found.layers[0].width, found.left_out_share) == (10, 0)
    assert "durations, lengths, w were made up" in found.notes[-1]
    np.savez(path.with_name("in.npz"), durations=[[3, 4]], lengths=[0])
    path.with_name("in.json").write_text(json.dumps({"durations": [[3, 4]]}))
    for name, width in (("in.npz", 7), ("in.json", 9)):
        assert read_onnx(path, {}, path.with_name(name)).layers[0].width == width


def test_a_forward_pass_finds_weights_beside_the_model(save):
    path = save(**FRAMES)
    model = onnx.load(path)
    del model.graph.input[2]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((4, 4, 3), np.float32), "w"))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=100)
    assert read_onnx(path, {"tokens": 5}).layers[0].width == 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1]", "cannot read the inputs"),
        ('{"duration": [[1]]}', "did you mean 'durations'"),
        ('{"durations": [[1], [1, 2]]}', "not a rectangular array"),
        ('{"durations": [1, 2]}', r"has the shape \[2\], and needs \[1, "),
        ('{"durations": [[-9]]}', "the forward pass failed"),
    ],
)
def test_bad_inputs(save, tmp_path, text, message):
    (tmp_path / "in.json").write_text(text)
    with pytest.raises(TilewatchError, match=message):
        uses(save(**FRAMES), tmp_path / "in.json")


def test_without_onnx_runtime_the_share_is_unknown(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    found = read_onnx(save(**FRAMES), {"tokens": 5})
    assert found.left_out_share is None
    assert "pip install onnxruntime" in found.notes[0]


@pytest.mark.parametrize(
    ("node", "share"),
    [
        ("Relu(x)", 0),
        ("Conv(cube, cube)", 0.75),
        ("MatMul(wide, wide)", 0.5),
        ('Einsum<equation="ij,jk">(x, x)', None),
        ("own.Mystery(x)", None),
        ("If<then_branch=a () => (p) { p = Relu(x) }, else_branch=b () => (q) { q = Neg(x) }>(flag)", 0),
        (
            "If<then_branch=a () => (p) { p = MatMul(x, x) }, else_branch=b () => (q) { q = Neg(x) }>(flag)",
            None,
        ),
    ],
)
def test_the_share_that_is_left_out(save, node, share):
    path = save(
        "float[2,2] x, double[2,2] wide, float[1,3,2,2,2] cube, bool flag", f"y = MatMul(x, x) z = {node}"
    )
    assert read_onnx(path, {}).left_out_share == share
