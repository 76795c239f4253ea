import pytest

from tests.calls.team import QUICK, CallLab


@pytest.fixture
def new_lab(tmp_path, worker_here):
    return lambda files=(), **python: CallLab(tmp_path / "repo", files, QUICK, **python)
