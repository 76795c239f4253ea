import shutil
import socket

import pytest

from scripts.synthetic_records import synthetic_testbed
from tests.dashboard.pages import PAGES, Page
from tests.records.test_asv_browse import record
from tilewatch.commands.dashboard import serve_dashboard
from tilewatch.model.errors import TilewatchError
from tilewatch.store import served


@pytest.mark.parametrize("named", ["copy", "copy/results"])
def test_copied_records_get_the_full_view(story, tmp_path, monkeypatch, named):
    shutil.move(tmp_path / ".asv", tmp_path / "copy")
    record(tmp_path / "copy" / "results", 1, [1.0])
    monkeypatch.setenv(served.RESULTS_VARIABLE, str(tmp_path / named))
    assert "Shrink the tile" in Page().said("error")


@pytest.mark.parametrize("lost", range(3))
def test_an_unreadable_file_is_named_and_the_rest_is_shown(story, records, lost):
    records.commit("Shrink another", {"bert.down": 2})
    records.run(synthetic_testbed("cpu"))
    path = sorted(records.folders.evidence.iterdir())[lost]
    path.write_text("{")
    for name in PAGES:
        assert path.name in Page(name).said("warning")
    # The first file holds the commits and layers that the others refer to.
    assert not lost or "Shrink the tile" in Page().text


def test_a_folder_without_results_is_refused_before_anything_listens(tmp_path):
    with pytest.raises(TilewatchError, match="no asv results in"):
        serve_dashboard(tmp_path, results=tmp_path / "missing")


def test_a_busy_port_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(TilewatchError, match="is in use"):
        serve_dashboard(tmp_path, port=busy.getsockname()[1])
