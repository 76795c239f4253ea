"""Which device measures when several could."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.device.fixtures import picked
from tests.fake_runner import INFO
from tilewatch.device.opencl.discovery import pick_device
from tilewatch.model.errors import TilewatchError
from tilewatch.store.evidence_files import devices_on_record

POCL = replace(INFO, platform="Portable Computing Language")
OLD = replace(POCL, name="pthread-EPYC", driver="3.0 (OpenCL 3.0 PoCL 3.0 Linux, Release)")
NEW = replace(POCL, name="cpu-znver3-EPYC", driver="7.1 (OpenCL 3.0 PoCL 7.1 Linux, Release, REMOTE, CUDA)")
CARD = replace(POCL, name="RTX 4090", platform="NVIDIA", driver="580", kind="gpu")


@pytest.mark.parametrize(
    ("selector", "on_record", "broken", "expected"),
    [
        (None, [], [], CARD),
        (None, [], [CARD], NEW),
        (None, [], [CARD, NEW], OLD),
        (None, [], [CARD, NEW, OLD], CARD),
        (None, [OLD], [], OLD),
        (None, [OLD, NEW], [], OLD),
        (None, [OLD, NEW], [OLD], NEW),
        (None, [OLD, replace(CARD, driver="570")], [], CARD),
        ("cpu", [], [NEW], OLD),
        ("pocl", [CARD, OLD], [], OLD),
        ("PoCL 7.1", [OLD], [], NEW),
        ("0", [OLD], [NEW], NEW),
    ],
)
def test_preference(selector, on_record, broken, expected):
    assert pick_device([NEW, OLD, CARD], selector, on_record, lambda each: each not in broken) == expected


@pytest.mark.parametrize("selector", ["cuda", "remote"])
def test_what_pocl_was_built_with_selects_nothing(selector):
    with pytest.raises(TilewatchError, match="no OpenCL device matches"):
        picked([NEW], selector)


@pytest.fixture
def drivers(fake):
    """The listed devices, and whether each can run the test kernel."""
    fake.drivers = {}
    return fake.drivers


def test_records_stay_on_their_driver_while_it_works(lab, drivers):
    def selected():
        return [each["name"] for each in lab("doctor", "--json").json["devices"] if each["selected"]]

    drivers[OLD] = True
    assert lab("run").status == 0
    drivers.clear()
    drivers |= {NEW: True, OLD: True}
    assert lab("run").status == 0
    assert (selected(), devices_on_record(lab.root / ".asv/evidence")) == ([OLD.name], [OLD])

    drivers[OLD] = False
    assert selected() == [NEW.name]


def test_the_devices_of_released_records_are_found():
    folder = Path(__file__).parents[1] / "fixtures/format-1/evidence"
    assert {device.name for device in devices_on_record(folder)} == {"pthread-AMD EPYC"}


@pytest.mark.parametrize("selector", ["0", "Portable"])
def test_the_cpu_never_passes_for_a_gpu_that_has_vanished(lab, drivers, selector):
    card, chosen = replace(CARD, platform=POCL.platform), ["--device", selector]
    drivers |= {card: True, NEW: True}
    assert lab("run", *chosen).status == 0
    assert lab("run", "--device", "1").status == 0
    del drivers[card]
    assert lab("run", *chosen).status == 2
    assert lab("report").status == 2
