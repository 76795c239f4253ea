import resource
from dataclasses import replace
from pathlib import Path

import pytest

from tests.device.fixtures import picked
from tilewatch.device.child import Failure
from tilewatch.device.faults import DeviceError
from tilewatch.device.lock import device_lock
from tilewatch.device.opencl.discovery import (
    check_device_works,
    list_devices,
    recall_device,
    select_device,
    unusable_device,
)
from tilewatch.model.errors import TilewatchError


@pytest.fixture
def devices(device):
    card = replace(device, name="GeForce RTX 4090", platform="NVIDIA CUDA", driver="580", kind="gpu")
    return [device, card, replace(card, ordinal=1)]


@pytest.mark.parametrize(
    ("selector", "index"),
    [(None, 1), ("CPU", 0), ("gpu", 1), ("0", 0), ("2", 2), ("4090", 1), ("cuda", 1), ("PoCL", 0)],
)
def test_selectors(devices, selector, index):
    assert picked(devices, selector) is devices[index]


@pytest.mark.parametrize("selector", ["3", "radeon", "-7777"])
def test_no_match_lists_the_devices(devices, selector):
    with pytest.raises(TilewatchError, match="2: GeForce"):
        picked(devices, selector)


def test_a_cpu_that_is_offered_twice_is_listed_once(device, monkeypatch):
    monkeypatch.setenv("POCL_DEVICES", "pthread pthread")
    assert [(each.name, each.driver) for each in list_devices()].count((device.name, device.driver)) == 1


def test_no_device_names_the_fix(monkeypatch, tmp_path):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setenv("POCL_DEVICES", "none")
    with pytest.raises(DeviceError, match="doctor --install-pocl"):
        select_device(None)


def test_the_test_kernel_is_compiled_anew_each_time(device, monkeypatch):
    check_device_works(device)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(DeviceError, match="binutils"):
        check_device_works(device)


def test_a_cpu_too_new_for_the_driver_names_the_fix(device):
    failure = Failure("build failed: error: unknown target CPU 'generic'")
    assert "doctor --install-pocl" in str(unusable_device(device, failure))


def test_an_unwritable_cache_names_the_fix(monkeypatch):
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    monkeypatch.setenv("TILEWATCH_CACHE", str(Path(__file__) / "under a file"))
    with pytest.raises(DeviceError, match="TILEWATCH_CACHE"):
        list_devices()


def test_no_home_folder_is_needed(device, monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path))
    monkeypatch.setenv("HOME", str(Path(__file__) / "under a file"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert device.name in [each.name for each in list_devices()]
    check_device_works(device)


def test_a_compiler_that_cannot_write_names_the_fix(device):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(DeviceError, match="Free some space"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2048, limits[1]))
        try:
            check_device_works(device)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_one_run_per_device(devices, monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path))
    _, card, twin = devices
    with device_lock(card), device_lock(twin):  # noqa: SIM117
        with pytest.raises(TilewatchError, match="another run is using"), device_lock(card, wait_seconds=0):
            pass
    with device_lock(card, wait_seconds=0):
        pass


def test_a_recalled_device_needs_no_driver_until_the_environment_changes(device, monkeypatch):
    list_devices()
    monkeypatch.setattr("tilewatch.device.opencl.discovery.list_devices", list)
    assert recall_device("pocl", ()) == device
    monkeypatch.setenv("OCL_ICD_VENDORS", "elsewhere")
    with pytest.raises(DeviceError):
        recall_device("pocl", ())
