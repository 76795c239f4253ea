import json
import random

import pytest
from asv.results import Results
from asv.runner import BenchmarkResult

from tilewatch.errors import TilewatchError
from tilewatch.records.asv_browse import browse_results


def record(folder, day, values, params=(), version="v1", machine="one", name="suite.time_it"):
    """Through asv's own writer. File names sort against the dates."""
    commit = f"{999 - day:08d}" + "0" * 32
    results = Results({"machine": machine}, {}, commit, day * 86_400_000, "3.12", "env", {})
    outcome = BenchmarkResult(values, [None] * len(values), [None] * len(values), 0, "", None)
    results.add_result({"name": name, "version": version, "params": list(params)}, outcome)
    results.save(str(folder))
    return folder / machine / f"{commit[:8]}-env.json"


@pytest.fixture
def folder(tmp_path):
    described = {"unit": "seconds", "param_names": ["size"], "params": [["1", "2"]], "version": "v1"}
    (tmp_path / "benchmarks.json").write_text(json.dumps({"suite.time_it": described, "version": 2}))
    return tmp_path


def test_cells_follow_their_parameters_when_the_grid_changes(folder):
    record(folder, 1, [1.0, 3.0], [["1", "3"]])
    record(folder, 2, [float("nan"), None], [["2", "1"]])
    record(folder, 3, [7.0], [["1"], ["'x'"]])
    record(folder, 3, [8.0], machine="two", name="gone")
    view = browse_results(folder)
    assert (view.machines, view.benchmarks, view.warnings) == (["one", "two"], ["gone", "suite.time_it"], [])
    assert {
        series.label: (series.is_current, [(point.state, point.value) for point in series.points])
        for series in view.series
    } == {
        "size=1": (True, [("measured", 1.0), ("failed", None)]),
        "size=2": (True, [("skipped", None)]),
        "size=3": (False, [("measured", 3.0)]),
        "1, 'x'": (False, [("measured", 7.0)]),
        "": (False, [("measured", 8.0)]),
    }


def test_steps_are_found_within_a_version_only(folder):
    noise = random.Random(1)
    for day in range(45):
        level, version = [(1, "v1"), (2, "v1"), (9, "v2")][day // 15]
        record(folder, day, [None if day == 15 else level * noise.uniform(0.99, 1.01)], version=version)
    (series,) = browse_results(folder).series
    (step,) = series.steps
    assert (step.last_before, step.first_after) == (series.points[14], series.points[16])
    assert step.is_regression and step.after / step.before == pytest.approx(2, rel=0.02)
    assert series.version_changes == [series.points[30]]


@pytest.mark.parametrize("values", [[None], ["text"], [1.0]])
def test_a_series_without_two_numbers_has_no_steps(folder, values):
    record(folder, 1, values)
    assert [series.steps for series in browse_results(folder).series] == [[]]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:50],
        lambda text: "[]",
        lambda text: text.replace('"date"', '"when"'),
        lambda text: text.replace('[["1"]]', "7"),
        lambda text: text.replace('"version": 2', '"version": 3'),
    ],
)
def test_one_unreadable_file_is_named_and_hides_nothing_else(folder, spoil):
    record(folder, 1, [1.0], [["1"]])
    path = record(folder, 2, [2.0], [["1"]])
    path.write_text(spoil(path.read_text()))
    before = {file: file.stat().st_mtime_ns for file in folder.rglob("*")}
    view = browse_results(folder)
    assert [str(path) in warning for warning in view.warnings] == [True]
    assert [point.value for series in view.series for point in series.points] == [1.0]
    assert before == {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


def test_format_1_names_the_command_once(folder):
    for day in range(3):
        record(folder, day, [1.0]).write_text('{"version": 1}')
    (warning,) = browse_results(folder).warnings
    assert "asv update" in warning


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(TilewatchError, match="no asv results"):
        browse_results(tmp_path / "missing")
