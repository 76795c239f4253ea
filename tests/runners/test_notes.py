"""What the commands say of a runner that has neither cold weights nor the device's clock."""

import pytest

from tests.runners.team import RunnerLab

pytestmark = pytest.mark.usefixtures("worker_here")


@pytest.mark.parametrize("command", [["time", "a"], ["sweep", "a", "--vary=m=1:2"], ["compare", "HEAD^!"]])
def test_each_command_says_what_the_time_may_hide(tmp_path, command):
    lab = RunnerLab(tmp_path / "repo")
    lab.choose(a={"cost": 0.1})
    result = lab(*command, "--json")
    *_, warm, clock = result.json["notes"]
    assert result.status == 0
    assert result.json["cache"] in ("warm", {"Board @ lab": "warm"})
    assert warm.startswith('The runner does not obey "cache": "cold"')
    assert clock.startswith("A loss may hide behind the wall clock")
