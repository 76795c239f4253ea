"""A long search builds thousands of programs, and each that stays loaded costs the worker memory."""

import gc

from tests.kernels.test_outputs import case, matmul
from tilewatch.device import bench
from tilewatch.device.opencl.launching import BoundKernel
from tilewatch.device.opencl.runner import OpenCLRunner


def loaded_kernels():
    gc.collect()
    return sum(type(each) is BoundKernel and "output" in each.memory for each in gc.get_objects())


def test_programs_are_dropped_however_many_layers_they_are_spread_over(driver, monkeypatch):
    device = driver.device
    monkeypatch.setattr(bench, "_KEPT_PROGRAMS", 1)
    before, loaded, on_bench = loaded_kernels(), [], bench.Bench(device, OpenCLRunner.backend)
    for m in (1, 2, 3, 1):
        layer, config = case(matmul("f32", m, 4, 4), [1, 1, 1], {})
        on_bench.select(layer, [config.key], "cold")
        on_bench.load(OpenCLRunner().job(layer, config, device), True)
        loaded.append(loaded_kernels() - before)
    assert loaded == [1, 2, 2, 2]
