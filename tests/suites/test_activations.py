"""Which second operands are activations, and that the mark travels with a layer."""

from unittest.mock import Mock

import pytest

from tests.suites.last_resort import last_resort
from tilewatch.commands.experiments.axis import Axis
from tilewatch.commands.experiments.swept_layers import SweptLayers
from tilewatch.workloads.dense.probing import generate
from tilewatch.workloads.onnx.model import read_onnx
from tilewatch.workloads.suites import DENSE_SUITES, load_suite, write_layer_file

ONES = "{" + ", ".join(["1"] * 16) + "}"
CONSTANTS = (
    f"float[4,4] w = {ONES}, float16[4,4] half = {ONES}, int8[4,4] bytes = {ONES}, float scale = {{1}}, "
    f"int8 zero = {{0}}, float[1,4,4] memory = {ONES}, float[4,6] qkv = {{{', '.join(['1'] * 24)}}}"
)


@pytest.mark.parametrize("suite", DENSE_SUITES)
def test_the_built_in_suites_mark_attention_and_nothing_else(suite):
    layers = load_suite(suite)
    attention = [layer for layer in layers if layer.name.endswith((".scores", ".context"))]
    assert [layer for layer in layers if layer.activation_b] == attention != []


@pytest.mark.parametrize(
    ("nodes", "marks"),
    [
        ("y = MatMul(x, w)", [False]),
        ("t = Transpose(w) y = Gemm(x, t)", [False]),
        ("t = Cast<to=1>(half) y = MatMul(x, t)", [False]),
        ("t = CastLike(half, x) y = MatMul(x, t)", [False]),
        ("t = DequantizeLinear(bytes, scale) y = MatMul(x, t)", [False]),
        ("s = Shape(x) t = Reshape(w, s) y = MatMul(x, t)", [False]),
        ("y = QLinearMatMul(q, scale, zero, bytes, scale, zero, scale, zero)", [False]),
        ("y = QLinearMatMul(q, scale, zero, q, scale, zero, scale, zero)", [True]),
        ("y = Gemm<transB=1>(x, x)", [True]),
        ("t = Mul(w, x) y = MatMul(w, t)", [True]),
        ("t = MatMul(x, w) y = MatMul(x, t)", [False, True]),
        ("t = com.microsoft.FusedMatMul(x, w) y = com.microsoft.FusedMatMul(x, t)", [False, True]),
        ("y = com.microsoft.Attention<num_heads=2>(tokens, qkv)", [False, True, True]),
        ("y = com.microsoft.MultiHeadAttention<num_heads=2>(tokens, tokens, tokens)", [True, True]),
        ("y = com.microsoft.MultiHeadAttention<num_heads=2>(tokens, memory, tokens)", [False, True]),
        ("y = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(tokens)", [True, True]),
        ("y = RNN<hidden_size=4>(tokens, memory, tokens)", [False, True]),
    ],
)
def test_a_model_marks_what_does_not_come_from_constants_alone(save, nodes, marks):
    path = save("float[4,4] x, int8[4,4] q, float[1,4,4] tokens", nodes, CONSTANTS)
    assert [layer.activation_b for layer in last_resort(read_onnx(path, {}).layers)] == marks


@pytest.mark.parametrize("name", ["layers.csv", "layers.json"])
def test_a_written_file_keeps_the_mark(tmp_path, name):
    write_layer_file(tmp_path / name, load_suite("smoke"))
    assert load_suite(name, tmp_path) == load_suite("smoke")


def test_a_sweep_keeps_the_mark():
    layers = SweptLayers(Mock(), *load_suite("matmul tf32 1x m8 n8 k8 act"), Axis.of("m=1,2"))
    assert [(layers[m].key, layers[m].activation_b) for m in layers.values] == [
        ("matmul tf32 1x m1 n8 k8", True),
        ("matmul tf32 1x m2 n8 k8", True),
    ]


def test_probes_are_marked_only_where_the_suite_is_and_their_names_say_so():
    plain, marked = (generate(load_suite(f"matmul tf32 m8 n8 k8{word}"), 40) for word in ("", " act"))
    assert [layer.key for layer in plain] == [layer.key for layer in marked]
    assert {layer.activation_b for layer in plain} == {False}
    assert {layer.activation_b for layer in marked} == {False, True}
    assert [load_suite(layer.name)[0] for layer in marked] == marked
