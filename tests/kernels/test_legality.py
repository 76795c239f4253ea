import json
import subprocess
import sys
from dataclasses import replace

import pytest

import heuristics
from heuristics.protocol import reply_to
from tests.kernels.cases import random_case
from tilewatch.kernels.config import Config
from tilewatch.kernels.legality import check_config, check_device
from tilewatch.kernels.space import all_configs, neighbours, starting_configs
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import Limits, Target
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.suites import load_suite

F32 = DenseLayer(name="matmul", op="matmul", dtype="f32", batch=2, m=4096, n=4096, k=64)
I8 = DenseLayer(name="matmul", op="matmul", dtype="i8", m=8, n=8, k=6)
ADD = DenseLayer(name="add", op="add", dtype="f32", height=8, width=8, channels=8)
GIANT = DenseLayer(name="giant", op="matmul", dtype="i8", m=2**31 - 1, n=2**31 - 1, k=2**31 - 1)
LAYERS = [*load_suite("standard"), *load_suite("large"), *(random_case(seed)[0] for seed in range(100))]


def config_for(layer, **fields):
    return Config.parse({"workgroup": [4, 4, 1], "thread_tile": {}} | fields, layer)


def choice(layer, target):
    reply = reply_to(json.dumps({"layer": layer.to_json(), "target": target.request(None)}).encode())
    return Config.parse(reply["config"], layer)


@pytest.mark.parametrize(
    ("layer", "fields", "message"),
    [
        (F32, {"workgroup": [32, 32, 1]}, "workgroup: 1024 threads .* max_workgroup_threads, 256"),
        (F32, {"reduction_threads": 32}, "reduction_threads: 512 threads"),
        (
            F32,
            {"thread_tile": {"k": 4096}, "staging_depth": 1},
            "staging_depth: .* shared_memory_bytes, 16384",
        ),
        (F32, {"thread_tile": {"m": 4096, "n": 4096}}, "thread_tile: .* limit of 16384"),
        (F32, {"workgroup": [16, 16, 1], "thread_tile": {"m": 64, "n": 64}}, "limit of 524288"),
        (F32, {"split_reduction": 2048}, "split_reduction: 2048"),
        (F32, {"vector_width": 4}, "vector_width: .* thread_tile.n, 1"),
        (F32, {"vector_width": 3, "thread_tile": {"n": 3}}, "vector_width: 3"),
        (F32, {"store_stage": 0}, "store_stage"),
        (F32, {"native_half": True}, "native_half"),
        (F32, {"int8_dot": True}, "int8_dot: applies to i8"),
        (F32, {"weights_as_image": True}, "weights_as_image: .*transposed"),
        (F32, {"staging_depth": 1, "weight_layout": "transposed"}, "staging_depth"),
        (F32, {"staging_depth": 1, "workgroup": [4, 4, 2]}, "one batch at a time"),
        (F32, {"staging_depth": 1, "workgroup_tile": {"m": 8}}, "workgroup_tile: .* one pass"),
        (F32, {"weight_layout": "packed", "workgroup_tile": {"n": 6}}, "workgroup_tile.n: .* 4"),
        (F32, {"lane_layout": "QuadTile", "workgroup": [3, 2, 1]}, "lane_layout"),
        (I8, {"int8_dot": True, "thread_tile": {"k": 4}}, "int8_dot: 4 must divide"),
        (I8, {"int8_dot": True, "x86_dot": True, "thread_tile": {"n": 4, "k": 4}}, "int8_dot: 4 must divide"),
        (ADD, {"staging_depth": 1}, "staging_depth: applies to matmul and conv2d"),
    ],
)
def test_refusals_name_the_field_and_the_limit(layer, fields, message):
    with pytest.raises(IllegalProgram, match=message):
        check_config(layer, config_for(layer, **fields), Limits(256, 16384))


@pytest.mark.parametrize(
    ("layer", "limits", "message"),
    [
        (F32, {"max_workgroup_threads": 8}, "device's max_workgroup_threads"),
        (F32, {"max_image_width": 0, "max_image_height": 0}, "weights_as_image: 16x8192 texels"),
        (F32, {"max_allocation_bytes": 2**24}, "the output: .* largest allocation"),
        (F32, {"memory_bytes": 2**27}, "device's memory"),
        (GIANT, {}, "32-bit indexing"),
    ],
)
def test_a_legal_config_can_be_beyond_a_device(device, layer, limits, message):
    config = config_for(
        layer, thread_tile={"k": 4}, weight_layout="transposed", weights_as_image=layer is F32
    )
    check_config(layer, config, Limits())
    with pytest.raises(IllegalProgram, match=message):
        check_device(layer, config, replace(device, **limits))


@pytest.mark.parametrize("name", heuristics.TARGETS)
def test_every_rule_chooses_what_the_kernels_can_obey(name):
    # Published rules never look at the limit on threads; staging must stay within the memory they count on.
    limits = replace(Target(name).limits(None), max_workgroup_threads=None)
    for layer in LAYERS:
        check_config(layer, choice(layer, Target(name)), limits)


@pytest.mark.parametrize(
    "target",
    [
        Target("cpu", {"vector_width": 1, "compute_units": 1}),
        Target("cpu", {"vector_width": 16, "compute_units": 128}),
        Target("gpu", {"native_half": True, "int8_dot": True, "compute_units": 132}),
        Target("gpu", {"subgroup_size": 64, "max_workgroup_threads": 256, "shared_memory_bytes": 16384}),
        Target("gpu", {"subgroup_size": 3, "max_workgroup_threads": 5, "shared_memory_bytes": 0}),
        Target("gpu", {"subgroup_size": 1, "max_workgroup_threads": 1, "compute_units": 1}),
    ],
    ids=lambda target: target.key,
)
def test_own_rules_keep_within_any_limits(target):
    for layer in [*LAYERS, GIANT]:
        check_config(layer, choice(layer, target), target.limits(None))


@pytest.mark.parametrize(
    "properties", [{}, {"kind": "gpu", "subgroup_size": 32, "max_workgroup_threads": 256}]
)
def test_the_search_can_start_and_move_on_any_layer(device, properties):
    device = replace(device, **properties)
    for layer, config in map(random_case, range(42)):
        starts, around = starting_configs(layer, device), neighbours(layer, config, device)
        assert starts
        assert config not in around
        for other in [*starts, *around]:
            assert other == other.normalized(layer)
            check_config(layer, other, device.limits)


def test_the_search_stays_inside_the_exhaustive_space(device):
    everything = list(all_configs(I8, device))
    assert len(set(everything)) == len(everything)
    assert {other for config in everything for other in neighbours(I8, config, device)} == set(everything)


def test_checking_and_planning_import_no_numpy():
    code = (
        "import sys, tilewatch.kernels.legality, tilewatch.kernels.generate; sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
