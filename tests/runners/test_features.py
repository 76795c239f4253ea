"""What a runner announces in `describe`, and what `serve` does about it."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.runners.team import RUNNER, RunnerLab
from tilewatch.store.evidence_files import read_store

# Cold weights cost four times the time, or `cold` times, where the runner obeys.
OBEYING = RUNNER.replace('"driver": "1.0"}}', '"driver": "1.0"}, "features": ["cold", "check"]}').replace(
    '    print("working on"',
    """\
        reply["seconds"] *= spec.get("cold", 4) if body["cache"] == "cold" else 1
    if name == "load":
        spec["output"] = output
    elif name == "check":
        np.save(body["output"], spec["output"] * spec.get("later", 1))
    print("working on\"""",
)


@pytest.fixture
def lab(tmp_path, worker_here):
    return RunnerLab(tmp_path / "repo")


def obey(lab):
    lab.write("runtime/serve.py", OBEYING)
    return lab.commit()


def last_testbed(lab):
    return [*read_store(lab.root / ".asv/evidence")[0].testbeds.values()][-1]


def test_a_loss_that_only_cold_weights_show_counts_unless_the_settings_say_warm(lab):
    obey(lab)
    lab.choose(a={"cost": 1, "cold": 8})
    assert lab("compare", "HEAD^!", "--json").rows("layer", "verdict") == [("a", "regressed")]
    cold = last_testbed(lab)
    lab.write("tilewatch.toml", 'cache = "Warm"\n' + (lab.root / "tilewatch.toml").read_text())
    lab.commit()
    assert lab("compare", "HEAD~2", "HEAD").status == 1  # a gate is not judged by its own pull request
    lab.choose(a={"cost": 1, "cold": 16})
    assert lab("compare", "HEAD^!", "--json").rows("layer", "verdict") == [("a", "equivalent")]
    warm = last_testbed(lab)
    assert (cold.cache, warm.cache, warm.runner_stays_warm) == ("cold", "warm", False)
    assert cold.id != warm.id


def test_the_commit_that_learns_to_go_cold_is_not_blamed_for_it(lab):
    obey(lab)
    assert set(lab("compare", "HEAD^!", "--json").rows("verdict")) == {("equivalent",)}


def test_a_runner_that_announces_nothing_is_timed_warm_and_gets_no_new_request(lab, monkeypatch):
    monkeypatch.setenv("FAULT_check", "sys.exit('unknown request')")
    lab.choose(a={"cost": 2})
    assert lab("compare", "HEAD^!", "--json").rows("verdict") == [("regressed",)]
    assert (last_testbed(lab).cache, last_testbed(lab).runner_stays_warm) == ("warm", True)


def test_a_wrong_output_after_timing_is_broken(lab):
    obey(lab)
    lab.choose(a={"cost": 0.01, "later": 2})
    (finding,) = lab("compare", "HEAD^!", "--json").findings
    assert finding["verdict"] == "broken" and "in a later one" in finding["reason"]


def test_a_race_that_is_seen_once_is_broken(lab, tmp_path):
    seen = str(tmp_path / "seen")
    race = f"output = output * (1 if os.path.exists({seen!r}) else np.nan); open({seen!r}, 'w').close()"
    lab.choose(a={"cost": 1, "load": race})
    for _ in range(2):
        assert lab("compare", "HEAD^!", "--json").rows("verdict") == [("broken",)]


def test_features_must_be_a_list(lab, monkeypatch):
    monkeypatch.setenv("FAULT_describe", "reply['features'] = 'cold'")
    result = lab("run")
    assert result.status == 2 and "`features` as a list" in " ".join(result.err.split())


SERVED = """\
import sys, numpy as np
from tilewatch.serving import serve

def load(layer, program, first, second):
    output, uses = np.zeros((2, 2)), []
    def use():
        print("use", id(second))
        if not (uses and program.get("lazy")):
            output[...] = first @ second
        uses.append(1)
        return output
    return use

def clock(use, uses):
    print("timed")
    use()
    return 1.0
"""


def served(folder, arguments, *requests, lazy=False):
    """The replies to `describe`, `load` and these requests, and what the runner printed."""
    files = {name: str(folder / f"{name}.npy") for name in ("input", "weights", "output")}
    np.save(files["input"], np.eye(2))
    np.save(files["weights"], np.ones((2, 2)))
    load = {"id": 1, "layer": {}, "program": {"lazy": lazy}, **files}
    lines = "".join(json.dumps(each) + "\n" for each in ({"describe": {}}, {"load": load}, *requests))
    command = [sys.executable, "-u", "-c", f"{SERVED}\nserve({arguments})"]
    done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr.splitlines()


@pytest.mark.parametrize(
    ("arguments", "features"),
    [
        ("{'kind': 'cpu'}, load", {"check", "cold"}),
        ("{'kind': 'gpu'}, load", {"check"}),
        ("{'kind': 'cpu'}, load, clock", {"check", "device_clock"}),
    ],
)
def test_serve_announces_cold_only_where_it_can_evict(tmp_path, arguments, features):
    replies, _ = served(tmp_path, arguments, {"time": {"id": 1, "uses": 3, "cache": "cold"}})
    assert set(replies[0]["features"]) == features and replies[-1]["seconds"] > 0


def test_serve_gives_each_cold_use_weights_that_nothing_has_read_since_the_eviction(tmp_path):
    arguments = "{'kind': 'gpu'}, load, clock, evict=lambda: print('evict')"
    replies, log = served(tmp_path, arguments, {"time": {"id": 1, "uses": 3, "cache": "cold"}})
    spare, *timed = log[log.index("evict") + 1 :]
    assert "cold" in replies[0]["features"] and set(timed[::2]) == {"timed"}
    assert len({spare, *timed[1::2]}) == 1 + len(timed[1::2])


@pytest.mark.parametrize("lazy", [False, True])
def test_serve_poisons_an_output_that_the_program_keeps(tmp_path, lazy):
    check = {"check": {"id": 1, "output": str(tmp_path / "later.npy")}}
    served(tmp_path, "{'kind': 'cpu'}, load", check, lazy=lazy)
    np.testing.assert_array_equal(np.load(tmp_path / "later.npy"), np.full((2, 2), np.nan if lazy else 1))
