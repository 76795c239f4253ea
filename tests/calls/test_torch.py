"""Calls on PyTorch's CPU build."""

import pytest

from tests.calls.team import CallLab

pytestmark = pytest.mark.installs_projects


def test_the_team_s_python_needs_no_tilewatch(tmp_path, torch_python):
    lab = CallLab(tmp_path / "repo", interpreter=torch_python)
    assert lab("run").status == 0
