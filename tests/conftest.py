import contextlib

import pytest

from tests.lab import FakeDevice, Lab


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "repo")


@pytest.fixture
def fake(monkeypatch, tmp_path):
    """Commands run in this process measure on a fake clock."""
    device = FakeDevice()
    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tilewatch.workflows.station.select_device", lambda _: device.info)
    monkeypatch.setattr("tilewatch.workflows.diff.recall_device", lambda _: device.info)
    monkeypatch.setattr("tilewatch.workflows.station.device_lock", lambda _: contextlib.nullcontext())
    monkeypatch.setattr("tilewatch.workflows.station.Worker", lambda _: device)
    monkeypatch.setattr("tilewatch.workflows.station.precompile", lambda *_: None)
    monkeypatch.setattr("tilewatch.device.spares._WANTED", 0)
    return device
