from typing import get_args

import pytest

from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.dense.layer import FEATURE_FIELDS, Dtype, Op
from tilewatch.workloads.suites import DENSE_SUITES, load_suite


def network(name):
    return [layer for layer in load_suite("standard") if layer.network == name]


def macs(layers):
    return sum(layer.count * layer.macs for layer in layers)


@pytest.mark.parametrize(("name", "torchvision_gmacs"), [("resnet50", 4.089), ("mobilenetv2", 0.301)])
def test_totals_match_the_published_ones(name, torchvision_gmacs):
    assert round(macs(network(name)) / 1e9, 3) == torchvision_gmacs


def test_lite0_is_the_published_b0_without_squeeze_and_excite():
    blocks = {(32, 8): 1, (96, 4): 1, (144, 6): 2, (240, 10): 2, (480, 20): 3, (672, 28): 3, (1152, 48): 4}
    excitation = sum(2 * channels * reduced * count for (channels, reduced), count in blocks.items())
    assert round((macs(network("lite0")) + excitation) / 1e9, 3) == 0.386


@pytest.mark.parametrize("name", ["bert", "bert_f16", "bert_i8"])
def test_bert_matches_its_architecture(name):
    tokens, hidden, blocks = 128, 768, 12
    assert macs(network(name)) == blocks * (12 * tokens * hidden**2 + 2 * tokens**2 * hidden) + hidden**2


@pytest.mark.parametrize(
    ("name", "convolutions", "adds"), [("resnet50", 53, 16), ("mobilenetv2", 52, 10), ("lite0", 49, 9)]
)
def test_uses_match_the_architecture(name, convolutions, adds):
    assert sum(layer.count for layer in network(name) if layer.filter_height) == convolutions
    assert sum(layer.count for layer in network(name) if layer.op == "add") == adds


def test_smoke_has_every_op_and_each_dtype_that_any_heuristics_know():
    assert {layer.op for layer in load_suite("smoke")} == set(get_args(Op))
    assert {layer.dtype for layer in load_suite("smoke")} == set(get_args(Dtype)).difference(FEATURE_FIELDS)


def test_a_name_means_one_shape_in_every_suite():
    named = {(layer.name, layer.key) for suite in DENSE_SUITES for layer in load_suite(suite)}
    assert len(dict(named)) == len(named)


def test_a_misspelt_suite_gets_a_suggestion():
    with pytest.raises(TilewatchError, match="did you mean 'standard'"):
        load_suite("standart")
