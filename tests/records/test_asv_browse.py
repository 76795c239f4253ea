import json
import random
from itertools import count

import pytest
from asv.results import Results
from asv.runner import BenchmarkResult

from tilewatch.store.asv.browse import browse_results


def record(
    folder,
    day,
    values,
    params=(),
    version="v1",
    machine="one",
    name="suite.time_it",
    commit=None,
    env="env",
    **settings,
):
    """Through asv's own writer. File names sort against the dates."""
    commit = commit or f"{999 - day:08d}" + "0" * 32
    results = Results({"machine": machine, **settings}, {}, commit, day * 86_400_000, "3.12", env, {})
    outcome = BenchmarkResult(values, [None] * len(values), [None] * len(values), 0, "", None)
    results.add_result({"name": name, "version": version, "params": list(params)}, outcome)
    results.save(str(folder))
    return folder / machine / f"{commit[:8]}-{env}.json"


def history_of(folder, *near, branch=""):
    return browse_results(folder, *near).histories[branch]["one"]


def steps_of(history):
    return [step for series in history.series for step in history.steps(series)]


def values_of(series):
    return list(map(str, series.points["value"]))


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
    assert (list(view.histories[""]), view.warnings) == (["one", "two"], [])
    assert {
        series.parameters: (series.has_left, values_of(series))
        for history in view.histories[""].values()
        for series in history.series
    } == {
        ("1",): (False, ["1.0", "inf"]),
        ("2",): (False, ["nan"]),
        ("3",): (True, ["3.0"]),
        ("1", "'x'"): (True, ["7.0"]),
        (): (True, ["8.0"]),
    }


def test_steps_are_found_within_a_version_only(folder):
    noise = random.Random(1)
    for day in range(45):
        level, version = [(1, "v1"), (2, "v1"), (9, "v2")][day // 15]
        record(folder, day, [None if day == 15 else level * noise.uniform(0.99, 1.01)], [["1"]], version)
    (step,) = steps_of(history_of(folder))
    commits = step.series.points["commit"]
    assert (step.last_before["commit"], step.first_after["commit"]) == (commits[14], commits[16])
    assert step.after / step.before == pytest.approx(2, rel=0.02)
    assert (step.series.version_changes, step.standing) == ([30], "superseded")


@pytest.mark.parametrize("values", [[None], ["text"], [1.0]])
def test_a_series_without_two_numbers_has_no_steps(folder, values):
    record(folder, 1, values)
    history = history_of(folder)
    assert (len(history.series), steps_of(history)) == (1, [])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:50],
        lambda text: "[]",
        lambda text: text.replace("[2.0]", f"[{10**400}]"),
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
    assert list(map(values_of, view.histories[""]["one"].series)) == [["1.0"]]
    assert before == {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


@pytest.mark.parametrize(
    ("values", "changes", "standing"),
    [
        ([1] * 8 + [2] * 8, {}, "stands"),
        ([1] * 4 + [1.08] * 4 + [1.04] * 4 + [1.08] * 4, {}, "stands"),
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
    assert steps_of(history_of(folder))[0].standing == standing


@pytest.mark.parametrize(
    ("later", "standing", "lasting"),
    [
        ({"pinned": [2] * 4}, "stands", 2),
        ({"pinned": [5]}, "stands", 2),
        ({"pinned": [1.5] * 4, "pinned again": [3] * 4}, "stands", 1.5),
        ({"pinned": [1] * 4}, "recovered or small", None),
        ({"pinned": [2] * 6 + [1] * 6}, "recovered or small", None),
        ({"pinned": [2, None]}, "no value at the newest commit", None),
    ],
)
def test_a_loss_outlives_its_environment_and_the_pin_is_no_step(folder, later, standing, lasting):
    days = count()
    for env, values in {"env": [1] * 6 + [2] * 6, **later}.items():
        for value in values:
            record(folder, next(days), [value], [["1"]], env=env, numpy=env)
    (loss,) = [step for step in steps_of(history_of(folder)) if step.standing != "better"]
    assert (loss.before, loss.after, loss.standing, loss.lasting) == (1, 2, standing, lasting)
    assert (loss.series.environment, loss.judged_in.environment) == ("env", list(later)[-1])


def test_each_environment_of_a_matrix_hands_its_losses_to_its_own_heir(folder):
    for day in range(16):
        pin = {"numpy": "2.0"} if day >= 12 else {}
        for python, loss in (("3.11", 2), ("3.12", 0.2)):
            env, value = f"py{python}{'-pinned' * bool(pin)}", loss if day >= 6 else loss / 2
            record(folder, day, [value], [["1"]], env=env, python=python, **pin)
        if day < 12:
            record(folder, day, [1 + (day >= 6)], [["2"]], env="dropped")
        record(folder, day, [9], [["2"]], env="always there")
    assert {step.judged_in.environment: step.standing for step in steps_of(history_of(folder))} == {
        "py3.11-pinned": "stands",
        "py3.12-pinned": "stands",
        "dropped": "no value at the newest commit",
    }


def test_another_cpu_under_one_name_is_no_step(folder):
    for day in range(12):
        record(folder, day, [1 + (day >= 6)], cpu="new" if day >= 6 else "old")
    history = history_of(folder)
    assert {series.environment for series in history.series} == {"env, cpu=old", "env, cpu=new"}
    assert steps_of(history) == []


def test_commits_are_in_gits_order_where_a_full_clone_is_at_hand(folder, lab):
    """After a rebase, the commits that doubled the time have the oldest dates."""
    commits = [lab.commit() for _ in range(12)]
    for at, commit in enumerate(commits):
        record(folder, (at + 6) % 12, [1.0 + (at >= 6)], [["1"]], commit=commit)
    lab.git("clone", "--depth=3", lab.root.as_uri(), "../shallow")
    assert [step.standing for step in steps_of(history_of(folder, folder / "shallow"))] == ["better"]

    record(folder, 99, [9.0], [["1"]])
    (step,) = steps_of(history_of(folder, lab.root, branch="main"))
    assert (step.first_after["commit"], step.standing) == (commits[6], "stands")
    assert "1 of the 13 commits" in browse_results(folder, lab.root).warnings[0]


def test_format_1_is_read_as_it_is(folder):
    described = json.loads((folder / "benchmarks.json").read_text())
    (folder / "benchmarks.json").write_text(json.dumps(described | {"version": 1}))
    results = {"suite.time_it": {"params": [["1", "2"]], "result": [1.5, None]}, "suite.time_plain": 2.5}
    old = {"commit_hash": "a" * 40, "date": 1, "params": {}, "python": "3.6", "requirements": {}}
    record(folder, 1, [1.0]).write_text(json.dumps(old | {"results": results, "version": 1}))
    stub = record(folder, 2, [1.0])
    stub.write_text('{"version": 1}')
    view = browse_results(folder)
    assert [(s.parameters, values_of(s)) for s in view.histories[""]["one"].series] == [
        (("1",), ["1.5"]),
        (("2",), ["inf"]),
        ((), ["2.5"]),
    ]
    assert [str(stub) in warning for warning in view.warnings] == [True]
