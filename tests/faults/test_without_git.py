"""On a machine with no git program, GitPython cannot even be imported."""

import os
import subprocess
import sys
from pathlib import Path

from scripts.synthetic_records import SyntheticRecords, synthetic_testbed
from tilewatch.store.served import ROOT_VARIABLE
from tilewatch.workloads.dense.layer import DenseLayer

VISIT = """\
from pathlib import Path
from tests.dashboard.pages import Page
from tilewatch.store.asv.nearby_git import NearbyGit

nearby = NearbyGit(Path.cwd(), Path.cwd())
print(nearby.resolve("HEAD", ["HEAD"]), nearby.tags(["HEAD"]), Page().text)
"""


def test_the_dashboard_shows_the_records(tmp_path):
    records = SyntheticRecords(
        tmp_path, [DenseLayer(name="up", op="matmul", dtype="f32", m=128, n=256, k=64)]
    )
    records.commit("Start")
    records.commit("Shrink the tile", {"up": 2})
    records.run(synthetic_testbed("cpu"))
    bare = {"PATH": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[2]), ROOT_VARIABLE: str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", VISIT], cwd=tmp_path, env=os.environ | bare, capture_output=True, text=True
    )
    assert done.stdout.startswith("None {}") and "Shrink the tile" in done.stdout, done.stderr


def test_the_demo_names_the_fix(lab, tmp_path):
    done = lab.spawn("demo", str(tmp_path / "demo"), env={"PATH": str(tmp_path)})
    assert done.status == 2 and "Install git" in done.err and "Traceback" not in done.err
