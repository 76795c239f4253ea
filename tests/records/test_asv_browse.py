import json
import random

import pytest
from asv.results import Results
from asv.runner import BenchmarkResult

from tilewatch.model.errors import TilewatchError
from tilewatch.store.asv.browse import browse_results
from tilewatch.store.asv.nearby_git import NearbyGit


def record(folder, day, values, params=(), version="v1", machine="one", name="suite.time_it", commit=None):
    """Through asv's own writer. File names sort against the dates."""
    commit = commit or f"{999 - day:08d}" + "0" * 32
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
    (step,) = series.steps()
    assert (step.last_before, step.first_after) == (series.points[14], series.points[16])
    assert step.worse and step.lasting / step.before == pytest.approx(2, rel=0.02)
    assert series.version_changes == [series.points[30]]


@pytest.mark.parametrize("values", [[None], ["text"], [1.0]])
def test_a_series_without_two_numbers_has_no_steps(folder, values):
    record(folder, 1, values)
    assert [series.steps() for series in browse_results(folder).series] == [[]]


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


@pytest.mark.parametrize(
    ("values", "changes", "standing"),
    [
        ([1] * 8 + [2] * 8, {}, "stands"),
        ([1] * 8 + [2] * 8, {"name": "suite.time_gone"}, "left the suite"),
        ([1] * 8 + [2] * 8, {"params": [["3"]]}, "left the suite"),
        ([1] * 8 + [2] * 8, {"version": "v0"}, "superseded"),
        ([1] * 6 + [2] * 6 + [1] * 4, {}, "recovered or small"),
        ([1] * 8 + [2] * 7 + [1], {}, "recovered or small"),
        ([1] * 8 + [2] * 7, {}, "no value at the newest commit"),
        ([1] * 8 + [2] * 7 + [None], {}, "no value at the newest commit"),
        ([2] * 8 + [1] * 8, {}, "better"),
    ],
)
def test_only_what_holds_at_the_newest_commit_stands(folder, values, changes, standing):
    record(folder, 15, [1.0], name="other")
    for day, value in enumerate(values):
        record(folder, day, [value], **{"params": [["1"]], **changes})
    view = browse_results(folder)
    series = view.series[-1]
    assert view.standing(series, series.steps()[0]) == standing


def test_commits_are_in_gits_order_where_a_repository_is_at_hand(folder, lab):
    """After a rebase, the commits that doubled the time have the oldest dates."""
    commits = [lab.commit() for _ in range(12)]
    for at, commit in enumerate(commits):
        record(folder, (at + 6) % 12, [1.0 + (at >= 6)], [["1"]], commit=commit)
    by_date = browse_results(folder, NearbyGit(folder, folder))
    assert (by_date.in_git_order, by_date.series[0].steps()[0].worse) == (False, False)

    record(folder, 99, [9.0], [["1"]])
    view = browse_results(folder, NearbyGit(lab.root, folder))
    (step,) = view.series[0].steps()
    assert (view.in_git_order, step.first_after.commit) == (True, commits[6])
    assert view.standing(view.series[0], step) == "stands"
    assert "1 of the 13 commits are on no branch" in view.warnings[0]


def test_format_1_is_read_as_it_is(folder):
    described = json.loads((folder / "benchmarks.json").read_text())
    (folder / "benchmarks.json").write_text(json.dumps(described | {"version": 1}))
    results = {"suite.time_it": {"params": [["1", "2"]], "result": [1.5, None]}, "suite.time_plain": 2.5}
    old = {"commit_hash": "a" * 40, "date": 1, "params": {}, "python": "3.6", "requirements": {}}
    record(folder, 1, [1.0]).write_text(json.dumps(old | {"results": results, "version": 1}))
    stub = record(folder, 2, [1.0])
    stub.write_text('{"version": 1}')
    view = browse_results(folder)
    assert [(s.label, s.points[0].value) for s in view.series] == [
        ("size=1", 1.5),
        ("size=2", None),
        ("", 2.5),
    ]
    assert [str(stub) in warning for warning in view.warnings] == [True]


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(TilewatchError, match="no asv results"):
        browse_results(tmp_path / "missing")
