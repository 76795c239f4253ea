"""Kills, crashes and crowding, with real processes on OpenCL."""

import os
import signal
import sys

import pytest

from tests.device.planted import wait_until
from tests.faults.processes import PLANTED, completed, finished, started, wait_for_no_survivors
from tests.lab import HEURISTICS, SLOW, tile
from tests.tools import need
from tilewatch.model.files import cache_folder
from tilewatch.store.evidence_files import read_store

ROW = ("commit", "layer", "verdict", "status")


def use_cache(monkeypatch, folder):
    """It has no compiled kernels at first, but knows what was found out about the devices."""
    if not folder.exists():
        folder.mkdir()
        (cache_folder() / "devices").mkdir(exist_ok=True)
        (folder / "devices").symlink_to(cache_folder() / "devices")
    monkeypatch.setenv("TILEWATCH_CACHE", str(folder))


def measurements(lab):
    stored, warnings = read_store(lab.root / ".asv/evidence")
    assert not warnings
    return {*stored.paired_runs, *stored.timings}


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_run_that_is_stopped_again_and_again_ends_with_the_same_findings(lab, stop, monkeypatch, tmp_path):
    use_cache(monkeypatch, tmp_path.with_name("cache of stopped runs"))
    lab.layers({"b": 96, "c": 128})
    bad = lab.choose(c=SLOW)
    kept, endings = set(), set()
    for stage in ("Compiling", "Pairing", "a first measurement", "Timing", "Writing"):
        with started(lab, "run") as process:
            if stage.istitle():
                next((line for line in process.stderr if line.startswith(stage)), None)
            else:
                wait_until(lambda: measurements(lab) - kept)  # noqa: B023
            os.killpg(process.pid, stop)
            _, errors = process.communicate()
            endings.add((process.returncode, "run it again to go on" in errors))
            wait_for_no_survivors(lab)
        assert measurements(lab) >= kept
        kept = measurements(lab)
    # A signal may also come after the run has ended by itself.
    assert ((130, True) if stop == signal.SIGINT else (-stop, False)) in endings
    # Interrupted inside an `exec`, as of a dataclass, Python ends by the signal. A shell shows 130 then too.
    assert endings <= {(130, True), (130, False), (-signal.SIGINT, True), (-stop, False), (1, False)}
    result = completed(lab, "run", "--json")
    assert (result.status, result.rows(*ROW)) == (1, [(bad, "c", "regressed", "open")])
    assert "Pairing" not in result.err
    assert len(list(lab.root.glob(".asv/results/*/*-tilewatch-*.json"))) == 2


def test_a_second_run_is_refused_and_a_scheduler_s_stop_frees_the_device(lab, tmp_path):
    held = tmp_path / "held"
    wait = f"while os.path.exists('{held}'): open('{held}.reached', 'w'); time.sleep(0.05)"
    lab.write("heuristics/__main__.py", f"import os, time\n{wait}\n{HEURISTICS}")
    lab.write("tilewatch.toml", 'suite = "layers.csv"\n[heuristics]\ntimeout = "1h"')
    lab.layers({"c": 128})
    lab.commit()
    held.touch()
    with started(lab, "run") as first:
        wait_until(held.with_suffix(".reached").exists)
        second = lab.spawn("run", "--json")
        assert second.status == 2 and "another run is using the device" in second.json["error"]
        first.terminate()
        assert finished(first).status == 130
        wait_for_no_survivors(lab)
    held.unlink()
    assert completed(lab, "run").status == 0


def test_a_kernel_that_crashes_or_a_layer_that_is_too_large_stops_nothing_else(lab):
    lab.layers({"a": 64, "c": 128})
    with (lab.root / "layers.csv").open("a") as layers:
        layers.write("\nhuge,matmul,f32,2000000,2000000,2000000,net,1")
    bad = lab.choose(a=tile(2), c=SLOW)
    result = completed(lab, "run", "--json", program=PLANTED)
    assert result.status == 1
    assert result.rows(*ROW) == [(bad, "a", "broken", "open"), (bad, "c", "regressed", "open")]
    at_tip = {row["layer"]: row for row in result.json["throughput"]}
    assert "crashed" in at_tip["a"]["reason"]
    assert at_tip["c"]["seconds"] and not at_tip["huge"]["seconds"]
    assert "pass the limit" in at_tip["huge"]["reason"]


def test_a_kernel_that_hangs_is_broken_and_its_worker_is_ended(lab):
    """The only kernel, since a limit this short could fail a sound one on a busy machine."""
    lab.layers({"a": 64})
    lab.edit(a=tile(3))
    lab.git("commit", "--all", "--amend", "--no-edit")
    with started(lab, "run", "--json", program=PLANTED, env={"TILEWATCH_KERNEL_TIMEOUT": "2"}) as process:
        result = finished(process)
        wait_for_no_survivors(lab)
    assert (result.status, result.rows(*ROW)) == (1, [(lab.git("rev-parse", "HEAD"), "a", "broken", "open")])
    assert "hung" in result.findings[0]["reason"]


@pytest.mark.parametrize("limit", [0, 40_000])
def test_a_file_size_limit_blames_no_commit(lab, limit, monkeypatch, tmp_path):
    """As on a full disk, git, the heuristics, the compiler and the records all fail to write."""
    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "cache"))
    result = completed(
        lab,
        "run",
        "--json",
        program=(need("prlimit"), f"--fsize={limit}", sys.executable, "-PBm", "tilewatch"),
    )
    assert result.status == 2 and "space" in result.json["error"]
    assert completed(lab, "report", "--json").findings == []


def test_a_read_only_folder_is_refused_before_measuring_and_can_still_be_read(lab):
    lab.layers({"c": 128})
    assert completed(lab, "run").status == 0
    before = measurements(lab)
    for path in (lab.root / ".asv").rglob("*"):
        path.chmod(0o555)
    as_owner = (
        () if os.geteuid() else (need("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override")
    )
    program = (*as_owner, sys.executable, "-Pm", "tilewatch")
    result = completed(lab, "run", program=program)
    assert result.status == 2 and f"{lab.root}/.asv/results. Make that folder writable" in result.err
    assert measurements(lab) == before
    assert completed(lab, "report", program=program).status == 0
