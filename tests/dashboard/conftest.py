from types import SimpleNamespace

import pytest
from streamlit import config

from scripts.synthetic_records import SyntheticRecords, synthetic_testbed
from tests.dashboard.mixed_ops import write_mixed_records
from tilewatch.store import served
from tilewatch.workloads.dense.layer import DenseLayer

LAYERS = (
    DenseLayer(name="bert.up", network="bert", op="matmul", dtype="f32", m=128, n=256, k=64, count=12),
    DenseLayer(name="bert.down", network="bert", op="matmul", dtype="i8", m=128, n=64, k=256),
    DenseLayer(name="unet.add", network="unet", op="add", dtype="f16", height=32, width=32, channels=64),
)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in (served.ROOT_VARIABLE, served.RESULTS_VARIABLE, served.EDITS_VARIABLE):
        monkeypatch.setenv(variable, "")


@pytest.fixture
def listen_on():
    """Only sets the options that the pages read; nothing listens."""

    def listen_on(address, hosts=("localhost",)):
        config.set_option("server.address", address)
        config.set_option("server.allowedHosts", list(hosts))

    before = config.get_option("server.address"), config.get_option("server.allowedHosts")
    yield listen_on
    listen_on(*before)


@pytest.fixture
def records(tmp_path):
    records = SyntheticRecords(tmp_path, LAYERS, "https://github.com/example/rules/commit/")
    records.commit("Start", tag="v1")
    return records


@pytest.fixture
def story(records):
    """Two regressions, of which the older and smaller helps the GPU, and one that was fixed."""
    story = SimpleNamespace(
        start=records.commits[0].hash,
        widen=records.commit("Widen the add", {"unet.add": 12}),
        slip=records.commit("Slip", {"bert.down": 4}),
        fix=records.commit("Undo the slip", {"bert.down": 8}),
        shrink=records.commit("Shrink the tile", {"bert.up": 2}),
        docs=records.commit("Edit the docs"),
    )
    records.run(synthetic_testbed("cpu"), tuned=True)
    records.run(synthetic_testbed("gpu"))
    return story


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    return write_mixed_records(tmp_path_factory.mktemp("mixed"))
