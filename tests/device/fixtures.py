"""Fixtures for the folders that test on PoCL. A process pays two seconds for its first compilation."""

from functools import cache

import pytest

from tilewatch.device.bench import Bench
from tilewatch.device.opencl import discovery
from tilewatch.device.opencl.driver import Driver
from tilewatch.device.opencl.runner import OpenCLRunner
from tilewatch.device.process import kernel_cache

_select_device = cache(discovery.select_device)


def picked(devices, selector):
    """With nothing on record, where every device works."""
    return discovery.pick_device(devices, selector, (), lambda _: True)


def timed_here(driver, layer, program, planner=None):
    """Checks and times it as a worker's process does, but in this one."""
    bench = Bench(driver.device, OpenCLRunner.backend)
    bench.select(layer, [program.key], "cold")
    bench.load(OpenCLRunner(planner).job(layer, program, driver.device), True)
    return [seconds for (seconds,) in bench.sample([program.key], 2)]


@pytest.fixture(scope="session")
def device():
    return _select_device("pocl")


@pytest.fixture(scope="module")
def driver(device):
    """PoCL in this process, for tests that look inside a launch, or whose faults do no harm."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_CACHE_DIR", str(kernel_cache()))
        return Driver(device)


@pytest.fixture
def known_to_work(monkeypatch):
    """Before a kernel is blamed, the test kernel is not compiled again if it has worked once."""
    monkeypatch.setattr(OpenCLRunner, "check_device_works", staticmethod(discovery.admit))
