"""A heuristics command that misbehaves is a finding of its commit, and the run goes on."""

import json
import os
import shutil
import signal
import sys

import pytest

from tests.device.planted import threads_asleep, wait_until
from tests.faults.processes import finished, started, wait_for_no_survivors
from tests.lab import FAST, HEURISTICS, SLOW, Lab, tile

REPLY = json.dumps({"config": FAST})
EACH = "import os, sys\nfor index, line in enumerate(sys.stdin): "
MISBEHAVIOURS = {
    "raises": ("1 / 0", 'ZeroDivisionError: division by zero (File "heuristics/__main__.py", line 1'),
    "crashes": ("import os; os.abort()", "was killed (Aborted)"),
    "fails after replying": (f"{HEURISTICS}sys.exit(3)", "exited with status 3"),
    "floods": ("while True: print('x' * 999_999)", "printed more than 64 MiB"),
    "floods errors": ("import sys\nwhile True: sys.stderr.write('x' * 999_999)", "printed more than 64 MiB"),
    "prints junk": (f"print('Loading...')\n{HEURISTICS}", "line 1 of the output is not a JSON object"),
    "prints bytes": (EACH + r"os.write(1, b'\xff\x00\x1b[2J\n')", "not a JSON object"),
    "prints Python": (EACH + "print({'config': 1})", "is not valid JSON"),
    "nests deeply": (EACH + "print('{\"config\":' + '[' * 99_999)", "nested more than 100 deep"),
    "is silent": ("", "gave 0 replies"),
    "replies once": (f"print({REPLY!r})", "gave 1 replies"),
    "replies twice": (EACH + f"print({REPLY!r}); print({REPLY!r})", "exactly one line for each"),
    "is random": (
        EACH + f"print({REPLY!r}.replace('4', str(int.from_bytes(os.urandom(2)) + 1)))",
        "different answers to the same request",
    ),
    "depends on the hash seed": (
        EACH + f"print({REPLY!r}.replace('4', str(hash('a') % 999_983 + 1)))",
        "different answers to the same request",
    ),
    "keeps state": (EACH + f"print({REPLY!r}.replace('4', str(index + 1)))", "different answers"),
}


def break_and_mend(lab, source):
    lab.write("heuristics/__main__.py", source)
    bad = lab.commit("Misbehave")
    lab.write("heuristics/__main__.py", HEURISTICS)
    lab.commit("Mend")
    return bad, lab.choose(b=SLOW)


@pytest.mark.parametrize(("source", "message"), MISBEHAVIOURS.values(), ids=MISBEHAVIOURS)
@pytest.mark.usefixtures("fake")
def test_a_misbehaving_command_breaks_its_own_commit_only(lab, monkeypatch, source, message):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    bad, slow = break_and_mend(lab, source)
    result = lab("run", "--json")
    assert result.status == 1
    assert [(f["commit"], f["layer"], f["verdict"], f["status"]) for f in result.findings] == [
        (slow, "b", "regressed", "open"),
        (bad, None, "broken", "fixed"),
    ]
    assert message in result.findings[1]["reason"]
    assert len(result.findings[1]["reason"]) < 700


@pytest.mark.usefixtures("fake")
def test_a_hanging_command_ends_at_its_limit_with_its_children(tmp_path, monkeypatch):
    lab = Lab(tmp_path / "repo")
    lab("run")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    lab.write("tilewatch.toml", 'suite = "layers.csv"\n[heuristics]\ntimeout = 0.5')
    lab.write("heuristics/__main__.py", "import os; os.system('sleep 600')")
    bad = lab.commit()
    result = lab("run", "--json")
    assert (result.status, result.rows("commit", "verdict")) == (1, [(bad, "broken")])
    assert "timed out after 0.5 s" in result.findings[0]["reason"]
    wait_for_no_survivors(lab)


@pytest.mark.parametrize(
    ("stop", "thread"),
    [(signal.SIGKILL, 0), (signal.SIGINT, 0), (signal.SIGINT, -1), (signal.SIGTERM, -1)],
    ids=["SIGKILL", "SIGINT", "SIGINT in another thread", "SIGTERM in another thread"],
)
def test_stopping_tilewatch_ends_a_hanging_command_and_its_children(tmp_path, stop, thread):
    lab = Lab(tmp_path / "repo", '[heuristics]\ntimeout = "1h"')
    lab.write("heuristics/__main__.py", f"import os; os.system('touch {tmp_path}/hanging; sleep 3600')")
    lab.commit()
    with started(lab, "run") as process:
        wait_until((tmp_path / "hanging").exists)
        os.kill(threads_asleep(process.pid)[thread], stop)
        wait_for_no_survivors(lab)
        assert finished(process).status == (-stop if stop == signal.SIGKILL else 130)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (tile(0), "thread_tile.m"),
        (tile(-4), "thread_tile.m"),
        (tile(10**30), "thread_tile.m"),
        (tile(2.5), "thread_tile.m"),
        (tile("4"), "thread_tile.m"),
        (tile(True), "thread_tile.m"),
        (tile(float("nan")), "thread_tile.m"),
        (tile(float("inf")), "thread_tile.m"),
        (FAST | {"workgroup": [2**20] * 3}, "workgroup"),
        (FAST | {"workgroup": [1, 1]}, "workgroup"),
        (FAST | {"thread_tile": {"m\ud800); evil(": 1}}, "thread_tile"),
        (FAST | {"walkorder": "XYZ"}, "did you mean 'walk_order'"),
        ([FAST], "valid dictionary"),
    ],
    ids=lambda value: ascii(value)[-32:],
)
def test_a_bad_config_breaks_its_layer_and_never_reaches_the_device(lab, fake, config, message):
    bad = lab.choose(a=config, b=SLOW)
    result = lab("run", "--json")
    assert result.status == 1
    assert result.rows("commit", "layer", "verdict") == [(bad, "a", "broken"), (bad, "b", "regressed")]
    assert message in next(f["reason"] for f in result.findings if f["layer"] == "a")
    assert "NaN," not in result.out and "Infinity," not in result.out
    assert [rows for name, rows in fake.timed if name == "a"] == [4]
    assert lab("report").status == 1


@pytest.mark.parametrize(
    "command",
    [
        ["{python}", "choose.py"],
        [sys.executable, "-u", "-m", "heuristics"],
        ["sh", "-c", "{python} choose.py"],
    ],
    ids=["script", "option", "shell"],
)
@pytest.mark.usefixtures("fake")
def test_a_command_of_the_user_s_own_never_imports_the_installed_heuristics(tmp_path, command):
    lab = Lab(
        tmp_path / "repo",
        f'[heuristics]\npaths = ["heuristics", "choose.py"]\ncommand = {json.dumps(command)}',
    )
    lab.write("choose.py", "import runpy; runpy.run_module('heuristics', run_name='__main__')")
    start = lab.commit()
    slow = lab.choose(a=SLOW)
    lab.git("rm", "-r", "heuristics")
    gone = lab.commit()
    result = lab("bisect", start, gone, "--json")
    assert set(result.rows("commit", "layer", "verdict")) == {
        (slow, "a", "regressed"),
        (gone, None, "broken"),
    }
    assert "no module 'heuristics'" in result.findings[0]["reason"]


@pytest.mark.usefixtures("fake")
def test_a_command_that_cannot_start_is_named_and_tried_again(tmp_path):
    program = tmp_path / "python"
    lab = Lab(tmp_path / "repo", f'[heuristics]\ncommand = ["{program}", "heuristics/__main__.py"]')
    result = lab("run")
    assert result.status == 1
    assert f"cannot start '{program}'" in result.out
    program.symlink_to(sys.executable)
    result = lab("run", "--json")
    assert (result.status, result.findings) == (0, [])


@pytest.mark.usefixtures("fake")
def test_a_gate_does_not_blame_its_range_for_a_command_that_failed_before_it(lab):
    lab.write("heuristics/__main__.py", "1 / 0")
    base = lab.commit("Break")
    lab.commit("Docs")
    for command in ("compare", "bisect"):
        result = lab(command, base, "HEAD", "--json")
        assert (result.status, result.findings) == (2, [])
        assert "ZeroDivisionError" in result.json["doubt"]


@pytest.mark.usefixtures("fake")
def test_a_commit_s_process_inherits_nothing_from_an_earlier_one(lab, monkeypatch):
    monkeypatch.setenv("TILEWATCH_WEBHOOK", "http://127.0.0.1:9/secret")
    meddling = (
        "import json, os, sys\n"
        "assert not hasattr(json, 'mark') and not {'MARK', 'TILEWATCH_WEBHOOK'} & os.environ.keys()\n"
        "json.mark = os.environ['MARK'] = 'set'\n"
        "assert sys.path[0] == os.getcwd()\n"
    )
    for number in range(20):
        lab.write("heuristics/__main__.py", f"{meddling}{HEURISTICS}# {number}")
        lab.commit()
    result = lab("bisect", lab.first, "HEAD", "--json")
    assert (result.status, result.findings) == (0, [])


@pytest.mark.usefixtures("fake")
def test_a_coin_toss_is_noticed_with_a_single_layer(lab):
    lab.layers({"a": 64})
    lab.write("heuristics/__main__.py", EACH + f"print({REPLY!r}.replace('4', '42'[os.urandom(1)[0] % 2]))")
    lab.commit()
    assert "different answers" in lab("run", "HEAD^!").out


@pytest.mark.usefixtures("fake")
def test_a_package_of_another_name_may_build_on_the_installed_heuristics(tmp_path):
    lab = Lab(tmp_path / "repo", '[heuristics]\npaths = ["ours.py"]\ncommand = ["{python}", "ours.py"]')
    shutil.rmtree(lab.root / "heuristics")
    lab.write("ours.py", f"import heuristics.iree\n{EACH}print({REPLY!r})")
    lab.commit()
    assert lab("run").status == 0
