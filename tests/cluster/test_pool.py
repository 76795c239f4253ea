"""Which workers are not mixed in, and why."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import tilewatch
from tests.fake_runner import INFO, FakeRunner
from tilewatch.cluster.cards import Card, cards_here
from tilewatch.cluster.pool import pools_by_preference
from tilewatch.cluster.site import Offer
from tilewatch.device.faults import DeviceError

GPU = replace(INFO, name="Big", vendor="NVIDIA Corporation", kind="gpu")


def test_other_devices_versions_and_toolchains_are_left_out(lab, cluster, tmp_path):
    slow = lab.step(a={"cost": 2})
    lab.step()
    other = shutil.copytree(Path(tilewatch.__file__).parent, tmp_path / "other/tilewatch")
    with (other / "device/bench.py").open("a") as timer:
        timer.write("# Another release\n")
    cluster.add(
        {
            "one": {},
            "two": {},
            "model": {"CARD": "Lesser"},
            "driver": {"DRIVER": "2"},
            "release": {"PYTHONPATH": str(other.parent)},
            "bare": {"TOOLCHAIN": "sys.exit('cc: not found')"},
            "compiler": {"TOOLCHAIN": "table['96'] = {'cost': 5}"},
        }
    )
    result = lab("run", "--json", "--cluster", cluster.address)
    assert (result.status, result.rows("commit", "layer")) == (1, [(slow, "a")])
    assert {each.card for each in (*lab.records.timings, *lab.records.paired_runs)} <= {"one/0", "two/0"}
    for name, reason in {
        "model": "its Lesser with driver 1 differs from the pool's Pretend with driver 1",
        "driver": "its Pretend with driver 2 differs",
        "release": "it has tilewatch 0.1.0 (",
        "bare": "the runner does not work in the working tree: the build exited with status 1: cc: not found",
        "compiler": "the working tree gives other replies there",
    }.items():
        assert f"Left out {name}/0: {reason}" in result.err

    # Another model does not stand in for the one on record.
    for name in ("one", "two", "driver", "compiler"):
        cluster.workers[name].terminate()
        assert cluster.workers[name].wait(60) == 0
    result = lab("run", "--cluster", cluster.address)
    assert result.status == 2 and "Pretend is on record for this machine, but is missing" in result.err
    result = lab("run", "--cluster", cluster.address, "--device", "Pretend")
    assert (
        result.status == 2 and "no worker can go on" in result.err and "only device is Lesser" in result.err
    )


def test_only_one_worker_times_on_a_device_in_another_machine(lab, cluster, tmp_path):
    remote = f'[runner]\nremote = ["sh", "-c"]\nremote_folder = "{tmp_path}"'
    lab.replace("Use a board", "tilewatch.toml", "[runner]", remote)
    lab.step(a={"cost": 2}, b={"cost": 3})
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    cluster.add({"one": path, "two": path})
    result = lab("compare", "HEAD^!", "--json", "--cluster", cluster.address)
    assert result.rows("cards") == [(["one/0"],)] * 2 and "Working with 2 workers" in result.err


@pytest.mark.parametrize(
    ("devices", "on_record", "pool"),
    [
        ([INFO, INFO, GPU], [], [2]),
        ([INFO, GPU], [INFO], [0]),
        ([GPU, replace(GPU, name="Small"), replace(GPU, name="Small")], [], [1, 2]),
        (
            [GPU, replace(GPU, memory_bytes=GPU.memory_bytes - 4096), replace(GPU, compute_units=1)],
            [],
            [0, 1],
        ),
        ([GPU, GPU, replace(GPU, driver="2")], [GPU, replace(GPU, driver="2")], [2]),
        ([GPU, replace(GPU, driver="2"), replace(GPU, driver="2")], [GPU], [0]),
    ],
)
def test_the_pool_is_the_series_on_record_or_else_the_most_gpus(devices, on_record, pool):
    offers = {str(at): Offer(device, True, 1, 0, False) for at, device in enumerate(devices)}
    assert pools_by_preference(offers, on_record)[0] == [*map(str, pool)]


def test_cards_come_from_a_variable_or_nvidia_smi_or_opencl(monkeypatch, tmp_path, fake):
    for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    fake.drivers = {INFO: True, GPU: True, replace(GPU, ordinal=1): True}
    assert cards_here() == [Card(0, "0"), Card(1, "1")]
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 0; echo 1; echo 2\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert [card.variables["CUDA_VISIBLE_DEVICES"] for card in cards_here()] == ["0", "1", "2"]
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "5, 2,5")
    assert [card.variables for card in cards_here()] == [{"ROCR_VISIBLE_DEVICES": each} for each in "52"]


def test_no_two_workers_of_a_machine_offer_one_device():
    runner, second = FakeRunner(), replace(GPU, ordinal=1)
    runner.drivers = {INFO: True, GPU: True, second: True}
    assert [Card(place, str(place)).device(runner, None) for place in (0, 1)] == [GPU, second]
    hidden = Card(1, "5", {"CUDA_VISIBLE_DEVICES": "5"}, "nvidia")
    runner.drivers = {INFO: True, GPU: True, replace(GPU, name="Built in", vendor="Intel"): True}
    assert (hidden.device(runner, None), hidden.lock_number(GPU)) == (GPU, 5)
    for selector in ("cpu", "built in"):
        with pytest.raises(DeviceError, match="another worker of its machine has the"):
            hidden.device(runner, selector)
