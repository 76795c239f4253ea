"""`compare --probe` and `diff --probe`, on the fake device."""

import shlex
from collections import Counter

import pytest

from tests.lab import FAST, SLOW, costing
from tilewatch.store.folders import Folders
from tilewatch.store.store import Store
from tilewatch.workloads.dense.probing import generate, work_of
from tilewatch.workloads.suites import load_suite

RULE = """\
import json, sys

for line in sys.stdin:
    globals().update(json.loads(line).get("layer", {{}}))
    config = {0}
    print(json.dumps({{"config": config}} if config else {{"unsupported": "too odd"}}))
"""
PROBE = ("--probe=3", "--probe-pool=400")


@pytest.fixture
def rule(lab, heuristics_here):
    def rule(expression):
        lab.write("heuristics/__main__.py", RULE.format(expression))
        return lab.commit()

    rule(FAST)
    return rule


@pytest.fixture(scope="module")
def generated():
    return generate(load_suite("smoke"), 4000)


def test_the_layers_cover_the_edges_in_each_op_and_dtype_of_the_suite(generated):
    kinds = Counter((layer.op, layer.dtype) for layer in generated)
    assert kinds.keys() == {(layer.op, layer.dtype) for layer in load_suite("smoke")}
    assert not any(layer.features for layer in generated)
    assert max(map(work_of, generated)) <= 2**28
    for axis in "mnk":
        sizes = {getattr(layer, axis) for layer in generated if layer.dtype == "i8"}
        assert sizes >= {1, 2, 3, 31, 32, 33, 127, 128, 129, 1023, 1024, 1025, 32768}


def test_the_draw_repeats_and_takes_its_features_from_the_suite():
    suite = [
        *load_suite("conv2d bf16 8x8x8 f3x3x8 s1x2 g2 transposed"),
        *load_suite("matmul f32 m1 n1 k1 tb"),
    ]
    layers = generate(suite, 100)
    assert {feature for layer in layers for feature in layer.features} == {
        *suite[0].features,
        "transpose_b",
    }
    assert generate([*suite, layers[0]], 100) == layers[1:]
    assert [load_suite(layer.name)[0] for layer in layers] == layers
    assert [load_suite(layer.key)[0].key for layer in layers] == [layer.key for layer in layers]


def test_a_cliff_that_the_suite_misses_fails_the_gate(lab, rule):
    rule(f"{SLOW} if m % 2 and n > 200 else {FAST}")
    assert lab("compare", "HEAD~").status == 0
    result = lab("compare", "HEAD~", "HEAD", *PROBE, "--json")
    assert (result.status, result.rows("verdict", "probe")) == (1, [("regressed", True)] * 3)
    assert result.json["networks"] == []
    raised = Store.open(Folders.of_project(lab.root)).raised
    assert [finding.layer.name.startswith("probe:") for finding in raised] == [True] * 3
    again = lab(*shlex.split(result.findings[0]["reproduce"])[1:], "--json")
    assert again.rows("shape", "verdict") == [(result.findings[0]["shape"], "regressed")]

    row = result.json["probe"]["rows"]["layers.csv"][0]
    assert row in lab("compare", "HEAD~", *PROBE, "--format=md").out
    lab.write("layers.csv", (lab.root / "layers.csv").read_text() + "\n" + row)
    assert lab("compare", "HEAD~", "--json").rows("verdict", "probe") == [("regressed", False)]


def test_a_narrow_cliff_is_found_among_many_harmless_changes(lab, rule):
    rule(f"{SLOW} if k == 129 else {costing(99) | {'thread_tile': {'m': 99, 'n': 8}}} if m % 2 else {FAST}")
    verdicts = lab("compare", "HEAD~", *PROBE, "--json").rows("verdict")
    assert {("regressed",), ("equivalent",)} == set(verdicts)


def test_a_change_of_no_choice_times_nothing(lab, rule, fake):
    rule(f"({FAST})")
    result = lab("compare", "HEAD~", *PROBE)
    assert (result.status, fake.timed, fake.paired) == (0, [], [])
    assert "Probe of cpu: 0 of " in result.out


@pytest.mark.parametrize("fault", ["None", "{'workgroup': [0]}", "1 / 0"])
def test_a_generated_layer_that_loses_its_answer_is_broken(lab, rule, fault):
    rule(f"{fault} if m == 33 else {FAST}")
    result = lab("compare", "HEAD~", *PROBE, "--json")
    assert (result.status, set(result.rows("verdict", "probe"))) == (1, {("broken", True)})
    assert all(",33," in row for row in result.json["probe"]["rows"]["layers.csv"])


def test_heuristics_that_always_fail_on_odd_layers_cannot_be_probed(lab, rule):
    rule(f"1 / 0 if m == 33 else {FAST}")
    rule(f"2 / 0 if m == 33 else {FAST}")
    result = lab("compare", "HEAD~", *PROBE, "--json")
    assert result.status == 2
    assert " m33 " in result.json["doubt"]
    rule(FAST)
    assert lab("compare", "HEAD~", *PROBE).status == 0


def test_diff_gives_the_share(lab, rule):
    rule(f"{SLOW} if m % 2 else {FAST}")
    layers = generate(load_suite("layers.csv", lab.root), 400)
    [target] = lab("diff", "HEAD~", "--probe", "--probe-pool=400", "--json").json["probe"]["targets"]
    assert target["share"] == sum(layer.m % 2 for layer in layers) / len(layers)
    assert f"({target['share']:.1%})" in lab("diff", "HEAD~", "--probe", "--probe-pool=400").out


@pytest.mark.parametrize("options", ["--probe=-1", "--probe=1 --probe-pool=0", "--suite=matmul_f32_m1_n1_q1"])
def test_bad_usage(lab, rule, options):
    assert lab("compare", "HEAD~", *options.split()).status == 2


def test_a_layer_that_the_base_fails_on_is_passed_over(lab, rule, fake):
    fake.broken |= {7, 9}
    rule(f"{costing(7)} if m == 33 else {FAST}")
    rule(f"{costing(9)} if m == 33 else {SLOW} if m == 31 else {FAST}")
    result = lab("compare", "HEAD~", *PROBE, "--json")
    assert set(result.rows("verdict")) == {("regressed",)}
    assert any("the base fails on them already" in note for note in result.json["notes"])
