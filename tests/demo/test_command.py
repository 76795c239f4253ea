import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.asv_tool import asv


@pytest.fixture
def served(fake, monkeypatch):
    """Here a kernel is the faster the more outputs a thread has."""
    folders = []
    fake.cost = lambda config: 1 / (config.tile("n") * config.tile("oc"))
    monkeypatch.setattr(
        "tilewatch.commands.dashboard.serve_dashboard", lambda root, port: folders.append(root)
    )
    return folders


def test_it_succeeds_with_a_regression_open_and_reuses_its_folder(lab, served):
    folder = lab.root / "tilewatch-demo"
    first = lab("demo")
    assert (first.status, served) == (0, [folder])
    assert first.out.startswith("Not clean: ") and "tilewatch explain" in first.out
    assert len(first.out.splitlines()) <= 50
    assert "benchmarks/plugin.py" in lab.git("-C", folder, "ls-tree", "-r", "--name-only", "v0.0.1")
    assert asv(folder, "publish").returncode == 0

    (folder / "notes.txt").write_text("mine")
    again = lab("demo", "--json")
    assert ("regressed", "open") in again.rows("verdict", "status")
    assert (again.status, (folder / "notes.txt").read_text(), served) == (0, "mine", [folder])
    assert lab("demo", "--full").status == 2


def test_it_fails_if_its_time_runs_out_before_any_regression_is_found(lab, served, monkeypatch):
    monkeypatch.setattr("tilewatch.commands.demo.show._SECONDS", 0)
    done = lab("demo", "--json")
    assert (done.status, "found no regression" in done.err) == (2, True)
    assert {finding["verdict"] for finding in done.findings if finding["timed"]} == {"inconclusive"}


@pytest.mark.parametrize("name", [".", "layers.csv"])
def test_it_leaves_other_folders_alone(lab, served, name):
    done = lab("demo", name)
    assert (done.status, "another folder" in done.err) == (2, True)
    assert lab.git("status", "--porcelain", "--ignored") == ""


def test_the_wheel_holds_what_the_demo_and_init_copy(tmp_path):
    pytest.importorskip("hatchling")
    checkout = Path(__file__).parents[2]
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=checkout, check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"tilewatch", "heuristics"}
    for folder, place in (("tilewatch", ""), ("heuristics", ""), ("benchmarks", "tilewatch/_bundled/")):
        files = (path for path in (checkout / folder).rglob("*.*") if path.suffix in (".py", ".cl", ".csv"))
        assert {place + path.relative_to(checkout).as_posix() for path in files} <= names
    assert "tilewatch/_bundled/dashboard/app.py" in names
