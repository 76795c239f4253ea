import pytest

from tests.lab import SLOW, tile
from tilewatch.device.faults import DeviceError
from tilewatch.device.opencl.runner import OpenCLRunner


@pytest.fixture(autouse=True)
def device(fake, monkeypatch):
    monkeypatch.setattr(OpenCLRunner, "select_device", lambda *_: fake.info)


def test_the_working_tree_or_a_commit(lab):
    lab.edit(a=SLOW)
    now, then = lab("explain", "a", "--json").json, lab("explain", "a", "--commit", "HEAD", "--json").json
    assert (now["config"]["thread_tile"]["m"], then["config"]["thread_tile"]["m"]) == (1, 4)
    assert (now["commit"], then["commit"], now["why"]) == (None, lab.first, "listed")
    assert now["source"] != then["source"] and now["launches"] != then["launches"]


def test_another_target_and_the_text_form(lab):
    lab.edit("mali", a=tile(2))
    shown = lab("explain", "a", "--target", "mali").out
    assert all(part in shown for part in ('"m":2', "Why: listed", "kernel", "Grid"))


def test_without_a_device(lab, fake, monkeypatch):
    def none(_):
        raise DeviceError("no platform")

    monkeypatch.setattr(fake, "select_device", none)
    done = lab("explain", "a", "--json")
    assert (done.status, done.json["device"]) == (0, None)
    assert done.json["source"] and "No OpenCL device" in done.json["notes"][0]


def test_choices_that_give_no_kernel(lab):
    lab.edit(a={"unsupported": "no rule"}, b=tile(0))
    unsupported, illegal = lab("explain", "a"), lab("explain", "b")
    assert (unsupported.status, "no rule" in unsupported.out) == (0, True)
    assert (illegal.status, "thread_tile.m" in illegal.out) == (2, True)


def test_a_wrong_name_gets_a_suggestion(lab):
    lab.layers({"encoder.up": 64})
    done = lab("explain", "encoder.upp")
    assert (done.status, "did you mean 'encoder.up'" in done.err) == (2, True)
