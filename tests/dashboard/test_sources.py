import json
import shutil
import socket

import pytest

from scripts.synthetic_records import synthetic_rig
from tests.dashboard.pages import PAGES, Page
from tests.records.test_asv_browse import record
from tilewatch.errors import TilewatchError
from tilewatch.records import location
from tilewatch.workflows.serve import serve_dashboard


def test_an_empty_folder_says_what_to_run():
    assert "tilewatch run" in Page().said("code")


@pytest.mark.parametrize("named", ["copy", "copy/results"])
def test_copied_records_get_the_full_view(story, tmp_path, monkeypatch, named):
    shutil.move(tmp_path / ".asv", tmp_path / "copy")
    record(tmp_path / "copy" / "results", 1, [1.0])
    monkeypatch.setenv(location.RESULTS_VARIABLE, str(tmp_path / named))
    assert "Shrink the tile" in Page().said("error")


@pytest.mark.parametrize("lost", range(3))
def test_an_unreadable_file_is_named_and_the_rest_is_shown(story, records, lost):
    records.commit("Shrink another", {"bert.down": 2})
    records.run(synthetic_rig("cpu"))
    path = sorted(records.folders.evidence.iterdir())[lost]
    path.write_text("{")
    for name in PAGES:
        assert path.name in Page(name).said("warning")
    # The first file holds the commits and layers that the others refer to.
    assert not lost or "Shrink the tile" in Page().text


@pytest.fixture
def asv_folder(tmp_path, monkeypatch):
    folder = tmp_path / "foreign"
    for day in range(20):
        record(
            folder,
            day,
            [1.0 + (day >= 10) + day % 2 / 100, None if day == 19 else float("nan")],
            [["1", "2"]],
        )
    record(folder, 1, [5.0], machine="two")
    (folder / "benchmarks.json").write_text(json.dumps({"version": 2}))
    monkeypatch.setenv(location.RESULTS_VARIABLE, str(folder))
    return folder


def test_any_asv_folder_shows_its_steps_and_failures_and_stays_as_it_was(asv_folder):
    (asv_folder / "one" / "torn.json").write_text("{")
    before = {path: path.stat().st_mtime_ns for path in asv_folder.parent.rglob("*")}
    page = Page()
    step, failure = (row for row in page.rows if row)
    assert step[1].startswith("00000990..00000989")
    assert ("suspected" in step[2], failure[2]) == (True, "1 of 20")
    assert "torn.json" in page.said("warning")
    [(spec, _)] = page.charts()
    assert spec["layer"][2]["encoding"]["y"]["scale"]["reverse"]
    page.app.selectbox(key="case").select_index(1)
    assert "no measured value" in page.refresh().said("warning")
    assert "1 measured" in Page(machine="two").text
    assert before == {path: path.stat().st_mtime_ns for path in asv_folder.parent.rglob("*")}


def test_format_1_names_the_command_that_converts_it(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "result.json").write_text(json.dumps({"version": 1}))
    monkeypatch.setenv(location.RESULTS_VARIABLE, str(tmp_path))
    assert "asv update" in Page().said("warning")


def test_a_folder_without_results_is_refused_before_anything_listens(tmp_path):
    with pytest.raises(TilewatchError, match="no asv results in"):
        serve_dashboard(tmp_path, results=tmp_path / "missing")


def test_a_busy_port_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(TilewatchError, match="is in use"):
        serve_dashboard(tmp_path, port=busy.getsockname()[1])
