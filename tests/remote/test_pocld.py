"""A device behind PoCL's `remote` driver."""

import shutil
import socket
import statistics
import struct
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.device.planted import CONFIGS, LAYER, planner
from tests.faults.processes import finished, started
from tests.kernels.test_tensor import MATMUL, config_with
from tests.lab import SLOW, tile
from tests.programs import team
from tests.programs.arrays import IN_PLACE, SCALE, launch, layer_of, parsed, times
from tests.programs.test_includes import TUNED
from tests.programs.test_kernels import STRIDED, arguments
from tests.remote.network import LOOPBACK, Relay, Server
from tests.tools import need
from tilewatch.device.child import Exhausted, Failure, Refused
from tilewatch.device.faults import BrokenKernel, DeviceError, Disconnected, reconnecting
from tilewatch.device.opencl.discovery import check_device_works, select_device
from tilewatch.device.opencl.pocl_install import pocl_folder
from tilewatch.device.selection import opencl_runner
from tilewatch.device.worker import Worker, open_bench
from tilewatch.kernels.legality import check_device
from tilewatch.model.errors import IllegalProgram
from tilewatch.programs import ConfigProgram
from tilewatch.workloads.problem_files import save

OVERRUN = "row >= m || column >= n) return; c[m * n] = 0"
REFUSED_SOURCE = """
#define ARRAYS global float4 *x, global float4 *gain, global float4 *y
#define MULTIPLY int i = get_global_id(0); y[i] = x[i] * gain[i]
typedef float real;
kernel void narrow(ARRAYS) { MULTIPLY; }
kernel void hungry(ARRAYS) { MULTIPLY; }
kernel __attribute__((reqd_work_group_size(2 * 4, 1, 1))) void scaled(ARRAYS, real by) { MULTIPLY * by; }
"""


@pytest.fixture
def start_server(tmp_path_factory):
    program = shutil.which("pocld", path=pocl_folder() / "bin") or shutil.which("pocld")
    if not program:
        pytest.skip("pocld is not installed; `tilewatch doctor --install-pocl` brings it")
    servers = []

    def start(**variables):
        servers.append(Server(Path(program), tmp_path_factory.getbasetemp() / "pocld", **variables))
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


@pytest.fixture
def serve_as(network, start_server, tmp_path):
    """Puts a GPU behind the relay that has some traits of this maker's: see other_driver.c."""
    library = tmp_path / "other_driver.so"
    source = Path(__file__).with_name("other_driver.c")
    subprocess.run([need("cc"), "-shared", "-fPIC", "-o", library, source], check=True)

    def serve(driver):
        network.server = start_server(LD_PRELOAD=str(library), OTHER_DRIVER=driver)
        return select_device(None)

    return serve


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


def test_cold_weights_scratch_images_and_an_update_in_place(network, tmp_path):
    layer = layer_of(IN_PLACE)
    save(IN_PLACE, tmp_path / "problem")
    program = parsed(
        layer,
        times("b2b", "x", "packed", "between"),
        times("bb2", "between", "ones", "x"),
        prepare=[launch("ones", "ones"), times("222", "gain", "ones", "packed")],
        scratch=dict.fromkeys(["ones", "between", "packed"], 512),
    )
    with Worker(select_device(None), opencl_runner(saved=lambda _: tmp_path / "problem")) as worker:
        assert min(worker.time(layer, program, 1)) > 0


def test_includes_reach_a_server_that_has_no_files(network, tmp_path):
    start = f'{TUNED}#define FACTOR_FILE "factor.h"\n#include FACTOR_FILE\n'
    files = {
        "cl/run.cl": start + STRIDED.replace("= sum;", "= sum * FACTOR;"),
        "cl/tuned.h": "#pragma once\n#define VALUE 2",
        "factor.h": '#include "cl/tuned.h"\n#define FACTOR (VALUE - 1)',
    }
    program = team.parsed(tmp_path / "export", team.launch(file="cl/run.cl", args=arguments()), files=files)
    shutil.rmtree(tmp_path / "export")
    with Worker(select_device(None)) as worker:
        assert min(worker.time(team.MATMUL, program, 1)) > 0


def test_a_launch_that_the_server_refuses_gets_the_verdict_of_a_local_device(serve_as, tmp_path):
    device, layer = serve_as("any"), layer_of(SCALE)
    save(SCALE, tmp_path / "problem")
    runner = opencl_runner(saved=lambda _: tmp_path / "problem")

    def call(kernel, *more, **keys):
        return launch(kernel, "x", "gain", "y", *more, source=REFUSED_SOURCE, **keys)

    sound = call("scaled", {"f32": 1}, local=[8])
    cases = [
        ([call("narrow", local=[16])], Exhausted, "refused to launch narrow, as it does when it lacks"),
        ([call("narrow")], Exhausted, "PoCL chose its workgroup, so give it a `local`"),
        # The output is right all the same, and the time would be too short.
        ([sound, call("narrow", local=[16]), sound], Exhausted, "refused to launch narrow"),
        ([call("hungry", local=[8])], Exhausted, "refused to launch hungry"),
        ([sound | {"local": [4]}], Failure, "scaled requires the workgroup [8, 1, 1]"),
        ([call("scaled", local=[8])], Failure, "scaled takes 4 arguments, but args has 3"),
        ([call("scaled", {"f16": 1}, local=[8])], Failure, "not take args.3 in that type: its real has 4"),
        ([call("scaled", "x", local=[8])], Failure, "not take args.3 in that type"),
        ([times("b1b", "x", "gain", "y")], Refused, "pocld makes no 1D images"),
    ]

    def faults():
        with runner.new_process() as process:
            open_bench(process, runner, device)
            for launches, *_ in cases:
                job = runner.job(layer, parsed(layer, *launches), device)
                with pytest.raises(Failure) as raised:
                    process.call("select", layer, [job.program.key], "warm", job.problem, limit=None)
                    process.call("load", job, False, limit=job.limit)
                    process.call("sample", [job.program.key], 3, limit=job.limit)
                if "crashed" in str(raised.value):
                    raise Disconnected(str(raised.value))
                yield raised.value

    for fault, (_, kind, words) in zip(reconnecting(lambda: [*faults()]), cases, strict=True):
        assert type(fault) is kind and words in str(fault)


def test_a_driver_that_describes_no_arguments_is_told_to_use_a_runner(serve_as, lab):
    device = serve_as("mali")
    assert device.subgroup_size == device.max_workgroup_threads // 256
    lab.git("rm", "-r", ".")
    lab("init", "--kernels")
    (problem,) = [each for each in lab("doctor", "--json").json["checks"] if each["status"] == "problem"]
    assert "does not answer clGetKernelArgInfo. Use a runner" in " ".join(problem.values())


def test_a_device_that_cannot_run_the_timer_s_kernels_fails_its_check(serve_as):
    with pytest.raises(DeviceError, match="refused to launch empty"):
        check_device_works(serve_as("timerless"))


def test_an_nvidia_card_has_all_but_what_takes_edited_ptx(serve_as):
    device = serve_as("hopper")
    assert (device.tensor_cores, device.int8_dot, device.subgroup_size) == ("mma", "nvidia", 32)
    assert not device.tensor_shared_bytes
    layer = MATMUL.changed(dtype="f16")
    half = ConfigProgram.parse(tile(4, native_half=True), layer)
    assert "#define PTX_HALF 1" in half.plan(layer, device).source
    with pytest.raises(IllegalProgram, match="wgmma needs edited PTX, which PoCL's remote driver"):
        check_device(MATMUL, config_with(), device)


def test_the_network_s_delay_is_in_no_time(network):
    with Worker(select_device(None), opencl_runner(planner)) as worker:
        worker.time(LAYER, CONFIGS["slow"], 1)
        network.delay, began = 0.1, time.monotonic()
        seconds = statistics.median(worker.time(LAYER, CONFIGS["slow"], 1))
    assert time.monotonic() - began > 2 * network.delay
    assert 0 < seconds < network.delay / 2


def test_a_client_that_dies_within_a_request_keeps_no_other_waiting(network):
    """pocld has one reader for all clients, which waits for the rest until it is told of the end."""
    with socket.create_connection((LOOPBACK, network.port)) as client:
        client.sendall(struct.pack("I", 80))  # the length of a request
        time.sleep(0.1)
    assert select_device(None).is_remote


def test_a_kernel_is_blamed_only_while_the_connection_holds(network, start_server, monkeypatch):
    network.server = start_server(POCLD_ALLOW_CLIENT_RECONNECT="0")  # as by default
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
