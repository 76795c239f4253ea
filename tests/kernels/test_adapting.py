"""tf32 runs as f32, and a config that packs its weights runs unpacked on an activation."""

from dataclasses import replace

import pytest

from tests.kernels import tensor_cases
from tests.kernels.cases import random_case
from tests.kernels.preprocessor import DEVICES
from tilewatch.device.jobs import Job
from tilewatch.device.opencl.backend import LayerBuffers
from tilewatch.kernels.adapting import as_built
from tilewatch.kernels.generate import plan_kernel
from tilewatch.kernels.legality import check_config
from tilewatch.kernels.space import neighbours, starting_configs
from tilewatch.kernels.weights import Matrices
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import Limits
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.operands import random_operands
from tilewatch.workloads.dense.reference import DenseReference

CPU = DEVICES["x86"][0]
HOPPER = replace(DEVICES["nvidia"][0], tensor_cores="wgmma", tensor_shared_bytes=227 * 1024)
LIMITS = Limits(256, 49152)
CASES = [*map(random_case, range(200)), *map(tensor_cases.random_case, range(100))]
TENSOR = {"workgroup": [32, 4, 1], "subgroup_tile": {"m": 16, "n": 16}, "staging_depth": 2}


def changed(layer, **fields):
    return DenseLayer(**layer.to_json() | fields)


def offered(layer, device):
    starts = starting_configs(layer, device)
    return [*starts, *(other for start in starts for other in neighbours(layer, start, device))]


def test_tf32_has_the_kernels_and_the_space_of_f32():
    for layer, config in (case for case in CASES if case[0].dtype == "f32"):
        check_config(twin := changed(layer, dtype="tf32"), config, LIMITS)
        assert config.plan(twin, HOPPER) == config.plan(layer, HOPPER)
    layer = DenseLayer(name="product", op="matmul", dtype="f32", m=256, n=256, k=256)
    assert offered(changed(layer, dtype="tf32"), HOPPER) == offered(layer, HOPPER)


def test_what_is_legal_on_weights_is_legal_on_an_activation_and_packs_nothing():
    packed = 0
    for layer, config in (case for case in CASES if case[0].op == "matmul"):
        for transpose_b in (False, True):
            weighted = changed(layer, transpose_b=transpose_b)
            try:
                check_config(weighted, config, LIMITS)
            except IllegalProgram:
                continue
            check_config(marked := changed(weighted, activation_b=True), config, LIMITS)
            check_config(*as_built(marked, config), LIMITS)
            plan = config.plan(marked, HOPPER)
            assert isinstance(plan.buffers["weights"], Matrices)
            is_packed = config.weight_layout == "packed"
            assert (plan != config.plan(weighted, HOPPER)) == bool(config.notes(marked)) == is_packed
            packed += is_packed
    assert packed > 20


@pytest.mark.parametrize(
    ("shape", "fields"),
    [
        (
            {"dtype": "i8"},
            {"workgroup": [1, 1, 1], "thread_tile": {"n": 8, "k": 4}, "int8_dot": True, "x86_dot": True},
        ),
        ({"dtype": "i8"}, TENSOR | {"intrinsic": "wgmma", "thread_tile": {"k": 32}}),
        ({"dtype": "tf32", "transpose_b": True}, TENSOR | {"intrinsic": "fma", "thread_tile": {"k": 8}}),
    ],
    ids=["filled up to fours", "wgmma", "fma"],
)
def test_a_config_that_is_legal_only_packed_is_right_on_an_activation(driver, shape, fields):
    layer = DenseLayer(name="scores", op="matmul", batch=2, m=9, n=20, k=37, activation_b=True, **shape)
    config = ConfigProgram.parse(fields | {"weight_layout": "packed"}, layer)
    check_config(layer, config, LIMITS)
    check_config(*as_built(layer, config), LIMITS)
    with pytest.raises(IllegalProgram):
        check_config(layer, config.replace(weight_layout="plain"), LIMITS)
    planner = tensor_cases.stand_in_plan if config.intrinsic else plan_kernel
    plan = planner(layer, config, driver.device)
    operands = random_operands(layer)
    outputs, *_ = LayerBuffers(driver, layer, operands).load(Job(layer, config, plan, "unpacked"))
    assert DenseReference(layer, operands).mismatch(outputs, half_sums=False) is None


@pytest.mark.parametrize("device", [CPU, HOPPER], ids=["cpu", "gpu"])
def test_the_tuner_does_not_offer_to_pack_an_activation(device):
    layer = DenseLayer(name="product", op="matmul", dtype="f16", m=256, n=256, k=256)
    assert "packed" in {config.weight_layout for config in offered(layer, device)}
    assert {config.weight_layout for config in offered(changed(layer, activation_b=True), device)} == {
        "plain"
    }
