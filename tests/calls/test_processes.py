"""What the processes of calls leave behind, and what they wait for."""

import ctypes
import signal
import subprocess
import sys
import threading
import time

import pytest

from tests.calls.team import FORKING_OPS, OPS, SUMS
from tests.device.planted import wait_until
from tests.faults.processes import started, wait_for_no_survivors
from tests.tools import DOES_NOT_APPLY, need
from tilewatch.calls import cpu

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason=f"{DOES_NOT_APPLY}: it reads /proc")

# After its first use, which is all that recording takes, it is being loaded to be timed.
HANGING = """
import pathlib, subprocess
uses = []
def sums(x):
    uses.append(1)
    if len(uses) == {use}:
        child = subprocess.Popen(["sleep", "600"])
        pathlib.Path({sign!r}).touch()
        child.wait()
    return x.sum(1)
"""
SPINNER = """
#include <time.h>
volatile int state;
void spin(void) {
    clock_t end = clock() + CLOCKS_PER_SEC / 50;
    for (state = 1; clock() < end;) {}
    state = 2;
}
"""


@pytest.mark.parametrize(
    ("ops", "use", "stop"),
    [
        (FORKING_OPS, 1, signal.SIGINT),
        (FORKING_OPS, 1, signal.SIGKILL),
        (FORKING_OPS, 2, signal.SIGKILL),
        (OPS, 2, signal.SIGINT),
    ],
    ids=["asking-interrupt", "asking-kill", "timing-kill", "timing-interrupt"],
)
def test_no_process_or_folder_outlives_tilewatch(new_lab, tmp_path, ops, use, stop):
    sign = tmp_path / "hanging"
    lab = new_lab({"ops.py": ops, "src/kern/sums.py": HANGING.format(use=use, sign=str(sign))})
    with started(lab, "run") as process:
        wait_until(sign.exists)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=300)[1]
        wait_for_no_survivors(lab)
        wait_until(lambda: not [*(tmp_path / "tmp").iterdir()])


def test_a_call_that_hangs_is_ended_with_what_it_started(new_lab, tmp_path):
    lab = new_lab({"ops.py": FORKING_OPS}, timeout=4)
    lab.put({"src/kern/sums.py": HANGING.format(use=1, sign=str(tmp_path / "hanging"))})
    assert "still ran after 4 s" in lab.changes("HEAD")["sums"]["problem"]
    wait_for_no_survivors(lab)


def test_a_spinning_thread_is_waited_out(tmp_path, monkeypatch):
    library = tmp_path / "spinner.so"
    subprocess.run(
        [need("cc"), "-shared", "-fPIC", "-xc", "-", "-o", library], input=SPINNER.encode(), check=True
    )
    spinner = ctypes.CDLL(str(library))
    state = ctypes.c_int.in_dll(spinner, "state")
    monkeypatch.setattr(cpu, "_MOST_SECONDS_TO_SETTLE", 60)
    threading.Thread(target=spinner.spin).start()
    while not state.value:
        time.sleep(0.0001)
    cpu.wait_until_quiet()
    assert state.value == 2


def test_a_variable_that_the_ops_file_sets_is_there_when_numpy_is_imported(new_lab):
    ops = f"import os\nos.environ['TEAM_THREADS'] = '1'\n{OPS}"
    checks = "assert b'TEAM_THREADS=1' in open('/proc/self/environ', 'rb').read()"
    lab = new_lab({"ops.py": ops, "src/kern/sums.py": SUMS.replace("return", f"{checks}; return")})
    assert lab("run").status == 0
