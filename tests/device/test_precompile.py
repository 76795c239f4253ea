import os
import signal
import threading
import time

import pytest

from tests.device.planted import CONFIGS, LAYER, children, is_alive, planner, wait_until
from tilewatch.device.precompile import CompilePool, precompile
from tilewatch.device.selection import opencl_runner
from tilewatch.device.worker import Worker
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.dense.layer import DenseLayer


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    return tmp_path


def planted(*names):
    return [(LAYER, CONFIGS[name]) for name in names]


def test_timing_compiles_nothing_more_for_narrow_or_wide_grids(device, cache):
    layers = [DenseLayer(name="sum", op="add", dtype="f32", height=h, width=64, channels=64) for h in (2, 32)]
    kernels = [
        (layer, ConfigProgram.parse({"workgroup": [8, 1, 1], "thread_tile": {}}, layer)) for layer in layers
    ]
    precompile(device, kernels)
    libraries = set(cache.rglob("*.so"))
    with Worker(device) as worker:
        for layer, config in kernels:
            worker.time(layer, config, 1)
    assert len([*cache.rglob("run_layer.so")]) == 2 and set(cache.rglob("*.so")) == libraries


def test_faults_are_passed_over_and_cached_kernels_start_no_process(device):
    before, done = children(os.getpid()), []
    with CompilePool(device, opencl_runner(planner)) as pool:
        pool.compile(planted("crash", "unbuildable", "good", "good"), on_done=lambda: done.append(1))
    with CompilePool(device, opencl_runner(planner)) as pool:
        pool.compile(planted("good"), on_done=lambda: done.append(1))
        assert children(os.getpid()) == before
    assert len(done) == 5


def test_processes_stay_between_batches_and_stop_at_the_deadline(device):
    before = children(os.getpid())
    with CompilePool(device, opencl_runner(planner)) as pool:
        pool.compile(planted("good"))
        first = children(os.getpid())
        pool.compile(planted("twin"))
        assert children(os.getpid()) == first != before
        pool.compile(planted("hang"), deadline=time.monotonic() + 1)
        assert children(os.getpid()) == before


def test_a_ctrl_c_that_another_thread_takes_stops_a_hung_compiler(device, monkeypatch):
    before, stopped = children(os.getpid()), threading.Event()

    def hang(*_):
        signal.raise_signal(signal.SIGINT)
        wait_until(lambda: not any(map(is_alive, children(os.getpid()) - before)))
        stopped.set()

    monkeypatch.setattr("tilewatch.device.precompile.compile_job", hang)
    with pytest.raises(KeyboardInterrupt), CompilePool(device, opencl_runner(planner)) as pool:
        pool.compile(planted("good"))
    assert stopped.is_set()
