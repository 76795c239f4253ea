import gc
import os
import signal

import pytest
from platformdirs import user_data_dir

from tests.calls import environments
from tests.fake_runner import FakeRunner
from tests.in_process import WorkerHere, answer_heuristics_here, is_the_lab_s_own
from tests.lab import Lab
from tests.tools import DOES_NOT_APPLY
from tilewatch.model.files import cache_folder

# Tests that change HOME still need the PoCL that `make test` installed.
os.environ["XDG_DATA_HOME"] = user_data_dir()
# Starting its threads is a third of NumPy's import, in each of a thousand processes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Each would also search every installed package for plugins.
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
# A test run that was started in the background ignores Ctrl-C, and its children would too.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Files here are short. They run last, so that parallel workers finish together.
SHORT_FOLDERS = {"analysis", "fixtures", "heuristics", "records", "settings", "suites"}


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail if a test skipped for the lack of a tool.")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "installs_projects: it downloads another project; `make test-examples`"
    )
    config.addinivalue_line("markers", "heuristics_in_a_process: `fake` must not run them in this one")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.parent.name in SHORT_FOLDERS)


def pytest_collection_finish():
    # Streamlit collects garbage after every page, and would go through all that has been imported.
    gc.freeze()


def pytest_sessionfinish(session):
    if hasattr(session.config, "workerinput") or not session.config.getoption("--no-skips"):
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    lacking = [each for each in reporter.stats.get("skipped", ()) if DOES_NOT_APPLY not in each.longrepr[2]]
    if lacking:
        reporter.write_line(f"\n--no-skips: {lacking[0].nodeid} needs a tool.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def _own_device_lock(tmp_path_factory):
    """The lock is in the cache, so each worker has a cache of its own. What is costly to make is shared."""
    cache = tmp_path_factory.mktemp("cache")
    for name in ("kernels", "iree"):
        (cache_folder() / name).mkdir(parents=True, exist_ok=True)
        (cache / name).symlink_to(cache_folder() / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWATCH_CACHE", str(cache))
        yield


@pytest.fixture(scope="session")
def torch_python():
    """The path of a Python with PyTorch, Triton and NumPy. A test that uses it is `installs_projects`."""
    return environments.torch_python()


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "repo")


@pytest.fixture
def fake(monkeypatch, tmp_path, request):
    """Commands run in this process measure on a fake clock. The lab's own heuristics answer here too."""
    runner = FakeRunner()
    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tilewatch.device.selection.OpenCLRunner", runner.as_opencl)
    if not request.node.get_closest_marker("heuristics_in_a_process"):
        answer_heuristics_here(monkeypatch, is_the_lab_s_own)
    return runner


@pytest.fixture
def heuristics_here(monkeypatch, fake):
    """Like `fake`, but heuristics that a test has edited answer in this process as well."""
    answer_heuristics_here(monkeypatch, lambda source: True)


@pytest.fixture
def worker_here(monkeypatch):
    """Commands run in this process talk to a team's runner with no worker in between."""
    monkeypatch.setattr("tilewatch.device.command.runner.DriverProcess", WorkerHere)
    monkeypatch.setattr("tilewatch.device.command.runner.CommandRunner.new_process", WorkerHere)
