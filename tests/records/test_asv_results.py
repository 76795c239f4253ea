import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from asv.results import Results
from asv.runner import BenchmarkResult

from tilewatch.model.errors import TilewatchError
from tilewatch.store.asv.names import BENCHMARK, AsvEnvironment, case_name
from tilewatch.store.asv.results import (
    CommitResults,
    read_results,
    recorded_commits,
    recorded_environments,
    write_results,
)

ENVIRONMENT = AsvEnvironment("lab-1", "pthread-AMD EPYC", "3.0 (OpenCL 3.0 PoCL, a/b)", "0123456789abcdef")
A, B = "a" * 40, "b" * 40
FAST, SLOW = ([base + index * 1e-6 for index in range(9)] for base in (1e-3, 2e-3))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "résultats de nuit"


def write(folder, cases, commit=A, environment=ENVIRONMENT):
    return write_results(folder, environment, [CommitResults(commit, 1_700_000_000_000, cases)])


def listed_cases(folder):
    return json.loads((folder / "benchmarks.json").read_text())[BENCHMARK]["params"][0]


@pytest.mark.parametrize("target", ["cpu", "mali(subgroup_size=16)", "odd: 'name\" \\ é"])
def test_case_names_survive_the_files(folder, target):
    case = case_name(target, "matmul f32 1x m1 n2 k3")
    write(folder, {case: FAST})
    (read,) = read_results(folder, ENVIRONMENT, A)
    assert read == f"{target}: matmul f32 1x m1 n2 k3"


def test_a_later_write_replaces_only_its_own_cases(folder):
    write(folder, {"kept": FAST, "redone": None, "failed": None, "single": [1.0]})
    write(folder, {"redone": SLOW, "new": FAST})
    assert read_results(folder, ENVIRONMENT, A) == {
        "kept": FAST,
        "redone": SLOW,
        "failed": None,
        "single": [1.0],
        "new": FAST,
    }


@pytest.mark.parametrize("field", ["machine", "device", "driver", "kernels"])
def test_sites_do_not_mix(folder, field):
    other = replace(ENVIRONMENT, **{field: getattr(ENVIRONMENT, field) + "+"})
    assert recorded_commits(folder, ENVIRONMENT) == set()
    write(folder, {"case": FAST})
    write(folder, {"case": SLOW}, environment=other)
    write(folder, {"case": SLOW}, commit=B, environment=other)
    assert read_results(folder, ENVIRONMENT, A) == {"case": FAST}
    assert (recorded_commits(folder, ENVIRONMENT), recorded_commits(folder, other)) == ({A}, {A, B})
    assert recorded_environments(folder) == {ENVIRONMENT, other}


@pytest.mark.parametrize("machine", ["../up", "/etc", "", "..", "a\nb", "é" * 200, "benchmarks.json", "-x"])
def test_any_machine_name_gives_one_folder_inside(folder, machine):
    environment = replace(ENVIRONMENT, machine=machine)
    write(folder, {"case": FAST}, environment=environment)
    assert {path.name for path in folder.iterdir()} == {"benchmarks.json", environment.machine_name}
    (found,) = recorded_environments(folder)
    assert read_results(folder, found, A) == {"case": FAST}


@pytest.mark.parametrize("keep", [0, 100])
def test_truncated_files_are_set_aside_and_redone(folder, keep):
    write(folder, {"case": FAST})
    paths = list(folder.rglob("*.json"))
    for path in paths:
        os.truncate(path, min(keep, path.stat().st_size - 1))
    assert (recorded_commits(folder, ENVIRONMENT), read_results(folder, ENVIRONMENT, A)) == (set(), {})
    warnings = write(folder, {"case": SLOW})
    assert all(str(path) in "".join(warnings) for path in paths)
    assert len(list(folder.rglob("*.damaged-*"))) == len(paths) == 3
    assert read_results(folder, ENVIRONMENT, A) == {"case": SLOW}
    assert write(folder, {"case": SLOW}) == []


def test_a_newer_format_is_refused_and_left_alone(folder):
    write(folder, {"case": FAST})
    ENVIRONMENT.result_path(folder, A).write_text('{"version": 3}')
    with pytest.raises(TilewatchError, match="upgrade tilewatch"):
        write(folder, {"case": SLOW})
    assert ENVIRONMENT.result_path(folder, A).read_text() == '{"version": 3}'


def test_a_folder_that_cannot_be_written_is_explained(folder):
    folder.write_text("a file in the way")
    with pytest.raises(TilewatchError, match="cannot use the results folder"):
        write(folder, {"case": FAST})


def test_commits_with_one_prefix_do_not_share_cells(folder):
    twin = A[:8] + B[8:]
    write(folder, {"case": FAST})
    (warning,) = write(folder, {"case": SLOW}, commit=twin)
    assert twin in warning
    assert (read_results(folder, ENVIRONMENT, A), read_results(folder, ENVIRONMENT, twin)) == (
        {"case": FAST},
        {},
    )


def test_copied_folders_merge_and_foreign_benchmarks_stay(folder, tmp_path):
    write(folder, {"here": FAST})
    write(tmp_path / "other", {"there": FAST}, environment=replace(ENVIRONMENT, machine="lab-2"))
    shutil.copytree(tmp_path / "other", folder, dirs_exist_ok=True)
    index = folder / "benchmarks.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"theirs.time_it": {"unit": "s"}}))
    write_results(folder, ENVIRONMENT, [])
    assert listed_cases(folder) == ["'here'", "'there'"]
    assert json.loads(index.read_text())["theirs.time_it"] == {"unit": "s"}


def test_files_that_asv_wrote_are_read_and_extended(folder):
    params = {"machine": ENVIRONMENT.machine, "python": "3", **ENVIRONMENT.requirements}
    stock = Results(params, ENVIRONMENT.requirements, A, 0, "3", ENVIRONMENT.env_name, {})
    cases = [["'timed'", "'failed'", "'skipped'"]]
    outcome = BenchmarkResult([1.5, None, float("nan")], [None] * 3, [None] * 3, 0, "", None)
    stock.add_result({"name": BENCHMARK, "version": ENVIRONMENT.kernels, "params": cases}, outcome)
    stock.add_result({"name": "theirs", "version": "1", "params": cases}, outcome)
    stock.save(str(folder))
    write(folder, {"new": FAST})
    assert read_results(folder, ENVIRONMENT, A) == {"timed": [1.5], "failed": None, "new": FAST}
    merged = Results.load(str(ENVIRONMENT.result_path(folder, A)))
    assert merged.get_result_value("theirs", cases)[0] == 1.5
    assert merged.get_result_samples(BENCHMARK, [["'new'"]]) == [FAST]


def test_stock_asv_compares_and_publishes_old_and_new_kernels(folder, tmp_path):
    def run(*command):
        environment = os.environ | {"HOME": str(tmp_path)}
        return subprocess.check_output(command, cwd=tmp_path, text=True, env=environment)

    run("git", "init", "-qb", "main")
    for subject in "ab":
        run("git", "-c", "user.name=t", "-c", "user.email=t@t", "commit", "--allow-empty", "-qm", subject)
    second, first = run("git", "rev-list", "HEAD").split()
    settings = {"version": 1, "repo": ".", "branches": ["main"], "results_dir": str(folder)}
    (tmp_path / "asv.conf.json").write_text(json.dumps(settings))
    write(folder, {"slower": FAST, "breaks": FAST, "once": [1.0]}, commit=first)
    write(folder, {"slower": SLOW, "breaks": None, "once": [1.0]}, commit=second)
    write(folder, {"slower": [3.0]}, commit=second, environment=replace(ENVIRONMENT, kernels="newer"))

    table = run(sys.executable, "-m", "asv", "compare", first, second).splitlines()
    marks = {line.split("'")[1]: line.split("|")[1].strip() for line in table if ENVIRONMENT.env_name in line}
    assert marks == {"slower": "+", "breaks": "!", "once": ""}

    run(sys.executable, "-m", "asv", "publish", "--no-pull")
    points = {
        kernels: [values for _, values in json.loads(path.read_text())]
        for kernels in (ENVIRONMENT.kernels, "newer")
        for path in (tmp_path / "html/graphs").glob(f"**/kernels-{kernels}/**/{BENCHMARK}.json")
    }
    assert points == {
        ENVIRONMENT.kernels: [[FAST[4], 1.0, FAST[4]], [None, 1.0, SLOW[4]]],
        "newer": [[None, None, 3.0]],
    }
