import json
import random
import subprocess
import sys

import pytest

import heuristics
from heuristics.protocol import reply_to
from tests.heuristics.upstream import ROOT
from tests.kernels.cases import UNSIGNED, with_features
from tilewatch.history.features import ask_where_known
from tilewatch.kernels.config import Config
from tilewatch.kernels.legality import check_config
from tilewatch.model.hardware import OWN_TARGETS, STOCK_TARGETS, Target
from tilewatch.workloads.dense.layer import FEATURE_FIELDS, DenseLayer
from tilewatch.workloads.suites import DENSE_SUITES, load_suite

PUBLISHED = [name for name in STOCK_TARGETS if name not in OWN_TARGETS]
MATMUL = {"op": "matmul", "dtype": "f32", "m": 128, "n": 64, "k": 128}
IMAGE = {"dtype": "f32", "height": 8, "width": 8, "channels": 8}
CONV = IMAGE | {"op": "conv2d", "filters": 8, "filter_height": 3, "filter_width": 3}


def reply(layer, name, **overrides):
    return reply_to(json.dumps({"layer": layer, "target": {"name": name, **overrides}}).encode())


def test_each_request_is_answered_before_the_next_is_read():
    good = json.dumps({"layer": MATMUL | {"new": 1}, "target": {"name": "mali", "new": 1}, "new": 1}).encode()
    # -S hides every installed package, so this also shows that the standard library is enough.
    command = [sys.executable, "-S", "-m", "heuristics"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for line, key in [(good, "config"), (b"\xff{", "unsupported"), (b"\n" + good, "config")]:
            process.stdin.write(line + b"\n")
            process.stdin.flush()
            assert key in json.loads(process.stdout.readline())
    assert process.returncode == 0


@pytest.mark.parametrize(
    "line", [b"[]", b"null", b'{"layer": 1, "target": 2}', b"{", b"[" * 100_000], ids=len
)
def test_a_malformed_request_is_unsupported(line):
    assert list(reply_to(line)) == ["unsupported"]


@pytest.mark.parametrize(
    ("layer", "target", "named"),
    [
        (MATMUL, {"name": "voodoo"}, "unknown target 'voodoo'"),
        (MATMUL, {"name": ["mali"]}, "unknown target"),
        (MATMUL | {"op": "softmax"}, {"name": "mali"}, "unknown op"),
        (MATMUL | {"dtype": "f64"}, {"name": "mali"}, "unknown dtype"),
        (MATMUL | {"k": 0}, {"name": "mali"}, "k must be"),
        (MATMUL | {"m": "128"}, {"name": "cpu"}, "m must be"),
        (MATMUL | {"batch": True}, {"name": "gpu"}, "batch must be"),
        (CONV | {"stride": 0}, {"name": "mali"}, "stride must be"),
        (CONV | {"dilation": 4}, {"name": "mali"}, "larger than the padded input"),
        (MATMUL, {"name": "amd", "subgroup_size": 0}, "subgroup_size must be"),
        (CONV, {"name": "valhall-g78", "image_from_buffer": "no"}, "true or false"),
        (MATMUL, {"name": "intel", "OverrideCsWalkOrder": 6}, "from 0 to 5"),
        (MATMUL, {"name": "intel", "order_override": "XXZ"}, "unknown order_override"),
    ],
)
def test_a_bad_value_is_named(layer, target, named):
    assert named in reply(layer, **target)["unsupported"]


def test_the_python_api_takes_a_name_or_a_target():
    layer = heuristics.Layer("matmul", "i8", m=128, n=3072, k=768)
    assert heuristics.choose(layer, "mali").config == heuristics.Config((8, 2, 1), {"m": 4, "n": 4, "k": 16})
    wider = heuristics.Target.named("mali", subgroup_size=32)
    assert heuristics.choose(layer, wider).config.workgroup == (16, 2, 1)
    with pytest.raises(heuristics.Unsupported, match="n must be"):
        heuristics.choose(layer._replace(n=0), "mali")


def test_stock_limits_and_config_fields_equal_the_harness():
    def limits(targets):
        return {name: (t.max_workgroup_threads, t.shared_memory_bytes) for name, t in targets.items()}

    assert limits(heuristics.TARGETS) == limits(STOCK_TARGETS)
    assert set(heuristics.Config._fields) == set(Config.model_fields)
    optional = {name: field.default for name, field in Config.model_fields.items() if not field.is_required()}
    assert heuristics.Config._field_defaults == optional


@pytest.mark.parametrize(
    ("overrides", "layout", "order"),
    [
        ({}, "X", "XYZ"),
        ({"EnableNewTileYCheck": 0}, "TileY", "YXZ"),
        ({"accesses_2d": 6}, "TileY", "YXZ"),
        ({"ForceTileY": True}, "TileY", "YXZ"),
        ({"order_override": "ZXY"}, "X", "ZXY"),
        ({"needed_layout": "QuadTile"}, "QuadTile", "XYZ"),
        ({"rank_x": 1, "rank_y": 2, "ForceTileY": True}, "X", "ZXY"),
        ({"rank_x": 2, "rank_y": 2}, "X", "XYZ"),
        ({"rank_x": 1, "rank_y": 2, "driver_hw_ids": False}, "X", "XYZ"),
    ],
)
def test_intel_settings_are_target_overrides(overrides, layout, order):
    config = reply(MATMUL, "intel", **overrides)["config"]
    assert (config.pop("lane_layout", "X"), config.pop("walk_order", "XYZ")) == (layout, order)
    assert config == reply(MATMUL, "generic")["config"]


def test_valhall_leaves_other_ops_to_mali():
    for layer in (MATMUL, IMAGE | {"op": "add"}, CONV | {"op": "depthwise"}):
        assert reply(layer, "valhall-g57") == reply(layer, "valhall-g78") == reply(layer, "mali")


def test_reasons_name_the_budget_and_why_a_search_declined():
    assert "16 outputs each, from i32 accumulators" in reply(CONV | {"dtype": "i8"}, "mali")["why"]
    assert reply(MATMUL | {"k": 27}, "mali")["why"].startswith("K = 27 is odd, so ")


def random_layers(count):
    draw = random.Random(0)
    sizes = (1, 1, 2, 3, 4, 7, 8, 12, 16, 27, 48, 64, 97, 128, 1000, 4096)
    for op in draw.choices(("matmul", "conv2d", "depthwise", "add"), k=count):
        extents = ("m", "n", "k") if op == "matmul" else ("height", "width", "channels")
        fields = {name: draw.choice(sizes) for name in extents}
        if op in ("conv2d", "depthwise"):
            taps = draw.choice((1, 3))
            fields |= {"filter_height": taps, "filter_width": taps, "pad_top": taps - 1, "pad_left": taps - 1}
        if op == "conv2d":
            fields["filters"] = draw.choice(sizes)
        yield DenseLayer(
            name=op, op=op, dtype=draw.choice(("f32", "f16", "i8")), batch=draw.choice((1, 6)), **fields
        )


def layers_with_features():
    draw = random.Random(1)
    return [*(with_features(draw, layer) for layer in random_layers(300)), *map(in_tf32, random_layers(12))]


def in_tf32(layer):
    return DenseLayer(**layer.to_json() | {"dtype": "tf32"})


@pytest.mark.parametrize("name", ["cpu", "gpu"])
def test_own_rules_answer_tf32_as_f32(name):
    for layer in random_layers(12):
        assert reply(in_tf32(layer).to_json(), name) == reply(layer.to_json() | {"dtype": "f32"}, name)


def test_a_command_that_does_not_name_tf32_never_sees_it():
    layer, seen = DenseLayer(name="product", **MATMUL | {"dtype": "tf32"}), []

    def ask(requests):
        seen.extend(json.loads(request)["layer"]["dtype"] for request in requests)
        return ['{"features": ["bf16"]}']

    (answer,) = ask_where_known(ask, [layer], [json.dumps({"layer": layer.to_json()})])
    assert seen == ["f32"]
    assert 'does not name "tf32"' in json.loads(answer)["unsupported"]


def test_heuristics_know_every_feature_and_see_the_same_loops_as_the_kernels():
    assert set(reply_to(b'{"ask": "features"}')["features"]) == set(FEATURE_FIELDS)
    for layer in layers_with_features():
        theirs = heuristics.Layer(**layer.model_dump(include=set(heuristics.Layer._fields)))
        assert theirs.output_loops == layer.output_loops
        assert theirs.piece._asdict().items() <= dict(layer.piece).items()


@pytest.mark.parametrize("name", ["cpu", "gpu"])
def test_own_rules_have_a_legal_choice_for_every_feature(name):
    for layer in layers_with_features():
        config = Config.parse(reply(layer.to_json(), name, int8_dot=True, vector_width=16)["config"], layer)
        check_config(layer, config, STOCK_TARGETS[name])


@pytest.mark.parametrize(
    ("lanes", "k", "expected"),
    [(16, 64, True), (16, 1, True), (8, 64, True), (8, 3, True), (8, 1, False), (4, 64, False)],
)
def test_the_cpu_rule_takes_x86s_dot_products_where_they_gain(lanes, k, expected):
    config = reply(MATMUL | {"dtype": "i8", "k": k}, "cpu", vector_width=lanes)["config"]
    assert (config.get("x86_dot", False), config["vector_width"]) == (expected, lanes)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_rules_answer_only_what_their_source_covers(name):
    for layer in layers_with_features():
        covered = set(layer.features) <= {"stride_by_axis", "dilation_by_axis"}
        assert ("config" if covered else "unsupported") in reply(layer.to_json(), name)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_choices_are_legal(name):
    # IREE's matmul search never reads the thread limit, and passes the generic target's when M is short.
    limits = Target(name, {"max_workgroup_threads": 256} if name == "generic" else {}).limits(None)
    for layer in [*(layer for suite in DENSE_SUITES for layer in load_suite(suite)), *random_layers(300)]:
        check_config(layer, Config.parse(reply(layer.to_json(), name)["config"], layer), limits)


@pytest.mark.parametrize("name", PUBLISHED)
def test_any_subgroup_size_and_memory_gets_a_well_formed_config(name):
    draw = random.Random(name)
    for layer in random_layers(300):
        overrides = {
            "subgroup_size": draw.choice((1, 2, 3, 4, 8, 24, 48, 128)),
            "shared_memory_bytes": draw.choice((0, 4096, 16384)),
            "max_workgroup_threads": draw.choice((1, 3, 100, 256)),
        }
        Config.parse(reply(layer.to_json(), name, **overrides)["config"], layer)


@pytest.mark.parametrize("name", STOCK_TARGETS)
def test_every_rule_tiles_unsigned_operands_as_it_does_signed_ones(name):
    signed = [layer.changed(dtype="i8") for layer in random_layers(12)]
    replies = [reply(layer.to_json(), name) for layer in signed]
    assert any("config" in each for each in replies)
    for signs in UNSIGNED:
        assert [reply(layer.changed(**signs).to_json(), name) for layer in signed] == replies
