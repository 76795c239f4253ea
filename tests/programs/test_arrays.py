"""An op's named arrays on real OpenCL: every kind of argument, updates in place, guards and cold copies.

To try another device: TEST_DEVICE=nvidia pytest --noconftest tests/programs/test_arrays.py
"""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.programs.arrays import GAIN, IN_PLACE, SCALE, X, launch, layer_of, parsed, times
from tests.tools import DOES_NOT_APPLY, need
from tilewatch.device.bench import Workload
from tilewatch.device.child import Failure, Refused, WrongOutput
from tilewatch.device.faults import BeyondDevice
from tilewatch.device.opencl.backend import OpenCLBackend, _shrink
from tilewatch.device.opencl.discovery import select_device
from tilewatch.device.opencl.launching import run
from tilewatch.device.opencl.runner import plan_job
from tilewatch.device.opencl.timer import Timed
from tilewatch.device.process import kernel_cache
from tilewatch.workloads.plan import Launch
from tilewatch.workloads.problem import Problem
from tilewatch.workloads.reference import Reference


@pytest.fixture(scope="module")
def backend():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_CACHE_DIR", str(kernel_cache()))
        backend = OpenCLBackend(select_device(os.environ.get("TEST_DEVICE", "pocl")))
    backend.timer._sweep_bytes = 1 << 16  # so that a lap is short
    return backend


def timed(backend, problem, *launches, **keys):
    """Checks and times it as a worker does. Returns what is then loaded."""
    layer, device = layer_of(problem), backend.driver.device
    program = parsed(layer, *launches, **keys)
    workload = Workload(backend, device, layer, "cold", Reference(problem, layer.made.bounds))
    workload.load(plan_job(layer, program, device), exact_too=True)
    assert min(workload.samples([program.key], 2)) > (0,)
    return workload.on_device.programs[program.key]


def test_scalars_and_vectors_arrive_with_their_values(backend):
    given = {
        "char": {"i8": -128},
        "uchar": {"u8": 255},
        "short": {"i16": -32768},
        "ushort": {"u16": 65535},
        "ulong": {"u64": 2**64 - 1},
        "int2": {"i32": [4, -8]},
        "int3": {"i32": [1, 2, 3]},
        "char3": {"i8": [-1, 2, -3]},
        "float4": {"f32": [1, -2, 3e9, 4]},
        "ushort8": {"u16": [*range(8)]},
        "uchar16": {"u8": [*range(240, 256)]},
    }
    lanes = {
        f"my_{name}" + (f".s{lane:x}" if isinstance(value, list) else ""): int(number) % 2**64
        for name, argument in given.items()
        for value in argument.values()
        for lane, number in enumerate(value if isinstance(value, list) else [value])
    }
    # Few devices take a half by value, so it arrives as its bits.
    lanes["bits"] = int(np.float16(-1.5).view(np.uint16))
    parameters = ", ".join(f"{name} my_{name}" for name in given)
    source = f"""kernel void run(global long *y, {parameters}, ushort bits) {{
        {" ".join(f"y[{index}] = {lane};" for index, lane in enumerate(lanes))}
    }}"""
    problem = Problem(outputs={"y": np.array([*lanes.values()], np.uint64)})
    timed(backend, problem, launch("run", "y", *given.values(), {"f16": -1.5}, source=source))


def test_null_is_a_null_pointer(backend):
    timed(backend, SCALE, launch("optional", "x", "gain", "y", None))
    with pytest.raises(WrongOutput):
        timed(backend, SCALE, launch("optional", "x", "gain", "y", "x"))


@pytest.mark.parametrize("forms", ["111", "222"])
def test_inputs_weights_and_outputs_as_images(backend, forms):
    timed(backend, SCALE, times(forms, "x", "gain", "y"))


@pytest.mark.parametrize(
    ("first", "second"), [("bb2", "bbb"), ("bbb", "2bb"), ("111", "222"), ("222", "111")]
)
def test_scratch_is_kept_in_step_with_its_images(backend, first, second):
    timed(
        backend,
        SCALE,
        times(first, "x", "ones", "between"),
        times(second, "between", "packed", "y"),
        prepare=[launch("ones", "ones"), times(first, "gain", "ones", "packed")],
        scratch=dict.fromkeys(["ones", "between", "packed"], X.nbytes),
    )


@pytest.mark.parametrize(
    ("stored", "keys", "read"),
    [
        (np.float16, {}, "read_imagef(x, at).y"),
        (np.int8, {}, "read_imagei(x, at).y"),
        (np.uint16, {"channels": 1, "width": 8}, "read_imageui(x, at * (int2)(4, 1) + (int2)(1, 0)).x"),
        (np.uint8, {"channels": 1, "type": "u32"}, "read_imageui(x, at).x >> 8 & 255"),
    ],
)
def test_an_image_has_its_array_s_type_unless_it_is_given_one(backend, stored, keys, read):
    x = np.arange(128).astype(stored).reshape(16, 2, 4)
    source = f"""kernel void run(read_only image2d_t x, global float *y) {{
        int i = get_global_id(0); int2 at = (int2)(i % 2, i / 2); y[i] = {read};
    }}"""
    problem = Problem(inputs={"x": x}, outputs={"y": x[..., 1].astype(np.float32)})
    timed(
        backend, problem, launch("run", {"image": "x", "width": 2, "height": 16} | keys, "y", source=source)
    )


@pytest.mark.parametrize("problem", [SCALE, IN_PLACE], ids=["apart", "in place"])
@pytest.mark.parametrize("forms", ["bbb", "b1b", "b2b"])
def test_each_timed_use_of_a_lap_reads_its_own_copy_and_is_right(backend, monkeypatch, problem, forms):
    [(output, expected)] = problem.outputs.items()
    loaded = timed(backend, problem, times(forms, "x", "gain", output))
    monkeypatch.setitem(vars(backend.timer), "can_flush", False)
    uses = [use for use, is_timed in backend.timer.steps([Timed(*loaded[:2])] * 4) if is_timed]
    assert len({use.memory["gain"] for use in (loaded.kernel, *uses)}) == 5
    # With the first weights gone, only a copy can give the right output.
    first = loaded.weights["gain"]
    first.copy_from(first.of(backend.driver, np.zeros_like(GAIN)))
    first.refresh_images()
    for use in uses:
        run(backend.driver, [use])
        assert np.array_equal(use.memory[output].read().view(np.float32), expected.ravel())


def test_large_weights_go_through_laps_since_a_use_may_read_few_of_them(backend, monkeypatch):
    problem = replace(SCALE, weights={"gain": np.resize(GAIN, 1 << 16)})
    layer, given = layer_of(problem), []
    program = parsed(layer, times("bbb", "x", "gain", "y"))
    buffers = backend.open(layer, Reference(problem).operands)
    buffers.load(plan_job(layer, program, backend.driver.device))
    monkeypatch.setitem(vars(backend.timer), "can_flush", False)
    monkeypatch.setattr(backend.timer, "time", lambda uses: given.extend(backend.timer.steps(uses)))
    buffers.time([program.key], "cold")
    assert [use.plan.launches[0].kernel for use, _ in given] == ["sweep", "times_bbb", "times_bbb"]


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_an_update_in_place_starts_from_its_input_at_every_timed_use(backend, cache):
    layer = layer_of(IN_PLACE)
    program = parsed(layer, times("bbb", "x", "gain", "x"))
    buffers = backend.open(layer, Reference(IN_PLACE).operands)
    buffers.load(plan_job(layer, program, backend.driver.device))
    assert len(buffers.time([program.key] * 5, cache)) == 5
    left = buffers.programs[program.key].kernel.memory["x"].read().view(np.float32)
    assert np.array_equal(left, (X * GAIN).ravel())


def test_the_programs_of_a_layer_share_what_they_read_and_nothing_else_is_uploaded(backend):
    problem = replace(SCALE, weights={"gain": GAIN, "unread": np.zeros(1 << 20, np.float32)})
    layer = layer_of(problem)
    buffers = backend.open(layer, Reference(problem).operands)
    for forms in ("bbb", "222"):
        buffers.load(plan_job(layer, parsed(layer, times(forms, "x", "gain", "y")), backend.driver.device))
    first, second = (loaded.kernel.memory for loaded in buffers.programs.values())
    assert first == second and first.keys() == {"x", "gain", "y"}
    assert buffers.bytes < 1 << 20


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        ("past_output", "outside the y buffer, 1 or more elements past the end"),
        ("past_scratch", "outside the state buffer, 21 or more bytes past the end"),
        ("before_scratch", "outside the state buffer, 1 or more bytes before"),
        ("past_scratch_later", "outside the state buffer, 1 or more bytes past the end"),
        ("remember", "on other input values"),
        ("if_poisoned", "on other input values"),
    ],
)
def test_a_stray_write_and_work_that_is_kept_are_wrong(backend, kernel, words):
    with pytest.raises(WrongOutput, match=words):
        timed(backend, SCALE, launch(kernel, "x", "gain", "y", "state"), scratch={"state": X.nbytes})


def test_what_is_kept_of_the_weights_does_no_harm(backend):
    timed(backend, SCALE, launch("pack_lazily", "x", "gain", "y", "state"), scratch={"state": X.nbytes})


def test_weights_may_not_be_overwritten(backend):
    with pytest.raises(Failure, match="overwrote its gain"):
        timed(backend, SCALE, times("bbb", "x", "gain", "y"), launch("ones", "gain"))


def test_a_table_is_prepared_untimed_for_an_op_without_weights(backend):
    problem = Problem(inputs={"x": X}, outputs={"y": X})
    keys = {"prepare": [launch("ones", "table")], "scratch": {"table": X.nbytes}}
    plan = timed(backend, problem, times("b2b", "x", "table", "y"), **keys).kernel.plan
    assert [each.kernel for each in plan.launches] == ["times_b2b"]


@pytest.mark.parametrize(
    ("forms", "largest", "words"), [("111", 0, "has no images"), ("222", 4, "device's largest, 4 by 4")]
)
def test_an_image_may_be_beyond_the_device(backend, forms, largest, words):
    layer, device = (
        layer_of(SCALE),
        replace(backend.driver.device, max_image_width=largest, max_image_height=largest),
    )
    with pytest.raises(BeyondDevice, match=words):
        plan_job(layer, parsed(layer, times(forms, "x", "gain", "y")), device)


def test_a_format_may_be_beyond_the_device(backend, monkeypatch):
    monkeypatch.setattr("pyopencl.get_supported_image_formats", lambda *_: [])
    with pytest.raises(Refused, match="no format for the image of 32 texels"):
        timed(backend, SCALE, times("111", "x", "gain", "y"))


def test_a_non_uniform_grid_is_right_or_else_beyond_the_device(backend):
    simulated = "Oclgrind" in backend.driver.device.name
    cut = {"local": [5], "options": ["-cl-std=CL2.0" if simulated else "-cl-std=CL3.0"]}
    source = "kernel void run(global int *y) { y[get_global_id(0)] = get_local_size(0); }"
    problem = Problem(outputs={"y": np.array([5] * 30 + [2] * 2, np.int32)})
    if backend.driver.queue.device.non_uniform_work_group_support:
        timed(backend, problem, launch("run", "y", source=source, **cut))
    else:
        assert not simulated
        with pytest.raises(Refused, match="has no non-uniform workgroups"):
            timed(backend, problem, launch("run", "y", source=source, **cut))


def test_non_uniform_grids_and_images_on_oclgrind():
    """PoCL has no non-uniform workgroups, and checks less of how images are used."""
    library = Path(need("oclgrind")).parents[1] / "lib/oclgrind/liboclgrind-rt-icd.so"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--noconftest",
        "-sk",
        "is_right or as_images or in_step",
        __file__,
    ]
    variables = {**os.environ, "OCL_ICD_FILENAMES": str(library), "TEST_DEVICE": "oclgrind"}
    result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0 and "Invalid" not in result.stderr, result.stdout + result.stderr


@pytest.mark.parametrize(("whole", "least"), [(3, 3), (64, 8), (67, 11), (65539, 65539), (1 << 20, 65536)])
def test_a_grid_that_is_shrunk_for_compiling_keeps_its_last_workgroup(whole, least):
    assert _shrink(Launch("run", (whole,), (8,), ())).global_size == (least,)


def test_a_language_that_the_device_lacks_is_told_from_a_mistake(backend):
    if not backend.driver.device.driver.startswith("7.1"):
        pytest.skip(f"{DOES_NOT_APPLY}: it is PoCL 7.1 that is known to lack OpenCL C 2.0")
    right = times("bbb", "x", "gain", "y")
    with pytest.raises(Refused, match=r"does not take -cl-std=CL2\.0"):
        timed(backend, SCALE, right | {"options": ["-cl-std=CL2.0"]})
    with pytest.raises(Failure, match="build failed") as fault:
        timed(backend, SCALE, right | {"source": "mistake;", "options": ["-cl-std=CL3.0"]})
    assert fault.type is Failure
