"""macOS and Windows, as far as Linux can act them."""

import json
import os
import signal
import subprocess
import sys
import tempfile

import pytest

from tests.calls.team import FORKING_OPS, QUICK, SLOW_SUMS, CallLab
from tests.faults.processes import completed
from tilewatch.model.processes import Child

# As a sitecustomize.py, it also reaches the team's Python.
WITHOUT_LINUX = """\
import os, select, signal, sys

for module, prefixes in {
    os: ("sched_", "waitid", "pidfd_", "memfd_", "eventfd", "pipe2", "posix_fa", "fdatasync", "O_TMPFILE"),
    select: ("epoll",),
    signal: ("pidfd_", "sigtimedwait", "sigwaitinfo", "SIGRT", "SIGPWR"),
}.items():
    for name in [name for name in vars(module) if name.startswith(prefixes)]:
        delattr(module, name)

def hide(path):
    if str(path).startswith(("/proc", "/sys")):
        raise FileNotFoundError(2, "No such file or directory", path)

def sysconf(name, sysconf=os.sysconf):
    if name == "SC_AVPHYS_PAGES":
        raise ValueError("unrecognized configuration name")
    return sysconf(name)

def killpg(group, number, killpg=os.killpg):
    killpg(group, number)
    raise PermissionError(1, "Operation not permitted")  # as if they had all just ended

sys.addaudithook(lambda event, about: event in ("open", "os.scandir", "os.listdir") and hide(about[0]))
os.stat = lambda path, *others, stat=os.stat, **options: hide(path) or stat(path, *others, **options)
os.sysconf, os.killpg = sysconf, killpg
"""
# Libraries would look for macOS's own modules if they saw that name too.
ON_MACOS = """\
import sys, types
from tilewatch.__main__ import start
from tilewatch.device.python import team_python

team_python.sys = types.SimpleNamespace(**vars(sys) | {"platform": "darwin"})
start()
"""
# What is imported first would look for Windows' own modules.
ON_WINDOWS = """\
import os, pathlib, runpy, sys, numpy, typer

os.name, pathlib.WindowsPath = "nt", pathlib.PosixPath
sys.modules.update(fcntl=None, resource=None)
del os.sysconf, os.killpg, os.fork
"""


def test_a_comparison_needs_nothing_that_macos_lacks(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(WITHOUT_LINUX)
    (tmp_path / "private").mkdir()
    (tmp_path / "tmp").symlink_to("private")  # as macOS's temporary folder is behind a link
    checks = "import os, sys\nassert '--fork-server' not in sys.argv and not os.path.exists('/proc')\n"
    lab = CallLab(tmp_path / "repo", {"ops.py": checks + FORKING_OPS}, QUICK)
    lab.change("Slow", {"src/kern/sums.py": SLOW_SUMS})
    as_on_macos = {"program": (sys.executable, "-c", ON_MACOS), "env": {"PYTHONPATH": str(tmp_path / "site")}}
    assert completed(lab, "compare", "HEAD^!", "--json", **as_on_macos).rows("verdict") == [("regressed",)]


def refuse(*_):
    raise PermissionError(1, "Operation not permitted")


def test_a_child_dies_though_its_group_refuses_the_signal(monkeypatch):
    monkeypatch.setattr(os, "killpg", refuse)
    with tempfile.TemporaryFile() as log, Child(["sleep", "60"], log, process_group=0) as child:
        pass
    assert child.returncode == -signal.SIGKILL


def test_a_child_of_another_user_is_left_and_not_waited_for(monkeypatch):
    monkeypatch.setattr(os, "killpg", refuse)
    monkeypatch.setattr(os, "kill", refuse)
    with tempfile.TemporaryFile() as log, Child(["sleep", "60"], log, process_group=0) as child:
        pass
    monkeypatch.undo()
    with child:
        assert child.poll() is None


def on_windows(code, *arguments):
    command = [sys.executable, "-c", ON_WINDOWS + code, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(("flags", "status"), [([], 2), (["--git-bisect"], 125)])
def test_a_command_on_windows_names_wsl(flags, status):
    done = on_windows("runpy.run_module('tilewatch', run_name='__main__')", "compare", "--json", *flags)
    message = json.loads(done.stdout)["error"]
    assert (done.returncode, done.stderr) == (status, f"tilewatch: {message}\n")
    assert "POSIX" in message and "WSL" in message


@pytest.mark.parametrize("code", ["from tilewatch import compare", "import tilewatch.stock_asv.plugin"])
def test_so_does_the_python_api(code):
    last_line = on_windows(code).stderr.splitlines()[-1]
    assert "TilewatchError" in last_line and "WSL" in last_line


def test_a_runner_and_an_ops_file_work_on_windows():
    done = on_windows("from tilewatch import Problem, ops, serving; serving.evict_cpu_caches()")
    assert (done.returncode, done.stderr) == (0, "")
