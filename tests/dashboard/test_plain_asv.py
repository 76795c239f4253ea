import json

import pytest

from dashboard import plain_asv
from tests.dashboard.pages import Page
from tests.records.test_asv_browse import record
from tilewatch.store import served


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "foreign"
    folder.mkdir()
    (folder / "benchmarks.json").write_text(json.dumps({"version": 2}))
    monkeypatch.setenv(served.RESULTS_VARIABLE, str(folder))
    return folder


def test_any_asv_folder_shows_its_steps_and_failures_and_stays_as_it_was(folder):
    for day in range(20):
        record(
            folder,
            day,
            [1.0 + (day >= 10) + day % 2 / 100, None if day == 19 else float("nan")],
            [["1", "2"]],
        )
    record(folder, 1, [5.0], machine="two")
    (folder / "one" / "torn.json").write_text("{")
    before = {path: path.stat().st_mtime_ns for path in folder.parent.rglob("*")}
    page = Page()
    step, failure = (row for row in page.rows if row)
    assert step[0].endswith("1 · env")
    assert step[1].startswith("00000990..00000989")
    assert ("suspected" in step[2], failure[2]) == (True, "1 of 20")
    assert "torn.json" in page.said("warning")
    assert "ordered by date" in page.text
    [(spec, _)] = page.charts()
    assert spec["layer"][2]["encoding"]["y"]["scale"]["reverse"]
    assert [(row["state"], row["value"]) for row in page.csv("points")[:2]] == [
        ("measured", "1.0"),
        ("measured", "1.01"),
    ]
    page.app.selectbox(key="case").select_index(1)
    assert "no measured value" in page.refresh().said("warning")
    assert [(row["state"], row["value"]) for row in page.csv("points")[-2:]] == [
        ("skipped", ""),
        ("failed", ""),
    ]
    assert "1 measured" in Page(machine="two").text
    assert "benchmark=gone, which is not on record" in Page(benchmark="gone").said("warning")
    assert before == {path: path.stat().st_mtime_ns for path in folder.parent.rglob("*")}


@pytest.mark.parametrize(
    ("unit", "low", "level"),
    [
        ("bytes", 123456789, "123M → 247M"),
        ("unit", 306, "306 → 612"),
        ("seconds", 4e-8, "40.0ns → 80.0ns"),
    ],
)
def test_values_read_well(folder, unit, low, level):
    (folder / "benchmarks.json").write_text(json.dumps({"version": 2, "it": {"unit": unit, "params": []}}))
    for day in range(12):
        record(folder, day, [low * (1 + (day >= 6))], name="it")
    assert Page().row("it")[3] == level


def test_a_benchmark_can_be_marked_as_higher_is_better(folder):
    for day in range(12):
        record(folder, day, [100.0 if day < 6 else 50.0], name="track_rate")
    page = Page()
    assert "0 still stand" in page.text
    page.app.toggle[0].set_value(True)
    assert "1 still stand" in page.refresh().text
    assert "1 still stand" in Page.at(page.links[0]).text
    page.app.toggle[0].set_value(False)
    assert "0 still stand" in page.refresh().text


def test_the_chart_of_the_likeliest_loss_comes_before_the_search(folder, monkeypatch):
    for day in range(12):
        record(folder, day, [1.0, 1.0 + (day >= 6), 1.0 + 2 * (day >= 6)], [["1", "2", "3"]])
    with monkeypatch.context() as patch:
        patch.setattr(plain_asv, "_SEARCH_SECONDS", -1)
        patch.setattr(plain_asv.st, "rerun", lambda: None)
        page = Page()
    [(_, rows)] = page.charts()
    assert max(row["value"] for row in rows) == 3
    assert "1 step so far, with 2 series still to search" in page.text
    assert "2 steps on this machine; 2 still stand" in page.refresh().text
