"""An attention layer has the keys that its node reads."""

import json
import sys

import numpy as np
import onnxruntime
import pytest

from tilewatch.workloads.model_layers import macs_of
from tilewatch.workloads.onnx.model import read_onnx

ASSUMED = "its number of keys is assumed"
CACHE = """float[batch,queries,32] q, float[batch,queries,16] k,
    float[batch,1,slots,16] cache, float[batch,1,slots,16] v"""
# As exporters compute the lengths.
FROM_THE_MASK = """sums = ReduceSum<keepdims=0>(attention_mask, axes) less = Sub(sums, one)
    last = Cast<to=6>(less) shape = Shape(attention_mask) width = Gather(shape, one)
    total = Cast<to=6>(width)"""


@pytest.fixture
def grouped(save):
    def grouped(attributes="", lengths=FROM_THE_MASK, inputs="int64[batch,tokens] attention_mask"):
        node = f"com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1 {attributes}>"
        nodes = f"{lengths} y, all_k, all_v = {node}(q, k, k, cache, v, last, total)"
        constants = "int64[1] axes = {1}, int64 one = {1}"
        return save(f"{CACHE}, {inputs}", nodes, constants, outputs="float[batch,queries,32] y")

    return grouped


def read(path, inputs=None, **dimensions):
    if inputs:
        path.with_suffix(".json").write_text(json.dumps(inputs))
    found = read_onnx(path, dimensions, path.with_suffix(".json") if inputs else None)
    return found.layers[-1], " ".join(found.notes)


def cached_slots_read(path, queries, slots, tokens):
    """For each query, those whose values reach ONNX Runtime's output."""
    feed = {"q": np.zeros((1, queries, 32), "f"), "k": np.zeros((1, queries, 16), "f")}
    feed |= {"cache": np.zeros((1, 1, slots, 16), "f"), "v": np.eye(slots, 16, dtype="f")[None, None]}
    [y] = onnxruntime.InferenceSession(path).run(
        None, feed | {"attention_mask": np.ones((1, tokens), np.int64)}
    )
    return [np.flatnonzero(row[:16]).tolist() for row in y[0]]


@pytest.mark.parametrize("window", [-1, 4, 100])
@pytest.mark.parametrize(
    ("queries", "slots", "tokens"), [(1, 9, 10), (1, 16, 7), (3, 6, 9), (3, 16, 9), (5, 0, 5)]
)
def test_the_keys_are_those_that_onnx_runtime_reads(grouped, queries, slots, tokens, window):
    path = grouped(f", local_window_size={window}")
    layer, notes = read(path, batch=1, queries=queries, slots=slots, tokens=tokens)
    fields = dict(layer.fields)
    past, seen = fields["past"], fields["window"] or tokens
    expected = [[*range(max(past + query + 1 - seen, 0), past)] for query in range(queries)]
    assert cached_slots_read(path, queries, slots, tokens) == expected
    assert past + queries + fields["spare"] == max(slots, tokens)
    assert macs_of(layer) == 2 * 2 * queries * seen * 16
    assert layer.stand_in.startswith(f"scores: matmul f32 2x m{queries} n{seen} k16 tb act + values")
    assert bool(layer.former_stand_in) == (seen != slots + queries)
    assert ASSUMED not in layer.differs
    assert "attention_mask, taken to be all ones" in notes


def test_the_keys_are_found_without_onnx_runtime(grouped, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    layer, _ = read(grouped(), batch=1, queries=1, slots=4096, tokens=1000)
    assert layer.shape == "attention head_size=16 heads=2 kv_heads=1 past=999 queries=1 spare=3096"


@pytest.mark.parametrize(
    ("mask", "queries", "past", "is_padded"),
    [
        ([[1, 1, 1, 0, 0, 0]], 1, 2, False),
        ([[1, 1, 0, 0], [1, 1, 1, 1]], 1, 3, True),
        ([[1, 1, 0]], 3, 0, True),
    ],
)
def test_a_real_mask_counts(grouped, mask, queries, past, is_padded):
    layer, notes = read(grouped(), {"attention_mask": mask}, queries=queries, slots=6)
    fields = dict(layer.fields)
    assert (fields["past"], fields["spare"], notes) == (past, 6 - past - queries, "")
    assert ("shorter sequences" in layer.differs, ASSUMED in layer.differs) == (is_padded, False)


@pytest.mark.parametrize(("slots", "tokens", "past"), [(8, 8, 7), (8, 20, 8), (8, 0, 8)])
def test_a_mask_that_tells_nothing_is_noted(grouped, slots, tokens, past):
    layer, notes = read(grouped(), batch=1, queries=1, slots=slots, tokens=tokens)
    assert (dict(layer.fields)["past"], ASSUMED in layer.differs) == (past, True)
    assert "the most was assumed" in notes


def test_lengths_that_are_inputs_are_assumed_unless_they_are_given(grouped):
    path, sizes = grouped(lengths="", inputs="int32[batch] last, int32 total"), {"queries": 1, "slots": 8}
    for inputs, past, is_assumed in ((None, 8, True), ({"total": 5}, 4, True), ({"last": [2]}, 2, False)):
        layer, notes = read(path, inputs, batch=1, **sizes)
        assert (dict(layer.fields)["past"], ASSUMED in layer.differs, bool(notes)) == (
            past,
            *[is_assumed] * 2,
        )


def test_a_cache_of_only_the_window_holds_fewer_keys_than_the_sequence(grouped):
    path = grouped(", local_window_size=4, sliding_window_cache=1")
    layer, _ = read(path, batch=1, queries=1, slots=4, tokens=50)
    assert (dict(layer.fields)["window"], ASSUMED in layer.differs) == (4, False)


OTHERS = """float[1,2,16] x, float[1,7,16] memory, float[1,2,2,8] q, float[1,1,2,8] kv, float[1,1,9,8] cache,
    float[1,2,9,8] past, float[2,1,2,9,8] both, float[16,48] w, bool[2,2] mask, int32 unknown"""
SHAPE = "head_size=8 heads=2"


@pytest.mark.parametrize(
    ("node", "fields", "differences"),
    [
        ("Attention<is_causal=1>(q, kv, kv)", f"{SHAPE} kv_heads=1 queries=2", []),
        ("Attention(q, q, q, mask)", f"causal=false {SHAPE} queries=2", ["mask"]),
        ("Attention<is_causal=1>(q, past, past)", f"causal=false {SHAPE} past=7 queries=2", ["mask"]),
        (
            'Attention<is_causal=1>(q, cache, cache, "", "", "", five64)',
            f"{SHAPE} kv_heads=1 past=3 queries=2 spare=4",
            [],
        ),
        (
            'Attention<is_causal=1, left_window_size=3>(q, q, q, "", past, past)',
            f"{SHAPE} past=9 queries=2 window=4",
            ["writing of its cache"],
        ),
        (
            "Attention<right_window_size=1, softcap=9.0>(q, q, q)",
            f"causal=false {SHAPE} queries=2",
            ["mask", "cap"],
        ),
        (
            "ms.MultiHeadAttention<num_heads=2>(x, memory, memory)",
            f"causal=false {SHAPE} past=5 queries=2",
            [],
        ),
        (
            'ms.MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x, "", "", "", past, past, five)',
            f"{SHAPE} past=5 queries=2 spare=2",
            ["writing of its cache"],
        ),
        (
            'ms.MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x, "", "", "", past, past, unknown)',
            f"{SHAPE} past=7 queries=2",
            ["writing of its cache", "assumed"],
        ),
        (
            "ms.Attention<num_heads=2, unidirectional=1, past_present_share_buffer=1, do_rotary=1>"
            '(x, w, "", "", both, "", five)',
            f"{SHAPE} past=5 queries=2 spare=2",
            ["writing of its cache", "rotary"],
        ),
    ],
)
def test_other_attention_nodes(save, node, fields, differences):
    nodes = f"y = {node.replace('ms.', 'com.microsoft.')}"
    layer, _ = read(save(OTHERS, nodes, "int32 five = {5}, int64[1] five64 = {5}", opset=25))
    phrases = layer.differs.split("; ") if layer.differs else []
    assert (layer.shape, len(phrases)) == (f"attention {fields}", len(differences))
    assert all(words in layer.differs for words in differences)


def test_attention_that_the_shipped_op_cannot_express_stays_two_products_with_the_true_keys(save):
    inputs = "float[1,2,2,8] q, float[1,1,9,8] k, float[1,1,9,4] v"
    path = save(
        inputs, 'y = Attention<is_causal=1>(q, k, v, "", "", "", five)', "int64[1] five = {5}", opset=24
    )
    scores, values = read_onnx(path, {}).layers
    assert (scores.shape, scores.former_stand_in) == (
        "matmul f32 2x m2 n5 k8 tb",
        "matmul f32 2x m2 n9 k8 tb act",
    )
    assert (values.shape, values.former_stand_in) == ("matmul f32 2x m2 n4 k5", "matmul f32 2x m2 n4 k9 act")
    assert all(words in values.differs for words in ("softmax", "mask", "shared keys"))
