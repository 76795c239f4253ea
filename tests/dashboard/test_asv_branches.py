"""A project that uses asv alone, with results on several branches."""

import json
import shutil
from types import SimpleNamespace

import pytest

from tests.asv_tool import asv
from tests.dashboard.pages import Page
from tests.lab import Lab
from tests.records.test_asv_browse import record
from tilewatch.model.errors import TilewatchError
from tilewatch.store import served

GRID = [["1", "2", "3"]]


def configure(root, **changes):
    settings = {
        "version": 1,
        "repo": "..",
        "branches": ["main", "1.x"],
        "results_dir": "../../kept",
    } | changes
    (root / "bench").mkdir(exist_ok=True)
    (root / "bench/asv.conf.json").write_text(f'// "repo": "elsewhere"\n{json.dumps(settings)} /* end */')


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """On main, case 1 loses and case 2 gains. The newest results are of a side branch and of 1.x."""
    lab = Lab(tmp_path_factory.mktemp("branches") / "repo")
    results = lab.root.parent / "kept"
    main = [lab.commit() for _ in range(12)]
    for day, commit in enumerate(main):
        record(results, day, [2, 1, 1] if day >= 6 else [1, 2, 1], GRID, commit=commit)
    lab.git("switch", "--create", "side")
    record(results, 12, [1, 9, 9], GRID, commit=lab.commit("Tried on the side"))
    lab.git("switch", "--create", "1.x", main[4])
    maintenance = [lab.commit("Backport") for _ in range(4)]
    for day, commit in enumerate(maintenance, 13):
        record(results, day, [1, 2, 3], GRID, commit=commit)
    lab.git("switch", "main")
    lab.git("merge", "--no-ff", "--no-edit", "side")
    described = {
        "name": "suite.time_it",
        "unit": "seconds",
        "version": "v1",
        "param_names": ["n"],
        "params": GRID,
    }
    (results / "benchmarks.json").write_text(json.dumps({"suite.time_it": described, "version": 2}))
    (results / "one/machine.json").write_text('{"machine": "one", "version": 1}')
    configure(lab.root)
    return lab, main, maintenance


@pytest.fixture
def project(shared, tmp_path, monkeypatch):
    lab, main, maintenance = shared
    shutil.copytree(lab.root.parent / "kept", tmp_path / "kept")
    lab = lab.copy(tmp_path / "repo")
    monkeypatch.setenv(served.ROOT_VARIABLE, str(lab.root))
    monkeypatch.delenv(served.RESULTS_VARIABLE, raising=False)
    return SimpleNamespace(root=lab.root, git=lab.git, main=main, maintenance=maintenance)


def standing(page):
    rows = [row for row in page.csv("steps") if row["step"] == "stands"]
    return [(r["parameters"], r["commits"].partition("..")[2], float(r["best_since"])) for r in rows]


def test_each_branch_has_the_regressions_that_asv_publishes(project):
    shown = {branch: standing(Page(branch=branch)) for branch in ("main", "1.x")}
    assert shown == {
        "main": [("n=1", project.main[6][:8], 2)],
        "1.x": [("n=3", project.maintenance[0][:8], 3)],
    }

    done = asv(project.root / "bench", "publish")
    assert done.returncode == 0, done.stdout
    html = project.root / "bench/html"
    commits = json.loads((html / "index.json").read_text())["revision_to_hash"]
    published = {}
    for _, _, params, case, _, _, jumps in json.loads((html / "regressions.json").read_text())["regressions"]:
        for _, at, _, best in jumps:
            published.setdefault(params["branch"], []).append((f"n={case + 1}", commits[str(at)][:8], best))
    assert shown == published


def test_other_branches_are_left_out_even_if_tagged(project):
    configure(project.root, branches=["main", "--all"])
    project.git("tag", "v1.0.1", "1.x")
    page = Page()
    assert standing(page) == [("n=1", project.main[6][:8], 2)]
    assert "first parents of main" in page.text
    assert "has no measured commit" in page.said("warning")
    assert "5 of the 17 commits" in page.said("warning")


def test_links_stay_on_their_branch(project):
    assert "first parents of 1.x" in Page.at(Page(branch="1.x").links[0]).text


@pytest.mark.parametrize(
    ("start", "results"), [("repo/bench", ""), ("repo/heuristics", ""), (".", "repo"), ("repo", "kept")]
)
def test_the_project_is_found_from_any_of_its_folders(project, tmp_path, monkeypatch, start, results):
    monkeypatch.setenv(served.ROOT_VARIABLE, str(tmp_path / start))
    monkeypatch.setenv(served.RESULTS_VARIABLE, results and str(tmp_path / results))
    assert Page().app.selectbox(key="branch").options == ["main", "1.x"]


def test_a_clone_without_local_branches_follows_its_origin(project, tmp_path):
    project.git("clone", "--branch=side", ".", "../clone")
    configure(project.root, repo="../../clone")
    shutil.rmtree(project.root / ".git")
    project.git("init")
    assert Page().app.selectbox(key="branch").options == ["origin/main", "origin/1.x"]


def test_browsing_clones_nothing_and_loads_no_plugin(project, tmp_path, monkeypatch):
    shutil.move(project.root / ".git", tmp_path / "remote.git")
    configure(project.root, repo=(tmp_path / "remote.git").as_uri(), dvcs="git", plugins=[".plugin"])
    (project.root / "bench/plugin.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(project.root / "bench")
    monkeypatch.setenv(served.ROOT_VARIABLE, str(project.root / "bench"))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert "ordered by date, which mixes branches" in Page().text
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


@pytest.mark.parametrize("mistake", [{"branches": "main"}, {"results_dir": 7}, {"repo": ""}, {"version": 9}])
def test_a_configuration_that_asv_cannot_use_is_named(project, mistake):
    configure(project.root, **mistake)
    with pytest.raises(TilewatchError, match=r"asv cannot use .*asv\.conf\.json"):
        served.locate(project.root, None)
