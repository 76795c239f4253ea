import shutil

import pytest

from scripts.pretend_cluster import Cluster
from tests.cluster.team import PoolLab


@pytest.fixture(autouse=True)
def _no_replies_of_other_tests(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def lab(tmp_path):
    return PoolLab(tmp_path / "home/repo")


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """Workers without git, whose identical cards differ in speed. They log their builds to `builds`."""
    folder = tmp_path_factory.mktemp("three")
    (folder / "bin").mkdir()
    for program in ("rm", "sleep", "chmod"):
        (folder / "bin" / program).symlink_to(shutil.which(program))
    with Cluster(folder, {"PATH": str(folder / "bin"), "BUILD_LOG": str(folder / "builds")}) as cluster:
        cluster.add({f"w{n}": {"WORKER": f"w{n}", "SPEED": str(1 + n / 2)} for n in range(3)})
        cluster.builds = folder / "builds"
        yield cluster
