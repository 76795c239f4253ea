"""Kernels against NumPy, on real OpenCL. A worker raises unless the output is right."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.device.fixtures import timed_here
from tests.kernels import tensor_cases
from tests.kernels.cases import SEEDS_WITH_FEATURES, random_case
from tests.tools import DOES_NOT_APPLY, need
from tilewatch.device.jobs import Job
from tilewatch.device.opencl.backend import LayerBuffers
from tilewatch.device.worker import Worker
from tilewatch.kernels.config import Config
from tilewatch.kernels.generate import plan_kernel
from tilewatch.kernels.legality import check_config
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.operands import random_operands
from tilewatch.workloads.dense.reference import DenseReference

SEEDS = [*range(63), 343, *SEEDS_WITH_FEATURES]
WINDOW = {"filter_height": 3, "filter_width": 3, "pad_top": 1, "pad_left": 1, "pad_right": 1}


def matmul(dtype, m, n, k, **fields):
    return DenseLayer(name="matmul", op="matmul", dtype=dtype, m=m, n=n, k=k, **fields)


def image(op, dtype, channels, **fields):
    return DenseLayer(name=op, op=op, dtype=dtype, height=5, width=6, channels=channels, **fields)


def case(layer, workgroup, thread_tile, **fields):
    return layer, ConfigProgram.parse({"workgroup": workgroup, "thread_tile": thread_tile, **fields}, layer)


CASES = {f"seed {seed}": random_case(seed) for seed in SEEDS} | {
    "long int8 reduction": case(matmul("i8", 4, 8, 100_000), [2, 2, 1], {"n": 4, "k": 4}),
    "long int8 dot": case(
        matmul("i8", 4, 8, 100_000), [1, 2, 1], {"n": 8, "k": 8}, int8_dot=True, vector_width=8
    ),
    "tile larger than the layer": case(matmul("f32", 3, 5, 7), [16, 16, 1], {"m": 4096, "n": 4096, "k": 999}),
    "largest tile": case(matmul("f32", 130, 130, 70), [8, 4, 1], {"m": 128, "n": 128, "k": 64}),
    "largest tile with barriers": case(
        matmul("f32", 130, 130, 9), [8, 4, 1], {"m": 128, "n": 128, "k": 4}, staging_depth=1
    ),
    "tile too wide to unroll": case(
        matmul("i8", 9, 513, 33), [2, 1, 1], {"n": 512, "k": 16}, weight_layout="transposed"
    ),
    "workgroup tile past the edge": case(matmul("f32", 3, 12, 5), [1, 1, 1], {}, workgroup_tile={"n": 8}),
    "half through barriers": case(matmul("f16", 13, 12, 5), [8, 1, 1], {"m": 2}, reduction_threads=2),
    "vector wider than a pixel": case(
        image("depthwise", "f16", 3, **WINDOW), [1, 2, 1], {"ow": 2, "oc": 8}, vector_width=8
    ),
    "last vector overlaps the one before": case(
        image("depthwise", "f32", 13, **WINDOW), [1, 1, 1], {"ow": 4, "oc": 8}, workgroup_tile={"oc": 16}
    ),
    "last block starts between two others": case(
        image("depthwise", "i8", 8, **WINDOW),
        [1, 1, 1],
        {"oh": 2, "ow": 3, "oc": 8},
        workgroup_tile={"ow": 4},
    ),
    "filter too spread out to slide": case(
        image("depthwise", "f32", 4, **WINDOW | {"dilation": 40, "pad_top": 79, "pad_left": 79}),
        [1, 1, 1],
        {"ow": 2, "oc": 4},
    ),
    "Arm's blocks with a leftover loop": case(
        image("conv2d", "f16", 24, filters=3, **WINDOW),
        [1, 4, 1],
        {"pixels": 5, "oc": 3, "ic": 16},
        weight_layout="transposed",
        weights_as_image=True,
    ),
}


@pytest.fixture(scope="module")
def worker(device):
    with Worker(device) as worker:
        yield worker


@pytest.mark.parametrize("name", CASES)
def test_output_is_right(worker, name):
    layer, config = CASES[name]
    check_config(layer, config, worker.device.limits)
    assert worker.time(layer, config, 1)[0] > 0


def test_depthwise_is_right_in_the_order_that_a_gpu_gets(driver):
    def as_for_a_gpu(layer, config, device):
        return plan_kernel(layer, config, replace(device, kind="gpu"))

    cases = [(layer, config) for layer, config in map(random_case, SEEDS) if layer.op == "depthwise"]
    assert all(min(timed_here(driver, layer, config, as_for_a_gpu)) > 0 for layer, config in cases)


@pytest.mark.parametrize(
    ("fields", "tile", "unrolled"),
    [
        ({"dtype": "f32", "channels": 7, "stride": 2, "dilation_width": 3}, (2, 3, 4), True),
        ({"dtype": "i8", "channels": 12, "dilation": 2, "pad_top": 3, "pad_right": 2}, (3, 2, 8), True),
        ({"dtype": "f16", "channels": 6, "stride_height": 4, "batch": 2, "pad_left": 1}, (2, 1, 2), True),
        (
            {"dtype": "f32", "channels": 5, "filter_height": 15, "filter_width": 9, "pad_top": 7},
            (2, 4, 2),
            False,
        ),
    ],
)
def test_a_gpu_slides_its_filter_over_any_shape(driver, fields, tile, unrolled):
    shape = {"height": 13, "width": 14, "filter_height": 3, "filter_width": 3}
    layer = DenseLayer(name="sliding", op="depthwise", **shape | fields)
    tile = dict(zip(("oh", "ow", "oc"), tile, strict=True))
    config = ConfigProgram.parse({"workgroup": [2, 2, 2], "thread_tile": tile, "sliding_filter": True}, layer)
    plan, operands = plan_kernel(layer, config, replace(driver.device, kind="gpu")), random_operands(layer)
    assert "#define SLIDING_WINDOW 1" in plan.source
    assert f"#define UNROLL_FILTER_H {unrolled:d}" in plan.source
    outputs = LayerBuffers(driver, layer, operands).load(Job(layer, config, plan, "sliding")).outputs
    assert DenseReference(layer, operands).mismatch(outputs, half_sums=config.half_sums) is None


def test_pocl_3_0_builds_every_kind_of_kernel_without_its_long_header(driver):
    if not driver.device.driver.startswith("3.0"):
        pytest.skip(f"{DOES_NOT_APPLY}: other versions of PoCL keep their header")
    for layer, config in map(random_case, SEEDS[::3]):
        plan = plan_kernel(layer, config, driver.device)
        assert "BUILT_IN" in driver.build(plan.source, plan.build_options).source
    assert "BUILT_IN" not in driver.build("kernel void f(global float *x) { *x = sin(*x); }").source


def test_random_cases_reach_every_field():
    configs = [random_case(seed)[1] for seed in SEEDS] + [
        tensor_cases.random_case(seed)[1] for seed in range(3)
    ]
    assert {field for config in configs for field in config.model_dump(exclude_defaults=True)} == set(
        Config.model_fields
    )


def test_no_access_is_out_of_bounds_or_in_a_race(tmp_path):
    log = tmp_path / "oclgrind.log"
    command = [need("oclgrind"), "--data-races", "--uniform-writes", "--log", log]
    # By default Oclgrind optimises for size, which turns `% 4` into 2-bit arithmetic that it does not wrap.
    command += ["--build-options", "-O1"]
    command += [sys.executable, "-m", "tests.kernels.cases", *map(str, SEEDS)]
    result = subprocess.run(
        command,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"POCL_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.stdout.count("is right on Oclgrind") == len(SEEDS), result.stderr
    assert log.read_text() == ""
