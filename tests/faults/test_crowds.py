"""Commits are asked side by side as far as that is safe, and their trees do not pile up."""

import json
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.runners.team import CHOOSE, RunnerLab
from tilewatch.cli.progress import show_progress
from tilewatch.device.command.runner import CommandRunner
from tilewatch.device.runner import Capacity
from tilewatch.history import crowd, interview, trees
from tilewatch.history.command import CommandFailure

GIB = 1 << 30
# Each process notes its start with what it was asked, and its end. `WHILE_ASKED` runs in between.
NOTING = CHOOSE.replace(
    "for line in sys.stdin:",
    """\
import atexit, os, time
lines = sys.stdin.readlines()
def note(*event):
    with open(os.environ["EVENTS"], "a") as log:
        log.write(json.dumps(event) + "\\n")
def so_far(event):
    return open(os.environ["EVENTS"]).read().count(f'["{event}"')
def wait_for(event, count):
    for _ in range(3000):
        if so_far(event) >= count:
            return
        time.sleep(0.01)
    note("alone")
note("start", len(lines), '"params"' in lines[0])
atexit.register(note, "end")
exec(os.environ.get("WHILE_ASKED", ""))
for line in lines:""",
)


@pytest.fixture
def lab(tmp_path, worker_here, monkeypatch):
    lab = RunnerLab(tmp_path / "repo")
    lab.write("heuristics/__main__.py", NOTING)
    lab.first = lab.commit()
    monkeypatch.setenv("EVENTS", str(log := tmp_path / "events"))
    monkeypatch.setattr(trees, "usable_cores", lambda: 2)
    monkeypatch.setattr(crowd, "free_memory", lambda: 1 << 50)
    monkeypatch.setattr(interview, "_SLOW_SECONDS", 600)
    lab.events = lambda: [json.loads(line) for line in log.read_text().splitlines()]
    return lab


@pytest.fixture
def slow(monkeypatch):
    """Every command counts as slow."""
    monkeypatch.setattr(interview, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(interview, "_SECONDS_FOR_REPEATS", 0)
    monkeypatch.setattr(trees, "SLOW_SECONDS", 600)


def test_a_slow_command_is_waited_for_once_for_each_kind_of_ask(lab, slow, monkeypatch):
    lab.choose(a={"cost": 1, "unused": 1}, b={"cost": 1, "unused": 1})
    lab.choose(a={"cost": 2, "unused": 2}, b={"cost": 3, "unused": 2})
    # Both sides and the repeat, and then five for each side. None goes on until all of its kind have begun.
    monkeypatch.setenv("WHILE_ASKED", "wait_for('start', 3 if so_far('start') <= 3 else 13)")
    assert lab("compare", "HEAD^!", "--json").rows("verdict") == [("regressed",)] * 2
    asks = Counter(tuple(event) for event in lab.events() if event != ["end"])
    assert asks == {("start", 2, False): 13, ("start", 6, True): 1}


# It would reply with a cost of 9 if another process were at work in its tree.
SCRATCH_FILE = """\
try:
    os.close(os.open("scratch", os.O_CREAT | os.O_EXCL))
    time.sleep(0.1)
    os.unlink("scratch")
except FileExistsError:
    table["64"] = {"cost": 9}
"""


def test_a_slow_command_that_writes_in_its_tree_is_not_taken_for_unstable(lab, slow, monkeypatch):
    lab.choose(a={"cost": 2})
    monkeypatch.setenv("WHILE_ASKED", SCRATCH_FILE)
    assert lab("compare", "HEAD^!", "--json").rows("verdict", "layer") == [("regressed", "a")]


def test_a_slow_command_that_is_unstable_blames_no_commit(lab, slow, monkeypatch):
    lab.choose(a={"cost": 2})
    monkeypatch.setenv(
        "WHILE_ASKED", "table['64'] = {'cost': table.get('64', {}).get('cost', 1), 'pick': os.getpid()}"
    )
    result = lab("compare", "HEAD^!", "--json")
    assert result.status == 2 and "unstable" in json.dumps(result.json["outcome"])


def test_params_that_crash_the_command_cost_only_their_own_layer_its_cause(lab, monkeypatch):
    lab.choose(a={"cost": 1, "unused": 1}, b={"cost": 1, "unused": 1})
    lab.choose(a={"cost": 2, "unused": 2}, b={"cost": 3, "unused": 2})
    crash = "assert not any('params' in r and r['layer']['k'] == 64 for r in map(json.loads, lines))"
    monkeypatch.setenv("WHILE_ASKED", crash)
    assert "Finding causes (2)" in lab("compare", "HEAD^!").err


@pytest.mark.parametrize(
    "starving",
    [
        "os.kill(os.getpid(), 9)",
        "[print(json.dumps({'error': 'CUDA out of memory'})) for _ in lines]; sys.exit()",
    ],
)
def test_a_commit_that_lacked_memory_in_a_crowd_is_asked_again_alone(lab, monkeypatch, starving):
    lab.choose(a={"cost": 2})
    monkeypatch.setenv(
        "WHILE_ASKED", f"if so_far('starved') < 2:\n note('starved'); wait_for('starved', 2); {starving}"
    )
    assert lab("compare", "HEAD^!", "--json").rows("verdict", "layer") == [("regressed", "a")]


def test_a_lack_of_memory_counts_if_nothing_else_ran():
    tries = []

    def killed():
        tries.append(1)
        raise CommandFailure("the command was killed (Killed).")

    gate = crowd.Crowd()
    for bystanders, expected in ((False, 1), (True, 3)):
        gate.end_bystanders = lambda bystanders=bystanders: bystanders
        with pytest.raises(CommandFailure):
            gate.run(killed)
        assert len(tries) == expected


@pytest.mark.parametrize(("free", "at_once"), [(0, 1), (3 * GIB, 3), (100 * GIB, 16)])
def test_as_many_run_at_once_as_cores_and_memory_allow(monkeypatch, free, at_once):
    monkeypatch.setattr(crowd, "usable_cores", lambda: 16)
    monkeypatch.setattr(crowd, "free_memory", lambda: free)
    monkeypatch.setattr(crowd, "bytes_per_process", lambda: GIB)
    gate, together, running, seen = crowd.Crowd(), threading.Barrier(at_once), [], []

    def command():
        running.append(1)
        together.wait(30)
        seen.append(len(running))
        together.wait(30)
        running.pop()

    with ThreadPoolExecutor(3 * at_once) as threads:
        [*threads.map(gate.run, [command] * 3 * at_once)]
    assert max(seen) == at_once


@pytest.mark.parametrize("slow_builds", [False, True])
def test_trees_do_not_pile_up_and_slow_builds_are_spared(lab, monkeypatch, tmp_path, slow_builds):
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(CommandRunner, "capacity", Capacity(processes=6, starts=1))
    for name, value in {
        "_MOST_TREES": 2,
        "SLOW_SECONDS": 0 if slow_builds else 600,
        "_AMPLE_DISK": 0,
    }.items():
        monkeypatch.setattr(trees, name, value)
    count = f"ls -d {scratch}/tilewatch-*/tree | wc -l >> {tmp_path}/trees"
    settings = (lab.root / "tilewatch.toml").read_text()
    lab.write(
        "tilewatch.toml", settings.replace("[tune]", f"build = {json.dumps(['sh', '-c', count])}\n[tune]")
    )
    lab.layers({"a": 64})
    first = lab.commit()
    for step in range(1, 7):
        lab.choose(a={"cost": 0.5**step})
    assert lab("run", f"{first}..HEAD", "--json").rows("verdict") == [("improved",)] * 6
    on_disk = [*map(int, (tmp_path / "trees").read_text().split())]  # at each build
    if slow_builds:
        assert len(on_disk) == 8  # with the working tree
    else:
        assert max(on_disk) <= 5  # the working tree, two for a pair, and two that are being read
    assert not [*scratch.iterdir()]


def test_a_log_names_the_first_waits_of_a_stage_and_is_not_drowned_by_the_rest(capsys, monkeypatch):
    monkeypatch.setattr("tilewatch.cli.progress._SECONDS_BETWEEN_LINES", 600)
    with show_progress() as progress:
        progress.stage("Reading choices", 400)
        for commit in range(400):
            progress.waiting(f"Asking {commit}", f"{399 - commit} left")
        progress.stage("Pairing", 1)
        for left in (2, 1):
            progress.waiting("Starting", f"{left} left")
    lines = capsys.readouterr().err.splitlines()
    assert lines[:2] == ["Reading choices (400)", "Asking 0; 399 left"]
    assert lines[-2:] == ["Pairing (1)", "Starting; 2 left"] and len(lines) < 20
