import itertools
from typing import get_args

import numpy as np
import pytest

from tests.kernels.cases import SEEDS_WITH_FEATURES, UNSIGNED, random_case
from tilewatch.workloads.dense.layer import DenseLayer, Dtype
from tilewatch.workloads.dense.operands import from_floats, random_operands
from tilewatch.workloads.dense.reference import DenseReference
from tilewatch.workloads.fields import layer_from_shape
from tilewatch.workloads.reference import poisoned


def by_definition(layer, operands):
    inputs, weights = (array.astype(float) for array in (operands["input"], operands["weights"]))
    if layer.op == "add":
        return inputs + weights
    if layer.op == "matmul":
        axes = f"b{'km' if layer.transpose_a else 'mk'},b{'nk' if layer.transpose_b else 'kn'}->bmn"
        return np.einsum(axes, inputs, weights)
    output = np.zeros(tuple(layer.output_loops.values()))
    # A transposed convolution swaps the parts that input and output pixels play.
    dense, spread = (inputs, output) if layer.transposed else (output, inputs)
    for row, column, y, x in itertools.product(*map(range, (*dense.shape[1:3], *weights.shape[:2]))):
        at_y = row * layer.strides[0] + y * layer.dilations[0] - layer.pad_top
        at_x = column * layer.strides[1] + x * layer.dilations[1] - layer.pad_left
        if 0 <= at_y < spread.shape[1] and 0 <= at_x < spread.shape[2]:
            source, sink = dense[:, row, column], spread[:, at_y, at_x]
            if not layer.transposed:
                source, sink = sink, source
            if layer.op == "depthwise":
                sink += source * weights[y, x]
            else:
                groups = (np.split(array, layer.groups, axis=1) for array in (source, weights[y, x]))
                sink += np.hstack(list(map(np.matmul, *groups)))
    return output


@pytest.mark.parametrize("seed", [*range(42), *SEEDS_WITH_FEATURES])
def test_blocks_add_up_to_the_definition(monkeypatch, seed):
    monkeypatch.setattr("tilewatch.workloads.dense.reference._BLOCK", 200)
    monkeypatch.setattr("tilewatch.workloads.reference._BLOCK", 200)
    layer, _ = random_case(seed)
    real = DenseReference.real(layer)
    for reference in filter(None, (real, real.with_other_inputs(), real.exact())):
        output = from_floats(by_definition(layer, reference.operands), layer.dtype)
        assert reference.mismatch({"output": output}, half_sums=False) is None
        assert f"{output.size} of {output.size} outputs" in reference.mismatch(
            {"output": poisoned(*layer.arrays.outputs)}, half_sums=False
        )


@pytest.mark.parametrize("dtype", get_args(Dtype))
@pytest.mark.parametrize(
    "fields",
    [
        {"op": "matmul", "m": 1, "n": 1, "k": 1},
        {"op": "matmul", "batch": 2, "m": 3, "n": 16, "k": 4096, "transpose_b": True},
        {"op": "matmul", "m": 5, "n": 6, "k": 64, "activation_b": True},
        {"op": "depthwise", "height": 4, "width": 4, "channels": 3, "filter_height": 3, "filter_width": 3},
        {"op": "add", "height": 1, "width": 1, "channels": 1},
    ],
)
def test_other_inputs_show_an_output_or_an_activation_that_was_kept(fields, dtype):
    layer = DenseLayer(name="layer", dtype=dtype, **fields)
    real = DenseReference.real(layer)
    first, other = real.operands, real.with_other_inputs()
    assert (other.operands["weights"] is first["weights"]) == layer.has_weights

    def fault(operands):
        return other.mismatch({"output": from_floats(by_definition(layer, operands), dtype)}, half_sums=True)

    assert fault(other.operands) is None
    assert fault(first)
    assert fault(dict(other.operands, input=first["input"]))
    assert layer.has_weights or fault(dict(other.operands, weights=first["weights"]))


@pytest.mark.parametrize("length", [1, 64, 1 << 22])
def test_timed_halves_have_full_mantissas_and_neither_overflow_nor_are_denormal(length):
    side = 100 if length < 100 else 1
    reference = DenseReference.real(
        DenseLayer(name="sum", op="matmul", dtype="f16", m=side, n=side, k=length)
    )
    assert reference.operands["input"].min() < -6 < 6 < reference.operands["input"].max()
    for operand in (reference.operands["input"], reference.operands["weights"]):
        assert 0.3 < (operand.view(np.uint16) & 1).mean() < 0.7
        assert (operand.view(np.uint16) & 0x7C00).all()
    assert np.abs(reference.expected).max() < 4096


def test_int8_reaches_its_extremes_and_is_exact():
    layer = DenseLayer(name="sum", op="matmul", dtype="i8", m=4, n=4, k=100_001)
    reference = DenseReference(layer, random_operands(layer))
    assert reference.expected[0, 0, 0] == 128 * 128 * layer.k
    assert reference.expected[0, -1, 1] == 127 * 127 * layer.k
    assert reference.mismatch({"output": reference.expected + 1}, half_sums=False)


@pytest.mark.parametrize("signs", UNSIGNED, ids="+".join)
@pytest.mark.parametrize(
    "shape",
    [
        "matmul i8 m1 n1 k2",
        "matmul i8 m5 n6 k64 ta tb act",
        "conv2d i8 4x4x3 f3x3x2 s2 p1",
        "depthwise i8 3x3x1 f3x3",
        "add i8 1x1x2",
    ],
)
def test_every_set_of_values_shows_an_operand_that_is_read_with_the_wrong_sign(shape, signs):
    layer = layer_from_shape(shape).changed(**signs)
    real = DenseReference.real(layer)
    for reference in (real, real.with_other_inputs()):
        operands = reference.operands
        assert [each.dtype.name for each in operands.values()] == [x.type for x in layer.arrays.operands]
        for types in itertools.product(("int8", "uint8"), repeat=2):
            read = {
                name: each.view(as_type)
                for (name, each), as_type in zip(operands.items(), types, strict=True)
            }
            fault = reference.mismatch(
                {"output": by_definition(layer, read).astype("int32")}, half_sums=False
            )
            assert (fault is None) == (types == tuple(each.type for each in layer.arrays.operands))
            assert ("both operands as signed" in (fault or "")) == (types == ("int8", "int8"))


@pytest.mark.parametrize("signs", UNSIGNED, ids="+".join)
def test_long_unsigned_sums_are_exact_and_wrap(signs):
    reference = DenseReference.real(layer_from_shape("matmul i8 m4 n4 k70001").changed(**signs))
    for each in (reference, reference.with_other_inputs()):
        left, right = (operand.astype("int64") for operand in each.operands.values())
        assert (each.expected == (left @ right).astype("int32")).all()
        assert abs(left @ right).max() > 2**31 or each is not reference


@pytest.mark.parametrize(("weights", "if_saturated"), [("", "reduce_range"), (" rr", None)])
def test_products_that_saturate_in_pairs_are_right_only_for_weights_of_7_bits(weights, if_saturated):
    reference = DenseReference.real(layer_from_shape(f"matmul i8 m1 n8 k64 ua{weights}"))
    left, right = (operand[0].astype("int32") for operand in reference.operands.values())
    pairs = (left.T * right).reshape(-1, 2, 8).sum(axis=1)
    for limit, fault in ((2**16, None), (2**15, if_saturated)):
        output = pairs.clip(-limit, limit - 1).sum(axis=0, dtype="int32").reshape(1, 1, 8)
        found = reference.mismatch({"output": output}, half_sums=False)
        assert found.endswith(fault) if fault else found is None


def test_a_slow_reference_is_computed_once_for_all_processes(tmp_path, monkeypatch):
    window = {"height": 5, "width": 5, "channels": 40, "filters": 3, "filter_height": 3, "filter_width": 3}
    layers = [DenseLayer(name="layer", op="conv2d", dtype=dtype, **window) for dtype in ("i8", "f16")]

    def expected(folder):
        reals = [DenseReference.real(layer, folder) for layer in layers]
        every = (each for real in reals for each in (real, real.exact(), real.with_other_inputs()))
        return [each.expected.tolist() for each in every if each]

    right = expected(tmp_path)
    assert not [*tmp_path.iterdir()]
    monkeypatch.setattr("tilewatch.workloads.dense.reference._SECONDS_WORTH_SAVING", 0)
    assert expected(tmp_path) == right
    monkeypatch.delattr("tilewatch.workloads.dense.reference._compute")
    assert expected(tmp_path) == right
