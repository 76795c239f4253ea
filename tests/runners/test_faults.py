"""A runner that misbehaves, for one program or for all of them."""

import signal

import pytest

from tests.device.planted import wait_until
from tests.faults.processes import completed, started, wait_for_no_survivors
from tests.runners.team import RunnerLab

# What the runner does at which request, and the words that must tell of it.
FAULTS = [
    ("load", "os.abort()", "at `load`, the runner crashed (Aborted). Its last words: working on load"),
    ("load", "time.sleep(600)", "hung: no reply in 5 s"),
    ("load", "output[0, 5, 5] += 1", "wrong output"),
]
# A runner that only replies wrongly needs no worker to be kept apart from.
BAD_REPLIES = [
    ("load", "print('Loading...')", "printed 'Loading...', which is no JSON object"),
    ("load", "output = None", "wrote no .npy file"),
    ("load", "output = output[0]", "float32 of shape (128, 128), not float32 of shape (1, 128, 128)"),
    ("load", "output = output.astype(float)", "float64"),
    ("load", "reply = {'error': 'no such kernel'}", "reported: no such kernel"),
    ("time", "reply = {'seconds': 0}", "gave 0 as `seconds`"),
    ("time", "reply = {'seconds': -1e-3}", "gave -0.001 as `seconds`"),
    ("time", "reply = {'seconds': float('nan')}", "gave nan as `seconds`"),
    ("time", "reply = {'seconds': float('inf')}", "gave inf as `seconds`"),
    ("time", "reply = {'seconds': 10**400}", "it has a number of more than 100 digits"),
]
BEYOND = ("load", "reply = {'beyond': 'needs 2 GB'}", "needs 2 GB")


def lab_with(faults, folder):
    """One commit gives each layer another fault, and slows the last."""
    lab = RunnerLab(folder / "repo", 'timeout = "5s"\n')
    specs = [*({request: fault} for request, fault, _ in [*faults, BEYOND]), {"cost": 2}]
    lab.layers({f"layer{k}": 32 + k for k in range(len(specs))})
    lab.commit()
    lab.table = {str(32 + k): {"cost": 1, **spec} for k, spec in enumerate(specs)}
    lab.choose()
    return lab


def assert_each_is_broken_and_the_run_goes_on(faults, result):
    found = {finding["layer"]: finding for finding in result.findings}
    for index, (_, fault, words) in enumerate(faults):
        assert found[f"layer{index}"]["verdict"] == "broken", fault
        assert words in found[f"layer{index}"]["reason"]
    assert [found[f"layer{len(faults) + after}"]["verdict"] for after in (0, 1)] == [
        "unmeasured",
        "regressed",
    ]


def test_a_program_with_a_bad_reply_is_broken(tmp_path, worker_here):
    result = lab_with(BAD_REPLIES, tmp_path)("compare", "HEAD^!", "--json")
    assert_each_is_broken_and_the_run_goes_on(BAD_REPLIES, result)


def test_a_program_that_fails_is_broken_and_leaves_nothing(tmp_path):
    lab = lab_with(FAULTS, tmp_path)
    assert_each_is_broken_and_the_run_goes_on(FAULTS, completed(lab, "compare", "HEAD^!", "--json"))
    wait_for_no_survivors(lab)
    assert not [*(lab.root.parent / "tmp").iterdir()]


@pytest.fixture
def lab(tmp_path):
    lab = RunnerLab(tmp_path / "repo")
    lab.choose(a={"cost": 2})
    return lab


def test_a_runner_that_fails_for_every_program_blames_no_commit(lab, worker_here, monkeypatch):
    monkeypatch.setenv("FAULT_load", "sys.exit('the device is unplugged')")
    failed = lab("run")
    assert failed.status == 2
    assert "fails for every program" in failed.err and "the device is unplugged" in failed.err
    monkeypatch.delenv("FAULT_load")
    assert lab("run", "--json").rows("verdict") == [("regressed",)]


def test_a_commit_that_breaks_the_runner_is_blamed(lab, worker_here):
    serve = (lab.root / "runtime/serve.py").read_text()
    lab.write("runtime/serve.py", serve.replace("np.load(", "np.lode("))
    culprit = lab.commit()
    result = lab("compare", "HEAD^!", "--json")
    assert set(result.rows("commit", "verdict")) == {(culprit, "broken")}


@pytest.mark.parametrize("request_", ["describe", "load", "time", "drop"])
def test_doctor_names_the_request_that_goes_wrong(lab, worker_here, monkeypatch, request_):
    monkeypatch.setenv(f"FAULT_{request_}", "sys.exit('out of order')")
    result = lab("doctor")
    words = " ".join((result.out + result.err).split())
    assert result.status == 2
    assert f"at `{request_}`, the runner exited with status 1" in words and "out of order" in words


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_kill(lab, ending):
    busy = lab.root.parent / "busy"
    with started(lab, "run", env={"FAULT_time": f"open({str(busy)!r}, 'w'); time.sleep(600)"}) as process:
        wait_until(busy.exists)
        process.send_signal(ending)
        process.wait(30)
        wait_for_no_survivors(lab)
    wait_until(lambda: not [*(lab.root.parent / "tmp").iterdir()])
