"""What other drivers do: mocked where the hardware is missing, and on Oclgrind where any other will serve."""

import itertools
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pyopencl as cl
import pytest

from tests.device.fixtures import picked
from tests.device.planted import CONFIGS, LAYER, planner
from tests.lab import SLOW
from tests.tools import need
from tilewatch.device import process
from tilewatch.device.child import Exhausted, Failure
from tilewatch.device.opencl import platforms
from tilewatch.device.opencl.checkup import timer_fault
from tilewatch.device.opencl.discovery import select_device
from tilewatch.device.opencl.driver import Driver
from tilewatch.device.selection import opencl_runner
from tilewatch.device.worker import Worker
from tilewatch.model.errors import TilewatchError

TYPES = cl.device_type


def platform(name, **devices):
    def device(name, kind):
        found = Mock(type=kind, vendor="Intel", driver_version="1", version="OpenCL 3.0", extensions="")
        found.configure_mock(name=name, platform=offer, native_vector_width_float=1)
        return found

    offer = SimpleNamespace(name=name, version="OpenCL 3.0")
    offer.get_devices = lambda: list(itertools.starmap(device, devices.items()))
    return offer


@pytest.fixture
def listed(monkeypatch):
    def devices(*offers):
        monkeypatch.setattr(platforms, "_platforms", lambda: offers)
        monkeypatch.setattr(platforms, "_subgroup_size", lambda *_: 16)
        return platforms.Platforms().devices()

    return devices


def test_platforms_of_one_name_are_duplicates_only_if_their_devices_are(listed):
    arc, integrated = platform("Intel", Arc=TYPES.GPU), platform("Intel", UHD=TYPES.GPU)
    assert [each.label for each in listed(arc, integrated, arc)] == ["Arc", "UHD"]


@pytest.mark.parametrize("kind", [TYPES.ACCELERATOR, TYPES.CUSTOM, TYPES.ACCELERATOR | TYPES.DEFAULT])
def test_an_accelerator_is_no_gpu_and_comes_last(listed, kind):
    emulator, cpu = devices = listed(platform("FPGA", Emulator=kind), platform("Intel", Xeon=TYPES.CPU))
    assert picked(devices, None) == cpu
    assert picked(devices, "accelerator") == picked(devices, "emul") == emulator
    with pytest.raises(TilewatchError, match=r"0: Emulator \(accelerator\)"):
        picked(devices, "gpu")


def launches(scale, step=1e-9, delays=(1e-4,)):
    delay = itertools.cycle(delays)
    return lambda steps: (steps * step + next(delay), steps * step * scale)


@pytest.mark.parametrize("step", [7e-10, 1e-8, 1e-5], ids=["CPU", "phone", "simulator"])
@pytest.mark.parametrize("delays", [[1e-4], [0.8], [5, *[1e-4] * 4, 1, *[0.05, 0.001] * 9]], ids=str)
def test_only_a_timer_that_disagrees_with_the_wall_clock_is_refused(step, delays):
    assert timer_fault(launches(1, step, delays)) is None
    for scale in (0, 1 / 42):
        assert "by the wall clock" in timer_fault(launches(scale, step, delays))


def test_a_timer_that_runs_fast_is_refused():
    assert timer_fault(launches(42))


def test_nothing_is_measured_by_a_timer_that_reads_zero(device, lab, tmp_path, monkeypatch):
    stopped = "import pyopencl as cl; cl.Event.profile = type('Stopped', (), {'start': 0, 'end': 0}); "
    monkeypatch.setattr(process, "_BOOT", stopped + process._BOOT)
    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "cache"))
    lab.choose(a=SLOW)
    result = lab("compare", "HEAD^!", f"--device={device.name}", "--json")
    assert result.status == 2 and "cannot be trusted" in result.json["error"]
    assert "but 0 ms by its event" in result.json["error"]


@pytest.mark.parametrize(
    ("status", "fault"),
    [("OUT_OF_RESOURCES", Exhausted), ("OUT_OF_HOST_MEMORY", Exhausted), ("BUILD_PROGRAM_FAILURE", Failure)],
)
def test_a_build_that_lacks_resources_is_not_the_kernel_s_fault(device, monkeypatch, status, fault):
    record = cl._cl._ErrorRecord("clBuildProgram", getattr(cl.status_code, status), "")
    monkeypatch.setattr(
        "tilewatch.device.opencl.driver.build_program", Mock(side_effect=cl.RuntimeError(record))
    )
    with pytest.raises(Failure) as raised:
        Driver(device).build("")
    assert raised.type is fault


def test_a_driver_without_a_cache_gets_one_that_a_kill_cannot_lock(tmp_path, monkeypatch):
    program = need("oclgrind")
    library = Path(program).parents[1] / "lib/oclgrind/liboclgrind-rt-icd.so"
    monkeypatch.setenv("OCL_ICD_FILENAMES", str(library))
    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path))
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    version = ".".join(map(str, sys.version_info))
    for folder in ("kernels", f"kernels/other/pyopencl/pyopencl-compiler-cache-v2-py{version}"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "lock").touch()
    monkeypatch.setenv("TILEWATCH_KERNEL_TIMEOUT", "45")  # PyOpenCL would wait 60 s for the lock
    simulator = select_device("oclgrind")

    def binaries_after_timing():
        with Worker(simulator, opencl_runner(planner)) as worker:
            assert worker.time(LAYER, CONFIGS["good"], 1)[0] > 0
        return {path: path.stat().st_ino for path in tmp_path.glob("kernels/binaries/*")}

    first = binaries_after_timing()
    assert binaries_after_timing() == first
    (binary,) = (each for each in first if b"two_launches" in each.read_bytes())  # not the timer's own
    binary.write_bytes(b"damaged")
    assert binaries_after_timing().keys() == first.keys() and binary.read_bytes() != b"damaged"
