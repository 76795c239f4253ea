"""Any mapping of threads gives the right output, so these tests look at who computes what, and from where."""

from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

from tilewatch.device.opencl.launching import BoundKernel, run
from tilewatch.device.opencl.memory import Memory
from tilewatch.kernels.generate import plan_kernel
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.operands import random_operands
from tilewatch.workloads.dense.reference import DenseReference
from tilewatch.workloads.reference import poisoned

# xyz of each lane in turn. The first five are what ComputeShaderCommon.cpp of Intel's graphics compiler
# (intel/intel-graphics-compiler, commit 76341a43) computes.
LANES = [
    ((2, 6, 1), "QuadTile", "XYZ", "000 100 010 110 020 120 030 130 040 140 050 150"),
    ((4, 4, 1), "QuadTile", "XYZ", "000 100 010 110 200 300 210 310 020 120 030 130 220 320 230 330"),
    (
        (4, 3, 2),
        "X",
        "XYZ",
        "000 100 200 300 010 110 210 310 020 120 220 320 001 101 201 301 011 111 211 311 021 121 221 321",
    ),
    (
        (8, 8, 1),
        "TileY",
        "YXZ",
        "000 010 020 030 100 110 120 130 200 210 220 230 300 310 320 330 400 410 420 430 500 510 520 530 "
        "600 610 620 630 700 710 720 730 040 050 060 070 140 150 160 170 240 250 260 270 340 350 360 370 "
        "440 450 460 470 540 550 560 570 640 650 660 670 740 750 760 770",
    ),
    (
        (4, 8, 1),
        "TileY",
        "YXZ",
        "000 010 020 030 100 110 120 130 200 210 220 230 300 310 320 330 "
        "040 050 060 070 140 150 160 170 240 250 260 270 340 350 360 370",
    ),
    ((2, 6, 1), "TileY", "XYZ", "000 010 100 110 020 030 120 130 040 050 140 150"),
    ((2, 2, 2), "X", "XZY", "000 100 001 101 010 110 011 111"),
    ((2, 2, 2), "X", "YXZ", "000 010 100 110 001 011 101 111"),
    ((2, 2, 2), "X", "ZXY", "000 001 100 101 010 011 110 111"),
    ((2, 2, 2), "X", "YZX", "000 010 001 011 100 110 101 111"),
    ((2, 2, 2), "X", "ZYX", "000 001 010 011 100 101 110 111"),
]
MATMUL = DenseLayer(name="matmul", op="matmul", dtype="f32", m=32, n=32, k=24)


def output_of(driver, layer, plan, **arrays):
    output = poisoned(*layer.arrays.outputs)
    arrays |= {"input": random_operands(layer)["input"], "output": output}
    memory = {name: Memory.of(driver, array) for name, array in arrays.items()}
    run(driver, [BoundKernel(driver, plan, memory)])
    return memory["output"].read().view(output.dtype).reshape(output.shape)


def writers(driver, shape, who="get_local_id", **fields):
    """The real kernel for an `add`, except that it stores the ID of the lane or group in place of the sum."""
    sizes = dict(zip(("batch", "height", "width", "channels"), shape, strict=True))
    layer = DenseLayer(name="add", op="add", dtype="f32", **sizes)
    config = ConfigProgram.parse({"thread_tile": {}} | fields, layer)
    plan = plan_kernel(layer, config, driver.device)
    source = plan.source.replace("lanes = {AS_NUMBERS(sum)}", f"lanes = {{(number_vector)(number){who}(0)}}")
    weights = plan.buffers["weights"].contents(layer, random_operands(layer))
    return output_of(driver, layer, replace(plan, source=source), weights=weights)


@pytest.mark.parametrize(("size", "layout", "order", "expected"), LANES)
def test_lanes_take_their_published_positions(driver, size, layout, order, expected):
    lanes = writers(driver, (1, *reversed(size)), workgroup=size, lane_layout=layout, walk_order=order)
    assert [lanes[0, int(z), int(y), int(x)] for x, y, z in expected.split()] == list(range(lanes.size))


def test_the_axis_bug_of_2021_leaves_one_busy_lane(driver):
    bug = {"thread_axes": ["ow", "oh", "b"], "workgroup_tile": {"ow": 1, "oc": 64}}
    assert not writers(driver, (1, 2, 3, 64), workgroup=[64, 1, 1], **bug).any()
    assert (writers(driver, (1, 2, 3, 64), workgroup=[64, 1, 1]) == np.arange(64)).all()


def test_threads_share_a_workgroup_tile_cyclically(driver):
    fields = {"workgroup": [2, 1, 1], "thread_tile": {"oc": 2}, "workgroup_tile": {"b": 2, "oc": 6}}
    assert (writers(driver, (2, 1, 1, 11), **fields) == [0, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0]).all()
    assert (writers(driver, (2, 1, 1, 11), "get_group_id", **fields) == [0] * 6 + [1] * 5).all()


def test_the_vector_loop_reads_the_image_and_the_leftover_loop_the_buffer(driver):
    fields = {"thread_tile": {"k": 16}, "weight_layout": "transposed", "weights_as_image": True}
    config = ConfigProgram.parse({"workgroup": [4, 4, 1]} | fields, MATMUL)
    operands = random_operands(MATMUL)
    in_vector_loop = np.arange(MATMUL.k)[:, None] < 16
    plan = plan_kernel(MATMUL, config, driver.device)
    texels, leftovers = (
        arrangement.contents(MATMUL, operands | {"weights": operands["weights"] * kept})
        for arrangement, kept in (
            (plan.buffers["weights_image"], in_vector_loop),
            (plan.buffers["weights"], ~in_vector_loop),
        )
    )
    output = output_of(driver, MATMUL, plan, weights=leftovers, weights_image=texels)
    assert DenseReference(MATMUL, operands).mismatch({"output": output}, half_sums=False) is None


@pytest.mark.parametrize(("depth", "store_stage", "buffers"), [(0, 1, 0), (1, 1, 1), (2, 1, 2), (2, 0, 3)])
def test_staging_takes_one_buffer_a_stage(driver, depth, store_stage, buffers):
    fields = {"workgroup": [4, 4, 1], "thread_tile": {"m": 4, "n": 4, "k": 4}}
    config = ConfigProgram.parse(fields | {"staging_depth": depth, "store_stage": store_stage}, MATMUL)
    kernel = cl.Kernel(driver.build(plan_kernel(MATMUL, config, driver.device).source, ("-w",)), "run_layer")
    used = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, driver.queue.device)
    assert used == buffers * 4 * (16 * (4 + 4) + 4 * 16)


@pytest.mark.parametrize(
    ("dtype", "field", "ability", "define"),
    [
        ("f16", "native_half", {}, "EMULATED_HALF 1"),
        ("f16", "native_half", {"native_half": True}, "EMULATED_HALF 0"),
        ("f16", "native_half", {"native_half": True, "platform": "NVIDIA CUDA"}, "PTX_HALF 1"),
        ("i8", "int8_dot", {}, "DOT_NONE 1"),
        ("i8", "int8_dot", {"int8_dot": "arm"}, "DOT_ARM 1"),
    ],
)
def test_arithmetic_follows_what_the_device_has(device, dtype, field, ability, define):
    layer = DenseLayer(name="secret */ name", op="matmul", dtype=dtype, m=4, n=4, k=4)
    config = ConfigProgram.parse({"workgroup": [1, 1, 1], "thread_tile": {"k": 4}, field: True}, layer)
    source = plan_kernel(layer, config, replace(device, **ability)).source
    assert f"#define {define}\n" in source
    assert "secret" not in source
