"""Configs with an intrinsic. Their index arithmetic runs on PoCL, with a stand-in for the PTX."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from dashboard.tiling_picture import tiling_pictures
from tests.kernels.preprocessor import DEVICES
from tests.kernels.tensor_cases import KINDS, random_case
from tests.tools import need
from tilewatch.device.faults import BeyondDevice
from tilewatch.device.opencl.driver import with_target
from tilewatch.device.worker import Worker
from tilewatch.kernels.generate import plan_kernel
from tilewatch.kernels.legality import check_config, check_device
from tilewatch.kernels.space import neighbours, starting_configs
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.hardware import Target
from tilewatch.programs import ConfigProgram
from tilewatch.programs.choices import Chooser
from tilewatch.tracking.cause_search import CauseSearch
from tilewatch.workloads.dense.layer import DenseLayer

AMPERE = replace(DEVICES["nvidia"][0], tensor_cores="mma")
HOPPER = replace(AMPERE, tensor_cores="wgmma", tensor_shared_bytes=227 * 1024)
SEEDS = range(len(KINDS))
MATMUL = DenseLayer(name="matmul", op="matmul", dtype="i8", m=500, n=700, k=900)
WGMMA = {
    "intrinsic": "wgmma",
    "workgroup": [32, 8, 1],
    "subgroup_tile": {"m": 16, "n": 128},
    "thread_tile": {"k": 128},
    "staging_depth": 4,
    "weight_layout": "packed",
}


def config_with(**fields):
    return ConfigProgram.parse(WGMMA | fields, MATMUL)


def checked(seeds, cache, launcher=(), **variables):
    return subprocess.run(
        [*launcher, sys.executable, "-m", "tests.kernels.tensor_cases", *map(str, seeds)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"POCL_CACHE_DIR": str(cache)} | variables,
        capture_output=True,
        text=True,
    )


def test_outputs_are_right(tmp_path):
    # PoCL 7.1's default method gives wrong output for the stand-in's barriers in nested loops.
    result = checked(SEEDS, tmp_path, POCL_WORK_GROUP_METHOD="cbs")
    assert result.stdout.count(": right\n") == len(SEEDS), result.stdout + result.stderr


def test_no_access_is_out_of_bounds_or_in_a_race(tmp_path):
    log, seeds = tmp_path / "oclgrind.log", (2, 3, 5)
    command = [
        need("oclgrind"),
        "--data-races",
        "--uniform-writes",
        "--log",
        log,
        "--local-mem-size",
        "65536",
    ]
    result = checked(seeds, tmp_path, [*command, "--build-options", "-O1"])
    assert result.stdout.count("on Oclgrind Simulator: right") == len(seeds), result.stderr
    assert log.read_text() == ""


def ptx_of(layer, config):
    command = [
        need("clang"),
        "-x",
        "cl",
        "-cl-std=CL1.2",
        "-target",
        "nvptx64-nvidia-nvcl",
        "-w",
        "-O1",
        "-S",
        "-o-",
        "-",
    ]
    source = plan_kernel(layer, config, HOPPER).source
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout


def test_the_real_instructions_compile():
    code = "".join(ptx_of(*random_case(seed)) for seed in range(len(KINDS) // 2))
    for instruction in (
        "cp.async.cg",
        "ldmatrix",
        "mma.sync.aligned.m16n8k32",
        "k16.row.col.f32.bf16",
        "wgmma.mma",
    ):
        assert instruction in code


def test_wgmma_is_hidden_until_the_ptx_has_its_target():
    hidden, instruction = ptx_of(MATMUL, config_with()), re.compile(r"(?m)^\s*wgmma\.mma_async")
    uncovered = with_target(hidden, "sm_90a")
    assert not instruction.search(hidden)
    assert len(instruction.findall(uncovered)) == 128 // 32
    assert "\n.target sm_90a" in uncovered


def test_an_intrinsic_is_beyond_a_device_without_it(device):
    with Worker(device) as worker, pytest.raises(BeyondDevice, match="needs an NVIDIA GPU"):
        worker.time(MATMUL, config_with(intrinsic="mma"), 1)
    with pytest.raises(IllegalProgram, match="needs an NVIDIA Hopper GPU"):
        check_device(MATMUL, config_with(), AMPERE)
    with pytest.raises(IllegalProgram, match="the device's shared_memory_bytes, 49152"):
        check_device(MATMUL, config_with(intrinsic="mma"), AMPERE)
    check_device(MATMUL, config_with(), HOPPER)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"intrinsic": None}, "subgroup_tile: needs an intrinsic"),
        ({"intrinsic": "fma"}, "fma applies to f32, not to i8"),
        ({"int8_dot": True}, "int8_dot: does not apply with an intrinsic"),
        ({"subgroup_tile": {"m": 16}}, "needs m and n alone"),
        ({"subgroup_tile": {"m": 16, "n": 24}}, "multiples of 16"),
        ({"subgroup_tile": {"m": 64, "n": 128}}, "256 outputs a thread"),
        ({"subgroup_tile": {"m": 16, "n": 272}}, "wgmma takes at most 256"),
        ({"thread_tile": {"m": 4, "k": 128}}, "subgroup_tile.m takes its place"),
        ({"thread_tile": {"k": 48}}, "a multiple of 32"),
        ({"workgroup": [16, 8, 1]}, "a multiple of 32 on x"),
        ({"workgroup": [32, 2, 1]}, "y must be a multiple of 4"),
        ({"workgroup": [128, 8, 1]}, "registers pass the limit"),
        ({"staging_depth": 1}, "at least 2"),
        ({"staging_depth": 8}, "the target's tensor_shared_bytes"),
        ({"weight_layout": "plain"}, "cannot transpose i8"),
    ],
)
def test_a_config_that_no_kernel_can_obey_is_refused(fields, message):
    with pytest.raises(IllegalProgram, match=message):
        check_config(MATMUL, config_with(**fields), HOPPER.limits)


@pytest.mark.parametrize("device", [AMPERE, HOPPER], ids=["Ampere", "Hopper"])
def test_the_search_can_start_and_move_with_an_intrinsic(device):
    for layer, config in map(random_case, SEEDS):
        starts, around = starting_configs(layer, device), neighbours(layer, config, device)
        assert {bool(start.intrinsic) for start in starts} == {True, False}
        assert around
        for other in [*starts, *around]:
            check_config(layer, other, device.limits)
            check_device(layer, other, device)


def test_the_search_offers_a_target_only_the_intrinsics_that_it_has():
    def offered(target):
        return {config.intrinsic for config in starting_configs(MATMUL, target.view_of(HOPPER))}

    assert offered(Target("gpu")) == {None, "mma", "wgmma"}
    assert offered(Target("gpu", {"tensor_cores": "mma"})) == {None, "mma"}
    assert offered(Target("mali")) == {None}


def test_a_cause_can_be_the_intrinsic_or_the_subgroup_tile():
    after = config_with(intrinsic="mma", subgroup_tile={"m": 16, "n": 32})
    search = CauseSearch(config_with(), after, Chooser(MATMUL, HOPPER.limits, ask=None))
    assert [after.changes_from(each) for each in next(search.rounds())] == [
        ["intrinsic"],
        ["subgroup_tile.n"],
    ]


def test_the_picture_shows_a_subgroups_share():
    picture = str(tiling_pictures(MATMUL, {"After": config_with()}))
    assert "A subgroup, multiplying with wgmma, covers 16 m by 128 n, 128 k a step" in picture
    assert "A workgroup of 256 threads covers 128 m by 128 n" in picture
