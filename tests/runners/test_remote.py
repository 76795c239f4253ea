"""A runner on another machine, behind a stand-in for ssh."""

import json
import os
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.device.planted import wait_until
from tests.faults.processes import completed, started, wait_for_no_survivors
from tests.runners.team import RunnerLab
from tilewatch.device.child import Failure
from tilewatch.device.command.connection import Launcher
from tilewatch.device.command.runner import CommandRunner
from tilewatch.model.settings import RunnerSettings

# Like ssh, it gives one line to a shell that starts elsewhere, out of reach of our environment and signals.
# With ControlMaster, a session that finds no other open would carry the later ones. It notes those.
SSH = """\
#!/bin/sh
[ "$1 $2" = "-o ControlMaster=no" ] && shift 2 && alone=yes
cd "$1" || exit
[ -e ../offline ] && { echo "connect to host board: No route to host" >&2; exit 255; }
[ -e ../silent ] && exec sleep 60
[ -z "$alone" ] && flock --nonblock ../sessions true && echo "$2" >> ../masters
exec flock --shared ../sessions setsid --fork --wait env -i PATH="$1/../bin:$PATH" sh -c "$2"
"""
# Older Android's sets each file's owner unless it is told not to, which its shell's user may not do.
TAR = """\
#!/bin/sh
case $1 in *o*) ;; *) echo "tar: chown 0:0 '.': Operation not permitted" >&2; exit 1;; esac
[ -e ../full ] && { echo "tar: No space left on device" >&2; exit 1; }
tee ../sent.tar | PATH=${PATH#*:} tar "$@"
"""


@pytest.fixture
def board(tmp_path):
    (tmp_path / "bin").mkdir()
    for name, script in {"ssh": SSH, "tar": TAR}.items():
        (tmp_path / "bin" / name).write_text(script)
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "tree").mkdir()
    (tmp_path / "the board").mkdir()
    return tmp_path / "the board"


def ssh_to(board):
    return (str(board.parent / "bin/ssh"), str(board))


def echoing_runner(board, time_limit=60):
    launcher = Launcher(("cat",), board.parent / "tree", dict(os.environ), ssh_to(board), str(board))
    return launcher.connect(time_limit)


def test_a_comparison_works_and_no_runner_or_copy_carries_the_others(board, tmp_path):
    remote = f"remote = {json.dumps(ssh_to(board))}\nremote_folder = {json.dumps(str(board))}\n"
    lab = RunnerLab(tmp_path / "repo", remote)
    there = f"assert body['input'].startswith(os.getcwd()) and os.getcwd().startswith({str(board)!r})"
    lab.choose(a={"cost": 2, "load": there})
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    with started(lab, "compare", "HEAD^!", "--json", env=path) as process:
        report = json.loads(process.communicate(timeout=300)[0])
        wait_for_no_survivors(lab)
    assert [finding["verdict"] for finding in report["findings"]] == ["regressed"]
    assert not [*board.iterdir()]
    assert {*(tmp_path / "masters").read_text().splitlines()} == {"sh -c 'echo && cat'"}

    (tmp_path / "offline").touch()
    offline = completed(lab, "compare", "HEAD^!", env=path)
    assert offline.status == 2
    assert "status 255 while logging in. Its last words: connect to host board: No route" in offline.err


def test_a_command_that_begins_with_ssh_carries_no_other(board, tmp_path):
    launcher = Launcher((*ssh_to(board), "cat"), tmp_path / "tree", dict(os.environ), None, "")
    with closing(launcher.connect(60)) as runner:
        assert runner.ask("describe", {}) == {"describe": {}}
    assert not (tmp_path / "masters").exists()


def test_such_a_command_stays_within_the_logins_that_sshd_allows_at_once(monkeypatch):
    monkeypatch.setattr("tilewatch.device.command.runner.free_memory", lambda: 1 << 50)
    monkeypatch.setattr(CommandRunner, "_description", type("Description", (), {"cores_to_start": 0}))
    commands = (["ssh", "board", "./runner"], ["./runner"])
    runners = (CommandRunner(RunnerSettings(command=command), None) for command in commands)
    assert [runner.capacity.processes for runner in runners] == [6, 24]


def test_the_archive_needs_nothing_that_small_tars_lack(board, tmp_path):
    (tmp_path / "tree" / ("é" * 100)).write_text("far")
    (tmp_path / "tree/link").symlink_to("é" * 100)
    if os.geteuid() == 0:
        os.chown(tmp_path / "tree/link", 1000, 1000)
    with closing(echoing_runner(board)), tarfile.open(tmp_path / "sent.tar") as sent:
        assert [link.read_text() for link in board.glob("*/link")] == ["far"]
        assert not any(entry.pax_headers or entry.uid or entry.gid for entry in sent)
    wait_until(lambda: not [*board.iterdir()])


def test_a_copy_that_fails_leaves_nothing_there(board, tmp_path):
    (tmp_path / "full").touch()
    with pytest.raises(Failure, match=r"while copying files\. Its last words: tar: No space left"):
        echoing_runner(board)
    assert not [*board.iterdir()]


def test_a_login_that_hangs_and_a_shell_that_is_missing(board, tmp_path):
    (tmp_path / "silent").touch()
    with pytest.raises(Failure, match=r"was still logging in after 0\.1 s"):
        echoing_runner(board, time_limit=0.1)
    (tmp_path / "bin/ssh").unlink()
    with pytest.raises(Failure, match=r"ssh, the `remote` under \[runner\], cannot be started: No such file"):
        echoing_runner(board)
