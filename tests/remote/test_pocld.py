"""A device behind PoCL's `remote` driver."""

import shutil
import statistics
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.device.planted import CONFIGS, LAYER, planner
from tests.faults.processes import finished, started
from tests.lab import SLOW
from tests.programs.test_arrays import IN_PLACE, launch, layer_of, parsed, times
from tests.remote.network import LOOPBACK, Relay, Server
from tilewatch.device.faults import BrokenKernel, DeviceError
from tilewatch.device.opencl.discovery import select_device
from tilewatch.device.opencl.pocl_install import pocl_folder
from tilewatch.device.selection import opencl_runner
from tilewatch.device.worker import Worker
from tilewatch.workloads.problem_files import save

OVERRUN = "row >= m || column >= n) return; c[m * n] = 0"


@pytest.fixture
def start_server(tmp_path_factory):
    program = shutil.which("pocld", path=pocl_folder() / "bin") or shutil.which("pocld")
    if not program:
        pytest.skip("pocld is not installed; `tilewatch doctor --install-pocl` brings it")
    servers = []

    def start():
        servers.append(Server(Path(program), tmp_path_factory.getbasetemp() / "pocld"))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def network(start_server, monkeypatch, tmp_path):
    with closing(Relay(start_server())) as relay:
        prefix = Path(relay.server.process.args[0]).parents[1]
        monkeypatch.setenv("OCL_ICD_FILENAMES", str(prefix / "lib/libpocl.so.2"))
        monkeypatch.setenv("POCL_DEVICES", "remote")
        monkeypatch.setenv("POCL_REMOTE0_PARAMETERS", f"{LOOPBACK}:{relay.port}/0")
        monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "cache"))
        yield relay


def test_doctor_selects_it_beside_the_same_model_in_this_host(network, lab, monkeypatch):
    monkeypatch.setenv("POCL_DEVICES", "cpu remote")
    result = lab("doctor", "--json")
    devices = {each["name"]: each["selected"] for each in result.json["devices"]}
    (selected,) = filter(devices.get, devices)
    assert result.status == 0 and selected.endswith(" (remote)")
    assert selected.removesuffix(" (remote)") in devices


def test_the_kernel_starter_runs_and_is_guarded(network, lab):
    lab.git("rm", "-r", ".")
    assert lab("init", "--kernels").status == 0
    lab.commit()
    assert "odd_sizes loads, gives the right output" in lab("doctor").out
    source = lab.root / "kernels/gemm.cl"
    source.write_text(source.read_text().replace("row >= m || column >= n) return", OVERRUN))
    assert "1 or more elements past the end" in " ".join(lab("doctor").out.split())


def test_scratch_images_and_an_update_in_place(network, tmp_path):
    layer = layer_of(IN_PLACE)
    save(IN_PLACE, tmp_path / "problem")
    launches = (
        launch("ones", "ones"),
        times("222", "x", "gain", "between"),
        times("222", "between", "ones", "x"),
    )
    program = parsed(layer, *launches, scratch={"ones": 512, "between": 512})
    with Worker(select_device(None), opencl_runner(saved=lambda _: tmp_path / "problem")) as worker:
        assert min(worker.time(layer, program, 1)) > 0


def test_the_network_s_delay_is_in_no_time(network):
    with Worker(select_device(None), opencl_runner(planner)) as worker:
        worker.time(LAYER, CONFIGS["slow"], 1)
        network.delay, began = 0.1, time.monotonic()
        seconds = statistics.median(worker.time(LAYER, CONFIGS["slow"], 1))
    assert time.monotonic() - began > 2 * network.delay
    assert 0 < seconds < network.delay / 2


def test_a_kernel_is_blamed_only_while_the_connection_holds(network, monkeypatch):
    with Worker(select_device(None), opencl_runner(planner)) as worker:
        with pytest.raises(BrokenKernel, match="wrong output"):
            worker.time(LAYER, CONFIGS["wrong"], 1)
        # The worst case: it drops for one sound kernel each time, and never for the test kernel.
        network.cut_at = b"out[i] = b[i] + a[i]"
        with monkeypatch.context() as patch, pytest.raises(DeviceError, match="no commit is blamed"):
            patch.setattr("tilewatch.device.faults._CONNECTIONS", 2)  # each takes the server seconds
            worker.time(LAYER, CONFIGS["twin"], 1)
        network.cut_at = None
        assert network.cuts > 1 and worker.time(LAYER, CONFIGS["good"], 1)
        network.cut()
        assert worker.time(LAYER, CONFIGS["twin"], 1)


def test_a_run_that_loses_its_server_exits_2_and_the_next_one_resumes(network, start_server, lab):
    lab.layers({"c": 128})
    bad = lab.choose(c=SLOW)
    with started(lab, "run", "--json") as process:
        next(line for line in process.stderr if line.startswith("Timing"))
        network.server.close()
        result = finished(process)
    assert result.status == 2 and "Check that pocld runs" in result.json["error"]
    assert "Check that pocld runs" in lab("doctor").out.replace("\n  ", " ")

    network.server = start_server()
    result = lab.spawn("run", "--json")
    assert (result.status, result.rows("commit", "verdict")) == (1, [(bad, "regressed")])
    assert "Pairing" not in result.err
