"""Workers and schedulers that die, fall silent or are missing, and commands that are stopped."""

import json
import os
import pickle
import random
import signal
import socket
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from scripts.pretend_cluster import Process
from tests.cluster.team import timed_spans
from tests.device.planted import wait_until
from tests.faults.processes import finished, started
from tilewatch.cluster.parcels import pickled
from tilewatch.device.faults import BrokenKernel
from tilewatch.history.command import TooMuchOutput
from tilewatch.history.repository import Unreachable
from tilewatch.store.evidence_files import evidence_files
from tilewatch.store.folders import Folders

# After this long, a worker or a scheduler counts as lost. Dask takes no less.
IMPATIENT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s"}


def lines_in(file):
    return len(file.read_text().splitlines()) if file.exists() else 0


def signal_all(processes, number):
    for pid in processes:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def crash(worker):
    worker.kill()


def shut_down(worker):
    """As systemd does it. A build may end first, and its failure may still reach the command."""
    signal_all([*worker.children(), worker.pid], signal.SIGTERM)


def cut_off(worker):
    worker.send_signal(signal.SIGSTOP)


@pytest.mark.parametrize(
    ("seed", "ends"), [(0, (crash, shut_down)), (1, (shut_down, crash)), (2, (cut_off, crash))]
)
def test_workers_that_are_lost_at_random_points_change_no_finding(lab, cluster, tmp_path, seed, ends):
    lab.step({"build_seconds": 0.2})
    slow_a = lab.step(a={"cost": 2})
    lab.step()
    slow_b = lab.step(b={"cost": 3})
    lab.step(c={"cost": 0.5})
    logs = {"BUILD_LOG": tmp_path / "builds", "TIME_LOG": tmp_path / "times"}
    cluster.add({f"w{n}": {name: str(file) for name, file in logs.items()} for n in range(3)})
    draw = random.Random(seed)
    # One is lost among the builds, after the three of the working tree, and one among the pairs.
    points = [(logs["BUILD_LOG"], draw.randint(4, 8)), (logs["TIME_LOG"], draw.randint(1, 150))]
    victims = draw.sample([*cluster.workers], 2)
    with started(lab, "run", "--json", "--cluster", cluster.address, env=IMPATIENT) as command:
        for (log, lines), end, victim in zip(points, ends, victims, strict=True):
            wait_until(lambda: lines_in(log) >= lines)  # noqa: B023
            end(cluster.workers[victim])
        result = finished(command)
    failing = [row for row in result.rows("layer", "verdict", "commit") if row[1] != "improved"]
    assert (result.status, failing) == (1, [("a", "regressed", slow_a), ("b", "regressed", slow_b)]), (
        result.err
    )
    assert f"Left out {victims[0]}/0" in result.err
    assert not lab.records.faults and not any(each.failure for each in lab.records.snapshots.values())
    for victim in (name for name, end in zip(victims, ends, strict=True) if end is not cut_off):
        wait_until(lambda: not cluster.workers[victim].children())  # noqa: B023


def test_a_build_that_fails_on_one_worker_alone_blames_no_commit(lab, cluster):
    for _ in range(4):
        lab.step()
    killed = "table.get('step') in (1, 2, 3) and os.kill(os.getpid(), 9)"
    cluster.add({"small": {"TOOLCHAIN": killed}, "sound": {}})
    result = lab("run", "--json", "--cluster", cluster.address)
    assert (result.status, result.findings) == (0, [])
    assert "Another worker did what failed on small/0: the build was killed" in result.err


@pytest.mark.parametrize("loss", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_scheduler_is_exit_2_and_the_next_run_resumes(lab, cluster, tmp_path, loss):
    slow = lab.step(a={"cost": 2, "waits": 0.01})
    cluster.add({"only": {"BUILD_LOG": str(tmp_path / "builds")}})
    with started(lab, "run", "--cluster", cluster.address, env=IMPATIENT) as command:
        wait_until(lambda: evidence_files(Folders.of_project(lab.root).evidence) and lab.records.paired_runs)
        cluster.scheduler.send_signal(loss)
        result = finished(command)
    assert result.status == lab("report").status == 2
    assert f"lost the scheduler at {cluster.address}, so no commit is blamed" in result.err
    if loss == signal.SIGKILL:
        worker = cluster.workers["only"]
        assert worker.wait(60) == 2 and "lost the scheduler" in worker.log and "Traceback" not in worker.log
        wait_until(lambda: not worker.children())
    kept = lab.records.paired_runs
    result = lab("run", "--json")
    assert (result.status, result.rows("commit", "verdict")) == (1, [(slow, "regressed")])
    assert result.findings[0]["cards"] == ["only/0"] and lab.records.paired_runs[: len(kept)] == kept


def test_losing_the_last_worker_is_exit_2(lab, cluster, tmp_path):
    lab.step({"build_seconds": 1})
    cluster.add({"only": {"BUILD_LOG": str(tmp_path / "builds")}})
    with started(lab, "run", "--cluster", cluster.address) as command:
        wait_until(lambda: lines_in(tmp_path / "builds") == 2)
        crash(cluster.workers["only"])
        result = finished(command)
    assert result.status == 2 and "no commit is blamed. only/0: it died or was cut off" in result.err
    assert (lab("run").status, lab("report", "--json").findings) == (0, [])


def test_without_a_worker_or_a_scheduler_the_command_says_so(lab, cluster, tmp_path):
    plain = [
        sys.executable,
        "-m",
        "distributed.cli.dask_worker",
        cluster.address,
        "--no-nanny",
        "--no-dashboard",
    ]
    with Process(
        [*plain, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"], tmp_path / "plain", {}
    ) as stranger:
        cluster.workers["plain"] = stranger
        stranger.wait_until(lambda: "Registered" in stranger.log)
        result = lab("run", "--cluster", cluster.address)
        stranger.kill()
    assert result.status == 2
    assert (
        f"has no tilewatch worker, but 1 plain Dask worker. Run `tilewatch worker {cluster.address}`"
        in result.err
    )
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        result = lab("tune", "--cluster", address := f"127.0.0.1:{deaf.getsockname()[1]}")
    assert (
        result.status == 2
        and f"no Dask scheduler answers at tcp://{address} (no reply in time)" in result.err
    )


def test_a_command_that_is_stopped_ends_its_builds_on_every_worker(lab, cluster, tmp_path):
    for _ in range(2):
        lab.step({"build_seconds": 3600})
    lab.step({"build_seconds": 0})
    cluster.add({name: {"WORKER": name, "BUILD_LOG": str(tmp_path / name)} for name in ("one", "two")})
    for stop, status in [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)]:
        for name in cluster.workers:
            (tmp_path / name).write_text("")
        forgetful = {"TILEWATCH_CACHE": str(tmp_path / stop.name)}
        with started(lab, "run", "--cluster", cluster.address, env=forgetful) as command:
            wait_until(
                lambda: all({"1", "2"} & {*(tmp_path / w).read_text().split()} for w in cluster.workers)
            )
            command.send_signal(stop)
            assert finished(command).status == status
        for worker in cluster.workers.values():
            wait_until(lambda: not worker.children() and not [*worker.folder.glob("tmp/tilewatch-*")])  # noqa: B023
            assert worker.poll() is None


def start_the_clock_when(monkeypatch, condition):
    """Of the budget, so that a slow machine gets as far as a quick one."""
    frozen, starts = time.monotonic(), []

    def monotonic():
        if not starts and condition():
            starts.append(time.monotonic())
        return frozen + (time.monotonic() - starts[0] if starts else 0)

    monkeypatch.setattr("tilewatch.model.progress.time", SimpleNamespace(monotonic=monotonic))


def test_the_budget_ends_the_timing_on_every_worker(lab, cluster, tmp_path, monkeypatch):
    """One round of all these takes minutes."""
    sizes = range(32, 96)
    lab.layers({f"l{k}": k for k in sizes})
    lab.table = {str(k): {"cost": 2, "waits": 0.2} for k in sizes}
    lab.step()
    logs = {name: tmp_path / name for name in ("one", "two")}
    cluster.add({name: {"TIME_LOG": str(log)} for name, log in logs.items()})
    start_the_clock_when(monkeypatch, lambda: all(log.exists() for log in logs.values()))
    result = lab("compare", "HEAD^!", "--budget", "3s", "--cluster", cluster.address)
    ended = time.time()
    assert result.status == 2 and 0 < len(lab.records.paired_runs) < len(sizes), result.err
    for name, worker in cluster.workers.items():
        wait_until(lambda: not worker.children())  # noqa: B023
        assert all(end < ended for _, end in timed_spans(logs[name]))


def test_the_budget_ends_a_build_that_only_a_pair_needs(lab, cluster, tmp_path, monkeypatch):
    """Each worker has read one side. The other side takes an hour when it is built a second time."""
    lab.step()
    lab.step(a={"cost": 2})
    lab.write("heuristics/table.json", json.dumps(lab.table | {"step": "working"}))
    log = tmp_path / "builds"
    hangs = (
        f"if table['step'] != 'working' and open({str(log)!r}).read().split().count(str(table['step'])) > 1:"
        f"    open({str(tmp_path / 'hangs')!r}, 'w'); time.sleep(3600)"
    )
    cluster.add({name: {"BUILD_LOG": str(log), "TOOLCHAIN": hangs} for name in ("one", "two")})
    start_the_clock_when(monkeypatch, (tmp_path / "hangs").exists)
    result = lab("compare", "HEAD^!", "--budget", "3s", "--json", "--cluster", cluster.address)
    assert result.status == 2 and (tmp_path / "hangs").exists() and not lab.records.faults
    for worker in cluster.workers.values():
        wait_until(lambda: not worker.children())  # noqa: B023


def test_two_commands_take_turns_on_a_card(lab, cluster, tmp_path):
    lab.step(a={"cost": 2, "waits": 0.005})
    other = lab.copy(tmp_path / "other/repo")
    cluster.add({"only": {"TIME_LOG": str(tmp_path / "times")}}, cores=2)
    arguments = "compare", "HEAD^!", "--cluster", cluster.address
    with started(lab, *arguments) as first, started(other, *arguments) as second:
        assert finished(first).status == finished(second).status == 1
    spans = timed_spans(tmp_path / "times")
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))


def test_an_error_keeps_its_kind_and_its_words_on_the_way():
    for error in (
        Unreachable(Path("clone"), "no network"),
        TooMuchOutput(7),
        BrokenKernel("key", "wrong output"),
    ):
        arrived = pickle.loads(pickled(error))
        assert (type(arrived), str(arrived), vars(arrived)) == (type(error), str(error), vars(error))
