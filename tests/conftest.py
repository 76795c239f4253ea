import os
import signal

import pytest
from platformdirs import user_data_dir

from tests.fake_runner import FakeRunner
from tests.lab import Lab
from tests.tools import DOES_NOT_APPLY

# Tests that change HOME still need the PoCL that `make test` installed.
os.environ["XDG_DATA_HOME"] = user_data_dir()
# A test run that was started in the background ignores Ctrl-C, and its children would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail if a test skipped for the lack of a tool.")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    lacking = [each for each in reporter.stats.get("skipped", ()) if DOES_NOT_APPLY not in each.longrepr[2]]
    if lacking and session.config.getoption("--no-skips"):
        reporter.write_line(f"\n--no-skips: {lacking[0].nodeid} needs a tool.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "repo")


@pytest.fixture
def fake(monkeypatch, tmp_path):
    """Commands run in this process measure on a fake clock."""
    runner = FakeRunner()
    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tilewatch.device.selection.OpenCLRunner", runner.as_opencl)
    return runner
