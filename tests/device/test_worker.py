import os
import signal
import subprocess
import sys
from pathlib import Path
from statistics import median

import pytest

from tests.device.fixtures import timed_here
from tests.device.planted import CONFIGS, LAYER, children, is_alive, planner, wait_until
from tests.tools import DOES_NOT_APPLY
from tilewatch.device.child import Failure
from tilewatch.device.faults import BeyondDevice, BrokenKernel, DeviceError
from tilewatch.device.opencl.backend import LayerBuffers
from tilewatch.device.opencl.pocl_install import linker_folder
from tilewatch.device.opencl.runner import plan_job
from tilewatch.device.selection import opencl_runner
from tilewatch.device.worker import Worker
from tilewatch.model.errors import TilewatchError
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.operands import random_operands

GOOD = CONFIGS["good"]
MATMUL = DenseLayer(name="product", op="matmul", dtype="f32", m=9, n=20, k=32)


def matmul_config(**fields):
    return ConfigProgram.parse({"workgroup": [2, 1, 1], "thread_tile": {"n": 4, "k": 4}, **fields}, MATMUL)


@pytest.fixture
def worker(device):
    before = children(os.getpid())
    with Worker(device, opencl_runner(planner)) as worker:
        yield worker
    assert children(os.getpid()) == before


UNLIKE_CONFIGS = [
    matmul_config(split_reduction=2),
    matmul_config(weight_layout="packed"),
    matmul_config(weight_layout="transposed", weights_as_image=True),
]


def test_configs_share_the_weights_that_they_arrange_alike(driver):
    buffers, configs = (
        LayerBuffers(driver, MATMUL, random_operands(MATMUL)),
        [matmul_config(), *UNLIKE_CONFIGS],
    )
    for config in configs:
        buffers.load(plan_job(MATMUL, config, driver.device))
    weights = [buffers.programs[config.key].kernel.memory["weights"] for config in configs]
    assert [weights.index(each) for each in weights] == [0, 0, 2, 3]


def test_configs_with_their_own_weights_scratch_and_images_share_a_layer(device):
    with Worker(device) as worker:
        samples = worker.together(MATMUL, UNLIKE_CONFIGS, 2)
    assert [[seconds > 0 for seconds in sample] for sample in samples] == [[True] * 3] * 2


def test_each_side_of_a_pair_gets_its_own_time(worker):
    assert median(slow / good for good, slow in worker.pairs(LAYER, GOOD, CONFIGS["slow"], 9)) > 5
    assert median(slow / good for slow, good in worker.pairs(LAYER, CONFIGS["slow"], GOOD, 9)) > 5


def test_every_launch_of_a_plan_is_timed(worker):
    pairs = worker.pairs(LAYER, CONFIGS["slow"], CONFIGS["two_launches"], 41)
    assert median(two / one for one, two in pairs) > 1.3


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("wrong", "wrong output"),
        ("lazy", "1 of 256 outputs"),
        ("unbuildable", "build failed.*no_such_function"),
        ("crash", "crashed .Segmentation fault"),
    ],
)
def test_a_broken_kernel_is_blamed_and_the_worker_goes_on(worker, capfd, request, name, reason):
    if name != "wrong":
        request.getfixturevalue("known_to_work")
    with pytest.raises(BrokenKernel, match=reason) as fault:
        worker.pairs(LAYER, GOOD, CONFIGS[name], 1)
    assert fault.value.program == CONFIGS[name]
    assert len(worker.time(LAYER, GOOD, 3)) == 3
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "reason"), [("overrun", "1 or more elements past the end"), ("vandal", "overwrote its input")]
)
def test_a_config_s_kernel_is_guarded(driver, name, reason):
    with pytest.raises(Failure, match=reason):
        timed_here(driver, LAYER, CONFIGS[name], planner)


def test_a_hang_ends_at_the_limit(worker, known_to_work, monkeypatch):
    monkeypatch.setenv("TILEWATCH_KERNEL_TIMEOUT", "2")
    with pytest.raises(BrokenKernel, match="hung"):
        worker.time(LAYER, CONFIGS["hang"], 1)


def test_a_kernel_is_not_blamed_for_buffers_that_another_spoilt(worker):
    with pytest.raises(BrokenKernel) as fault:
        worker.pairs(LAYER, GOOD, CONFIGS["late_vandal"], 1)
    assert fault.value.program == CONFIGS["late_vandal"]
    assert len(worker.time(LAYER, GOOD, 1)) == 1


def test_a_worker_killed_from_outside_blames_nobody(worker):
    others = children(os.getpid())
    worker.time(LAYER, GOOD, 1)
    (child,) = children(os.getpid()) - others
    os.kill(child, signal.SIGKILL)
    assert len(worker.time(LAYER, GOOD, 1)) == 1


def test_one_process_serves_until_a_restart(worker):
    seen = []
    for step in (lambda: None, lambda: None, worker.restart):
        step()
        worker.time(LAYER, GOOD, 1)
        seen.append(children(os.getpid()))
    assert seen[0] == seen[1] != seen[2]


def test_a_launch_that_the_driver_refuses_is_beyond_the_device(worker):
    worker.time(LAYER, GOOD, 1)
    before = children(os.getpid())
    with pytest.raises(BeyondDevice, match="INVALID_WORK"):
        worker.time(LAYER, CONFIGS["too_wide"], 1)
    worker.time(LAYER, GOOD, 1)
    assert children(os.getpid()) == before


def test_a_huge_layer_is_refused_before_a_process_starts(worker):
    before = children(os.getpid())
    with pytest.raises(BeyondDevice):
        worker.time(
            DenseLayer(name="huge", op="add", dtype="f32", height=10**6, width=10**6, channels=4), GOOD, 1
        )
    assert children(os.getpid()) == before


def test_a_missing_linker_is_not_a_broken_kernel(worker, monkeypatch, tmp_path):
    if linker_folder().exists():
        pytest.skip(f"{DOES_NOT_APPLY}: this PoCL was installed with a linker of its own")
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DeviceError, match="binutils"):
        worker.time(LAYER, GOOD, 1)


def test_a_damaged_kernel_cache_is_not_a_broken_kernel(worker, monkeypatch, tmp_path):
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    worker.time(LAYER, GOOD, 1)
    worker.restart()
    (library,) = tmp_path.rglob("good.so")
    os.truncate(library, 100)
    with pytest.raises(DeviceError, match="Delete the kernel cache"):
        worker.time(LAYER, GOOD, 1)


def test_the_limit_grows_with_the_work(device):
    large = DenseLayer(name="large", op="matmul", dtype="f32", m=4096, n=4096, k=4096)
    small, big = (plan_job(layer, matmul_config(), device).limit for layer in (MATMUL, large))
    assert big > 10 * small


@pytest.mark.parametrize("text", ["0", "-1", "soon", "nan"])
def test_a_bad_limit_is_refused(worker, monkeypatch, text):
    monkeypatch.setenv("TILEWATCH_KERNEL_TIMEOUT", text)
    with pytest.raises(TilewatchError, match="positive number"):
        worker.time(LAYER, GOOD, 1)


def test_nothing_is_imported_from_the_current_folder(worker, monkeypatch, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('imported from the repository')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ".")
    monkeypatch.syspath_prepend("")
    assert len(worker.time(LAYER, GOOD, 1)) == 1


_HANGING_PARENT = """
import sys
from tests.device.planted import CONFIGS, LAYER, planner
from tilewatch.device.opencl.discovery import select_device
from tilewatch.device.selection import opencl_runner
from tilewatch.device.worker import Worker
try:
    with Worker(select_device("pocl"), opencl_runner(planner)) as worker:
        worker.time(LAYER, CONFIGS["good"], 1)
        print("pyopencl" in sys.modules, flush=True)
        worker.time(LAYER, CONFIGS["hang"], 1)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGINT])
def test_a_hung_child_dies_silently_with_its_parent(death):
    with subprocess.Popen(
        [sys.executable, "-c", _HANGING_PARENT],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
    ) as parent:
        try:
            assert parent.stdout.readline() == b"False\n"
            (child,) = children(parent.pid)
            stat = Path(f"/proc/{child}/stat")

            def user_ticks():
                return int(stat.read_text().rpartition(")")[2].split()[11])

            spinning = user_ticks() + 100
            wait_until(lambda: user_ticks() > spinning)
        finally:
            os.killpg(parent.pid, death)
        assert parent.stdout.read() == b""
    wait_until(lambda: not is_alive(child))
