import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.suites.last_resort import last_resort
from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.onnx.model import read_onnx

SCALES = "float s = {0.1}, int8 z = {0}"


def keys(path, **dimensions):
    return [layer.key for layer in read_onnx(path, dimensions).layers]


@pytest.mark.parametrize(
    ("image", "weights", "attributes", "shape"),
    [
        ("2,3,9,7", "8,3,3,1", "pads=[1,2,3,4]", "conv2d f32 2x9x7x3 f3x1x8 s1 d1 p1.3.2.4"),
        (
            "1,3,8,8",
            "8,3,3,3",
            'strides=[2,2], auto_pad="SAME_UPPER"',
            "conv2d f32 1x8x8x3 f3x3x8 s2 d1 p0.1.0.1",
        ),
        (
            "1,3,8,8",
            "8,3,3,3",
            'strides=[2,2], auto_pad="SAME_LOWER"',
            "conv2d f32 1x8x8x3 f3x3x8 s2 d1 p1.0.1.0",
        ),
        ("1,4,8,8", "4,1,3,3", "group=4, dilations=[2,2]", "depthwise f32 1x8x8x4 f3x3 s1 d2 p0.0.0.0"),
        ("1,4,8,8", "2,4,1,3", "dilations=[1,2]", "conv2d f32 1x8x8x4 f1x3x2 s1 d2 p0.0.0.0"),
        ("1,4,8,8", "6,2,3,3", "group=2", "conv2d f32 1x8x8x4 f3x3x6 s1 d1 p0.0.0.0 g2"),
        (
            "1,4,8,8",
            "4,4,3,3",
            "strides=[1,2], dilations=[3,2]",
            "conv2d f32 1x8x8x4 f3x3x4 s1x2 d3x2 p0.0.0.0",
        ),
        ("1,4,50", "6,4,5", "strides=[2], pads=[1,2]", "conv2d f32 1x1x50x4 f1x5x6 s2 d1 p0.0.1.2"),
    ],
)
def test_convolutions(save, image, weights, attributes, shape):
    assert keys(save(f"float[{image}] x, float[{weights}] w", f"y = Conv<{attributes}>(x, w)")) == [shape]


@pytest.mark.parametrize(
    ("left", "right", "op", "shape"),
    [
        ("2,5,3", "3,7", "MatMul", "1x m10 n7 k3"),
        ("2,4,5,3", "1,4,3,7", "MatMul", "8x m5 n7 k3"),
        ("3", "3,7", "MatMul", "1x m1 n7 k3"),
        ("5,3", "3", "MatMul", "1x m5 n1 k3"),
        ("3,5", "7,3", "Gemm<transA=1, transB=1>", "1x m5 n7 k3 ta tb"),
    ],
)
def test_products(save, left, right, op, shape):
    assert keys(save(f"float16[{left}] a, float16[{right}] b", f"y = {op}(a, b)")) == [f"matmul f16 {shape}"]


def test_equal_layers_merge_and_only_residual_adds_count(save):
    nodes = "a = Conv(x, w) b = Add(a, bias) c = Conv(b, w) d = Add(c, x) e = Relu(d) f = Add(e, mask)"
    path = save("float[1,2,4,6] x, float[2,2,1,1] w, float[6] mask", nodes, "float[2,1,1] bias = {1, 2}")
    found = read_onnx(path, {})
    assert [(layer.name, layer.network, layer.count) for layer in found.layers] == [
        ("net.Conv_0", "net", 2),
        ("net.Add_3", "net", 1),
    ]
    assert found.layers[1].key == "add f32 1x4x6x2"
    reasons = {node.node: node.reason.split()[0] for node in found.skipped}
    assert reasons == {"Add_1": "adds", "Relu_4": "no", "Add_5": "broadcasts,"}


@pytest.mark.parametrize(
    ("nodes", "dtypes"),
    [
        ("y = ConvInteger(x, w)", ["i8"]),
        ("y = MatMulInteger(x, w)", ["i8"]),
        ("y = QLinearMatMul(x, s, z, w, s, z, s, z)", ["i8"]),
        ("a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) c = Transpose(b) y = Conv(a, c)", ["i8"]),
        ("b = DequantizeLinear(w, s) y = Conv(real, b)", ["f32"]),
        (
            "a = QLinearConv<pads=[0,0,1,1]>(x, s, z, w, s, z, s, z) "
            "b = com.microsoft.QLinearAdd(a, s, z, x, s, z, s, z) y = MatMulInteger(b, w)",
            ["i8", "i8", "i8"],
        ),
    ],
)
def test_quantised_forms(save, nodes, dtypes):
    path = save("int8[1,2,2,2] x, int8[2,2,2,2] w, float[1,2,2,2] real", nodes, SCALES)
    assert [layer.dtype for layer in last_resort(read_onnx(path, {}).layers)] == dtypes


@pytest.mark.parametrize(
    ("nodes", "dtypes"),
    [
        ("a = MatMulInteger(x, x) y = MatMul(a, a)", ["i8"]),
        ("a = ConvInteger(image, image) y = Add(a, a)", ["i8"]),
        ("a = com.microsoft.QGemm(x, s, z, x, s, z) y = MatMul(a, a)", ["i8", "f32"]),
        (
            'a = com.microsoft.QGemm(x, s, z, x, s, z, "", s, z) '
            "y = com.microsoft.QLinearAdd(a, s, z, a, s, z, s, z)",
            ["i8", "i8"],
        ),
        ("a = com.microsoft.MatMulIntegerToFloat(x, x, s, s) y = MatMul(a, a)", ["i8", "f32"]),
        ("a = com.microsoft.DynamicQuantizeMatMul(real, x, s) y = MatMul(a, a)", ["i8", "f32"]),
    ],
)
def test_a_result_is_8_bit_only_if_it_is_quantised_again(save, nodes, dtypes):
    path = save("int8[2,2] x, int8[1,1,2,2] image, float[2,2] real", nodes, SCALES)
    assert [layer.dtype for layer in read_onnx(path, {}).layers] == dtypes


def test_sparse_weights(save):
    path = save("float[2,4] x", "y = MatMul(x, w) z = Add(y, bias)")
    model = onnx.load(path)
    for name, shape in (("w", [4, 3]), ("bias", [2, 3])):
        values, indices = (
            numpy_helper.from_array(np.ones(1, np.float32), name),
            numpy_helper.from_array(np.array([5])),
        )
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, shape))
    onnx.save(model, path)
    assert keys(path) == ["matmul f32 1x m2 n3 k4"]


def test_symbolic_dimensions_pass_through_shape_arithmetic(save):
    nodes = """half = Shape<start=1, end=2>(x) rows = Div(half, two) shape = Concat<axis=0>(rows, rest)
        folded = Reshape(x, shape) y = MatMul(folded, w)"""
    path = save("float[?,tokens,8] x, float[16,3] w", nodes, "int64[1] two = {2}, int64[1] rest = {-1}")
    assert keys(path, **{"x.0": 1, "tokens": 10}) == ["matmul f32 1x m5 n3 k16"]
    with pytest.raises(TilewatchError, match=r"--dim x\.0=N --dim tokens=N"):
        keys(path)
    with pytest.raises(TilewatchError, match="did you mean 'tokens'"):
        keys(path, token=1)


@pytest.mark.parametrize("opset", [13, 19, 21])
def test_functions_are_read_inside(save, opset):
    function = f'<domain: "own", opset_import: ["": {opset}]> Square (a) => (b) {{ b = MatMul(a, a) }}'
    path = save("float[4,4] x", "r = Relu(x) y = own.Square(r) z = own.Square(y)", functions=function)
    assert [(layer.key, layer.count) for layer in read_onnx(path, {}).layers] == [
        ("matmul f32 1x m4 n4 k4", 2)
    ]


@pytest.mark.parametrize(
    ("inputs", "nodes", "reason"),
    [
        ("float[1,4,8,8] x, float[4,4,3,3] w", "y = Conv<strides=2>(x, w)", "malformed"),
        ("float[1,4,8,8,8] x, float[4,4,3,3,3] w", "y = Conv(x, w)", "over 3 axes"),
        ("double[4,4] x", "y = MatMul(x, x)", "double"),
        ("float[4,4] x", "a = own.Mystery(x) y = MatMul(a, x)", "cannot infer"),
    ],
)
def test_what_has_no_kernel_is_explained(save, inputs, nodes, reason):
    with pytest.raises(TilewatchError, match=f"no layer that can be timed.*{reason}"):
        keys(save(inputs, nodes))


def test_external_weights_need_not_be_there(save):
    path = save("float[2,4] x", "y = MatMul(x, w)")
    model = onnx.load(path)
    model.graph.initializer.append(numpy_helper.from_array(np.ones((4, 3), np.float32), "w"))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    path.with_name("weights").unlink()
    assert keys(path) == ["matmul f32 1x m2 n3 k4"]


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"\x3a\xff\x01"])
def test_corrupt_files(tmp_path, content):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(TilewatchError, match="not a valid ONNX model"):
        keys(tmp_path / "net.onnx")


def test_a_missing_extra_is_named(save, monkeypatch):
    path = save("float[4,4] x", "y = MatMul(x, x)")
    monkeypatch.setitem(sys.modules, "onnx.inliner", None)
    with pytest.raises(TilewatchError, match="pip install onnx"):
        keys(path)
